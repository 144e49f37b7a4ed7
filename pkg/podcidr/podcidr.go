// Package podcidr says which pod ranges each Node has: those in its own spec, or
// those that Cilium or Calico have given it in objects of their own.
//
// Read looks once, and a Watcher keeps looking. Both give a Snapshot.
package podcidr

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// Snapshot is what a source said at one time. It is never modified.
type Snapshot struct {
	// Source is the source that is in use.
	Source Source
	// Synced is false before the source has been read, and while its objects are
	// missing or may not be read. The ranges are then the last that were known, and
	// are no evidence for removing a route.
	Synced bool
	// NotInstalled is set, with Synced false, when the API server does not have the source's
	// CRDs. It is not set while they are slow to list, forbidden or failing.
	NotInstalled bool
	// Findings are sorted, and must not be modified.
	Findings []plan.Finding

	// nodes is keyed by the Node's name. It is nil until the first read.
	nodes map[string]allocation
}

// allocation is what a CNI has given one Node.
type allocation struct {
	// uid is that of the Node it was given to, if the CNI records it.
	uid types.UID
	// ranges has first those that are to stay if there are more than MaxRanges.
	ranges []netip.Prefix
}

// Apply gives a Node the PodCIDRs of the source, and sets its OnDemand and Ignored. For the source Node it does nothing.
func (s Snapshot) Apply(node *plan.Node) {
	if !s.Source.isCNI() {
		return
	}
	given := s.nodes[node.Name]
	if given.uid != "" && string(given.uid) != node.UID {
		given = allocation{} // It belongs to an earlier Node of the same name.
	}
	if node.Windows && s.Source.reader().noWindows {
		node.Instance, node.Ignored = "", true
	}
	node.PodCIDRs = slices.Clone(given.ranges)
	node.OnDemand = s.Synced && s.Source.reader().onDemand
}

// newSnapshot works out the ranges from the objects of a CNI, as its parsers return them.
func newSnapshot(source Source, objects []any) Snapshot {
	s := Snapshot{Synced: true, Source: source}
	s.nodes, s.Findings = source.reader().allocations(objects)
	plan.SortFindings(s.Findings)
	return s
}

func (s Snapshot) equal(other Snapshot) bool {
	sameAllocation := func(a, b allocation) bool {
		return a.uid == b.uid && slices.Equal(a.ranges, b.ranges)
	}
	return s.Synced == other.Synced && s.NotInstalled == other.NotInstalled && maps.EqualFunc(s.nodes, other.nodes, sameAllocation) && reflect.DeepEqual(s.Findings, other.Findings)
}

// parseRange returns the zero prefix, which is not valid, for text that is not a CIDR.
func parseRange(text string) netip.Prefix {
	cidr, _ := netip.ParsePrefix(text)
	return cidr.Masked()
}
