package nodes

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
)

// mostInFlight is the most patches of conditions that are in flight at once, and the most of taints.
// Only the latter pass through webhooks for Nodes, and so may hang when the former do not.
const mostInFlight = 8

// patchHistory is what has become of one Node's patches.
type patchHistory struct {
	// unseen is our last patch, from when it is sent until the Node cache shows it. The
	// next one waits for that, because it has to start from the marks that this one leaves.
	unseen                         nodepatch.Patch
	inFlight                       bool
	answeredAt, conditionsSet      time.Time
	conditionFailure, taintFailure backoff.Backoff
}

// Request is a patch for one Node.
type Request struct {
	Name, UID string
	nodepatch.Patch
	Sent time.Time
}

// urgency puts first the patches that let pods onto a Node, then those that keep them off.
func (r Request) urgency() int {
	switch {
	case r.RemoveTaint, r.SetNetwork && r.Network != nodepatch.NoRouteCreated:
		return 0
	case r.SetNetwork:
		return 1
	}
	return 2
}

// StartDue returns the patches to send now, and when more may be due, or the zero time. Patches
// are worked out from the latest verdicts and never queued, so none outlives its reason.
func (t *Tracker) StartDue(now time.Time) (requests []Request, next time.Time) {
	var alarm backoff.Alarm
	var due []Request
	for _, n := range t.nodes {
		h := &n.patches
		if n.Verdict == nil || h.inFlight || h.unseen != (nodepatch.Patch{}) && !alarm.Await(h.answeredAt.Add(patchGap), now) {
			continue
		}
		switch patch, at := t.conditionsPatch(n, now); {
		case patch != nodepatch.Patch{} && alarm.Await(backoff.Later(at, h.conditionFailure.Retry), now):
			due = append(due, Request{n.Name, n.UID, patch, now})
		case n.losesTaint() && alarm.Await(h.taintFailure.Retry, now):
			due = append(due, Request{n.Name, n.UID, nodepatch.Patch{RemoveTaint: true}, now})
		}
	}
	slices.SortStableFunc(due, func(a, b Request) int { return cmp.Compare(a.urgency(), b.urgency()) })
	for _, r := range due {
		if t.inFlight[r.RemoveTaint] < mostInFlight {
			t.inFlight[r.RemoveTaint]++
			h := &t.Node(r.Name).patches
			h.inFlight, h.unseen = true, r.Patch
			requests = append(requests, r)
		}
	}
	return requests, alarm.At
}

// Finish records the answer to a patch.
func (t *Tracker) Finish(r Request, err error, now time.Time) {
	t.inFlight[r.RemoveTaint]--
	n := t.Node(r.Name)
	if n == nil || n.UID != r.UID {
		return
	}
	h := &n.patches
	h.inFlight, h.answeredAt = false, now
	switch {
	case err == nil && r.RemoveTaint:
		// Should the taint be back soon, this removal has failed in effect, and the next one backs off.
		if now.After(h.taintFailure.Retry.Add(patchGap)) || !errors.Is(h.taintFailure.Err, ErrTaintReturns) {
			h.taintFailure = backoff.Backoff{}
		}
		h.taintFailure.Fail(ErrTaintReturns, r.Sent, now, backoff.Schedule{First: backoff.Usual.First, Longest: patchGap})
	case err == nil:
		h.conditionFailure, h.conditionsSet = backoff.Backoff{}, now
	case r.RemoveTaint:
		h.taintFailure.Fail(err, r.Sent, now, backoff.Usual)
	default:
		h.conditionFailure.Fail(err, r.Sent, now, backoff.Usual)
	}
	if err != nil {
		h.unseen = nodepatch.Patch{}
	} else if r.Opens() && (n.Verdict == nil || !n.Verdict.Ignored) {
		n.State, t.routesWork = max(n.State, nodepatch.InService), true
	}
}

// ErrTaintReturns is the failure of a Node whose taint has been removed several times in a row.
var ErrTaintReturns = errors.New("something keeps putting it back")

// Failure is a Node whose patches fail.
type Failure struct {
	Name string
	backoff.Backoff
}

// Failures returns the Nodes whose conditions cannot be set, and those whose taint cannot be removed.
func (t *Tracker) Failures(now time.Time) (ofConditions, ofTaint []Failure) {
	for _, n := range t.nodes {
		h := &n.patches
		// A patch that is no longer needed is not tried again, and so never succeeds.
		if patch, _ := t.conditionsPatch(n, now); patch != (nodepatch.Patch{}) && h.conditionFailure.Failing() {
			ofConditions = append(ofConditions, Failure{n.Name, h.conditionFailure})
		}
		if n.losesTaint() && h.taintFailure.Failing() && now.Before(h.answeredAt.Add(backoff.Usual.Longest+patchGap)) {
			ofTaint = append(ofTaint, Failure{n.Name, h.taintFailure})
		}
	}
	return ofConditions, ofTaint
}
