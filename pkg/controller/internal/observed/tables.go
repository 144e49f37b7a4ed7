package observed

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// Slot is the place of one static route. EC2 writes to a slot, whatever is in it.
type Slot struct {
	Table       string
	Destination netip.Prefix
}

// SlotOf returns the slot that a change writes to.
func SlotOf(change *plan.Change) Slot { return Slot{change.Table, change.Destination} }

// Tables holds the last read of the route tables, with our own writes laid over it
// for as long as EC2's reads may not show them.
type Tables struct {
	lagBound time.Duration
	// tables are sorted by ID.
	tables []*table
	// firstRead is when the first successful read was sent.
	firstRead time.Time
}

// table is one table's last read, and what has been done to it since lagBound before that.
type table struct {
	plan.Table
	read Timing
	// writes are those that have succeeded.
	writes map[netip.Prefix]write
	// failedRemovals holds when a delete or replace ended with an unknown outcome, and
	// failedCreates when a create showed that its slot may hold a route that no read has shown.
	failedRemovals, failedCreates map[netip.Prefix]time.Time
}

type write struct {
	at time.Time
	// route is nil for a slot that is now empty.
	route *plan.Route
	// shown is set while the last read agrees with the write.
	shown bool
}

// NewTables returns Tables that have not been read. lagBound is how far EC2's reads may trail its writes.
func NewTables(lagBound time.Duration) *Tables { return &Tables{lagBound: lagBound} }

func (c *Tables) find(id string) *table {
	i, found := slices.BinarySearchFunc(c.tables, id, func(t *table, id string) int { return cmp.Compare(t.ID, id) })
	if !found {
		return nil
	}
	return c.tables[i]
}

// AcceptAll records a read of all of the VPC's tables. Any table may have been on
// the first of several pages, so each counts as answered when the read was sent.
func (c *Tables) AcceptAll(all []plan.Table, sent time.Time) {
	if c.firstRead.IsZero() {
		c.firstRead = sent
	}
	var kept []*table
	for _, read := range all {
		t := c.find(read.ID)
		if t == nil {
			t = &table{writes: map[netip.Prefix]write{}, failedRemovals: map[netip.Prefix]time.Time{}, failedCreates: map[netip.Prefix]time.Time{}}
		}
		c.accept(t, read, Timing{Sent: sent, Answered: sent})
		kept = append(kept, t)
	}
	slices.SortFunc(kept, func(a, b *table) int { return cmp.Compare(a.ID, b.ID) })
	c.tables = kept
}

// AcceptOne records a read of one known table.
func (c *Tables) AcceptOne(one plan.Table, read Timing) {
	if t := c.find(one.ID); t != nil {
		c.accept(t, one, read)
	}
}

func (c *Tables) accept(t *table, content plan.Table, read Timing) {
	if read.Sent.Before(t.read.Sent) {
		return // A later read has overtaken this one.
	}
	t.Table, t.read = content, read
	covered := func(_ netip.Prefix, at time.Time) bool { return !read.Sent.Before(at.Add(c.lagBound)) }
	maps.DeleteFunc(t.writes, func(destination netip.Prefix, w write) bool { return covered(destination, w.at) })
	maps.DeleteFunc(t.failedRemovals, covered)
	maps.DeleteFunc(t.failedCreates, covered)

	for destination, w := range t.writes {
		w.shown = w.route == nil
		t.writes[destination] = w
	}
	for _, route := range t.Routes {
		if w, ok := t.writes[route.Destination]; ok && route.Origin == plan.Static {
			w.shown = w.route != nil && w.route.Interface == route.Interface
			t.writes[route.Destination] = w
		}
	}
}

// Wrote records that a slot now holds a route, or is empty if route is nil.
func (c *Tables) Wrote(slot Slot, route *plan.Route, now time.Time) {
	if t := c.find(slot.Table); t != nil {
		t.writes[slot.Destination] = write{at: now, route: route}
	}
}

// RemovalFailed records a delete or replace that may or may not have taken effect.
func (c *Tables) RemovalFailed(slot Slot, now time.Time) {
	if t := c.find(slot.Table); t != nil {
		t.failedRemovals[slot.Destination] = now
	}
}

// CreateFailed records a create that may have taken effect, or that found its slot taken.
func (c *Tables) CreateFailed(slot Slot, now time.Time) {
	if t := c.find(slot.Table); t != nil {
		t.failedCreates[slot.Destination] = now
	}
}

// View returns the tables with our recent writes laid over them.
func (c *Tables) View() []plan.Table {
	view := make([]plan.Table, len(c.tables))
	for i, t := range c.tables {
		view[i] = t.Table
		if len(t.writes) > 0 {
			view[i].Routes = t.overlaid()
		}
	}
	return view
}

func (t *table) overlaid() []plan.Route {
	routes := make([]plan.Route, 0, len(t.Routes)+len(t.writes))
	for _, route := range t.Routes {
		// A read that shows our write also knows the route's state, and so is kept.
		if w, written := t.writes[route.Destination]; !written || w.shown || route.Origin != plan.Static {
			routes = append(routes, route)
		}
	}
	read := len(routes)
	for _, w := range t.writes {
		if w.route != nil && !w.shown {
			routes = append(routes, *w.route)
		}
	}
	slices.SortFunc(routes[read:], func(a, b plan.Route) int { return a.Destination.Compare(b.Destination) })
	return routes
}

// LastRead returns the read that a table's content comes from.
func (c *Tables) LastRead(id string) Timing {
	if t := c.find(id); t != nil {
		return t.read
	}
	return Timing{}
}

// SafeToWrite reports whether anything may be written to a slot. After a delete or
// replace with an unknown outcome nothing may, as that request might yet land on top
// of the next. It then returns the time from which a read would settle the matter.
func (c *Tables) SafeToWrite(slot Slot) (safe bool, readFrom time.Time) {
	if t := c.find(slot.Table); t != nil {
		if at, failed := t.failedRemovals[slot.Destination]; failed {
			return false, at.Add(c.lagBound)
		}
	}
	return true, time.Time{}
}

// UpToDate reports whether the last read must show every write to a slot that we know
// of: our own, the previous leader's, and whatever a failed create left there. If it
// may not, it returns the time from which another read could.
func (c *Tables) UpToDate(slot Slot) (upToDate bool, readFrom time.Time) {
	t := c.find(slot.Table)
	if t == nil || c.tooEarly(t) {
		return false, c.firstRead.Add(c.lagBound)
	}
	if at, failed := t.failedCreates[slot.Destination]; failed {
		return false, at.Add(c.lagBound)
	}
	if w, written := t.writes[slot.Destination]; written && !w.shown {
		return false, w.at
	}
	return c.SafeToWrite(slot)
}

// Recheck returns the time from which a read can tell whether a write that the last
// read should have shown is only lagging, or was undone at once. It is zero if there is none.
func (c *Tables) Recheck() time.Time {
	var latest time.Time
	for _, t := range c.tables {
		for _, w := range t.writes {
			if !w.shown && w.at.Before(t.read.Sent) && w.at.After(latest) {
				latest = w.at
			}
		}
	}
	if latest.IsZero() {
		return latest
	}
	return latest.Add(c.lagBound)
}

// PastPreviousLeader reports whether every table's read is late enough to show the previous leader's last writes.
func (c *Tables) PastPreviousLeader() bool {
	return len(c.tables) > 0 && !slices.ContainsFunc(c.tables, c.tooEarly)
}

func (c *Tables) tooEarly(t *table) bool { return t.read.Sent.Before(c.firstRead.Add(c.lagBound)) }

// Size returns how many routes count against a quota in the table's last read.
func (c *Tables) Size(quota plan.Quota) int {
	size := 0
	if t := c.find(quota.Table); t != nil {
		for _, route := range t.Routes {
			if route.Origin != plan.Propagated && plan.FamilyOf(route.Destination) == quota.Family {
				size++
			}
		}
	}
	return size
}

// FailedRemovals returns the slots that are not safe to write.
func (c *Tables) FailedRemovals() map[Slot]bool {
	slots := map[Slot]bool{}
	for _, t := range c.tables {
		for destination := range t.failedRemovals {
			slots[Slot{t.ID, destination}] = true
		}
	}
	return slots
}
