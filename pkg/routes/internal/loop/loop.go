// Package loop is the route controller without its I/O.
//
// Step is told the time and what has happened, and returns the requests to make and
// when to be called again. It has no goroutine, lock, clock or randomness, and nothing
// in it depends on the order of a map, so the same inputs always give the same outputs.
// Writes are taken from the latest plan and never queued, so none outlives its reason.
package loop

import (
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/capacity"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/instances"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/nodestate"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/pace"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/report"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/retry"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/tables"
)

// Config says what to route, and how.
type Config struct {
	Cluster plan.Cluster
	Policy  plan.Policy
	// Period is the time between reads of the route tables.
	Period time.Duration
	// DryRun logs each change instead of making it, and patches no Node.
	DryRun bool
	// PatchNodes has the loop set the Nodes' conditions and remove their taint.
	// HoldNodes has it hold the joining Nodes that are not ready.
	PatchNodes, HoldNodes bool
	// NeedsLease allows writes only as far as LeaseRenewed does.
	NeedsLease bool
	// CanListNodes has ListNodes confirm the cache before a route is taken from a running instance.
	CanListNodes bool
}

// Loop is the state between steps. It is not safe for concurrent use.
type Loop struct {
	config Config

	// What is known of the world.
	nodes       *nodestate.Tracker
	nodesSynced bool
	ranges      Ranges
	tables      *tables.Cache
	instances   *instances.Cache
	leaseUntil  time.Time
	memory      memory

	// The requests.
	reading  reading
	inFlight pace.InFlight
	rates    rates
	retries  *retry.Writes
	capacity *capacity.Tracker
	// noReplace holds, by table, when ReplaceRoute may be tried again.
	noReplace map[string]time.Time

	// The latest plan, and when the next is due.
	current  planned
	nextPlan alarm
	// started is set once the tables and all instances that they depend on have been read.
	started  bool
	reporter *report.Reporter
}

// New returns a Loop that knows nothing yet.
func New(config Config) *Loop {
	nodeConfig := nodeTuning
	nodeConfig.Owned, nodeConfig.HoldNodes = config.PatchNodes, config.HoldNodes
	return &Loop{
		config:    config,
		nodes:     nodestate.NewTracker(nodeConfig),
		tables:    tables.New(lagBound),
		instances: instances.New(instanceReads),
		memory:    newMemory(),
		reading:   newReading(),
		rates:     newRates(),
		retries:   retry.NewWrites(writeRetry),
		capacity:  capacity.New(),
		noReplace: map[string]time.Time{},
		reporter:  report.New(report.Config{DryRun: config.DryRun, Gather: DefaultPeriod, Repeat: repeatEvents}),
	}
}

// step is the working state of one Step.
type step struct {
	*Loop
	now  time.Time
	wake alarm
	out  Output
}

// Step takes in what has happened, plans if need be, and starts the requests that are due.
func (l *Loop) Step(now time.Time, inputs ...Input) Output {
	s := &step{Loop: l, now: now}
	for _, input := range inputs {
		input.apply(s)
	}
	s.wake.set(now.Add(l.config.Period))
	if l.nodesSynced {
		s.sweepInstances()
		if l.nextPlan.due(now) {
			s.replan()
		}
		var wanted needs
		if s.mayWrite() {
			wanted = s.startWrites()
			s.startPatches()
		}
		s.startReads(wanted)
		s.wake.set(l.nextPlan.at)
	}
	s.out.Wake, s.out.Output = s.wake.at, l.reporter.Take()
	return s.out
}

func (s *step) mayWrite() bool {
	if s.config.DryRun {
		return false
	}
	if s.config.NeedsLease && !s.now.Before(s.leaseUntil) {
		s.wake.set(s.now.Add(leaseRetry))
		return false
	}
	return true
}

func (in LeaseRenewed) apply(s *step) { s.leaseUntil = in.Until }

// alarm collects the earliest of some times. The zero value is not set.
type alarm struct{ at time.Time }

// set brings the alarm forward to t. The zero time is ignored.
func (a *alarm) set(t time.Time) {
	if !t.IsZero() && (a.at.IsZero() || t.Before(a.at)) {
		a.at = t
	}
}

func (a *alarm) due(now time.Time) bool { return !a.at.IsZero() && !now.Before(a.at) }

// reached reports whether t has come, and sets the alarm for t if not.
func (a *alarm) reached(t, now time.Time) bool {
	if now.Before(t) {
		a.set(t)
	}
	return !now.Before(t)
}
