package loop

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

const (
	// oldestReading is the most that the reading of an instance may age before its Node is told
	// that it is ready, unless syncs are more frequent. Its source/destination check may be on again.
	oldestReading = 10 * time.Second
	// mostNearlyReady is about how many Nodes EC2's default rate lets become ready in that time.
	mostNearlyReady = 50
)

func (in NodeSeen) apply(s *step) {
	old := s.nodes.Node(in.Node.Name)
	if old != nil && SameRoutes(old.Node, in.Node) {
		s.planSoon()
	} else {
		if old != nil {
			s.nodeChanged(old.Node)
		}
		s.nodeChanged(in.Node)
	}
	s.nodes.Observe(in.Node, in.Marks, s.now)
}

func (in NodeGone) apply(s *step) {
	if old := s.nodes.Node(in.Name); old != nil {
		s.nodeChanged(old.Node)
		s.nodes.Forget(in.Name)
		s.departed = append(s.departed, old.Node)
	}
}

func (in Ranges) apply(s *step) {
	if s.ranges == nil {
		s.nodes.Adopt(s.now)
		s.health.nextAudit = s.now.Add(auditEvery)
	}
	s.ranges = &in
	s.planNow()
}

func (s *step) nodeChanged(node plan.Node) {
	// The watch has delivered news of this Node, so what the last audit saw of it is no sign of a stopped watch.
	delete(s.health.differences, node.Name)
	if node.Instance != "" {
		s.seen.Instances.Reading(node.Instance).nodeChanged = s.now
	}
	s.planNow()
}

// cachedNodes returns the Nodes, sorted by name, with the pod CIDRs of their spec.
func (l *Loop) cachedNodes() []plan.Node {
	cached := make([]plan.Node, len(l.nodes.Nodes()))
	for i, node := range l.nodes.Nodes() {
		cached[i] = node.Node
		cached[i].InService = node.MayHavePods()
	}
	return cached
}

var (
	errNotStarted    = errors.New("the route tables and instances have not all been read yet")
	errRangesUnknown = errors.New("the Nodes' pod CIDRs have not been read yet")
	errInstanceStale = errors.New("the Node's instance is being read again")
	errNewSubnet     = errors.New("the Node's subnet is new, and the route tables have not been read since")
)

// judgeNodes gives a verdict to each Node that has yet to be told that it is ready, the oldest
// first. obstacle is whatever slows all Nodes down, or nil.
func (s *step) judgeNodes(obstacle error) {
	for i, node := range s.input.Nodes {
		if tracked := s.nodes.Nodes()[i]; node.Ignored {
			tracked.SetVerdict(&nodes.Verdict{Ignored: true}, s.now)
		} else if node.Instance == "" {
			tracked.SetVerdict(nil, s.now)
		}
	}
	var judge *Judge
	var nearlyReady []string
	for _, node := range s.plan.Nodes {
		tracked := s.nodes.Node(node.Name)
		// Nothing is said of a Node in service while a new leader makes its first reads.
		if tracked.State == nodepatch.Ready || node.InService && !s.started && obstacle == nil {
			continue
		}
		if !node.InService && (len(node.PodCIDRs) > 0 || node.OnDemand) {
			tracked.RoutableAt = cmp.Or(tracked.RoutableAt, s.now)
		}
		if judge == nil {
			judge = newJudge(s)
		}
		verdict := s.verdict(judge, node)
		if verdict.Ready() || !verdict.Blocked && len(node.PodCIDRs) > 0 && len(nearlyReady) < mostNearlyReady {
			nearlyReady = append(nearlyReady, node.Instance)
		}
		if verdict.Ready() && !s.settings.DryRun {
			verdict = s.unlessReadingIsOld(node.Instance)
		}
		if verdict.Ready() && !node.InService {
			judge.PutInService(node)
		} else if !verdict.Ready() && !verdict.Blocked && obstacle != nil {
			verdict.Cause = fmt.Errorf("%w (%w)", verdict.Cause, obstacle)
		}
		verdict.Pods = s.podPolicy(node, verdict)
		tracked.SetVerdict(&verdict, s.now)
	}
	s.keepReadingsFresh(nearlyReady)
}

func (s *step) verdict(judge *Judge, node *plan.NodeStatus) nodes.Verdict {
	switch {
	case s.ranges.Unknown:
		return waiting(errRangesUnknown)
	case !s.started:
		return waiting(errNotStarted)
	case s.seen.Instances.Reading(node.Instance).Awaited():
		return waiting(errInstanceStale)
	case s.subnetsTableIsUnknown(node.Interface.Subnet):
		return waiting(errNewSubnet)
	}
	return judge.Verdict(node)
}

// unlessReadingIsOld is the last word on a Node that is otherwise ready. It has a new plan made when the verdict expires.
func (s *step) unlessReadingIsOld(instance string) nodes.Verdict {
	reading := s.seen.Instances.Reading(instance)
	switch {
	case reading.Failure.Err != nil:
		return nodes.Verdict{Cause: reading.Failure.Err, Blocked: reading.Failure.Lasts(s.now)}
	case s.nextPlan.Await(reading.Last.Answered.Add(min(s.settings.Period, oldestReading)), s.now):
		return waiting(errInstanceStale)
	}
	return nodes.Verdict{}
}

// keepReadingsFresh reads the instances of the Nodes that may soon be ready before their readings are too old,
// so that no Node waits for that. They are read together, in one request. A failing read has its own backoff.
func (s *step) keepReadingsFresh(instances []string) {
	instances = slices.DeleteFunc(instances, func(id string) bool { return s.settings.DryRun || s.seen.Instances.Reading(id).Failure.Failing() })
	aging := func(id string) bool {
		read := s.seen.Instances.Reading(id).Last.Answered
		return !read.IsZero() && s.nextPlan.Await(read.Add(min(s.settings.Period, oldestReading)*9/10), s.now)
	}
	if slices.ContainsFunc(instances, aging) {
		for _, id := range instances {
			s.seen.Instances.Reading(id).Want(s.now)
		}
	}
}

// podPolicy says whether pods are kept off a joining Node that is not ready.
func (s *step) podPolicy(node *plan.NodeStatus, verdict nodes.Verdict) nodes.PodPolicy {
	switch {
	case s.ranges.Unknown && !s.ranges.NotInstalled:
		return nodes.LeaveAsIs
	case s.ranges.Unknown, len(node.PodCIDRs) == 0 && !node.OnDemand:
		return nodes.LetPodsOn
	case len(node.PodCIDRs) == 0 && !verdict.Blocked:
		// It gets its range with its first pod, and nothing shows so far that this will go wrong.
		return nodes.LeaveAsIs
	}
	return nodes.KeepPodsOff
}

func (s *step) startPatches() {
	if s.settings.DryRun {
		return
	}
	patches, next := s.nodes.StartDue(s.now)
	s.out.Patches = patches
	s.wake.Set(next)
	for _, patch := range patches {
		if patch.Routes == nodepatch.Ready {
			s.measureJoining(s.nodes.Node(patch.Name))
			s.planSoon() // The Node's remaining writes are now those of a Node in service.
		}
	}
}

// measureJoining records, for the metrics, how long a Node has taken that is now told that it is ready.
func (s *step) measureJoining(node *nodes.Node) {
	if node.RoutableAt.IsZero() {
		return
	}
	s.out.Ready = append(s.out.Ready, s.now.Sub(node.RoutableAt))
	if node.LastRouteAt.After(node.RoutableAt) {
		s.out.Routed = append(s.out.Routed, node.LastRouteAt.Sub(node.RoutableAt))
	}
	node.RoutableAt = time.Time{}
}

func (in NodePatched) apply(s *step) {
	s.nodes.Finish(in.Request, in.Err, s.now)
	if in.Err != nil {
		s.planSoon()
	} else {
		s.reportPatch(in.Request)
	}
}

// countNodes counts the Nodes by the states that the metric has.
func (s *step) countNodes() map[string]int {
	counts := map[string]int{"ready": 0, "waiting": 0, "refused": 0, "ignored": len(s.input.Nodes) - len(s.plan.Nodes)}
	for _, node := range s.plan.Nodes {
		switch tracked := s.nodes.Node(node.Name); {
		case s.started && slices.ContainsFunc(node.CIDRs, func(c *plan.CIDRStatus) bool { return c.Verdict == plan.Refused }):
			counts["refused"]++
		case tracked.Marks.Routes == nodepatch.Ready, tracked.Verdict != nil && tracked.Verdict.Ready():
			counts["ready"]++
		default:
			counts["waiting"]++
		}
	}
	return counts
}
