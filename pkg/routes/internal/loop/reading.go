package loop

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/reads"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/retry"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// reading is the state of the reads. The instances' are in their cache.
type reading struct {
	allTables reads.Tracker
	oneTable  map[string]*reads.Tracker
	liveNodes reads.Tracker
	// listed is the last live read of the Nodes.
	listed []plan.Node
	// tablesFrom is when a read of all tables is wanted ahead of the period, because
	// something has shown that the last one is out of date.
	tablesFrom alarm
	// subnetSeen is when the read was sent that first showed a Node in each subnet. A
	// read of the tables from before then may lack the subnet's table.
	subnetSeen            map[string]time.Time
	nextLookup, nextSweep time.Time
}

func newReading() reading {
	return reading{oneTable: map[string]*reads.Tracker{}, subnetSeen: map[string]time.Time{}}
}

// needs are the reads that would let waiting writes go ahead.
type needs struct {
	// tablesFrom asks for a read of all tables that is sent at that time or later.
	tablesFrom        alarm
	tables, instances []string
	liveNodes         bool
}

func (l *Loop) tablesHaveBeenRead() bool { return !l.reading.allTables.Last.Answered.IsZero() }

func (l *Loop) subnetIsCovered(subnet string) bool {
	return !l.reading.allTables.Last.Sent.Before(l.reading.subnetSeen[subnet])
}

// reviewReads asks for the reads that a new plan needs, and forgets the failures of those that it does not.
func (s *step) reviewReads(result *plan.Result) {
	r := &s.reading
	for _, node := range result.Nodes {
		subnet := node.Interface.Subnet
		if _, seen := r.subnetSeen[subnet]; !seen && subnet != "" {
			r.subnetSeen[subnet] = s.instances.Status(node.Instance).Last.Sent
		}
		if !s.subnetIsCovered(subnet) {
			r.tablesFrom.set(r.subnetSeen[subnet])
		}
	}
	r.tablesFrom.set(s.tables.Recheck())

	waits := func(match func(plan.Change) bool) bool { return slices.ContainsFunc(result.Changes, match) }
	if r.liveNodes.Failure.Failing() && !waits(func(c plan.Change) bool { return c.Live }) {
		r.liveNodes.Failure = retry.Backoff{}
	}
	maps.DeleteFunc(r.oneTable, func(id string, t *reads.Tracker) bool {
		return !t.InFlight && !waits(func(c plan.Change) bool { return c.Table == id })
	})
}

// sweepInstances has all instances read now and then. It forgets those that no plan
// needs, but remembers a former Node for as long as its instance exists.
func (s *step) sweepInstances() {
	r := &s.reading
	if s.now.Before(r.nextSweep) {
		s.wake.set(r.nextSweep)
		return
	}
	r.nextSweep = s.now.Add(min(sweepPasses*s.config.Period, longestSweep))
	s.wake.set(r.nextSweep)
	if s.current.Result == nil {
		return
	}
	keep := func(id string) bool {
		_, needed := slices.BinarySearch(s.current.Instances, id)
		state := s.instances.Known()[id].State
		return needed || s.instances.Status(id).NodeChanged || s.memory.FormerNodes[id] && state != plan.Terminated && state != plan.NotFound
	}
	s.memory.forget(keep)
	s.instances.Sweep(keep)
}

// startReads is the one place where reads are started. A read that has failed is repeated
// even while no write asks for it, because only its success can end its finding.
func (s *step) startReads(wanted needs) {
	r := &s.reading
	for _, id := range wanted.instances {
		s.instances.Refresh(id)
	}
	if s.instances.Wanted() && s.wake.reached(r.nextLookup, s.now) {
		s.out.ReadInstances, r.nextLookup = s.instances.Start(s.now), s.now.Add(lookupGap)
	}
	if wanted.liveNodes || r.liveNodes.Failure.Failing() {
		s.out.ListNodes = s.start(&r.liveNodes, s.now)
	}

	from := wanted.tablesFrom
	from.set(r.tablesFrom.at)
	from.set(r.allTables.Last.Sent.Add(s.config.Period))
	quick := r.allTables.Last.Answered.Sub(r.allTables.Last.Sent) <= quickRead
	if quick && len(wanted.tables) > 0 || r.allTables.Failure.Failing() {
		from.set(s.now)
	}
	if quick {
		wanted.tables = nil
	}
	for _, id := range wanted.tables {
		if r.oneTable[id] == nil {
			r.oneTable[id] = &reads.Tracker{}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(r.oneTable)) {
		tracker := r.oneTable[id]
		if (tracker.Failure.Failing() || slices.Contains(wanted.tables, id)) && s.start(tracker, s.now) {
			s.out.ReadTable = append(s.out.ReadTable, id)
		}
	}
	s.out.ReadTables = s.start(&r.allTables, from.at)
}

// start reports whether a read that is wanted from a given time is to be sent now, and records it if so.
func (s *step) start(tracker *reads.Tracker, from time.Time) bool {
	if tracker.InFlight || !s.wake.reached(later(from, tracker.Earliest(ShortestPeriod)), s.now) {
		return false
	}
	tracker.Start(s.now)
	return true
}

func (in TablesRead) apply(s *step) {
	s.planNow()
	r := &s.reading
	if in.Err != nil {
		if !r.allTables.Failure.Failing() {
			s.reporter.Error(in.Err, "Cannot read the route tables; retrying")
		}
		r.allTables.Fail(in.Err, s.now, readRetry)
		return
	}
	r.allTables.Succeed(s.now)
	if r.tablesFrom.due(r.allTables.Sent) {
		r.tablesFrom = alarm{}
	}
	s.noteRoom(func() { s.tables.AcceptAll(in.Tables, r.allTables.Sent) })
}

func (in TableRead) apply(s *step) {
	s.planNow()
	tracker := s.reading.oneTable[in.ID]
	if in.Err != nil {
		tracker.Fail(in.Err, s.now, readRetry)
		if vpc.Classify(in.Err) == vpc.TableNotFound {
			s.reading.tablesFrom.set(s.now)
		}
		return
	}
	tracker.Succeed(s.now)
	s.noteRoom(func() { s.tables.AcceptOne(in.Table, tracker.Last) })
}

// noteRoom takes in a read, and notices if somebody else has removed routes from a full table.
func (s *step) noteRoom(accept func()) {
	before := map[plan.Quota]int{}
	for quota := range s.capacity.Full() {
		before[quota] = s.tables.Size(quota)
	}
	accept()
	for quota, size := range before {
		if s.tables.Size(quota) < size {
			s.roomMade(quota)
		}
	}
}

func (in InstancesRead) apply(s *step) {
	s.planNow()
	for _, instance := range in.Instances {
		s.instances.Accept(instance, s.now)
	}
	first := false
	for _, id := range in.Failed {
		first = s.instances.Fail(id, in.Err, s.now) || first
	}
	// Where the tables cannot be read either, that has been said, and the cause is the same.
	if first && !s.reading.allTables.Failure.Failing() {
		s.reporter.Error(in.Err, "Cannot read instances; their routes stay as they are", "instances", len(in.Failed))
	}
}

var errCacheBehind = errors.New("the API server's Nodes differ from the cached ones, so its watch may be stuck")

func (in NodesListed) apply(s *step) {
	s.planNow()
	r := &s.reading
	if in.Err != nil {
		r.liveNodes.Fail(in.Err, s.now, readRetry)
		return
	}
	failure := r.liveNodes.Failure
	r.liveNodes.Succeed(s.now)
	r.listed = in.Nodes
	// The read still counts for the changes that it confirms. For the others it is repeated with backoff.
	if slices.ContainsFunc(s.current.Changes, func(c plan.Change) bool { return c.Live && !s.cacheConfirmed(&c) }) {
		r.liveNodes.Failure = failure
		r.liveNodes.Fail(errCacheBehind, s.now, retry.Schedule{First: freshness, Longest: readRetry.Longest})
	}
}
