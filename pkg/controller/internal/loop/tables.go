package loop

import (
	"cmp"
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
	tables []plan.Table
	// firstRead is when the first successful read was sent.
	firstRead time.Time
	// writes are those that have succeeded since vpc.ReadLag before the last read, and doubts those that may have.
	writes map[Slot]write
	doubts map[Slot]doubt
}

type write struct {
	at time.Time
	// route is nil for a slot that is now empty.
	route *plan.Route
}

// doubt is a write with an unknown outcome, or a create that found its slot taken by a route that no read has shown.
type doubt struct {
	at time.Time
	// removal is set for a delete or replace.
	removal bool
}

// Accept records the answer to the read that is in flight.
func (t *Tables) Accept(tables []plan.Table, now time.Time) {
	t.Succeed(now)
	t.tables, t.firstRead = tables, cmp.Or(t.firstRead, t.Sent)
	maps.DeleteFunc(t.writes, func(_ Slot, w write) bool { return t.mustShow(w.at) })
	maps.DeleteFunc(t.doubts, func(_ Slot, d doubt) bool { return t.mustShow(d.at) })
}

// View returns the tables with our recent writes laid over them.
func (t *Tables) View() []plan.Table {
	written := map[string]map[netip.Prefix]*plan.Route{}
	for slot, w := range t.writes {
		if written[slot.Table] == nil {
			written[slot.Table] = map[netip.Prefix]*plan.Route{}
		}
		written[slot.Table][slot.Destination] = w.route
	}
	view := slices.Clone(t.tables)
	for i, table := range view {
		if writes := written[table.ID]; writes != nil {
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

// UpToDate reports whether the last read must show every write to a slot that we know of: our own,
// whatever became of them, and the previous leader's. If it may not, it returns the time from which a read could.
func (t *Tables) UpToDate(slot Slot) (upToDate bool, readFrom time.Time) {
	if from := backoff.Later(t.firstRead, t.doubts[slot].at).Add(vpc.ReadLag); t.Last.Sent.Before(from) {
		return false, from
	}
	w, written := t.writes[slot]
	isWritten := func(r plan.Route) bool {
		return w.route != nil && r.Destination == slot.Destination && r.Interface == w.route.Interface
	}
	showsIt := func(table plan.Table) bool {
		return table.ID == slot.Table && slices.ContainsFunc(table.Routes, isWritten)
	}
	return !written || slices.ContainsFunc(t.tables, showsIt), w.at
}
