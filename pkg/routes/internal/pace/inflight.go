package pace

import (
	"net/netip"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// Write is a request in flight.
type Write struct {
	Action vpc.Action
	Change plan.Change
	Sent   time.Time
}

// InFlight holds the writes that have been sent and not answered, oldest first. The zero value has none.
type InFlight struct {
	writes []Write
}

// Add records a write.
func (f *InFlight) Add(w Write) { f.writes = append(f.writes, w) }

// Remove forgets a write that has been answered.
func (f *InFlight) Remove(w Write) {
	if i := slices.Index(f.writes, w); i >= 0 {
		f.writes = slices.Delete(f.writes, i, i+1)
	}
}

// Any reports whether a write in flight matches.
func (f *InFlight) Any(match func(*Write) bool) bool {
	for i := range f.writes {
		if match(&f.writes[i]) {
			return true
		}
	}
	return false
}

// Races reports whether a change could race a write in flight. Writes to overlapping
// destinations run together only if they go to different tables and want the same target.
func (f *InFlight) Races(change *plan.Change) bool {
	return f.Any(func(w *Write) bool {
		other := &w.Change
		if change.Op == plan.DisableCheck {
			return other.Op == plan.DisableCheck && other.Interface == change.Interface
		}
		return other.Destination.Overlaps(change.Destination) && (other.Table == change.Table || other.Interface != change.Interface)
	})
}

// Removes reports whether a delete or replace of a route is in flight.
func (f *InFlight) Removes(table string, destination netip.Prefix) bool {
	return f.Any(func(w *Write) bool {
		return w.Change.From != "" && w.Change.Destination == destination && w.Change.Table == table
	})
}

// Limits are the limits on the writes of one action to one table.
type Limits struct {
	// Share is the table's part of the action's window.
	Share int
	// SlowAfter is the age at which a write stops counting against the share. It has long
	// drawn its token, and should not keep the table's other writes waiting.
	SlowAfter time.Duration
	// Slow is how many writes may be slow before no more are sent.
	Slow int
}

// HasRoom reports whether another write of an action may be sent to a table. Each table
// has a share of its own, so that one whose writes hang takes nothing from the others.
// If only time can make room, it also returns when.
func (f *InFlight) HasRoom(action vpc.Action, table string, limits Limits, now time.Time) (bool, time.Time) {
	var counted, slow int
	var nextSlow time.Time
	for i := range f.writes {
		w := &f.writes[i]
		switch slowAt := w.Sent.Add(limits.SlowAfter); {
		case w.Action != action || w.Change.Table != table:
		case !now.Before(slowAt):
			slow++
		case counted == 0:
			counted, nextSlow = 1, slowAt
		default:
			counted++
		}
	}
	if slow >= limits.Slow {
		return false, time.Time{}
	}
	if counted >= limits.Share {
		return false, nextSlow
	}
	return true, time.Time{}
}
