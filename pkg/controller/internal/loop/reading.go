package loop

import (
	"cmp"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

const (
	// ShortestPeriod is the least time between two reads of the tables, or lists of the Nodes, whatever the operator chooses.
	ShortestPeriod = time.Second
	// All instances are read again every sweepSyncs syncs, or every longestSweep. That
	// bounds how long a source/destination check that was turned on again stays on.
	sweepSyncs   = 24
	longestSweep = time.Minute
	// lookupGap gathers the Nodes of a burst into shared reads of their instances.
	lookupGap = 50 * time.Millisecond
	// podsEvery is how often a Node's pods are listed while a route to it depends on them.
	podsEvery = time.Minute
	// mostPodLists bounds the lists of pods in flight. One wrong setting can call for one for every Node.
	mostPodLists = 8
)

var readRetry = backoff.Schedule{First: backoff.Usual.First, Longest: 10 * time.Second}

// startReads is the one place where reads are started. A read that has failed is repeated
// even while no write asks for it, because only its success can end its finding.
func (s *step) startReads() {
	seen := s.seen
	tablesFrom := seen.Tables.Outdated
	tablesFrom.Set(seen.Tables.Last.Sent.Add(s.settings.Period))
	listNodes := s.wake.Await(s.health.nextAudit, s.now) || seen.Nodes.Failure.Failing()
	var podsOf []string
	for i := range s.waits {
		read := &s.waits[i].Read
		tablesFrom.Set(read.TablesFrom)
		listNodes = listNodes || read.Nodes
		if read.PodsOf != "" {
			podsOf = append(podsOf, read.PodsOf)
		}
		if read.Instance != "" {
			seen.Instances.Refresh(read.Instance)
		}
	}

	if s.wake.Await(s.nextLookup, s.now) {
		if s.out.ReadInstances = seen.Instances.Start(s.now); len(s.out.ReadInstances) > 0 {
			s.nextLookup = s.now.Add(lookupGap)
		}
	}
	s.out.ListNodes = listNodes && s.start(&seen.Nodes.Tracker, seen.Nodes.Sent.Add(ShortestPeriod))
	if s.out.ReadTables = s.start(&seen.Tables.Tracker, backoff.Later(tablesFrom.At, seen.Tables.Sent.Add(ShortestPeriod))); s.out.ReadTables {
		s.out.Subnets = slices.Sorted(maps.Keys(s.subnetSeen))
	}
	s.startPodLists(podsOf)
}

// startPodLists starts the lists that a write is waiting for, and then those that are due by time.
func (s *step) startPodLists(awaited []string) {
	free := mostPodLists
	for _, list := range s.seen.Pods {
		if list.InFlight {
			free--
		}
	}
	for i, name := range slices.Concat(awaited, s.plan.PodsNeeded) {
		list := s.seen.Pods[name]
		from := list.Last.Sent.Add(podsEvery)
		if i < len(awaited) {
			from = s.now
		}
		if len(s.out.ListPods) < free && s.start(&list.Tracker, from) {
			s.out.ListPods = append(s.out.ListPods, name)
		}
	}
}

// start reports whether a read that is wanted from a given time is to be sent now, and records it if so.
func (s *step) start(tracker *Tracker, from time.Time) bool {
	if tracker.Failure.Failing() {
		from = tracker.Failure.Retry
	}
	if tracker.InFlight || !s.wake.Await(from, s.now) {
		return false
	}
	tracker.Start(s.now)
	return true
}

// reviewReads asks for the reads that a new plan needs, and forgets the failures of those that it does not.
func (s *step) reviewReads() {
	s.nextPlan.Set(s.seen.Instances.Review(s.plan.Instances, s.plan.Recheck, s.now))
	s.seen.Pods.Review(s.plan.PodsNeeded)

	before := s.subnetSeen
	s.subnetSeen = make(map[string]time.Time, len(before))
	for _, node := range s.plan.Nodes {
		if subnet := node.Interface.Subnet; subnet != "" && node.InstanceVerdict != plan.Refused {
			s.subnetSeen[subnet] = cmp.Or(before[subnet], s.now)
			if !s.subnetsTableIsKnown(subnet) {
				s.seen.Tables.Outdated.Set(s.subnetSeen[subnet].Add(time.Millisecond))
			}
		}
	}

	if s.now.Before(s.health.nextAudit) && !slices.ContainsFunc(s.plan.Changes, func(c plan.Change) bool { return c.Live }) {
		s.seen.Nodes.Failure = backoff.Backoff{}
	}
}

// subnetsTableIsKnown reports whether the last read of the tables shows which one a subnet uses. A subnet
// that it does not mention may use the main table, or one that was not read, or may be newer than the read.
func (l *Loop) subnetsTableIsKnown(subnet string) bool {
	return l.seen.Tables.Last.Sent.After(l.subnetSeen[subnet]) ||
		slices.ContainsFunc(l.input.Tables, func(t plan.Table) bool { return slices.Contains(t.Subnets, subnet) })
}

// sweepInstances has all instances read now and then, and forgets those that no plan needs.
func (s *step) sweepInstances() {
	if !s.now.Before(s.nextSweep) {
		s.nextSweep = s.now.Add(min(sweepSyncs*s.settings.Period, longestSweep))
		if s.plan != nil {
			s.seen.Instances.Sweep(s.plan.Instances)
		}
	}
	s.wake.Set(s.nextSweep)
}

func (in TablesRead) apply(s *step) {
	s.planNow()
	s.ec2Answered(in.Err)
	if in.Err != nil {
		s.seen.Tables.Fail(in.Err, s.now, readRetry)
	} else {
		s.seen.Tables.Accept(in.Tables, s.now)
	}
}

func (in InstancesRead) apply(s *step) {
	s.planNow()
	s.ec2Answered(in.Err)
	for _, instance := range in.Instances {
		s.seen.Instances.Accept(instance, s.now)
	}
	for _, id := range in.Failed {
		s.seen.Instances.Fail(id, in.Err, s.now)
	}
}

func (in PodsListed) apply(s *step) {
	s.planSoon()
	list := s.seen.Pods[in.Node]
	if in.Err != nil {
		list.Fail(in.Err, s.now, backoff.Usual)
		return
	}
	// Only an answer that differs from an earlier one can take away the reason for a write.
	if !list.Last.Answered.IsZero() && !reflect.DeepEqual(list.Answer, in.Pods) {
		s.planNow()
	}
	list.Succeed(s.now)
	list.Answer = in.Pods
}

var errCacheBehind = errors.New("the API server's Nodes differ from the cached ones, so its watch may be stuck")

func (in NodesListed) apply(s *step) {
	s.planNow()
	list := &s.seen.Nodes
	if in.Err != nil {
		list.Fail(in.Err, s.now, readRetry)
		return
	}
	failure := list.Failure
	list.Succeed(s.now)
	list.Listed, list.Cached = in.Nodes, s.cachedNodes()
	if !list.Sent.Before(s.health.nextAudit) {
		s.audit()
	}
	// The read still counts for the changes that it confirms. For the others it is repeated with backoff.
	if slices.ContainsFunc(s.plan.Changes, func(c plan.Change) bool { return c.Live && !list.Confirm(&c) }) {
		list.Failure = failure
		list.Fail(errCacheBehind, s.now, backoff.Schedule{First: Freshness, Longest: readRetry.Longest})
	}
}
