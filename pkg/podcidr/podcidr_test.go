package podcidr_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/tests/cni"
)

const (
	one = "100.96.1.0/26"
	two = "100.96.2.0/26"
	six = "fd00::/122"
)

// applied returns a Node, whose UID is its name, with what a snapshot gives it.
func applied(snapshot podcidr.Snapshot, name string) plan.Node {
	node := plan.Node{Name: name}
	snapshot.Apply(&node, types.UID(name))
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
	snapshot, err := podcidr.Read(t.Context(), client, sourceOf(api))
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

func TestNodeSourceChangesNothing(t *testing.T) {
	snapshot, err := podcidr.Read(t.Context(), nil, podcidr.Node)
	require.NoError(t, err)
	for _, snapshot := range []podcidr.Snapshot{snapshot, podcidr.NewWatcher(nil, "", nil).Snapshot()} {
		node := applied(read(t, cni.Cilium, cni.CiliumNode("a", "", one)), "a")
		snapshot.Apply(&node, "a")
		require.True(t, snapshot.Synced)
		require.Equal(t, "["+one+"]", fmt.Sprint(node.PodCIDRs))
	}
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
		"awaits a pool":       {node: cni.WithPool(cni.CiliumNode("a", "a"), "blue", 8)},
		"host bits":           {node: cni.CiliumNode("a", "a", "100.96.1.9/26"), ranges: one},
		"not a CIDR":          {node: cni.CiliumNode("a", "a", "x", one), ranges: one, findings: "NodeNotRoutable a malformed range"},
		"not a list":          {node: cni.With(cni.CiliumNode("a", "a"), "ipam.podCIDRs", one)},
	} {
		t.Run(name, func(t *testing.T) {
			snapshot := read(t, cni.Cilium, test.node)
			node := applied(read(t, cni.Cilium, cni.CiliumNode("a", "a", "10.9.9.0/24")), "a")
			snapshot.Apply(&node, "a")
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
				for _, finding := range snapshot.Findings {
					require.Contains(t, finding.Fix, "strictAffinity")
				}
			})
		}
	}
}

func TestCalicosNewerGroupIsReadOnceItListsBlocks(t *testing.T) {
	const older, newer, unread = "[" + one + "] []", "[" + two + "] []", "[] []"
	unavailable := apierrors.NewServiceUnavailable("the aggregated API is down")
	for name, test := range map[string]struct {
		olderErr, newerErr error
		noNewerBlock       bool
		want               string
	}{
		"migrated":                        {want: newer},
		"migrated, the older forbidden":   {olderErr: cni.ErrForbidden, want: newer},
		"no block copied yet":             {noNewerBlock: true, want: older},
		"the newer not served":            {newerErr: cni.ErrNotInstalled, want: older},
		"the newer forbidden":             {newerErr: cni.ErrForbidden, want: older},
		"the newer down":                  {newerErr: unavailable, want: older},
		"only the newer, with no block":   {olderErr: cni.ErrNotInstalled, noNewerBlock: true, want: newer},
		"only the newer, forbidden":       {olderErr: cni.ErrNotInstalled, newerErr: cni.ErrForbidden, want: unread},
		"the older forbidden, not copied": {olderErr: cni.ErrForbidden, noNewerBlock: true, want: unread},
	} {
		t.Run(name, func(t *testing.T) {
			client := cni.NewFake()
			client.Fail(cni.CalicoV1, test.olderErr)
			client.Fail(cni.CalicoV3, test.newerErr)
			require.NoError(t, cni.Put(t.Context(), client, append(cni.CalicoV1.Claim("a", one), cni.CalicoV3.Affinity("a", two))...))
			if !test.noNewerBlock {
				require.NoError(t, cni.Put(t.Context(), client, cni.CalicoV3.Block("a", two)))
			}
			snapshot, err := podcidr.Read(t.Context(), client, podcidr.Calico)
			require.Equal(t, test.want, rangesOf(snapshot))
			require.Equal(t, test.want != unread, snapshot.Synced)
			require.Equal(t, snapshot.Synced, applied(snapshot, "a").OnDemand)
			require.False(t, snapshot.NotInstalled)
			if !snapshot.Synced {
				require.Error(t, err)
				require.Equal(t, "ReadFailed PodCIDRSource calico", findingsOf(snapshot))
			}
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

func TestRangesPastTheLimitAreCutOff(t *testing.T) {
	var flood []string
	var affinities []cni.Object
	for i := range 3 * podcidr.MaxRanges {
		// Each is newer, and sorts earlier, than the last.
		flood = append(flood, fmt.Sprintf("100.64.%d.0/26", 255-i))
		affinities = append(affinities, cni.CalicoV1.Affinity("a", flood[i]))
		affinities[i].SetCreationTimestamp(metav1.NewTime(time.Unix(int64(1000+i), 0)))
	}
	calico := read(t, cni.CalicoV1, affinities...)
	require.Equal(t, fmt.Sprint(flood[:podcidr.MaxRanges]), fmt.Sprint(applied(calico, "a").PodCIDRs))
	require.Equal(t, "NodeNotRoutable a ranges", findingsOf(calico))

	cilium := read(t, cni.Cilium, cni.WithPool(cni.WithPool(cni.CiliumNode("a", "a"), "flooded", 8, flood...), "quiet", 8, one, two))
	kept := applied(cilium, "a").PodCIDRs
	require.Len(t, kept, podcidr.MaxRanges)
	require.Equal(t, fmt.Sprint([]string{flood[0], one, flood[1], two}), fmt.Sprint(kept[:4]))
	require.Equal(t, "NodeNotRoutable a ranges", findingsOf(cilium))

	require.Empty(t, read(t, cni.Cilium, cni.CiliumNode("a", "a", flood[:podcidr.MaxRanges]...)).Findings)
}

func TestReadFollowsPages(t *testing.T) {
	client := cni.NewFake(cni.Cilium)
	pages := []cni.Object{cni.CiliumNode("a", "a", one), cni.CiliumNode("b", "b", two)}
	client.PrependReactor("list", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
		page := &unstructured.UnstructuredList{Items: []unstructured.Unstructured{*pages[0]}}
		pages = pages[1:]
		if len(pages) > 0 {
			page.SetContinue("more")
		}
		return true, page, nil
	})
	snapshot, err := podcidr.Read(t.Context(), client, podcidr.Cilium)
	require.NoError(t, err)
	require.Equal(t, "["+one+"] ["+two+"]", rangesOf(snapshot))
}

func TestOnlyMissingCRDsAreNotInstalled(t *testing.T) {
	for _, api := range []cni.API{cni.Cilium, cni.CalicoV1} {
		for failure, want := range map[error]bool{cni.ErrNotInstalled: true, cni.ErrForbidden: false, context.DeadlineExceeded: false} {
			client := cni.NewFake()
			client.Fail(api, failure)
			snapshot, err := podcidr.Read(t.Context(), client, sourceOf(api))
			require.Error(t, err)
			require.False(t, snapshot.Synced)
			require.Equal(t, want, snapshot.NotInstalled, "%v", err)
		}
	}
}

func TestOnlyCiliumIgnoresWindowsNodes(t *testing.T) {
	for _, source := range []podcidr.Source{"", podcidr.Node, podcidr.Cilium, podcidr.Calico} {
		for _, system := range []string{"", "linux", "windows"} {
			labelled := &v1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{v1.LabelOSStable: system}}}
			reported := &v1.Node{Status: v1.NodeStatus{NodeInfo: v1.NodeSystemInfo{OperatingSystem: system}}}
			for _, node := range []*v1.Node{labelled, reported} {
				require.Equal(t, source == podcidr.Cilium && system == "windows", source.Ignores(node), "%q on %q", source, system)
			}
		}
	}
}
