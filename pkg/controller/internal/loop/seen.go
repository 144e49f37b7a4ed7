package loop

import (
	"maps"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// Seen is all that has been read, and how recently. It decides nothing.
type Seen struct {
	Tables    *Tables
	Instances *Instances
	Nodes     Nodes
	Pods      Pods
}

// Read names a read to make. The zero value names none.
type Read struct {
	// TablesFrom asks for a read of the tables that is sent at that time or later.
	TablesFrom time.Time
	// Instance is an instance's ID, and PodsOf a Node's name.
	Instance, PodsOf string
	// Nodes asks for a list of the Nodes from the API server.
	Nodes bool
}

// Wrote lays a successful write over what has been read.
func (s *Seen) Wrote(action vpc.Action, change *plan.Change, now time.Time) {
	switch action {
	case vpc.CreateRoute, vpc.ReplaceRoute:
		s.Tables.Wrote(SlotOf(change), &plan.Route{
			Destination: change.Destination, Origin: plan.Static, Instance: change.Instance, Interface: change.Interface,
			Blackhole: s.Instances.Known()[change.Instance].State != plan.Running,
		}, now)
	case vpc.DeleteRoute:
		s.Tables.Wrote(SlotOf(change), nil, now)
	default:
		s.Instances.CheckTurnedOff(change.Instance, change.Interface, now)
	}
}

// WriteFailed takes in what a failed write shows: that its slot may hold something that no
// read has shown, or that the plan was made from something out of date. The read that this
// asks for needs no backoff of its own, because the write has one.
func (s *Seen) WriteFailed(action vpc.Action, change *plan.Change, class vpc.Class, now time.Time) {
	switch {
	case class == vpc.Uncertain && (action == vpc.DeleteRoute || action == vpc.ReplaceRoute):
		s.Tables.RemovalFailed(SlotOf(change), now)
	case action == vpc.CreateRoute && (class == vpc.Uncertain || class == vpc.RouteExists):
		s.Tables.CreateFailed(SlotOf(change), now)
	}
	switch {
	case class == vpc.RouteExists, class == vpc.TableNotFound, class == vpc.ClientFailure && !s.Tables.Failure.Failing():
		s.Tables.Outdated.Set(now)
	case change.Instance != "" && (class == vpc.Rejected || class == vpc.InstanceNotFound || change.Op == plan.DisableCheck):
		s.Instances.Refresh(change.Instance)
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
