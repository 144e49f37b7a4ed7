package loop

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// Slot is one destination in one table. EC2 writes to a slot, whatever route is in it.
type Slot struct {
	Table       string
	Destination netip.Prefix
}

// SlotOf returns the slot that a change writes to.
func SlotOf(change *plan.Change) Slot { return Slot{change.Table, change.Destination} }

// Tables holds the last read of the route tables, with our own writes laid over it
// for as long as EC2's reads may not show them. The Tracker follows the reads.
type Tables struct {
	Tracker
	// Outdated is when a read is wanted ahead of the next sync, because something
	// has shown that the last one is out of date.
	Outdated backoff.Alarm

	tables []plan.Table
	// firstRead is when the first successful read was sent.
	firstRead time.Time
	// writes are those that have succeeded since vpc.ReadLag before the last read.
	writes map[Slot]write
	// failedRemovals holds when a delete or replace ended with an unknown outcome, and
	// failedCreates when a create showed that its slot may hold a route that no read has shown.
	failedRemovals, failedCreates map[Slot]time.Time
}

type write struct {
	at time.Time
	// route is nil for a slot that is now empty.
	route *plan.Route
	// shown is set while the last read agrees with the write.
	shown bool
}

// NewTables returns Tables that have not been read.
func NewTables() *Tables {
	return &Tables{writes: map[Slot]write{}, failedRemovals: map[Slot]time.Time{}, failedCreates: map[Slot]time.Time{}}
}

// Accept records the answer to the read that is in flight.
func (t *Tables) Accept(tables []plan.Table, now time.Time) {
	t.Succeed(now)
	t.tables = tables
	if t.firstRead.IsZero() {
		t.firstRead = t.Sent
	}
	if t.Outdated.Due(t.Sent) {
		t.Outdated = backoff.Alarm{}
	}
	settled := func(_ Slot, at time.Time) bool { return !t.Sent.Before(at.Add(vpc.ReadLag)) }
	maps.DeleteFunc(t.writes, func(slot Slot, w write) bool { return settled(slot, w.at) })
	maps.DeleteFunc(t.failedRemovals, settled)
	maps.DeleteFunc(t.failedCreates, settled)

	for slot, w := range t.writes {
		t.writes[slot] = write{w.at, w.route, w.route == nil}
	}
	for _, table := range tables {
		for _, route := range table.Routes {
			slot := Slot{table.ID, route.Destination}
			if w, written := t.writes[slot]; written && route.Origin == plan.Static {
				t.writes[slot] = write{w.at, w.route, w.route != nil && w.route.Interface == route.Interface}
			}
		}
	}

	// A write that this read should have shown is only lagging, or was undone at once. A later read can tell.
	var latest time.Time
	for _, w := range t.writes {
		if !w.shown && w.at.Before(t.Sent) {
			latest = backoff.Later(latest, w.at.Add(vpc.ReadLag))
		}
	}
	t.Outdated.Set(latest)
}

// Wrote records that a slot now holds a route, or is empty if route is nil.
func (t *Tables) Wrote(slot Slot, route *plan.Route, now time.Time) {
	t.writes[slot] = write{at: now, route: route}
}

// RemovalFailed records a delete or replace that may or may not have taken effect.
func (t *Tables) RemovalFailed(slot Slot, now time.Time) {
	t.failedRemovals[slot] = now
	t.Outdated.Set(now.Add(vpc.ReadLag))
}

// CreateFailed records a create that may have taken effect, or that found its slot taken.
func (t *Tables) CreateFailed(slot Slot, now time.Time) { t.failedCreates[slot] = now }

// View returns the tables with our recent writes laid over them. A read that
// shows a write also knows the route's state, and so is believed.
func (t *Tables) View() []plan.Table {
	unshown := map[string]map[netip.Prefix]*plan.Route{}
	for slot, w := range t.writes {
		if w.shown {
			continue
		}
		if unshown[slot.Table] == nil {
			unshown[slot.Table] = map[netip.Prefix]*plan.Route{}
		}
		unshown[slot.Table][slot.Destination] = w.route
	}
	view := slices.Clone(t.tables)
	for i, table := range view {
		if writes := unshown[table.ID]; writes != nil {
			view[i].Routes = overlay(table.Routes, writes)
		}
	}
	return view
}

func overlay(read []plan.Route, writes map[netip.Prefix]*plan.Route) []plan.Route {
	routes := make([]plan.Route, 0, len(read)+len(writes))
	for _, route := range read {
		if _, written := writes[route.Destination]; !written || route.Origin != plan.Static {
			routes = append(routes, route)
		}
	}
	for _, destination := range slices.SortedFunc(maps.Keys(writes), netip.Prefix.Compare) {
		if route := writes[destination]; route != nil {
			routes = append(routes, *route)
		}
	}
	return routes
}

// SafeToWrite reports whether anything may be written to a slot. After a delete or
// replace with an unknown outcome nothing may, as that request might yet land on top
// of the next. It then returns the time from which a read would settle the matter.
func (t *Tables) SafeToWrite(slot Slot) (safe bool, readFrom time.Time) {
	if at, failed := t.failedRemovals[slot]; failed {
		return false, at.Add(vpc.ReadLag)
	}
	return true, time.Time{}
}

// UpToDate reports whether the last read must show every write to a slot that we know
// of: our own, the previous leader's, and whatever a failed create left there. If it
// may not, it returns the time from which another read could.
func (t *Tables) UpToDate(slot Slot) (upToDate bool, readFrom time.Time) {
	if from := t.firstRead.Add(vpc.ReadLag); t.Last.Sent.Before(from) {
		return false, from
	}
	if at, failed := t.failedCreates[slot]; failed {
		return false, at.Add(vpc.ReadLag)
	}
	if w, written := t.writes[slot]; written && !w.shown {
		return false, w.at
	}
	return t.SafeToWrite(slot)
}
