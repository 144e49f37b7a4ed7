package report

import (
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// joiner is a Node that is not in service yet, or whose first routes are still being written.
type joiner struct {
	since time.Time
	// lastWrite is set from our first route for the Node until its latency is recorded.
	lastWrite time.Time
}

func (r *Reporter) timeJoiners(result *plan.Result, now time.Time) {
	unfinished := map[string]bool{}
	for i := range result.Changes {
		if i == 0 || result.Changes[i].Node != result.Changes[i-1].Node {
			unfinished[result.Changes[i].Node] = true
		}
	}
	joining := map[string]joiner{}
	for _, node := range result.Nodes {
		j, known := r.joining[node.Name]
		if !known {
			j.since = now
		}
		if !j.lastWrite.IsZero() && !unfinished[node.Name] {
			r.out.Routed = append(r.out.Routed, j.lastWrite.Sub(j.since))
			j.lastWrite = time.Time{}
		}
		if (len(node.PodCIDRs) > 0 || node.OnDemand) && (!node.InService || !j.lastWrite.IsZero()) {
			joining[node.Name] = j
		}
	}
	r.joining = joining
}

func (r *Reporter) wroteFor(node string, now time.Time) {
	if j, ok := r.joining[node]; ok {
		r.joining[node] = joiner{j.since, now}
	}
}

// BecameReady takes in a Node that was joining, and is ready now.
func (r *Reporter) BecameReady(node string, now time.Time) {
	if j, ok := r.joining[node]; ok {
		r.out.Ready = append(r.out.Ready, now.Sub(j.since))
	}
}
