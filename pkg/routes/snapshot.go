package routes

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// shortestGap is the least time between the starts of two successful snapshots.
const shortestGap = time.Second

// slot is the place of one static route. EC2 writes to a slot, whatever is in it.
type slot struct {
	table       string
	destination netip.Prefix
}

func slotOf(change plan.Change) slot { return slot{change.Table, change.Destination} }

// written is the last thing that we did to a slot.
type written struct {
	at time.Time
	// route is nil for a slot that is now empty.
	route *plan.Route
	// uncertain is a delete or replace that may or may not have taken effect.
	uncertain bool
}

// snapshots holds the latest read of the route tables, and our own writes for
// as long as a read may not show them.
type snapshots struct {
	period time.Duration

	tables       []plan.Table
	began, ended time.Time
	// first is when the first snapshot began.
	first  time.Time
	ledger map[slot]written
	// taken holds when a failed create last showed that a slot may hold a route
	// that we have not seen: its own, or another's.
	taken   map[slot]time.Time
	reading bool
	trouble backoff
	// wanted is the earliest time at which a step has asked for the next snapshot.
	wanted time.Time
}

func newSnapshots(period time.Duration) snapshots {
	return snapshots{period: period, ledger: map[slot]written{}, taken: map[slot]time.Time{}}
}

// want asks for a snapshot that begins at t or soon after, ahead of the period.
func (s *snapshots) want(t time.Time) {
	if s.wanted.IsZero() || t.Before(s.wanted) {
		s.wanted = t
	}
}

func (s *snapshots) due() time.Time {
	switch {
	case s.trouble.failures > 0:
		return s.trouble.retry
	case s.wanted.IsZero():
		return s.began.Add(s.period)
	}
	return s.began.Add(min(max(s.wanted.Sub(s.began), shortestGap), s.period))
}

func (c *Controller) startSnapshot(ctx context.Context, clock *stepClock) {
	s := &c.tables
	if s.reading || !clock.reached(s.due()) {
		return
	}
	s.reading, s.wanted = true, time.Time{}
	began := clock.now
	c.calls.Go(func() {
		tables, err := c.ec2.Tables(ctx)
		c.record(func(now time.Time) {
			s.reading = false
			if err != nil {
				s.trouble.fail(err, began, now, firstRetry, s.period)
				if s.trouble.failures == 1 && ctx.Err() == nil {
					klog.FromContext(ctx).Error(err, "Cannot read the route tables; retrying")
				}
				return
			}
			c.writes.faults.noteRoom(s.tables, tables, now)
			s.accept(tables, began, now)
			lastSync.Set(float64(now.Unix()))
		})
	})
}

func (s *snapshots) accept(tables []plan.Table, began, now time.Time) {
	if s.first.IsZero() {
		s.first = began
	}
	s.tables, s.began, s.ended, s.trouble, s.wanted = tables, began, now, backoff{}, time.Time{}
	maps.DeleteFunc(s.ledger, func(_ slot, w written) bool { return !began.Before(w.at.Add(lagBound)) })
	maps.DeleteFunc(s.taken, func(_ slot, t time.Time) bool { return !began.Before(t.Add(lagBound)) })
	for at, w := range s.ledger {
		// Lag, or was it undone at once? Find out as soon as a read can tell.
		if began.After(w.at) && !s.shows(at, w) {
			s.want(w.at.Add(lagBound))
		}
	}
}

// shows reports whether the snapshot itself agrees with a write.
func (s *snapshots) shows(at slot, w written) bool {
	t := slices.IndexFunc(s.tables, func(t plan.Table) bool { return t.ID == at.table })
	if t < 0 || w.uncertain {
		return false
	}
	r := staticIndex(s.tables[t].Routes, at.destination)
	if r < 0 || w.route == nil {
		return r < 0 && w.route == nil
	}
	return s.tables[t].Routes[r].Interface == w.route.Interface
}

func staticIndex(routes []plan.Route, destination netip.Prefix) int {
	return slices.IndexFunc(routes, func(r plan.Route) bool { return r.Destination == destination && r.Origin == plan.Static })
}

// view returns the snapshot with our recent writes laid over it.
func (s *snapshots) view() []plan.Table {
	byTable := map[string]map[netip.Prefix]written{}
	for at, w := range s.ledger {
		if w.uncertain {
			continue
		}
		if byTable[at.table] == nil {
			byTable[at.table] = map[netip.Prefix]written{}
		}
		byTable[at.table][at.destination] = w
	}
	tables := slices.Clone(s.tables)
	for i, table := range tables {
		if writes := byTable[table.ID]; writes != nil {
			tables[i].Routes = s.overlay(table.Routes, writes)
		}
	}
	return tables
}

// overlay consumes writes.
func (s *snapshots) overlay(read []plan.Route, writes map[netip.Prefix]written) []plan.Route {
	routes := make([]plan.Route, 0, len(read)+len(writes))
	for _, route := range read {
		w, ok := writes[route.Destination]
		if !ok || route.Origin != plan.Static {
			routes = append(routes, route)
			continue
		}
		delete(writes, route.Destination)
		switch {
		case w.route == nil:
		case w.route.Interface == route.Interface:
			routes = append(routes, route) // The read knows its state.
		default:
			routes = append(routes, *w.route)
		}
	}
	for _, w := range writes {
		// Creating a route twice does no harm, so with a period shorter than the
		// lag bound, one that stays unseen for a pass is created again.
		if w.route != nil && s.began.Before(w.at.Add(s.period)) {
			routes = append(routes, *w.route)
		}
	}
	return routes
}

// settled reports whether anything may be written to a slot. After a delete or
// replace with an unknown outcome nothing may, until a read can be trusted
// again: the request might yet land on top of the next one.
func (s *snapshots) settled(at slot) bool {
	w := s.ledger[at]
	if w.uncertain {
		s.want(w.at.Add(lagBound))
	}
	return !w.uncertain
}

// vouchesFor reports whether the snapshot is good enough to delete or replace
// the route in a slot, and asks for a better one if it is not. It must be
// fresh, agree with our own writes, and be late enough to show those of the
// previous leader and whatever a failed create left in the slot.
func (s *snapshots) vouchesFor(at slot, now time.Time) bool {
	w, pending := s.ledger[at]
	switch {
	case !s.covers(s.first.Add(lagBound)), !s.covers(s.taken[at].Add(lagBound)):
	case pending && !s.shows(at, w):
		s.want(now)
	default:
		return s.fresh(now)
	}
	return false
}

// fresh reports whether the latest read has just succeeded, and asks for one if not.
func (s *snapshots) fresh(now time.Time) bool {
	if s.trouble.failures == 0 && now.Sub(s.ended) <= freshness {
		return true
	}
	s.want(now)
	return false
}

// covers reports whether the snapshot began at t or later, and asks for one if not.
func (s *snapshots) covers(t time.Time) bool {
	if s.began.Before(t) {
		s.want(t)
	}
	return !s.began.Before(t)
}

// tooEarly reports whether the snapshot may predate the previous leader's last writes.
func (s *snapshots) tooEarly() bool { return s.began.Before(s.first.Add(lagBound)) }
