package loop

import (
	"maps"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/observed"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// subnetsTableIsKnown reports whether the tables have been read since a Node was first seen in a subnet.
func (l *Loop) subnetsTableIsKnown(subnet string) bool {
	return !l.seen.AllTables.Last.Sent.Before(l.subnetSeen[subnet])
}

// reviewReads asks for the reads that a new plan needs, and forgets the failures of those that it does not.
func (s *step) reviewReads() {
	for _, node := range s.plan.Nodes {
		subnet := node.Interface.Subnet
		if _, seen := s.subnetSeen[subnet]; !seen && subnet != "" {
			s.subnetSeen[subnet] = s.seen.Instances.Status(node.Instance).Last.Sent
		}
		if !s.subnetsTableIsKnown(subnet) {
			s.seen.TablesOutdated.Set(s.subnetSeen[subnet])
		}
	}
	s.seen.TablesOutdated.Set(s.seen.Tables.Recheck())

	waits := func(match func(plan.Change) bool) bool { return slices.ContainsFunc(s.plan.Changes, match) }
	if s.seen.NodeList.Failure.Failing() && !s.auditIsDue() && !waits(func(c plan.Change) bool { return c.Live }) {
		s.seen.NodeList.Failure = backoff.Backoff{}
	}
	maps.DeleteFunc(s.seen.OneTable, func(id string, t *observed.Tracker) bool {
		return !t.InFlight && !waits(func(c plan.Change) bool { return c.Table == id })
	})
}

// sweepInstances has all instances read now and then. It forgets those that no plan
// needs, but remembers a former Node for as long as its instance exists.
func (s *step) sweepInstances() {
	if s.now.Before(s.nextSweep) {
		s.wake.Set(s.nextSweep)
		return
	}
	s.nextSweep = s.now.Add(min(sweepPasses*s.config.Period, longestSweep))
	s.wake.Set(s.nextSweep)
	if s.plan == nil {
		return
	}
	keep := func(id string) bool {
		_, needed := slices.BinarySearch(s.plan.Instances, id)
		state := s.seen.Instances.Known()[id].State
		return needed || s.seen.Instances.Status(id).NodeChanged || s.memory.FormerNodes[id] && state != plan.Terminated && state != plan.NotFound
	}
	s.memory.forget(keep)
	s.seen.Instances.Sweep(keep)
}

// startReads is the one place where reads are started. A read that has failed is repeated
// even while no write asks for it, because only its success can end its finding.
func (s *step) startReads() {
	seen := s.seen
	allTablesFrom, listNodes := seen.TablesOutdated, s.auditIsDue() || seen.NodeList.Failure.Failing()
	wantedTables := map[string]bool{}
	for i := range s.waits {
		read := &s.waits[i].Read
		allTablesFrom.Set(read.TablesFrom)
		listNodes = listNodes || read.Nodes
		if read.Table != "" {
			wantedTables[read.Table] = true
		}
		if read.Instance != "" {
			seen.Instances.Refresh(read.Instance)
		}
	}

	if seen.Instances.Wanted() && s.wake.Await(s.nextLookup, s.now) {
		s.out.ReadInstances, s.nextLookup = seen.Instances.Start(s.now), s.now.Add(lookupGap)
	}
	s.wake.Await(s.health.nextAudit, s.now)
	if listNodes {
		s.out.ListNodes = s.start(&seen.NodeList, s.now)
	}

	last := seen.AllTables.Last
	allTablesFrom.Set(last.Sent.Add(s.config.Period))
	if len(wantedTables) > 0 && last.Answered.Sub(last.Sent) <= quickRead {
		allTablesFrom.Set(s.now)
		clear(wantedTables)
	}
	if seen.AllTables.Failure.Failing() {
		allTablesFrom.Set(s.now)
	}
	s.out.ReadTables = s.start(&seen.AllTables, allTablesFrom.At)

	for id := range wantedTables {
		if seen.OneTable[id] == nil {
			seen.OneTable[id] = &observed.Tracker{}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(seen.OneTable)) {
		tracker := seen.OneTable[id]
		if (tracker.Failure.Failing() || wantedTables[id]) && s.start(tracker, s.now) {
			s.out.ReadTable = append(s.out.ReadTable, id)
		}
	}
}

// start reports whether a read that is wanted from a given time is to be sent now, and records it if so.
func (s *step) start(tracker *observed.Tracker, from time.Time) bool {
	if tracker.InFlight || !s.wake.Await(backoff.Later(from, tracker.Earliest(ShortestPeriod)), s.now) {
		return false
	}
	tracker.Start(s.now)
	return true
}
