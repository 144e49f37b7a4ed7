package loop

import (
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// This file measures how long joining Nodes take, for the metrics.

// joiner is a Node that is not in service yet, or whose first routes are still being written.
type joiner struct {
	since time.Time
	// lastWrite is set from our first route for the Node until its latency is recorded.
	lastWrite time.Time
}

func (s *step) timeJoiners() {
	result, now := s.plan, s.now
	unfinished := map[string]bool{}
	for i := range result.Changes {
		if i == 0 || result.Changes[i].Node != result.Changes[i-1].Node {
			unfinished[result.Changes[i].Node] = true
		}
	}
	joining := map[string]joiner{}
	for _, node := range result.Nodes {
		j, known := s.joining[node.Name]
		if !known {
			j.since = now
		}
		if !j.lastWrite.IsZero() && !unfinished[node.Name] {
			s.out.Routed = append(s.out.Routed, j.lastWrite.Sub(j.since))
			j.lastWrite = time.Time{}
		}
		if (len(node.PodCIDRs) > 0 || node.OnDemand) && (!node.InService || !j.lastWrite.IsZero()) {
			joining[node.Name] = j
		}
	}
	s.joining = joining
}

func (s *step) timeRoute(change *plan.Change) {
	if j, known := s.joining[change.Node]; known && change.Op != plan.DisableCheck {
		s.joining[change.Node] = joiner{j.since, s.now}
	}
}

func (s *step) timeReady(node string) {
	if j, known := s.joining[node]; known {
		s.out.Ready = append(s.out.Ready, s.now.Sub(j.since))
	}
}
