// Package observed holds what has been read of the route tables, the instances, the
// Nodes and their pods, and how recently. It decides nothing.
package observed

import (
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// lagBound is how far EC2's reads are assumed to trail its writes.
const lagBound = 10 * time.Second

// State is all that has been read.
type State struct {
	Tables    *Tables
	Instances *Instances
	Nodes     Nodes
	Pods      Pods
}

// New returns a State in which nothing has been read.
func New() *State { return &State{Tables: NewTables(), Instances: NewInstances(), Pods: Pods{}} }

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
func (s *State) Wrote(action vpc.Action, change *plan.Change, now time.Time) {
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
func (s *State) WriteFailed(action vpc.Action, change *plan.Change, class vpc.Class, now time.Time) {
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
