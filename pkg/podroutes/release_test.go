package podroutes

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

func TestRelease(t *testing.T) {
	r := newRig(t, 4)
	require.Empty(t, r.run("release").expect(0, "Nothing to release").stderr)
	r.changeNode("node-0", hold)
	r.changeNode("node-1", hold)
	r.changeNode("node-2", func(node *v1.Node) {
		node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionTrue, Reason: "CalicoIsDown"}}
	})

	r.run("release").expect(2, "node-1 - condition NetworkUnavailable=True - taint readiness.k8s.io/pod-routes", "pass --yes")
	r.run("release", "--dry-run").expect(0, "would release 2 Nodes")
	r.run("release", "--yes", "node-0", "node-9").expect(2, `cannot find Node "node-9"`)
	require.Equal(t, harness.Unavailable, harness.Network(r.node("node-0")))

	r.stdin = strings.NewReader("yes\n")
	r.run("release", "node/node-0", "node-2").expect(0, "Released 1 of 1 Node")
	require.Empty(t, harness.Network(r.node("node-0")))
	require.Equal(t, []v1.Taint{{Key: "dedicated", Effect: v1.TaintEffectNoSchedule}}, r.node("node-0").Spec.Taints)
	require.Equal(t, harness.Unavailable, harness.Network(r.node("node-1")))
	require.Equal(t, "True/CalicoIsDown", harness.Network(r.node("node-2")))

	r.forbid("patch", "nodes")
	r.run("release", "--yes").expect(2, "Released 0 of 1", "cannot release Node node-1")
	require.Empty(t, r.sim.Calls())
}

func TestReleasedNodesAreInService(t *testing.T) {
	r := newInstalledRig(t, 3, "")
	r.changeNode("node-0", func(node *v1.Node) {
		hold(node)
		node.Status.Conditions = append(node.Status.Conditions, v1.NodeCondition{Type: nodepatch.PodRoutesReady, Status: v1.ConditionFalse, Reason: "Joining"})
	})
	// No controller has seen this one.
	r.changeNode("node-1", func(node *v1.Node) { node.Spec.Taints = []v1.Taint{{Key: nodepatch.DefaultTaint}} })
	r.add(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "edge", UID: "1"}, Spec: v1.NodeSpec{ProviderID: "metal://edge", Taints: []v1.Taint{{Key: nodepatch.DefaultTaint}}}})

	r.run("release", "--yes").expect(0, "~ condition PodRoutesReady=False, from Joining to InService", "Released 3 of 3")
	for name, inService := range map[string]bool{"node-0": true, "node-1": true, "node-2": false} {
		require.Equal(t, inService, podcidr.PlanNode(r.node(name)).InService, name)
	}
	require.Empty(t, r.node("edge").Status.Conditions)
	r.run("release").expect(0, "Nothing to release")
	r.run("doctor", "--strict").expect(0)
}

func TestReleaseTakesTheTaintFromTheConfig(t *testing.T) {
	r := newInstalledRig(t, 1, "[Routes]\nStartupTaint = dedicated")
	r.changeNode("node-0", hold)
	r.run("release", "--yes").expect(0, "- taint dedicated", "A controller is running")
	require.Equal(t, "readiness.k8s.io/pod-routes", r.node("node-0").Spec.Taints[0].Key)
}

func TestReleaseSparesWhatChangedAfterTheList(t *testing.T) {
	r := newRig(t, 2)
	r.changeNode("node-0", hold)
	r.changeNode("node-1", hold)
	r.stdin = answerAfter(func() {
		r.changeNode("node-0", func(node *v1.Node) { node.UID = "another" })
		r.changeNode("node-1", func(node *v1.Node) {
			node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse, Reason: "RouteCreated"}}
		})
	})
	r.run("release").expect(2, "Released 1 of 2", "another Node has taken its name")
	require.Equal(t, harness.Unavailable, harness.Network(r.node("node-0")))
	require.Equal(t, harness.Routed, harness.Network(r.node("node-1")))
}
