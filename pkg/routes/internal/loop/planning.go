package loop

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/retry"
)

// planned is a plan, and how far it has been carried out.
type planned struct {
	*plan.Result
	nodes []plan.Node
	at    time.Time
	// gap is the least time until a plan that only takes in our own writes.
	gap time.Duration
	// made holds the changes that have succeeded since.
	made map[retry.Key]bool
	// tablesWaiting counts, for each kind of change, the tables that have one.
	tablesWaiting map[plan.Op]int
}

// planNow is for anything that may take away the reason for a write.
func (s *step) planNow() { s.nextPlan.set(s.now) }

// planSoon is for what leaves the latest plan's remaining writes as right as they were.
func (s *step) planSoon() {
	s.nextPlan.set(later(s.current.at.Add(s.current.gap), s.now))
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// replan makes a new plan, tells each mechanism of it, and reports on it.
func (s *step) replan() {
	s.nextPlan = alarm{}
	s.nodes.AdmitAllIfRoutesAreUnused()
	nodes := s.planNodes()
	result := plan.Compute(plan.Input{
		Cluster: s.config.Cluster, Policy: s.config.Policy, Tables: s.tables.View(), Instances: s.instances.Known(),
		Nodes: nodes, RangesUnknown: s.ranges.Unknown, Memory: s.memory.recall(s.now, s.capacity.Full()),
	})
	s.current = newPlanned(result, nodes, s.now)

	s.nextPlan.set(s.instances.Review(result.Instances, result.Doubted, s.now))
	if s.tablesHaveBeenRead() {
		s.started = s.started || !slices.ContainsFunc(result.Instances, func(id string) bool { return s.instances.Status(id).Last.Answered.IsZero() })
		s.nextPlan.set(s.memory.learn(result, s.now, s.config.Policy.RemovalDelay))
	}
	s.reviewReads(result)
	s.retries.Review(result.Changes)
	s.capacity.Review(result.Changes, s.futile)
	s.retries.ChooseProbes(result.Changes, func(change *plan.Change) bool { return !s.capacity.Yields(change) })
	s.reviewRates(result.Changes)

	findings, obstacle := s.findings(result)
	if s.started {
		s.nextPlan.set(s.reporter.Planned(result, s.tables, s.now))
	}
	s.judgeNodes(result, obstacle)
	s.nextPlan.set(s.reporter.Found(findings, s.now))
	s.out.Status = s.status(findings)
}

func newPlanned(result *plan.Result, nodes []plan.Node, now time.Time) planned {
	p := planned{Result: result, nodes: nodes, at: now, made: map[retry.Key]bool{}, tablesWaiting: map[plan.Op]int{}}
	cidrs := 0
	for _, node := range nodes {
		cidrs += len(node.PodCIDRs)
	}
	// It is never zero, so that a plan which asks for another cannot ask for it at once, for ever.
	p.gap = min(time.Duration(1+cidrs*len(result.Tables))*planGapPerRoute, longestPlanGap)

	type kind struct {
		op    plan.Op
		table string
	}
	seen := map[kind]bool{}
	for i := range result.Changes {
		if k := (kind{result.Changes[i].Op, result.Changes[i].Table}); !seen[k] {
			seen[k] = true
			p.tablesWaiting[k.op]++
		}
	}
	return p
}

// futile reports whether a change is failing in a way that no room in its table would mend.
func (l *Loop) futile(change *plan.Change) bool {
	if change.Op == plan.Delete {
		return l.retries.Cause(change).Failing()
	}
	return l.retries.TargetRejected(change)
}

func (s *step) status(findings []plan.Finding) *Status {
	all := &s.reading.allTables
	status := &Status{
		Findings: findings, Nodes: statusOf(s.nodes.Nodes(), s.current.nodes), TablesRead: all.Last.Answered,
		Removals: map[netip.Prefix]error{}, MayRemove: s.tables.PastPreviousLeader(),
	}
	if s.lasts(all.Failure, reportAfter) && s.now.Sub(all.Last.Sent) > 2*s.config.Period {
		status.TablesErr = all.Failure.Err
	}
	if !s.started {
		return status
	}
	status.Plan = s.current.Result
	for i := range status.Plan.Changes {
		change := &status.Plan.Changes[i]
		if change.Op != plan.Delete {
			continue
		}
		err := s.failure(change, 0)
		if err != nil {
			err = fmt.Errorf("removing %s from %s: %w", change.Destination, change.Table, err)
		}
		status.Removals[change.Destination] = cmp.Or(err, status.Removals[change.Destination])
	}
	return status
}

// has reports whether the plan wants a change. One that was sent under an earlier plan may
// no longer be wanted, and what it has written may then have to be undone.
func (p *planned) has(change *plan.Change) bool {
	key := retry.KeyOf(change)
	for i := range p.Changes {
		if retry.KeyOf(&p.Changes[i]) == key {
			return true
		}
	}
	return false
}
