package gate

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// capacity decides who gets the room in a route table that has been full. It follows each
// quota from EC2's first refusal, or from when its last places are in sight, until no route
// waits for it. Such a quota is scarce.
//
// A Node is ready only with its routes in all tables. So every table gives its room to one
// Node after another, in the same order.
type capacity map[plan.Quota]*scarcity

type scarcity struct {
	// full is set from a refusal until there is a sign of room, and room counts the places that have come free since.
	full bool
	room int
	// refusal is EC2's latest. It is nil before the first, and once a route has fitted where no room
	// was known: the quota has been raised.
	refusal error
	// refusedAt and roomMadeAt are when full was last set, and last cleared by a removal.
	refusedAt, roomMadeAt time.Time

	// The rest is about the current plan. fits holds the creates that the room reaches to, and next those whose turn it is.
	fits, next map[Key]bool
	removing   bool
}

// refused records that EC2 refused a create for lack of room. It reports false if
// that is out of date, because room was made while the request was in flight.
func (c capacity) refused(quota plan.Quota, err error, sent, now time.Time) (current bool) {
	if c[quota] == nil {
		c[quota] = &scarcity{}
	}
	s := c[quota]
	if s.roomMadeAt.After(sent) {
		return false
	}
	s.full, s.room, s.refusal, s.refusedAt = true, 0, err, now
	return true
}

// created records a successful create. One that was sent before the last refusal says nothing about the room now.
func (c capacity) created(quota plan.Quota, sent time.Time) {
	switch s := c[quota]; {
	case s == nil, sent.Before(s.refusedAt):
	case s.room > 0:
		s.room--
	default:
		s.full, s.refusal = false, nil
	}
}

// roomMade records that routes have been removed, by us or by another.
func (c capacity) roomMade(quota plan.Quota, places int, now time.Time) {
	if s := c[quota]; s != nil {
		s.full, s.room, s.roomMadeAt = false, s.room+places, now
	}
}

// foresee makes a quota scarce before EC2 has refused anything, if more routes wait than the
// operator's figure leaves room for. Otherwise the creates in flight would race for the last
// places, and different Nodes could win in each table. It begins two windows
// early, because a plan is not made after every write.
func (c capacity) foresee(result *plan.Result, routeQuota, window int) {
	waiting := map[plan.Quota]int{}
	for i := range result.Changes {
		if change := &result.Changes[i]; change.Op == plan.Create {
			waiting[change.Quota()]++
		}
	}
	for _, table := range result.Tables {
		for family, used := range table.Used {
			quota, room := plan.Quota{Table: table.ID, Family: family}, routeQuota-used
			if c[quota] == nil && room > 0 && room <= 2*window && waiting[quota] > room {
				c[quota] = &scarcity{room: room}
			}
		}
	}
}

// review takes in a new plan and the queue so far, settles whose turn it is, and returns the new queue.
func (c capacity) review(result *plan.Result, failed *failures, before queue) queue {
	if len(c) == 0 {
		return nil
	}
	for _, s := range c {
		s.fits, s.next, s.removing = map[Key]bool{}, map[Key]bool{}, false
	}
	waiting, queued, failing := map[plan.Quota][]*plan.Change{}, map[string]bool{}, map[string]bool{}
	for i := range result.Changes {
		change := &result.Changes[i]
		cause, s := failed.cause(change), c[change.Quota()]
		failing[change.Node] = failing[change.Node] || notForRoom(cause)
		switch {
		case s == nil:
		case change.Op == plan.Delete:
			s.removing = s.removing || !cause.Failing()
		case change.Op == plan.Create:
			// A create that fails for a cause of its own is retried out of turn, as only that can show that
			// the cause is gone. If EC2 refuses its target, it also keeps no room and no quota scarce: it
			// could never show that the quota has been raised.
			s.next[KeyOf(change)] = notForRoom(failed.own(change))
			if !failed.targetRejected(change) {
				waiting[change.Quota()], queued[change.Node] = append(waiting[change.Quota()], change), true
			}
		}
	}
	maps.DeleteFunc(c, func(quota plan.Quota, _ *scarcity) bool { return len(waiting[quota]) == 0 })

	order := c.newQueue(result, queued, failing, before)
	for quota, creates := range waiting {
		slices.SortStableFunc(creates, func(a, b *plan.Change) int { return cmp.Compare(order[a.Node].position, order[b.Node].position) })
		// With no room known, one create still goes, to learn whether the quota has been raised.
		s := c[quota]
		for place, change := range creates[:min(max(s.room, 1), len(creates))] {
			// There may be less room than has come free, as in a table that was over its quota. Joining Nodes
			// would then race for it, so they go one at a time. Nodes in service are cut off, and do not wait.
			key := KeyOf(change)
			s.fits[key], s.next[key] = true, s.next[key] || place == 0 || change.Priority != plan.Joining
		}
	}
	return order
}

func notForRoom(f failure) bool { return f.Failing() && f.class != vpc.TableFull }

// full returns the quotas that are used up, as far as is known.
func (c capacity) full() map[plan.Quota]bool {
	full := map[plan.Quota]bool{}
	for quota, s := range c {
		if s.full {
			full[quota] = true
		}
	}
	return full
}

// competes reports whether a change is a bid for scarce room.
func (c capacity) competes(change *plan.Change) bool {
	return change.Op == plan.Create && c[change.Quota()] != nil
}

// yields reports whether such a bid must wait for its turn.
func (c capacity) yields(change *plan.Change) bool {
	return c.competes(change) && !c[change.Quota()].next[KeyOf(change)]
}

// isOutOfRoom reports whether a bid yields, and the room will be gone before its turn comes.
func (c capacity) isOutOfRoom(change *plan.Change) bool {
	return c.yields(change) && !c[change.Quota()].fits[KeyOf(change)]
}
