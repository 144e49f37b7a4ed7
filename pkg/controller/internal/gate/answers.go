package gate

import (
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/observed"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// Send records that a change is being sent, and returns the request to make.
func (g *Gate) Send(change *plan.Change, now time.Time) Write {
	write := Write{Action: g.actionFor(change, now), Change: *change, Sent: now}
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
	case write.Action == vpc.ReplaceRoute && (class == vpc.Denied || class == vpc.TableFull):
		g.noReplace[change.Table] = now.Add(g.config.ReplaceRetry)
		return Outcome{ReplaceRefused: true}
	case class == vpc.TableFull:
		if current := g.capacity.refused(change.Quota(), err, write.Sent, now); !current {
			return Outcome{}
		}
	}
	first := g.failures.failed(change, err, write.Sent, now)
	g.seen.WriteFailed(write.Action, change, class, first, now)
	return Outcome{Failed: true, First: first}
}

func (g *Gate) succeeded(write Write, now time.Time) Outcome {
	change, key := &write.Change, KeyOf(&write.Change)
	g.made++
	// With nothing failing, a plain create or cleanup changes nothing about the plan's other writes. But
	// one that was sent under an earlier plan may no longer be wanted, and may have to be undone.
	routine := g.failures.none() && g.capacity[change.Quota()] == nil && change.Op != plan.Replace &&
		g.made < len(g.plan.Changes) && slices.ContainsFunc(g.plan.Changes, func(c plan.Change) bool { return KeyOf(&c) == key })

	g.rates[write.Action].accepted(now)
	g.failures.succeeded(change, write.Sent)
	g.seen.Wrote(write.Action, change, now)
	switch write.Action {
	case vpc.CreateRoute:
		g.capacity.created(change.Quota(), write.Sent)
	case vpc.DeleteRoute:
		g.RoomMade(change.Quota(), 1, now)
	default:
	}
	return Outcome{Routine: routine}
}

// RoomMade records that routes have been removed from a table, by us or by another.
func (g *Gate) RoomMade(quota plan.Quota, places int, now time.Time) {
	g.capacity.roomMade(quota, places, now)
	g.failures.roomMade(quota)
}

// Full returns the quotas that are used up, as far as is known.
func (g *Gate) Full() map[plan.Quota]bool { return g.capacity.full() }
