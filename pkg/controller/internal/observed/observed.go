// Package observed holds what has been read of the route tables, the instances and the
// Nodes, and how recently. It decides nothing.
package observed

import (
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// State is all that has been read.
type State struct {
	Tables    *Tables
	Instances *Instances

	// AllTables follows the reads of all of the VPC's tables, and OneTable those of single tables, by ID.
	AllTables Tracker
	OneTable  map[string]*Tracker
	// TablesOutdated is when a read of all tables is wanted ahead of the period, because
	// something has shown that the last one is out of date.
	TablesOutdated backoff.Alarm
	// Forgotten is when Forget was last called.
	Forgotten time.Time

	// Cached are the Nodes that the latest plan was made from, which come from a watch. Listed
	// are those of the last read from the API server itself, and NodeList follows those reads.
	Cached, Listed []plan.Node
	NodeList       Tracker
}

// New returns a State in which nothing has been read.
func New(config InstancesConfig) *State {
	return &State{Tables: NewTables(config.LagBound), Instances: NewInstances(config), OneTable: map[string]*Tracker{}}
}

// Forget drops what has been read of the tables, and will not take the answers to the reads of
// them that are in flight. It has the instances read again. Another leader may have changed both.
func (s *State) Forget(now time.Time) {
	s.Tables, s.Forgotten, s.AllTables.Last = NewTables(s.Tables.lagBound), now, Timing{}
	s.Instances.Distrust()
}

// Read names a read to make. The zero value names none.
type Read struct {
	// TablesFrom asks for a read of all tables that is sent at that time or later.
	TablesFrom time.Time
	// Table and Instance are IDs.
	Table, Instance string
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
// asks for needs no backoff of its own, because the write has one. first is set for the first
// failure of its kind.
func (s *State) WriteFailed(action vpc.Action, change *plan.Change, class vpc.Class, first bool, now time.Time) {
	switch {
	case class == vpc.Uncertain && change.From != "":
		s.Tables.RemovalFailed(SlotOf(change), now)
		s.TablesOutdated.Set(now.Add(s.Tables.lagBound))
	case action == vpc.CreateRoute && (class == vpc.Uncertain || class == vpc.RouteExists):
		s.Tables.CreateFailed(SlotOf(change), now)
	}
	switch {
	case class == vpc.RouteExists, class == vpc.TableNotFound, class == vpc.ClientFailure && first:
		s.TablesOutdated.Set(now)
	case change.Instance != "" && (class == vpc.Rejected || class == vpc.InstanceNotFound || change.Op == plan.DisableCheck):
		s.Instances.Refresh(change.Instance)
	}
}
