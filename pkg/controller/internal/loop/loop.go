// Package loop is the route controller without its I/O.
//
// Step is told the time and what has happened, and returns the requests to make and
// when to be called again. It has no goroutine, lock, clock or randomness, and nothing
// in it depends on the order of a map, so the same inputs always give the same outputs.
// Writes are taken from the latest plan and never queued, so none outlives its reason.
package loop

import (
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/gate"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/observed"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/report"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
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
	nodes       *nodes.Tracker
	nodesSynced bool
	ranges      Ranges
	seen        *observed.State
	memory      memory
	health      health
	// subnetSeen is when the read was sent that first showed a Node in each subnet. A
	// read of the tables from before then may lack the subnet's table.
	subnetSeen map[string]time.Time

	// plan is the latest one, tables are those that it was made from, and waits has
	// the gate's latest answer for each of its changes.
	plan   *plan.Result
	waits  []gate.Wait
	tables []plan.Table
	gate   *gate.Gate

	nextPlan backoff.Alarm
	// earliestPlan is the earliest time for a plan that would only take in our own writes.
	earliestPlan          time.Time
	nextLookup, nextSweep time.Time
	// started is set once the tables and all instances that they depend on have been read.
	started  bool
	reporter *report.Reporter
}

// New returns a Loop that knows nothing yet.
func New(config Config) *Loop {
	nodeConfig, gateConfig := nodeTuning, gateTuning
	nodeConfig.Owned, nodeConfig.HoldNodes = config.PatchNodes, config.HoldNodes
	gateConfig.DryRun, gateConfig.NeedsLease, gateConfig.CanListNodes = config.DryRun, config.NeedsLease, config.CanListNodes
	gateConfig.RouteQuota = config.Policy.RouteQuota
	seen := observed.New(instanceReads)
	return &Loop{
		config:     config,
		nodes:      nodes.NewTracker(nodeConfig),
		seen:       seen,
		memory:     newMemory(false),
		subnetSeen: map[string]time.Time{},
		gate:       gate.New(gateConfig, seen),
		reporter:   report.New(report.Config{DryRun: config.DryRun, Gather: DefaultPeriod, Repeat: repeatEvents}),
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
	s.wake.Set(now.Add(l.config.Period))
	if l.nodesSynced {
		s.sweepInstances()
		planning := l.nextPlan.Due(now)
		if planning {
			s.replan()
		}
		s.startWrites()
		if planning {
			s.assess()
		}
		s.startPatches()
		s.startReads()
		s.stepDownIfStopped()
		s.wake.Set(l.nextPlan.At)
	}
	s.out.Wake, s.out.Output = s.wake.At, l.reporter.Take()
	return s.out
}

func (in LeaseRenewed) apply(s *step) {
	// Only a look at the lease before it runs out can show that it has been ours throughout.
	s.wake.Set(s.now.Add(max(in.Until.Sub(s.now)/2, gateTuning.LeaseRetry)))
	if regained := s.gate.LeaseRenewed(in.Until, s.now); !regained {
		return
	}
	// Another may have led meanwhile, so this leader knows no more than a new one. It only keeps a
	// pause that it has begun, which can take nothing away.
	s.reporter.Info("The lease had lapsed; reading everything afresh")
	s.seen.Forget(s.now)
	s.memory, s.started = newMemory(s.memory.WrongSource), false
	s.nodes.Adopt(s.now)
	s.planNow()
}
