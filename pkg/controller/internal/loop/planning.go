package loop

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/gate"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// planNow is for anything that may take away the reason for a write.
func (s *step) planNow() { s.nextPlan.Set(s.now) }

// planSoon is for what leaves the latest plan's remaining writes as right as they were.
func (s *step) planSoon() { s.nextPlan.Set(backoff.Later(s.earliestPlan, s.now)) }

// replan makes a new plan, and tells each mechanism of it.
func (s *step) replan() {
	s.nextPlan = backoff.Alarm{}
	s.nodes.PutAllInServiceIfRoutesAreUnused()
	s.seen.Cached, s.tables = s.planNodes(), s.seen.Tables.View()
	s.plan = plan.Compute(plan.Input{
		Cluster: s.config.Cluster, Policy: s.config.Policy, Tables: s.tables, Instances: s.seen.Instances.Known(),
		Nodes: s.seen.Cached, RangesUnknown: s.ranges.Unknown, RangesFromCNI: s.ranges.Apply != nil, Memory: s.memory.recall(s.now, s.gate.Full()),
	})
	s.waits = append(s.waits[:0], make([]gate.Wait, len(s.plan.Changes))...)
	cidrs := 0
	for _, node := range s.seen.Cached {
		cidrs += len(node.PodCIDRs)
	}
	// The gap is never zero, so that a plan which asks for another cannot ask for it at once, for ever.
	s.earliestPlan = s.now.Add(min(time.Duration(1+cidrs*len(s.plan.Tables))*planGapPerRoute, longestPlanGap))

	s.nextPlan.Set(s.seen.Instances.Review(s.plan.Instances, s.plan.Recheck, s.now))
	if !s.seen.AllTables.Last.Answered.IsZero() {
		unread := func(id string) bool { return s.seen.Instances.Status(id).Last.Answered.IsZero() }
		s.started = s.started || !slices.ContainsFunc(s.plan.Instances, unread)
		s.nextPlan.Set(s.memory.learn(s.plan, s.now, s.config.Policy.RemovalDelay))
	}
	s.reviewReads()
	s.gate.Review(s.plan, s.now)
}

// assess draws the conclusions from a new plan and the gate's answers: the findings, and where each Node stands.
func (s *step) assess() {
	s.planWhenFailuresLast()
	findings, obstacle := s.findings()
	if s.started {
		s.nextPlan.Set(s.reporter.Planned(s.plan, s.seen.Tables, s.now))
	}
	s.judgeNodes(obstacle)
	s.nextPlan.Set(s.reporter.Found(findings, s.now))
	s.out.Status = s.status(findings)
}

func (s *step) status(findings []plan.Finding) *Status {
	all := &s.seen.AllTables
	status := &Status{
		Findings: findings, Nodes: statusOf(s.nodes.Nodes(), s.seen.Cached), TablesRead: all.Last.Answered,
		Removals: map[netip.Prefix]error{}, MayRemove: s.seen.Tables.PastPreviousLeader(),
	}
	if s.lasts(all.Failure) && s.now.Sub(all.Last.Sent) > 2*s.config.Period {
		status.TablesErr = all.Failure.Err
	}
	if !s.started {
		return status
	}
	status.Plan = s.plan
	for i := range s.plan.Changes {
		change := &s.plan.Changes[i]
		if change.Op != plan.Delete {
			continue
		}
		var err error
		if wait := &s.waits[i]; wait.Blocked {
			err = fmt.Errorf("removing %s from %s: %w", change.Destination, change.Table, wait.Err)
		}
		status.Removals[change.Destination] = cmp.Or(err, status.Removals[change.Destination])
	}
	return status
}
