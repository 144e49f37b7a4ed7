// Package loop is the route controller without its I/O.
//
// Step is told the time and what has happened, and returns the requests to make and
// when to be called again. It has no goroutine, lock, clock or randomness, and nothing
// in it depends on the order of a map, so the same inputs always give the same outputs.
// Writes are taken from the latest plan and never queued, so none outlives its reason.
//
// A step takes in the answers (reading.go, seen.go), plans (planning.go), sends the writes that may
// go (writing.go, check.go), judges the Nodes (nodes.go, readiness.go), and reports (findings.go, report.go).
package loop

import (
	"time"

	"github.com/go-logr/logr"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// Settings are the operator's choices.
type Settings struct {
	Cluster plan.Cluster
	Policy  plan.Policy
	// Period is the time between syncs, each of which reads the route tables.
	Period time.Duration
	// DryRun logs each change instead of making it, and patches no Node.
	DryRun bool
	// HoldNodes marks a joining Node NetworkUnavailable until its routes are ready.
	HoldNodes bool
}

// Loop is the state between steps. It is not safe for concurrent use.
type Loop struct {
	settings Settings
	log      logr.Logger

	// What is known of the world.
	nodes  *nodes.Tracker
	ranges *Ranges
	seen   *Seen
	memory plan.Memory
	// departed are the deleted Nodes that the memory has yet to be told of. A new leader may see a Node for only a moment.
	departed []plan.Node
	health   health
	// subnets are those that Nodes use. The latest read of the tables has asked about
	// subnetsAsked, and the latest that has been answered about subnetsRead.
	subnets, subnetsAsked, subnetsRead []string

	// plan is the latest one, input is what it was made from, and waits has the gate's
	// latest answer for each of its changes.
	plan  *plan.Result
	input plan.Input
	waits []Wait
	gate  *Gate

	nextPlan backoff.Alarm
	// earliestPlan is the earliest time for a plan that would only take in our own writes.
	earliestPlan          time.Time
	nextLookup, nextSweep time.Time
	// started is set once the tables and all instances that they depend on have been read.
	started bool

	// What has been said. No decision depends on these.
	announced map[findingKey]announcement
	logged    map[loggedChange]bool
	repairs   repairs
}

// New returns a Loop that knows nothing yet.
func New(settings Settings, log logr.Logger) *Loop {
	if settings.Period < shortestPeriod {
		log.Info("--route-reconciliation-period is shorter than the least time between two syncs, which is used instead", "given", settings.Period, "least", shortestPeriod)
		settings.Period = shortestPeriod
	}
	seen := newSeen()
	return &Loop{
		settings: settings, log: log, nodes: nodes.NewTracker(settings.HoldNodes), seen: seen, gate: newGate(seen, log),
		announced: map[findingKey]announcement{}, repairs: repairs{counts: map[string]int{}},
	}
}

// step is the working state of one Step.
type step struct {
	*Loop
	now  time.Time
	wake backoff.Alarm
	out  Output
}

// Step takes in what has happened, plans if need be, and starts the requests that are due.
func (l *Loop) Step(now time.Time, inputs ...Input) Output {
	s := &step{Loop: l, now: now}
	for _, input := range inputs {
		input.apply(s)
	}
	s.stepDownIfCutOff()
	s.wake.Set(now.Add(l.settings.Period))
	if l.ranges != nil && s.out.StepDown == nil {
		previous, planning := l.plan, l.nextPlan.Due(now)
		if planning {
			s.replan()
		}
		s.startWrites()
		if planning {
			s.assess(previous)
		}
		s.startPatches()
		s.startReads()
		s.wake.Set(l.nextPlan.At)
	}
	s.out.Wake = s.wake.At
	return s.out
}
