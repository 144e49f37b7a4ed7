package nodepatch_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
)

func tainted(uid types.UID, keys ...string) *v1.Node {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n", UID: uid}}
	for _, key := range keys {
		node.Spec.Taints = append(node.Spec.Taints, v1.Taint{Key: key})
	}
	return node
}

func TestRemoveTaint(t *testing.T) {
	for name, test := range map[string]struct {
		cached, stored *v1.Node
		left           []string
		fails          bool
	}{
		"among others":                    {cached: tainted("1", "a", "ours", "b"), stored: tainted("1", "a", "ours", "b"), left: []string{"a", "b"}},
		"once for each effect":            {cached: tainted("1", "ours", "a", "ours"), stored: tainted("1", "ours", "a", "ours"), left: []string{"a"}},
		"another has been added behind":   {cached: tainted("1", "ours"), stored: tainted("1", "ours", "a"), left: []string{"a"}},
		"another has taken its index":     {cached: tainted("1", "a", "ours", "b"), stored: tainted("1", "ours", "b"), left: []string{"ours", "b"}, fails: true},
		"another Node has taken its name": {cached: tainted("1", "ours"), stored: tainted("2", "ours"), left: []string{"ours"}, fails: true},
	} {
		nodes := fake.NewClientset(test.stored).CoreV1().Nodes()
		err := nodepatch.RemoveTaint(t.Context(), nodes, test.cached, "ours")
		require.Equal(t, test.fails, err != nil, "%s: %v", name, err)
		node, err := nodes.Get(t.Context(), "n", metav1.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, tainted("", test.left...).Spec.Taints, node.Spec.Taints, name)
	}
}

func TestReleasePutsANodeInService(t *testing.T) {
	unavailable := v1.NodeCondition{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionTrue, Reason: "NoRouteCreated"}
	ofCNI := v1.NodeCondition{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionTrue, Reason: "CalicoIsDown"}
	joining := v1.NodeCondition{Type: nodepatch.PodRoutesReady, Status: v1.ConditionFalse, Reason: "Joining"}
	ready := v1.NodeCondition{Type: nodepatch.PodRoutesReady, Status: v1.ConditionTrue, Reason: "RouteCreated"}
	for name, test := range map[string]struct {
		before []v1.NodeCondition
		// reasons are those of the conditions that are left.
		reasons []string
	}{
		"unavailable":            {[]v1.NodeCondition{unavailable, joining}, []string{"InService"}},
		"never seen":             {nil, []string{"InService"}},
		"a CNI's condition":      {[]v1.NodeCondition{ofCNI, joining}, []string{"CalicoIsDown", "InService"}},
		"ready":                  {[]v1.NodeCondition{ready}, []string{"RouteCreated"}},
		"ready, and unavailable": {[]v1.NodeCondition{unavailable, ready}, []string{"RouteCreated"}},
	} {
		node := tainted("1")
		node.Status.Conditions = test.before
		nodes := fake.NewClientset(node).CoreV1().Nodes()
		require.NoError(t, nodepatch.Release(t.Context(), nodes, node), name)
		node, err := nodes.Get(t.Context(), "n", metav1.GetOptions{})
		require.NoError(t, err)
		var reasons []string
		for _, condition := range node.Status.Conditions {
			reasons = append(reasons, condition.Reason)
		}
		require.ElementsMatch(t, test.reasons, reasons, name)
	}
}

func TestWrittenMarksReadBack(t *testing.T) {
	node, want := tainted("1", "ours"), nodepatch.Marks{Tainted: true}
	node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady}}
	nodes := fake.NewSimpleClientset(node).CoreV1().Nodes()
	for _, patch := range []nodepatch.Patch{
		{SetNetwork: true, Network: nodepatch.NoRouteCreated, Routes: nodepatch.Joining, Cause: "why"},
		{SetNetwork: true},
		{Routes: nodepatch.InService, Cause: "other"},
		{Routes: nodepatch.Released, Cause: "why"},
		{SetNetwork: true, Network: nodepatch.RouteCreated, Routes: nodepatch.Ready},
	} {
		require.NoError(t, nodepatch.SetConditions(t.Context(), nodes, node, patch))
		var err error
		node, err = nodes.Get(t.Context(), "n", metav1.GetOptions{})
		require.NoError(t, err)
		want = patch.Apply(want)
		require.Equal(t, want, nodepatch.MarksOf(node, "ours"))
	}
	require.Len(t, node.Status.Conditions, 3)
}
