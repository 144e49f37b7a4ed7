package loop

import (
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/pace"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/retry"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// writeActions each have a token bucket of their own in EC2.
var writeActions = []vpc.Action{vpc.CreateRoute, vpc.ReplaceRoute, vpc.DeleteRoute, vpc.ModifyInstanceAttribute, vpc.ModifyNetworkInterfaceAttribute}

// rates parallels writeActions.
type rates []*pace.Rate

func newRates() rates {
	var r rates
	for range writeActions {
		r = append(r, pace.NewRate(writeRate))
	}
	return r
}

func (r rates) of(action vpc.Action) *pace.Rate { return r[slices.Index(writeActions, action)] }

// reviewRates tells each action that no change waits for that it has caught up. A change
// that fails for another reason is waiting for that, and not for a token.
func (s *step) reviewRates(changes []plan.Change) {
	for i, action := range writeActions {
		waits := func(c plan.Change) bool { return s.actionFor(&c) == action && !s.retries.Cause(&c).Failing() }
		if _, err := s.rates[i].Throttling(); err != nil && !slices.ContainsFunc(changes, waits) {
			s.rates[i].CaughtUp()
		}
	}
}

func (s *step) actionFor(change *plan.Change) vpc.Action {
	switch {
	case change.Op == plan.Create:
		return vpc.CreateRoute // The common case needs no lookup of the instance.
	case change.Op == plan.Replace && s.now.Before(s.noReplace[change.Table]):
		return vpc.DeleteRoute // The next plan finds the slot empty, and creates the route.
	}
	return vpc.ActionFor(*change, s.instances.Known()[change.Instance])
}

// lane is the writes of one action to one table.
type lane struct {
	action vpc.Action
	table  string
}

// startWrites starts as many of the plan's changes as may start now, in the plan's order.
func (s *step) startWrites() (wanted needs) {
	busy := map[lane]bool{}
	// deferred holds the tables in which the routes of the Node named by deferredFor wait for their turn.
	var deferred []string
	var deferredFor string

	for i := range s.current.Changes {
		change := &s.current.Changes[i]
		if change.Node != deferredFor {
			deferredFor, deferred = change.Node, deferred[:0]
		}
		// A Node's check waits for the route in its own table, which it needs in any case. The
		// checks of a burst would otherwise run ahead, and empty their own bucket for nothing.
		if change.Op == plan.DisableCheck && slices.Contains(deferred, s.current.Node(change.Node).Table) {
			continue
		}
		at := lane{s.actionFor(change), change.Table}
		rate := s.rates.of(at.action)
		if !s.wake.reached(rate.Next(), s.now) || busy[at] {
			deferred = append(deferred, change.Table)
			continue
		}
		if s.current.made[retry.KeyOf(change)] || s.inFlight.Races(change) || !s.mayTry(change) {
			continue
		}
		if !s.hasRoom(at, change.Op) {
			busy[at] = true
			deferred = append(deferred, change.Table)
			continue
		}
		if justified, need := s.justified(change, s.now); !justified {
			wanted.add(need)
			continue
		}

		write := pace.Write{Action: at.action, Change: *change, Sent: s.now}
		rate.Sent(s.now)
		s.inFlight.Add(write)
		s.out.Writes = append(s.out.Writes, write)
		if change.Priority == plan.Joining {
			s.nextPlan.set(s.now.Add(slowWrite)) // If it hangs, its Node may be ready without it.
		}
	}
	return wanted
}

func (s *step) hasRoom(at lane, op plan.Op) bool {
	share := max(1, s.rates.of(at.action).Window(s.now)/s.current.tablesWaiting[op])
	room, next := s.inFlight.HasRoom(at.action, at.table, pace.Limits{Share: share, SlowAfter: slowWrite, Slow: mostSlowWrites}, s.now)
	s.wake.set(next)
	return room
}

// mayTry reports whether earlier failures, and the competition for a full table, let a change be tried now.
func (s *step) mayTry(change *plan.Change) bool {
	inFlightIn := func(group retry.Group) bool {
		return s.inFlight.Any(func(w *pace.Write) bool { return retry.GroupOf(&w.Change) == group })
	}
	permit := s.retries.Permit(change)
	switch {
	case permit.NotItsTurn, s.capacity.Yields(change):
		return false
	case permit.AloneInClient && s.inFlight.Any(func(*pace.Write) bool { return true }):
		return false
	case permit.AloneInGroup && inFlightIn(retry.GroupOf(change)):
		return false
	case change.Priority == plan.MakeRoom && inFlightIn(retry.Group{Quota: change.Quota(), Op: plan.Create}):
		return false // How much room is needed depends on their answers.
	}
	return s.wake.reached(permit.NotBefore, s.now)
}
