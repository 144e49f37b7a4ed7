package loop

import (
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// Seen is all that has been read, and how recently. It decides nothing.
type Seen struct {
	Tables    Tables
	Instances Instances
	Nodes     Nodes
	Pods      Pods
}

func newSeen() *Seen {
	return &Seen{
		Tables:    Tables{Tracker: Tracker{gap: shortestPeriod}, writes: map[Slot]write{}, doubts: map[Slot]doubt{}},
		Instances: Instances{Known: map[string]plan.Instance{}, readings: map[string]*Reading{}},
		Nodes:     Nodes{Tracker: Tracker{gap: shortestPeriod}},
		Pods:      Pods{Known: map[string]plan.NodePods{}, lists: map[string]*Tracker{}},
	}
}

// Wrote lays a successful write over what has been read.
func (s *Seen) Wrote(action vpc.Action, change *plan.Change, now time.Time) {
	switch action {
	case vpc.CreateRoute, vpc.ReplaceRoute:
		s.Tables.writes[SlotOf(change)] = write{now, &plan.Route{
			Destination: change.Destination, Origin: plan.Static, Instance: change.Instance, Interface: change.Interface, Blackhole: !change.Running,
		}}
	case vpc.DeleteRoute:
		s.Tables.writes[SlotOf(change)] = write{at: now}
	default:
		s.Instances.CheckTurnedOff(change.Instance, change.Interface, now)
	}
}

// WriteFailed takes in what a failed write shows: that its slot may hold something that no
// read has shown, or that the plan was made from something out of date. The read that this
// asks for needs no backoff of its own, because the write has one.
func (s *Seen) WriteFailed(change *plan.Change, class vpc.Class, now time.Time) {
	if change.Table != "" && (class == vpc.Uncertain || class == vpc.RouteExists) {
		s.Tables.doubts[SlotOf(change)] = doubt{now, removes(change)}
	}
	switch {
	case class == vpc.RouteExists, class == vpc.TableNotFound, class == vpc.ClientFailure:
		s.Tables.Want(now)
	case change.Instance != "" && (class == vpc.Rejected || class == vpc.InstanceNotFound || change.Op == plan.DisableCheck):
		s.Instances.Reading(change.Instance).Want(now)
	}
}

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
	// A Node that has no providerID yet could be on any instance, so the cache must at least have it.
	unseen := func(listed plan.Node) bool {
		return listed.Instance == "" && !slices.ContainsFunc(n.Cached, func(cached plan.Node) bool { return cached.UID == listed.UID })
	}
	return !slices.ContainsFunc(n.Listed, unseen) && len(Differences(concerned(n.Cached), concerned(n.Listed))) == 0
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
type Pods struct {
	// Known are the latest answers.
	Known map[string]plan.NodePods
	lists map[string]*Tracker
}

// Review takes in the sorted names of the Nodes whose pods a new plan needs, and forgets the others.
func (p Pods) Review(needed []string) {
	for name, list := range p.lists {
		if _, isNeeded := slices.BinarySearch(needed, name); !isNeeded && !list.InFlight {
			delete(p.lists, name)
			delete(p.Known, name)
		}
	}
	for _, name := range needed {
		if p.lists[name] == nil {
			p.lists[name] = &Tracker{}
		}
	}
}
