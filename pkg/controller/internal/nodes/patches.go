package nodes

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
)

// Request is a patch for one Node.
type Request struct {
	Name string
	UID  types.UID
	Patch
	Sent time.Time
}

// urgency puts first the patches that let pods onto a Node, then those that keep them off.
func (r Request) urgency() int {
	switch {
	case r.RemoveTaint, r.SetNetwork && r.Network != Held:
		return 0
	case r.SetNetwork:
		return 1
	}
	return 2
}

// Due returns the patches to send now, and when more may be due, or the zero time.
func (t *Tracker) Due(now time.Time) (requests []Request, next time.Time) {
	var alarm backoff.Alarm
	var due []Request
	for _, n := range t.nodes {
		if n.inFlight {
			continue
		}
		marks := n.Marks
		if n.unseen != (Patch{}) && !alarm.Await(n.answeredAt.Add(t.config.Pass), now) {
			marks = n.unseen.Apply(marks)
		}
		s := t.situationOf(n)
		s.waited = s.waited && alarm.Await(n.waitingSince.Add(t.config.Grace), now)
		s.othersTrueIsOld = n.Ready && alarm.Await(n.othersTrueSince.Add(t.config.OthersTrueStands), now)
		patch := conditions(marks, s)
		if patch != (Patch{}) {
			// Only a Node that needs a patch needs to be woken for one.
			s.patchedLately = !alarm.Await(n.conditionsSet.Add(t.config.Pass), now)
			patch = conditions(marks, s)
		}
		switch {
		case patch != Patch{} && alarm.Await(n.conditionFailure.Retry, now):
			due = append(due, Request{n.Name, n.UID, patch, now})
		case losesTaint(marks, s) && alarm.Await(t.nextTaintRemoval(n), now):
			due = append(due, Request{n.Name, n.UID, Patch{RemoveTaint: true}, now})
		}
	}
	slices.SortStableFunc(due, func(a, b Request) int { return cmp.Compare(a.urgency(), b.urgency()) })
	inFlight := maps.Clone(t.inFlight)
	for _, request := range due {
		if inFlight[request.RemoveTaint] < t.config.InFlight {
			inFlight[request.RemoveTaint]++
			requests = append(requests, request)
		}
	}
	return requests, alarm.At
}

func (t *Tracker) nextTaintRemoval(n *Node) time.Time {
	if n.taintRemovals < t.config.QuickRemovals {
		return n.taintFailure.Retry
	}
	return backoff.Later(n.taintFailure.Retry, n.taintRemoved.Add(t.config.Pass))
}

// situationOf returns a Node's situation as it will be once all waiting is over.
func (t *Tracker) situationOf(n *Node) situation {
	s := situation{
		ec2: n.Instance != "", foreign: n.Foreign, ready: n.Ready, inService: n.InService, hold: n.hold,
		holdNodes: t.config.HoldNodes, contested: t.contested(n), othersTrueIsOld: true,
	}
	if !n.Ready && !n.Readiness.Ready() {
		s.cause, s.waited = n.Readiness.Cause.Error(), true
	}
	return s
}

// Start records that a patch has been sent.
func (t *Tracker) Start(r Request) {
	t.inFlight[r.RemoveTaint]++
	n := t.Node(r.Name)
	if r.Sent.Sub(n.answeredAt) >= t.config.Pass {
		n.unseen = Patch{}
	}
	// The cache may show the patch before its answer arrives.
	n.inFlight, n.unseen = true, n.unseen.then(r.Patch)
}

// Finish records the answer to a patch.
func (t *Tracker) Finish(r Request, err error, now time.Time) {
	t.inFlight[r.RemoveTaint]--
	n := t.Node(r.Name)
	if n == nil || n.UID != r.UID {
		return
	}
	n.inFlight, n.answeredAt = false, now
	failure := &n.conditionFailure
	if r.RemoveTaint {
		failure = &n.taintFailure
	}
	switch {
	case err == nil && r.RemoveTaint:
		if now.Sub(n.taintRemoved) > 2*t.config.Pass {
			n.taintRemovals = 0
		}
		*failure, n.taintRemovals, n.taintRemoved = backoff.Backoff{}, n.taintRemovals+1, now
	case err == nil:
		*failure, n.conditionsSet = backoff.Backoff{}, now
		n.toldReady = n.toldReady || r.Routes == Ready
	case r.RemoveTaint:
		failure.Fail(err, r.Sent, now, t.config.Retry)
		n.unseen.RemoveTaint = false
	default:
		failure.Fail(err, r.Sent, now, t.config.Retry)
		n.unseen = Patch{RemoveTaint: n.unseen.RemoveTaint}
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
func (t *Tracker) Failures() (ofConditions, ofTaint []Failure) {
	for _, n := range t.nodes {
		// A patch that is no longer needed is not tried again, and so never succeeds.
		if n.conditionFailure.Failing() && conditions(n.Marks, t.situationOf(n)) != (Patch{}) {
			ofConditions = append(ofConditions, Failure{n.Name, n.conditionFailure})
		}
		switch {
		case !losesTaint(n.Marks, t.situationOf(n)):
		case n.taintFailure.Failing():
			ofTaint = append(ofTaint, Failure{n.Name, n.taintFailure})
		case n.taintRemovals >= t.config.QuickRemovals:
			// With no Since, this counts as having lasted.
			ofTaint = append(ofTaint, Failure{n.Name, backoff.Backoff{Failures: n.taintRemovals, Err: ErrTaintReturns}})
		}
	}
	return ofConditions, ofTaint
}
