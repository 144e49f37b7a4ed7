package loop

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/observed"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

func (in NodeSeen) apply(s *step) {
	old := s.nodes.Node(in.Name)
	if old != nil && old.UID == in.UID && observed.SameClaims(old.Node, in.Node) {
		s.planSoon()
	} else {
		if old != nil {
			s.nodeChanged(old.Node)
		}
		s.nodeChanged(in.Node)
	}
	s.nodes.Observe(in.Object, s.now)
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
	s.health.nextAudit = s.now.Add(auditEvery)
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
	// The watch has delivered news of this Node, so what the last audit saw of it is no sign of a stopped watch.
	delete(s.health.differences, node.Name)
	if node.Instance != "" {
		s.seen.Instances.NodeChanged(node.Instance, node.Zone)
	}
	s.planNow()
}

// planNodes returns the Nodes as the planner takes them, sorted by name.
func (l *Loop) planNodes() []plan.Node {
	planned := make([]plan.Node, len(l.nodes.Nodes()))
	for i, node := range l.nodes.Nodes() {
		planned[i] = node.Node
		planned[i].InService = node.InService
		if l.ranges.Apply != nil {
			l.ranges.Apply(&planned[i], node.UID)
		}
	}
	return planned
}

var (
	errNotStarted    = errors.New("the route tables and instances have not all been read yet")
	errRangesUnknown = errors.New("the Nodes' pod CIDRs have not been read yet")
	errInstanceStale = errors.New("the Node's instance has not been read since the Node changed")
	errNewSubnet     = errors.New("the Node's subnet is new, and the route tables have not been read since")
)

// judgeNodes says where each Node stands that is not ready yet, the oldest first.
// obstacle is whatever slows all Nodes down, or nil.
func (s *step) judgeNodes(obstacle error) {
	var judge *nodes.Judge
	for _, node := range s.plan.Nodes {
		tracked := s.nodes.Node(node.Name)
		// Nothing is said of a Node in service while a new leader makes its first reads.
		if tracked.Ready || tracked.InService && !s.started && obstacle == nil {
			continue
		}
		if judge == nil {
			judge = nodes.NewJudge(s.plan, s.facts())
		}
		readiness := s.readiness(judge, node)
		if !readiness.Ready() && !readiness.Blocked && obstacle != nil {
			readiness.Cause = fmt.Errorf("%w (%w)", readiness.Cause, obstacle)
		}
		if readiness.Ready() && !node.InService {
			judge.PutInService(node)
			s.reporter.BecameReady(node.Name, s.now)
			s.planSoon() // Its remaining writes are now those of a Node in service.
		}
		s.nodes.SetReadiness(node.Name, readiness, s.holdFor(node, readiness), s.now)
	}
}

// holdFor says whether a joining Node that is not ready should be held.
func (s *step) holdFor(node *plan.NodeStatus, readiness nodes.Readiness) nodes.Hold {
	switch {
	case s.ranges.Unknown && !s.ranges.NotInstalled:
		return nodes.LeaveHold
	case s.ranges.Unknown, len(node.PodCIDRs) == 0 && !node.OnDemand:
		return nodes.EndHold
	case len(node.PodCIDRs) == 0 && !readiness.Blocked:
		// It gets its range with its first pod, and nothing shows so far that this will go wrong.
		return nodes.LeaveHold
	}
	return nodes.WantHold
}

func (s *step) readiness(judge *nodes.Judge, node *plan.NodeStatus) nodes.Readiness {
	switch {
	case s.ranges.Unknown:
		return nodes.Waiting(errRangesUnknown)
	case !s.started:
		return nodes.Waiting(errNotStarted)
	case s.seen.Instances.Status(node.Instance).NodeChanged:
		return nodes.Waiting(errInstanceStale)
	case !s.subnetsTableIsKnown(node.Interface.Subnet):
		return nodes.Waiting(errNewSubnet)
	}
	return judge.Readiness(node)
}

// facts returns what a nodes.Judge needs to know beside the plan.
func (s *step) facts() nodes.Facts {
	facts := nodes.Facts{
		Now: s.now, Tables: s.tables, Policy: s.config.Policy,
		Waits: s.waits, Unsettled: s.gate.Unsettled(), Unusable: map[string]nodes.Readiness{},
	}
	for _, id := range s.plan.Instances {
		if failure := s.seen.Instances.Status(id).Failure; failure.Failing() {
			facts.Unusable[id] = nodes.Readiness{Cause: failure.Err, Blocked: s.lasts(failure)}
		}
	}
	return facts
}

func (s *step) startPatches() {
	if wait := s.gate.CheckLeader(s.now); wait.Reason != "" || !s.config.PatchNodes {
		s.wake.Set(wait.Until)
		return
	}
	patches, next := s.nodes.Due(s.now)
	for _, patch := range patches {
		s.nodes.Start(patch)
	}
	s.out.Patches = patches
	s.wake.Set(next)
}

// statusOf pairs the tracked Nodes with those that were planned, which are in the same order.
func statusOf(tracked []*nodes.Node, planned []plan.Node) map[string]NodeStatus {
	status := make(map[string]NodeStatus, len(tracked))
	for i, node := range tracked {
		readiness := node.Readiness
		if !node.Ready {
			readiness.Cause = cmp.Or(readiness.Cause, errNotStarted)
		}
		status[node.Name] = NodeStatus{Node: planned[i], UID: node.UID, Ready: node.Ready, InService: node.InService, Readiness: readiness}
	}
	return status
}
