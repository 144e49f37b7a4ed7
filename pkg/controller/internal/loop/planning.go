package loop

import (
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// A plan costs time in proportion to the pod CIDRs times the tables. So one that would only
// take in our own writes waits that product times planGapPerRoute, up to longestPlanGap.
const (
	planGapPerRoute = 50 * time.Microsecond
	longestPlanGap  = time.Second
)

// planNow is for anything that may take away the reason for a write.
func (s *step) planNow() { s.nextPlan.Set(s.now) }

// planSoon is for what leaves the latest plan's remaining writes as right as they were.
func (s *step) planSoon() { s.nextPlan.Set(backoff.Later(s.earliestPlan, s.now)) }

// replan makes a new plan, and tells each mechanism of it.
func (s *step) replan() {
	s.nextPlan = backoff.Alarm{}
	s.nodes.PutAllInServiceIfRoutesAreUnused()
	s.seen.Nodes.Cached = s.cachedNodes()
	planned, cidrs := slices.Clone(s.seen.Nodes.Cached), 0
	for i := range planned {
		s.ranges.Apply(&planned[i])
		cidrs += len(planned[i].PodCIDRs)
	}
	tables := s.seen.Tables.View()
	s.memory.Now, s.memory.Full = s.now, s.gate.Full(tables)
	for ; len(s.departed) > 0 && !s.ranges.Unknown; s.departed = s.departed[1:] {
		s.ranges.Apply(&s.departed[0])
		s.memory.Saw(s.departed[0])
	}
	s.input = plan.Input{
		Cluster: s.settings.Cluster, Policy: s.settings.Policy, Tables: tables, Instances: s.seen.Instances.Known,
		Nodes: planned, RangesUnknown: s.ranges.Unknown, Pods: s.seen.Pods.Known, Memory: s.memory,
	}
	s.plan = plan.Compute(s.input)
	s.waits = append(s.waits[:0], make([]Wait, len(s.plan.Changes))...)
	// The gap is never zero, so that a plan which asks for another cannot ask for it at once, for ever.
	s.earliestPlan = s.now.Add(min(time.Duration(1+cidrs*len(s.plan.Tables))*planGapPerRoute, longestPlanGap))

	s.nextPlan.Set(s.memory.Learn(s.plan, s.settings.Policy.RemovalDelay))
	s.reviewReads()
	s.gate.Review(s.plan, s.now)
}

// assess draws the conclusions from a new plan and the gate's answers: the findings, and where each Node stands.
func (s *step) assess(previous *plan.Result) {
	if !s.started {
		unread := func(id string) bool { return s.seen.Instances.Reading(id).Unread() }
		s.started, previous = !s.seen.Tables.Last.Answered.IsZero() && !slices.ContainsFunc(s.plan.Instances, unread), nil
	}
	findings, obstacle := s.findings()
	s.judgeNodes(obstacle)
	s.announce(findings)
	s.out.Status = &Status{Settings: s.settings, Plan: &plan.Result{}, Findings: findings, Nodes: s.countNodes(), TablesRead: s.seen.Tables.Last.Answered}
	if s.started {
		s.out.Status.Plan = s.plan
		s.logPlan(previous)
		s.countRepairs(previous)
	}
}
