// Package gate alone decides when a change that the plan wants may be sent. It is told
// what was sent and how it ended. To learn why a route has not been written, read Check.
package gate

import (
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/observed"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// Config holds the settings of a Gate.
type Config struct {
	DryRun bool
	// NeedsLease allows writes only as far as LeaseRenewed does.
	NeedsLease bool
	// CanListNodes has the cache confirmed before a route is taken from a running instance.
	CanListNodes bool
	// LeaseRetry is how often the lease is looked at while it is not known to be ours.
	LeaseRetry time.Duration

	// RouteQuota is how many routes a table is said to take, or zero.
	RouteQuota int

	Rate RateConfig
	// CreateGap is the least time between two creates in one table while the window is narrow.
	CreateGap time.Duration
	// SlowWrite is the age at which a write counts as hanging. It has long drawn its token by
	// then, and so no longer counts against its table's share of the window. MostSlowWrites
	// is how many writes of one action to one table may hang before no more are sent.
	SlowWrite      time.Duration
	MostSlowWrites int

	Retry RetryConfig
	// ReplaceRetry is how long ReplaceRoute is done without after EC2 refuses it.
	ReplaceRetry time.Duration

	// Freshness is how soon a write must follow the read that justifies it, and ReadGap
	// the least time between two reads of the tables.
	Freshness, ReadGap time.Duration
	// These say how long a failure, a denial and throttling must last to be a finding.
	ReportAfter, ReportDenialAfter, ReportThrottlingAfter time.Duration
}

// Gate is what is known of the writes so far.
type Gate struct {
	config     Config
	seen       *observed.State
	leaseUntil time.Time
	hasLed     bool

	inFlight inFlight
	rates    map[vpc.Action]*rate
	failures *failures
	capacity capacity
	queue    queue
	// noReplace holds, by table, when ReplaceRoute may be tried again.
	noReplace map[string]time.Time

	// The rest is about the latest plan.
	plan *plan.Result
	// sent holds the changes that are in flight, or have succeeded since the plan was made.
	sent map[Key]bool
	// made counts the latter.
	made int
	// tablesWaiting counts, for each kind of change, the tables that have one.
	tablesWaiting map[plan.Op]int
	// ownRoutes holds, by Node, the changes to the table that the Node itself uses.
	ownRoutes map[string][]*plan.Change
}

// New returns a Gate that judges by what seen holds. Call Review before Check.
func New(config Config, seen *observed.State) *Gate {
	g := &Gate{
		config: config, seen: seen, inFlight: inFlight{}, rates: map[vpc.Action]*rate{},
		failures: newFailures(config.Retry), capacity: capacity{}, noReplace: map[string]time.Time{},
	}
	// EC2 has a token bucket for each action.
	for _, action := range []vpc.Action{vpc.CreateRoute, vpc.ReplaceRoute, vpc.DeleteRoute, vpc.ModifyInstanceAttribute, vpc.ModifyNetworkInterfaceAttribute} {
		g.rates[action] = &rate{config: config.Rate}
	}
	return g
}

// LeaseRenewed says until when no other controller can be the leader. It reports whether the
// lease is back after a time for which that was not known, so that another may have led.
func (g *Gate) LeaseRenewed(until, now time.Time) (regained bool) {
	regained = g.hasLed && !now.Before(g.leaseUntil) && now.Before(until)
	g.leaseUntil, g.hasLed = until, g.hasLed || now.Before(until)
	return regained
}

// Review takes in a new plan, and forgets the failures of whatever it no longer wants.
func (g *Gate) Review(result *plan.Result, now time.Time) {
	g.plan, g.sent, g.made = result, map[Key]bool{}, 0
	for write := range g.inFlight.all {
		g.sent[KeyOf(&write.Change)] = true
	}
	g.failures.review(result.Changes)
	g.capacity.foresee(result, g.config.RouteQuota, g.config.Rate.Wide)
	g.queue = g.capacity.review(result, g.failures, g.queue)
	g.failures.chooseProbes(result.Changes, func(change *plan.Change) bool { return !g.capacity.yields(change) })

	type kind struct {
		op    plan.Op
		table string
	}
	counted, wanted := map[kind]bool{}, map[vpc.Action]bool{}
	g.tablesWaiting, g.ownRoutes = map[plan.Op]int{}, map[string][]*plan.Change{}
	for i := range result.Changes {
		change := &result.Changes[i]
		if k := (kind{change.Op, change.Table}); !counted[k] {
			counted[k] = true
			g.tablesWaiting[change.Op]++
		}
		if node := result.Node(change.Node); node != nil && change.Table != "" && node.Table == change.Table {
			g.ownRoutes[node.Name] = append(g.ownRoutes[node.Name], change)
		}
		// A change that fails for another reason is waiting for that, and not for a token.
		if !g.failures.cause(change).Failing() {
			wanted[g.actionFor(change, now)] = true
		}
	}
	for action, rate := range g.rates {
		if !wanted[action] {
			rate.caughtUp()
		}
	}
}

func (g *Gate) actionFor(change *plan.Change, now time.Time) vpc.Action {
	switch {
	case change.Op == plan.Create:
		return vpc.CreateRoute // The common case needs no lookup of the instance.
	case change.Op == plan.Replace && now.Before(g.noReplace[change.Table]):
		return vpc.DeleteRoute // The next plan finds the slot empty, and creates the route.
	}
	return vpc.ActionFor(*change, g.seen.Instances.Known()[change.Instance])
}

// Unsettled returns the slots that a delete or replace may be about to empty, or may have emptied.
func (g *Gate) Unsettled() map[observed.Slot]bool {
	slots := g.seen.Tables.FailedRemovals()
	for write := range g.inFlight.all {
		if write.Change.From != "" {
			slots[observed.SlotOf(&write.Change)] = true
		}
	}
	return slots
}
