package loop

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/nodestate"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/pace"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/readiness"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/tables"
)

func (in NodeSeen) apply(s *step) {
	old := s.nodes.Node(in.Name)
	if old != nil && old.UID == in.UID && sameClaims(old.Node, in.Node) {
		s.planSoon()
	} else {
		if old != nil {
			s.nodeChanged(old.Node)
		}
		s.nodeChanged(in.Node)
	}
	s.nodes.Observe(in.Object)
}

func (in NodeGone) apply(s *step) {
	if old := s.nodes.Node(in.Name); old != nil {
		s.nodeChanged(old.Node)
		s.nodes.Forget(in.Name)
	}
}

func (NodesSynced) apply(s *step) {
	s.nodesSynced = true
	s.nodes.Adopt(s.now)
	s.planNow()
}

func (in Ranges) apply(s *step) {
	s.ranges = in
	s.planNow()
}

func (in NodePatched) apply(s *step) {
	s.nodes.Finish(in.Request, in.Err, s.now)
	if in.Err != nil {
		s.planSoon()
		return
	}
	s.reporter.Patched(in.Request)
}

func (s *step) nodeChanged(node plan.Node) {
	if node.Instance != "" {
		s.instances.NodeChanged(node.Instance, node.Zone)
	}
	s.planNow()
}

// sameClaims reports whether two versions of a Node ask for the same routes.
func sameClaims(a, b plan.Node) bool {
	return a.Name == b.Name && a.Instance == b.Instance && a.Address == b.Address && slices.Equal(a.PodCIDRs, b.PodCIDRs)
}

// planNodes returns the Nodes as the planner takes them, sorted by name.
func (l *Loop) planNodes() []plan.Node {
	nodes := make([]plan.Node, len(l.nodes.Nodes()))
	for i, node := range l.nodes.Nodes() {
		nodes[i] = node.Node
		nodes[i].Routed = node.InService
		if l.ranges.Apply != nil {
			l.ranges.Apply(&nodes[i], node.UID)
		}
	}
	return nodes
}

var (
	errNotStarted    = errors.New("the route tables and instances have not all been read yet")
	errRangesUnknown = errors.New("the Nodes' pod CIDRs have not been read yet")
	errInstanceStale = errors.New("the Node's instance has not been read since the Node changed")
	errNewSubnet     = errors.New("the Node's subnet is new, and the route tables have not been read since")
)

// judgeNodes gives each Node that is not ready its verdict, the oldest first.
// obstacle is whatever slows all Nodes down, or nil.
func (s *step) judgeNodes(result *plan.Result, obstacle error) {
	var judge *readiness.Judge
	for _, node := range result.Nodes {
		tracked := s.nodes.Node(node.Name)
		// Nothing is said of a Node in service while a new leader makes its first reads.
		if tracked.Ready || tracked.InService && !s.started && obstacle == nil {
			continue
		}
		if judge == nil {
			judge = readiness.NewJudge(result, facts{s})
		}
		verdict := s.verdict(judge, node)
		if !verdict.Ready() && !verdict.Blocked && obstacle != nil {
			verdict.Cause = fmt.Errorf("%w (%w)", verdict.Cause, obstacle)
		}
		if verdict.Ready() && !node.Routed {
			judge.PutInService(node)
			s.reporter.BecameReady(node.Name, s.now)
			s.planSoon() // Its remaining writes are now those of a Node in service.
		}
		hasRange := !s.ranges.Unknown && len(node.PodCIDRs) > 0
		s.nodes.SetVerdict(node.Name, verdict, hasRange, s.now)
	}
}

func (s *step) verdict(judge *readiness.Judge, node *plan.NodeStatus) readiness.Verdict {
	switch {
	case s.ranges.Unknown:
		return readiness.Waiting(errRangesUnknown)
	case !s.started:
		return readiness.Waiting(errNotStarted)
	case s.instances.Status(node.Instance).NodeChanged:
		return readiness.Waiting(errInstanceStale)
	case !s.subnetIsCovered(node.Interface.Subnet):
		return readiness.Waiting(errNewSubnet)
	}
	return judge.Verdict(node)
}

// facts answers a readiness.Judge from the loop's state.
type facts struct{ *step }

func (f facts) Failure(change *plan.Change) error { return f.failure(change, 0) }

func (f facts) Stalled(change *plan.Change) bool {
	return f.retries.Cause(change).Failing() || f.inFlight.Any(func(w *pace.Write) bool {
		return w.Change.Table == change.Table && f.nextPlan.reached(w.Sent.Add(slowWrite), f.now)
	})
}

func (f facts) TargetRejected(change *plan.Change) bool { return f.retries.TargetRejected(change) }

func (f facts) Unsettled(slot tables.Slot) bool {
	safe, _ := f.tables.SafeToWrite(slot)
	return !safe || f.inFlight.Removes(slot.Table, slot.Destination)
}

func (f facts) Unusable(id string) (bool, error) {
	failure := f.instances.Status(id).Failure
	return f.lasts(failure, reportAfter), failure.Err
}

func (s *step) startPatches() {
	if !s.config.PatchNodes {
		return
	}
	patches, next := s.nodes.Due(s.now)
	for _, patch := range patches {
		s.nodes.Start(patch)
	}
	s.out.Patches = patches
	s.wake.set(next)
}

// statusOf pairs the tracked Nodes with those that were planned, which are in the same order.
func statusOf(tracked []*nodestate.Node, planned []plan.Node) map[string]NodeStatus {
	status := make(map[string]NodeStatus, len(tracked))
	for i, node := range tracked {
		verdict := node.Verdict
		if !node.Ready {
			verdict.Cause = cmp.Or(verdict.Cause, errNotStarted)
		}
		status[node.Name] = NodeStatus{Node: planned[i], UID: node.UID, Ready: node.Ready, InService: node.InService, Verdict: verdict}
	}
	return status
}
