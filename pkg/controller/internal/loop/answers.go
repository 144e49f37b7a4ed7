package loop

import (
	"errors"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// This file takes in the answers to reads.

func (in TablesRead) apply(s *step) {
	s.planNow()
	s.ec2Answered(in.Err)
	if s.seen.AllTables.Sent.Before(s.seen.Forgotten) {
		s.seen.AllTables.InFlight = false
		return
	}
	if in.Err != nil {
		if !s.seen.AllTables.Failure.Failing() {
			s.reporter.Error(in.Err, "Cannot read the route tables; retrying")
		}
		s.seen.AllTables.Fail(in.Err, s.now, readRetry)
		return
	}
	s.seen.AllTables.Succeed(s.now)
	if s.seen.TablesOutdated.Due(s.seen.AllTables.Sent) {
		s.seen.TablesOutdated = backoff.Alarm{}
	}
	s.noteRoom(func() { s.seen.Tables.AcceptAll(in.Tables, s.seen.AllTables.Sent) })
}

func (in TableRead) apply(s *step) {
	s.planNow()
	s.ec2Answered(in.Err)
	tracker := s.seen.OneTable[in.ID]
	if in.Err != nil {
		tracker.Fail(in.Err, s.now, readRetry)
		if vpc.Classify(in.Err) == vpc.TableNotFound {
			s.seen.TablesOutdated.Set(s.now)
		}
		return
	}
	tracker.Succeed(s.now)
	s.noteRoom(func() { s.seen.Tables.AcceptOne(in.Table, tracker.Last) })
}

// noteRoom takes in a read, and notices if somebody else has removed routes from a full table.
func (s *step) noteRoom(accept func()) {
	before := map[plan.Quota]int{}
	for quota := range s.gate.Full() {
		before[quota] = s.seen.Tables.Size(quota)
	}
	accept()
	for quota, size := range before {
		if places := size - s.seen.Tables.Size(quota); places > 0 {
			s.gate.RoomMade(quota, places, s.now)
		}
	}
}

func (in InstancesRead) apply(s *step) {
	s.planNow()
	s.ec2Answered(in.Err)
	for _, instance := range in.Instances {
		s.seen.Instances.Accept(instance, s.now)
	}
	first := false
	for _, id := range in.Failed {
		first = s.seen.Instances.Fail(id, in.Err, s.now) || first
	}
	// Where the tables cannot be read either, that has been said, and the cause is the same.
	if first && !s.seen.AllTables.Failure.Failing() {
		s.reporter.Error(in.Err, "Cannot read instances; their routes stay as they are", "instances", len(in.Failed))
	}
}

var errCacheBehind = errors.New("the API server's Nodes differ from the cached ones, so its watch may be stuck")

func (in NodesListed) apply(s *step) {
	s.planNow()
	if in.Err != nil {
		s.seen.NodeList.Fail(in.Err, s.now, readRetry)
		return
	}
	failure := s.seen.NodeList.Failure
	s.seen.NodeList.Succeed(s.now)
	s.seen.Listed = in.Nodes
	if !s.seen.NodeList.Sent.Before(s.health.nextAudit) && !s.ranges.Unknown {
		s.audit(in.Nodes)
	}
	// The read still counts for the changes that it confirms. For the others it is repeated with backoff.
	if slices.ContainsFunc(s.plan.Changes, func(c plan.Change) bool { return c.Live && !s.seen.CacheConfirmed(&c) }) {
		s.seen.NodeList.Failure = failure
		s.seen.NodeList.Fail(errCacheBehind, s.now, backoff.Schedule{First: freshness, Longest: readRetry.Longest})
	}
}
