package nodes

import (
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
)

const (
	// grace is how long work may be under way before a Node is marked as waiting. Most
	// Nodes are ready sooner, and so cost one patch and not two.
	grace = time.Second
	// patchGap is the least time between two patches of one Node that are not urgent, and
	// how long a patch may take to show in the Node cache.
	patchGap = 10 * time.Second
	// othersTrueStands is how long another's NetworkUnavailable=True is left alone. It is long enough for a CNI's agent to restart.
	othersTrueStands = time.Minute
)

// Verdict is what one plan says of a Node. The zero value means that its routes are ready.
type Verdict struct {
	// Cause says why they are not.
	Cause error
	// Blocked is set if that is a failure, and not just work that is under way.
	Blocked bool
	// Pods says whether pods are kept off the Node meanwhile, if it is joining.
	Pods PodPolicy
	// Ignored is set for a Node that will never be routed, and so has nothing to wait for.
	Ignored bool
}

// Ready reports whether the Node has nothing to wait for.
func (v Verdict) Ready() bool { return v.Cause == nil }

// PodPolicy says what becomes of the NetworkUnavailable condition of a joining Node that waits.
type PodPolicy uint8

// The policies.
const (
	KeepPodsOff PodPolicy = iota
	// LeaveAsIs is for a Node of which too little is known.
	LeaveAsIs
	// LetPodsOn is for a Node that waits for its pod CIDR. The CNI's operator, which hands those out, may have to run on it.
	LetPodsOn
)

// conditionsPatch returns the patch that a Node's conditions need, which may be empty, and when it is due.
func (t *Tracker) conditionsPatch(n *Node, now time.Time) (nodepatch.Patch, time.Time) {
	switch {
	case n.Verdict == nil:
		return nodepatch.Patch{}, now
	case n.Verdict.Ignored:
		// We may have marked it before we knew which CNI the cluster has.
		return nodepatch.Patch{SetNetwork: n.Marks.Network == nodepatch.NoRouteCreated && n.Marks.Routes == nodepatch.Joining}, now
	case n.Verdict.Ready():
		return t.whenReady(n, now)
	}
	return t.whenWaiting(n, now)
}

func (t *Tracker) whenReady(n *Node, now time.Time) (nodepatch.Patch, time.Time) {
	var patch nodepatch.Patch
	if n.Marks.Routes != nodepatch.Ready {
		patch.Routes = nodepatch.Ready
	}
	// Calico sets True while it restarts, and pods that start meanwhile have no network. It is
	// cleared in the end, because Calico never takes it back if it returns with its backend off.
	othersTrueEnds := n.othersTrueSince.Add(othersTrueStands)
	switch {
	case !t.holdNodes:
		patch.SetNetwork = n.Marks.Network == nodepatch.NoRouteCreated
	case n.Marks.Routes != nodepatch.Ready:
		if n.Marks.Network != nodepatch.RouteCreated && !now.Before(othersTrueEnds) {
			patch.SetNetwork, patch.Network = true, nodepatch.RouteCreated
		}
	case n.Marks.Network == nodepatch.NoRouteCreated || n.Marks.Network == nodepatch.OthersTrue:
		// Another's False is left alone: a CNI may write its own on every update. A True
		// is cleared, but not so often that the two could keep each other busy.
		return nodepatch.Patch{SetNetwork: true, Network: nodepatch.RouteCreated}, backoff.Later(othersTrueEnds, n.patches.conditionsSet.Add(patchGap))
	}
	return patch, now
}

func (t *Tracker) whenWaiting(n *Node, now time.Time) (nodepatch.Patch, time.Time) {
	var patch nodepatch.Patch
	due := n.waitingSince.Add(grace)
	if n.Verdict.Blocked {
		due = now
	}
	// The startup taint keeps pods off already. Karpenter knows to wait for it, but would take
	// NetworkUnavailable as a reason to launch another Node for the same pods, again and again.
	mayMark := n.State == nodepatch.Joining && t.holdNodes && !n.Marks.Tainted
	switch {
	case n.Marks.Network == nodepatch.NoRouteCreated && !mayMark:
		if now.Before(due) {
			return nodepatch.Patch{SetNetwork: true}, now
		}
		patch.SetNetwork = true
	case n.Marks.Network == nodepatch.NoRouteCreated:
		patch.SetNetwork = n.Verdict.Pods == LetPodsOn
	case n.Marks.Network == nodepatch.OthersTrue:
		// It keeps pods off too, and would be lost if ours took its place.
	case mayMark && n.Verdict.Pods == KeepPodsOff && n.timesCleared < contestedAfter:
		patch.SetNetwork, patch.Network = true, nodepatch.NoRouteCreated
	}

	switch cause := n.Verdict.Cause.Error(); {
	case n.Marks.Routes == nodepatch.Ready && !n.Marks.Tainted:
		// Once pods have been let on, PodRoutesReady stays true.
	case patch.SetNetwork || n.Marks.Routes != n.State:
		patch.Routes, patch.Cause = n.State, cause
	case n.Marks.Cause != cause:
		patch.Routes, patch.Cause = n.State, cause
		due = backoff.Later(due, n.patches.conditionsSet.Add(patchGap))
	}
	return patch, due
}

// losesTaint reports whether the startup taint is to be removed.
func (n *Node) losesTaint() bool {
	return n.Marks.Tainted && n.Verdict != nil && n.Verdict.Ready()
}
