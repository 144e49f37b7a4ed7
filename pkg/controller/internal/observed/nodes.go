package observed

import (
	"maps"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// SameClaims reports whether two versions of a Node ask for the same routes.
func SameClaims(a, b plan.Node) bool {
	return a.Name == b.Name && a.Instance == b.Instance && a.Address == b.Address && slices.Equal(a.PodCIDRs, b.PodCIDRs)
}

// CacheConfirmed reports whether the last list of the Nodes agrees with the cache on the
// Nodes that a change concerns: those that claim its destination, or are on its old target.
func (s *State) CacheConfirmed(change *plan.Change) bool {
	concerned := func(all []plan.Node) []plan.Node {
		var found []plan.Node
		for i := range all {
			if all[i].Instance == change.From || slices.ContainsFunc(all[i].PodCIDRs, change.Destination.Overlaps) {
				found = append(found, all[i])
			}
		}
		return found
	}
	cached, listed := concerned(s.Cached), concerned(s.Listed)
	return len(cached) == len(listed) && !slices.ContainsFunc(cached, func(a plan.Node) bool {
		return !slices.ContainsFunc(listed, func(b plan.Node) bool { return SameClaims(a, b) })
	})
}

// Difference is a Node as the cache has it, and as the API server lists it. One of the two may be the zero value.
type Difference struct{ Cached, Listed plan.Node }

// Differences returns the Nodes whose claims differ between a cache and a list, by name.
func Differences(cached, listed []plan.Node) map[string]Difference {
	both := map[string]Difference{}
	for _, node := range cached {
		both[node.Name] = Difference{Cached: node}
	}
	for _, node := range listed {
		both[node.Name] = Difference{both[node.Name].Cached, node}
	}
	maps.DeleteFunc(both, func(_ string, d Difference) bool { return SameClaims(d.Cached, d.Listed) })
	return both
}
