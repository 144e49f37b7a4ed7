package loop

import (
	"cmp"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// startWrites asks the gate about the plan's changes, in the plan's order, and starts those
// that may start. A new plan clears the answers, so each change is asked about at least once.
func (s *step) startWrites() {
	if s.settings.DryRun {
		return
	}
	var emptyBucket vpc.Action
	for i := range s.plan.Changes {
		// At a first install, thousands of changes wait for one bucket for an hour. While it is
		// empty their answers stand, and asking again at every step would double the CPU time.
		if emptyBucket != "" && s.waits[i].Bucket == emptyBucket {
			continue
		}
		change := &s.plan.Changes[i]
		wait := s.gate.Check(change, s.now)
		if wait.Reason == "" {
			s.out.Writes = append(s.out.Writes, s.gate.Send(change, s.now))
			wait = s.gate.Check(change, s.now)
		}
		s.waits[i], emptyBucket = wait, cmp.Or(wait.Bucket, emptyBucket)
		s.wake.Set(wait.Until)
		// A finding, or a Node's readiness, may change at these times.
		s.nextPlan.Await(wait.ReportFrom, s.now)
		s.nextPlan.Await(wait.StalledFrom, s.now)
	}
}

func (in Written) apply(s *step) {
	s.ec2Answered(in.Err)
	outcome := s.gate.Answered(in.Write, in.Err, s.now)
	if outcome.Routine {
		s.planSoon()
	} else {
		s.planNow()
	}
	s.reportWrite(in, outcome)
	if in.Err == nil && in.Action != vpc.DeleteRoute {
		s.countRepair(&in.Change)
		if node := s.nodes.Node(in.Change.Node); node != nil && in.Change.Op != plan.DisableCheck {
			node.LastRouteAt = s.now
		}
	}
}
