package observed

import (
	"maps"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// Nodes holds two views of the Node objects. The Tracker follows the lists.
type Nodes struct {
	Tracker
	// Cached come from a watch, and are what plans are made from. Listed are those of the last
	// list from the API server itself, which shows whether the watch is behind.
	Cached, Listed []plan.Node
}

// SameRoutes reports whether two versions of a Node object ask for the same routes.
func SameRoutes(a, b plan.Node) bool {
	return a.Name == b.Name && a.UID == b.UID && a.Instance == b.Instance && a.Address == b.Address && slices.Equal(a.PodCIDRs, b.PodCIDRs)
}

// Confirm reports whether the last list agrees with the cache on the Nodes that a change
// concerns: those on its old and new targets, and those whose spec has its destination.
func (n *Nodes) Confirm(change *plan.Change) bool {
	concerned := func(all []plan.Node) (found []plan.Node) {
		for i := range all {
			if node := &all[i]; node.Instance == change.From || node.Name == change.Node || slices.ContainsFunc(node.PodCIDRs, change.Destination.Overlaps) {
				found = append(found, *node)
			}
		}
		return found
	}
	return len(Differences(concerned(n.Cached), concerned(n.Listed))) == 0
}

// Differences returns, by name, the listed version of each Node that differs from the cached
// one. It is the zero value for a Node that only the cache has.
func Differences(cached, listed []plan.Node) map[string]plan.Node {
	differing := make(map[string]plan.Node, len(listed))
	for _, node := range listed {
		differing[node.Name] = node
	}
	for _, node := range cached {
		if other := differing[node.Name]; SameRoutes(node, other) {
			delete(differing, node.Name)
		} else {
			differing[node.Name] = other
		}
	}
	return differing
}

// Pods holds the lists of pods that plans depend on, by the Node's name.
type Pods map[string]*PodList

// PodList is the last answer about one Node's pods. The Tracker follows the lists.
type PodList struct {
	Tracker
	Answer plan.NodePods
}

// Known returns the answers so far.
func (p Pods) Known() map[string]plan.NodePods {
	known := make(map[string]plan.NodePods, len(p))
	for name, list := range p {
		if !list.Last.Answered.IsZero() {
			known[name] = list.Answer
		}
	}
	return known
}

// Review takes in the sorted names of the Nodes whose pods a new plan needs, and forgets the others.
func (p Pods) Review(needed []string) {
	maps.DeleteFunc(p, func(name string, list *PodList) bool {
		_, isNeeded := slices.BinarySearch(needed, name)
		return !isNeeded && !list.InFlight
	})
	for _, name := range needed {
		if p[name] == nil {
			p[name] = &PodList{}
		}
	}
}
