package loop

import (
	"reflect"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

const (
	// shortestPeriod is the least time between two reads of the tables, or lists of the Nodes, whatever the operator chooses.
	shortestPeriod = time.Second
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

// startReads is the one place where reads are started. It adds those that are due by time to those that writes and Nodes have asked for.
func (s *step) startReads() {
	tables := &s.seen.Tables
	tables.Want(tables.Last.Sent.Add(s.settings.Period))
	if slices.ContainsFunc(s.subnets, s.subnetsTableIsUnknown) {
		tables.Want(s.now)
	}
	for _, d := range tables.doubts {
		if d.removal {
			tables.Want(d.at.Add(vpc.ReadLag)) // The route may be gone, and needed again.
		}
	}
	if s.out.ReadTables = tables.StartIfDue(s.now, &s.wake); s.out.ReadTables {
		s.out.Subnets, s.subnetsAsked = s.subnets, s.subnets
	}

	s.seen.Nodes.Want(s.health.nextAudit)
	s.out.ListNodes = s.seen.Nodes.StartIfDue(s.now, &s.wake)

	if s.wake.Await(s.nextSweep, s.now) {
		s.nextSweep = s.now.Add(min(sweepSyncs*s.settings.Period, longestSweep))
		s.seen.Instances.Sweep(s.plan.Instances, s.now)
		s.wake.Set(s.nextSweep)
	}
	if s.wake.Await(s.nextLookup, s.now) {
		if ids := s.seen.Instances.StartDue(s.now, &s.wake); len(ids) > 0 {
			s.out.ReadInstances, s.nextLookup = s.input.Zones(ids), s.now.Add(lookupGap)
		}
	}
	s.startPodLists()
}

// startPodLists starts the lists that a write is waiting for, and then those that are due by time.
func (s *step) startPodLists() {
	free := mostPodLists
	for _, list := range s.seen.Pods.lists {
		if list.InFlight {
			free--
		}
	}
	for _, byTime := range []bool{false, true} {
		for _, name := range s.plan.PodsNeeded {
			if len(s.out.ListPods) >= free {
				return
			}
			list := s.seen.Pods.lists[name]
			if byTime && s.wake.Await(list.Sent.Add(podsEvery), s.now) {
				list.Want(s.now)
			}
			if list.StartIfDue(s.now, &s.wake) {
				s.out.ListPods = append(s.out.ListPods, name)
			}
		}
	}
}

// reviewReads takes in what a new plan depends on.
func (s *step) reviewReads() {
	for _, id := range s.plan.Instances {
		reading := s.seen.Instances.Reading(id)
		if _, recheck := slices.BinarySearch(s.plan.Recheck, id); recheck && !reading.Failure.Failing() && reading.Sent.Before(s.seen.Tables.Last.Answered) {
			reading.Want(s.now)
		}
	}
	s.seen.Pods.Review(s.plan.PodsNeeded)
	s.subnets = nil
	for _, node := range s.plan.Nodes {
		if subnet := node.Interface.Subnet; subnet != "" && node.InstanceVerdict != plan.Refused && !slices.Contains(s.subnets, subnet) {
			s.subnets = append(s.subnets, subnet)
		}
	}
}

// subnetsTableIsUnknown reports whether the last read of the tables leaves open which one a subnet uses. A subnet that it
// did not ask about and does not mention may use the main table, or one that was not read, or may be newer than the read.
func (l *Loop) subnetsTableIsUnknown(subnet string) bool {
	return slices.Contains(l.subnets, subnet) && !slices.Contains(l.subnetsRead, subnet) &&
		!slices.ContainsFunc(l.input.Tables, func(t plan.Table) bool { return slices.Contains(t.Subnets, subnet) })
}

func (in TablesRead) apply(s *step) {
	s.planNow()
	s.ec2Answered(in.Err)
	if in.Err != nil {
		s.seen.Tables.Fail(in.Err, s.now, readRetry)
	} else {
		s.seen.Tables.Accept(in.Tables, s.now)
		s.subnetsRead = s.subnetsAsked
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
	list := s.seen.Pods.lists[in.Node]
	if in.Err != nil {
		list.Fail(in.Err, s.now, backoff.Usual)
		return
	}
	// Only an answer that differs from an earlier one can take away the reason for a write.
	if earlier, known := s.seen.Pods.Known[in.Node]; known && !reflect.DeepEqual(earlier, in.Pods) {
		s.planNow()
	}
	list.Succeed(s.now)
	s.seen.Pods.Known[in.Node] = in.Pods
}

func (in NodesListed) apply(s *step) {
	s.planNow()
	if in.Err != nil {
		s.seen.Nodes.Fail(in.Err, s.now, readRetry)
		return
	}
	s.seen.Nodes.Succeed(s.now)
	s.seen.Nodes.Listed = in.Nodes
	s.audit()
}
