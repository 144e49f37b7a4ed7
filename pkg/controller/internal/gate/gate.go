// Package gate alone decides when a change that the plan wants may be sent. It is told
// what was sent and how it ended. To learn why a route has not been written, read Check.
package gate

import (
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/observed"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// replaceRetry is how long a table does without ReplaceRoute after EC2 has refused it.
const replaceRetry = 10 * time.Minute

// Gate is what is known of the writes so far.
type Gate struct {
	seen     *observed.State
	inFlight inFlight
	rates    map[vpc.Action]*rate
	failures failures
	quotas   quotas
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
func New(seen *observed.State) *Gate {
	g := &Gate{seen: seen, inFlight: inFlight{}, rates: map[vpc.Action]*rate{}, failures: newFailures(), quotas: quotas{}, noReplace: map[string]time.Time{}}
	// EC2 has a token bucket for each action.
	for _, action := range []vpc.Action{vpc.CreateRoute, vpc.ReplaceRoute, vpc.DeleteRoute, vpc.ModifyInstanceAttribute, vpc.ModifyNetworkInterfaceAttribute} {
		g.rates[action] = &rate{}
	}
	return g
}

// Review takes in a new plan, and forgets the failures of whatever it no longer wants.
func (g *Gate) Review(result *plan.Result, now time.Time) {
	g.plan, g.sent, g.made = result, map[Key]bool{}, 0
	for write := range g.inFlight.all {
		g.sent[KeyOf(&write.Change)] = true
	}
	g.failures.forgetUnwanted(result.Changes)
	g.chooseWhoGetsFreeEntries()
	g.failures.chooseProbes(result.Changes, g.mayCompete)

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
		if !g.cause(change).Failing() {
			wanted[g.actionFor(change, now)] = true
		}
	}
	for action, rate := range g.rates {
		if !wanted[action] {
			rate.refusal = nil
		}
	}
}

func (g *Gate) actionFor(change *plan.Change, now time.Time) vpc.Action {
	switch {
	case change.Op == plan.Create:
		return vpc.CreateRoute // The common case needs no lookup of the instance.
	case mayDeleteFirst(change) && now.Before(g.noReplace[change.Table]):
		return vpc.DeleteRoute // The next plan finds the slot empty, and creates the route.
	}
	return vpc.ActionFor(*change, g.seen.Instances.Known()[change.Instance])
}

// mayDeleteFirst reports whether a replace may be made as a delete and a create. A route that
// reaches its Node by another interface must not be missing even for a moment, once the Node has pods.
func mayDeleteFirst(change *plan.Change) bool {
	return change.Op == plan.Replace && (!change.Live || change.From != change.Instance || change.Priority == plan.Joining)
}

// Send records that a change is being sent, and returns the request to make.
func (g *Gate) Send(change *plan.Change, now time.Time) Write {
	write := Write{Action: g.actionFor(change, now), Change: *change, Sent: now, used: g.used(change.Quota())}
	g.rates[write.Action].pacer.Sent(now)
	g.inFlight.add(write)
	g.sent[KeyOf(change)] = true
	return write
}

// Outcome is what the answer to a write means.
type Outcome struct {
	// Routine is set if the latest plan's remaining writes are as right as they were.
	Routine bool
	// Failed is set for a failure that the write now backs off from, and First if it is the first of its kind.
	Failed, First bool
	// ReplaceRefused is set if the table's routes are deleted and created from now on, and not replaced.
	ReplaceRefused bool
}

// Answered records how a write has ended.
func (g *Gate) Answered(write Write, err error, now time.Time) Outcome {
	g.inFlight.remove(write)
	if err == nil {
		return g.succeeded(write, now)
	}
	change, class := &write.Change, vpc.Classify(err)
	delete(g.sent, KeyOf(change))
	switch {
	case class == vpc.Throttled:
		g.rates[write.Action].throttled(err, write.Sent, now)
		return Outcome{Routine: true}
	case write.Action == vpc.ReplaceRoute && class == vpc.RouteNotFound:
		g.seen.Tables.Wrote(observed.SlotOf(change), nil, now)
		return Outcome{}
	case write.Action == vpc.ReplaceRoute && mayDeleteFirst(change) && (class == vpc.Denied || class == vpc.TableFull):
		g.noReplace[change.Table] = now.Add(replaceRetry)
		return Outcome{ReplaceRefused: true}
	case write.Action == vpc.CreateRoute && class == vpc.TableFull:
		g.failures.clear(change) // Nothing but the quota stands in its way any more.
		return Outcome{Failed: true, First: g.quotas.refused(write, err, now)}
	}
	g.seen.WriteFailed(write.Action, change, class, now)
	return Outcome{Failed: true, First: g.failures.failed(change, err, write.Sent, now)}
}

func (g *Gate) succeeded(write Write, now time.Time) Outcome {
	change, key := &write.Change, KeyOf(&write.Change)
	g.made++
	// With nothing failing, a plain create or cleanup changes nothing about the plan's other writes. But
	// one that was sent under an earlier plan may no longer be wanted, and may have to be undone.
	routine := g.failures.none() && g.quotas[change.Quota()] == nil && change.Op != plan.Replace &&
		g.made < len(g.plan.Changes) && slices.ContainsFunc(g.plan.Changes, func(c plan.Change) bool { return KeyOf(&c) == key })

	g.rates[write.Action].accepted(now)
	g.failures.clear(change)
	g.seen.Wrote(write.Action, change, now)
	if write.Action == vpc.CreateRoute {
		g.quotas.created(write)
	}
	return Outcome{Routine: routine}
}

// Unsettled returns the slots that a delete or replace may be about to empty, or may have emptied.
func (g *Gate) Unsettled() map[observed.Slot]bool {
	slots := map[observed.Slot]bool{}
	for _, slot := range g.seen.Tables.FailedRemovals() {
		slots[slot] = true
	}
	for write := range g.inFlight.all {
		if removes(&write.Change) {
			slots[observed.SlotOf(&write.Change)] = true
		}
	}
	return slots
}

func removes(change *plan.Change) bool { return change.Op == plan.Delete || change.Op == plan.Replace }
