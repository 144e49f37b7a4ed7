package podcidr_test

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/tests/cni"
)

const (
	spec = "100.97.0.0/24"
	one  = "100.96.1.0/26"
	two  = "100.96.2.0/26"
	six  = "fd00::/122"
)

// applied returns a Node, whose UID is its name, with what a snapshot gives it.
func applied(snapshot podcidr.Snapshot, name string) plan.Node {
	node := plan.Node{Name: name, UID: name, PodCIDRs: []netip.Prefix{netip.MustParsePrefix(spec)}}
	snapshot.Apply(&node)
	return node
}

// rangesOf lists the ranges of the Nodes a and b.
func rangesOf(snapshot podcidr.Snapshot) string {
	return fmt.Sprint(applied(snapshot, "a").PodCIDRs, applied(snapshot, "b").PodCIDRs)
}

func findingsOf(snapshot podcidr.Snapshot) string {
	var all []string
	for _, finding := range snapshot.Findings {
		all = append(all, string(finding.Reason)+" "+finding.Subject)
	}
	return strings.Join(all, ", ")
}

func read(t *testing.T, api cni.API, objects ...cni.Object) podcidr.Snapshot {
	t.Helper()
	client := cni.NewFake(api)
	require.NoError(t, cni.Put(t.Context(), client, objects...))
	snapshot, err := podcidr.Reader{Source: sourceOf(api), Client: client.Client()}.Read(t.Context(), nil)
	require.NoError(t, err)
	require.True(t, snapshot.Synced)
	return snapshot
}

func sourceOf(api cni.API) podcidr.Source {
	if api == cni.Cilium {
		return podcidr.Cilium
	}
	return podcidr.Calico
}

func TestCilium(t *testing.T) {
	for name, test := range map[string]struct {
		node     cni.Object
		ranges   string
		findings string
	}{
		"cluster-pool":        {node: cni.CiliumNode("a", "a", one, six), ranges: one + " " + six},
		"multi-pool":          {node: cni.WithPool(cni.WithPool(cni.CiliumNode("a", "a"), "red", 8, one), "blue", 8, two), ranges: one + " " + two},
		"migrating":           {node: cni.WithPool(cni.CiliumNode("a", "a", one), "default", 8, one, two), ranges: one + " " + two},
		"no owner":            {node: cni.CiliumNode("a", "", one), ranges: one},
		"an earlier Node's":   {node: cni.CiliumNode("a", "earlier", one)},
		"another Node's":      {node: cni.CiliumNode("b", "b", one)},
		"awaits the operator": {node: cni.CiliumNode("a", "a")},
		"host bits":           {node: cni.CiliumNode("a", "a", "100.96.1.9/26"), ranges: one},
		"not a CIDR":          {node: cni.CiliumNode("a", "a", "x", one), ranges: one, findings: "NodeNotRoutable a malformed range"},
		"not a list":          {node: cni.With(cni.CiliumNode("a", "a"), "ipam.podCIDRs", one)},
	} {
		t.Run(name, func(t *testing.T) {
			snapshot := read(t, cni.Cilium, test.node)
			node := applied(snapshot, "a")
			require.Equal(t, "["+test.ranges+"]", fmt.Sprint(node.PodCIDRs), "what the Node had is replaced")
			require.False(t, node.OnDemand)
			require.Equal(t, test.findings, findingsOf(snapshot))
		})
	}
}

func TestCalico(t *testing.T) {
	for _, api := range []cni.API{cni.CalicoV1, cni.CalicoV3} {
		affinityWith := func(field string, value any) []cni.Object {
			return []cni.Object{api.Block("a", one), cni.With(api.Affinity("a", one), field, value)}
		}
		guestWith := func(attribute map[string]any) []cni.Object {
			return []cni.Object{cni.With(api.Block("a", one, "b"), "attributes", []any{attribute}), api.Affinity("a", one)}
		}
		const toA, toB, toNobody = "[" + one + "] []", "[] [" + one + "]", "[] []"
		for name, test := range map[string]struct {
			objects          []cni.Object
			ranges, findings string
		}{
			"no block yet":              {ranges: toNobody},
			"both families":             {objects: append(api.Claim("a", one, "a"), api.Claim("a", six)...), ranges: "[" + one + " " + six + "] []"},
			"before types":              {objects: affinityWith("type", ""), ranges: toA},
			"pending":                   {objects: affinityWith("state", "pending"), ranges: toNobody},
			"being released":            {objects: affinityWith("state", "pendingDeletion"), ranges: toNobody},
			"deleted, as a string":      {objects: affinityWith("deleted", "true"), ranges: toNobody},
			"deleted, as a boolean":     {objects: affinityWith("deleted", true), ranges: toNobody},
			"a load balancer's":         {objects: affinityWith("type", "virtual"), ranges: toNobody},
			"affinity alone":            {objects: []cni.Object{api.Affinity("a", one)}, ranges: toA},
			"empty block alone":         {objects: []cni.Object{api.Block("a", one)}, ranges: toNobody},
			"block in use alone":        {objects: []cni.Object{api.Block("a", one, "a")}, ranges: toA},
			"in use, being released":    {objects: []cni.Object{api.Block("a", one, "a"), cni.With(api.Affinity("a", one), "state", "pendingDeletion")}, ranges: toA},
			"in use by a guest alone":   {objects: []cni.Object{api.Block("a", one, "b")}, ranges: toA, findings: "AddressBorrowed b"},
			"in use, but deleted":       {objects: []cni.Object{cni.With(api.Block("a", one, "a"), "deleted", true)}, ranges: toNobody},
			"in use by a load balancer": {objects: []cni.Object{cni.With(api.Block("a", one, "a"), "affinity", "virtual:a")}, ranges: toNobody},
			"its last address released": {objects: guestWith(map[string]any{"releasedAt": "2026-01-01T00:00:00Z"})[:1], ranges: toNobody},
			"disputed":                  {objects: append(api.Claim("b", one), api.Affinity("a", one)), ranges: toB},
			"the block disagrees":       {objects: []cni.Object{api.Block("b", one), api.Affinity("a", one)}, ranges: toB},
			"disputed, no block":        {objects: []cni.Object{api.Affinity("a", one), api.Affinity("b", one)}, ranges: toNobody},
			"a deleted block":           {objects: []cni.Object{cni.With(api.Block("b", one), "deleted", true), api.Affinity("a", one)}, ranges: toA},
			"borrowed":                  {objects: api.Claim("a", one, "a", "b", "b"), ranges: toA, findings: "AddressBorrowed b"},
			"left in a lost block":      {objects: []cni.Object{api.Block("", one, "a")}, ranges: toNobody, findings: "AddressBorrowed a"},
			"a tunnel's address":        {objects: guestWith(map[string]any{"secondary": map[string]any{"node": "b", "type": "ipipTunnelAddress"}}), ranges: toA},
			"a released address":        {objects: guestWith(map[string]any{"secondary": map[string]any{"node": "b"}, "releasedAt": "2026-01-01T00:00:00Z"}), ranges: toA},
			"a dangling index":          {objects: []cni.Object{cni.With(api.Block("a", one, "b"), "attributes", []any{}), api.Affinity("a", one)}, ranges: toA},
		} {
			t.Run(api.Version+"/"+name, func(t *testing.T) {
				snapshot := read(t, api, test.objects...)
				require.Equal(t, test.ranges, rangesOf(snapshot))
				require.Equal(t, test.findings, findingsOf(snapshot))
				require.True(t, applied(snapshot, "a").OnDemand)
			})
		}
	}
}

func TestCalicosNewerGroupIsReadOnceItHasBlocks(t *testing.T) {
	const older, newer, unread = "[" + one + "] []", "[" + two + "] []", "[] []"
	down := errors.New("no answer")
	for name, test := range map[string]struct {
		olderErr, newerErr error
		aggregated, empty  bool
		want               string
	}{
		"migrated":                      {want: newer},
		"migrated, the older forbidden": {olderErr: cni.ErrForbidden, want: newer},
		"migrated, the newer forbidden": {newerErr: cni.ErrForbidden, want: unread},
		"migrated, the newer failing":   {newerErr: down, want: unread},
		"no block copied yet":           {empty: true, want: older},
		"the aggregated API is down":    {aggregated: true, newerErr: down, want: older},
		"only the newer, with no block": {olderErr: cni.ErrNotInstalled, empty: true, want: newer},
	} {
		t.Run(name, func(t *testing.T) {
			client := cni.NewFake(cni.CalicoV1, cni.CalicoV3)
			if test.aggregated {
				client.Fail(cni.CalicoV3, cni.ErrNotInstalled)
			}
			client.Fail(cni.CalicoV1, test.olderErr)
			client.Fail(cni.CalicoV3, test.newerErr)
			require.NoError(t, cni.Put(t.Context(), client, append(cni.CalicoV1.Claim("a", one), cni.CalicoV3.Affinity("a", two))...))
			if !test.empty {
				require.NoError(t, cni.Put(t.Context(), client, cni.CalicoV3.Block("a", two)))
			}
			snapshot, err := podcidr.Reader{Source: podcidr.Calico, Client: client.Client()}.Read(t.Context(), nil)
			require.Equal(t, test.want, rangesOf(snapshot))
			require.Equal(t, test.want == unread, err != nil)
			require.Equal(t, err == nil, snapshot.Synced)
			require.False(t, snapshot.NotInstalled)
		})
	}
}

func TestParseSource(t *testing.T) {
	for name, want := range map[string]podcidr.Source{"": podcidr.Auto, "auto": podcidr.Auto, "Node": podcidr.Node, "CILIUM": podcidr.Cilium, "calico": podcidr.Calico} {
		source, err := podcidr.ParseSource(name)
		require.NoError(t, err)
		require.Equal(t, want, source)
	}
	_, err := podcidr.ParseSource("flannel")
	require.EqualError(t, err, `"flannel" is not auto, node, cilium or calico`)
}

func TestOnlyCiliumIgnoresWindowsNodes(t *testing.T) {
	for _, api := range []cni.API{cni.Cilium, cni.CalicoV1} {
		node := podcidr.PlanNode(&v1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{v1.LabelOSStable: "windows"}}})
		read(t, api).Apply(&node)
		require.Equal(t, api == cni.Cilium, node.Ignored)
	}
}

func TestProviderIDs(t *testing.T) {
	for providerID, want := range map[string][2]string{
		"aws:///eu-west-1a/i-0abc": {"i-0abc", "eu-west-1a"},
		"aws://eu-west-1a/i-0abc":  {"i-0abc", "eu-west-1a"},
		"aws:////i-0abc":           {"i-0abc", ""},
		"aws:///i-0abc/":           {"i-0abc", ""},
		"i-0abc":                   {"i-0abc", ""},
		"":                         {},
		"aws:///eu-west-1a/0a1b/fargate-10.0.0.1": {},
		"eks-hybrid:///eu-west-1/demo/i-0abc":     {},
		"aws:///eu-west-1a/i-*":                   {},
	} {
		node := podcidr.PlanNode(&v1.Node{Spec: v1.NodeSpec{ProviderID: providerID}})
		require.Equal(t, want, [2]string{node.Instance, node.Zone}, providerID)
	}
}

func TestOnlyPodsThatNeedARouteAreListed(t *testing.T) {
	pod := func(name, node string, phase v1.PodPhase, hostNetwork bool) *v1.Pod {
		return &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: v1.PodSpec{NodeName: node, HostNetwork: hostNetwork},
			Status: v1.PodStatus{Phase: phase, PodIPs: []v1.PodIP{{IP: "100.96.1.5"}, {IP: "fd00::5"}}},
		}
	}
	kube := fake.NewSimpleClientset(pod("web", "a", v1.PodRunning, false), pod("init", "a", v1.PodPending, false), pod("proxy", "a", v1.PodRunning, true),
		pod("done", "a", v1.PodSucceeded, false), pod("failed", "a", v1.PodFailed, false), pod("other", "b", v1.PodRunning, false))
	list := podcidr.NewPodLister(kube.CoreV1())
	answer, err := list(t.Context(), "a")
	require.NoError(t, err)
	require.Equal(t, "[{shop/init [100.96.1.5 fd00::5]} {shop/web [100.96.1.5 fd00::5]}]", fmt.Sprint(answer.Pods))
	require.Equal(t, "spec.nodeName=a", kube.Actions()[0].(clienttesting.ListAction).GetListRestrictions().Fields.String())

	for failure, forbidden := range map[error]bool{cni.ErrForbidden: true, errors.New("etcd is down"): false} {
		kube.PrependReactor("list", "pods", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, failure })
		answer, err = list(t.Context(), "a")
		require.Equal(t, forbidden, answer.Forbidden)
		require.Equal(t, forbidden, err == nil)
	}
}
