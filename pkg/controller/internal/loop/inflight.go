package loop

import (
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// Write is a request to EC2.
type Write struct {
	Action vpc.Action
	Change plan.Change
	Sent   time.Time
	// used is how many routes counted against the quota of the change when it was sent.
	used int
}

// inFlight holds the writes that have been sent and not answered, by table and oldest first.
type inFlight map[string][]Write

func (f inFlight) add(w Write) { f[w.Change.Table] = append(f[w.Change.Table], w) }

func (f inFlight) remove(w Write) {
	f[w.Change.Table] = slices.DeleteFunc(f[w.Change.Table], func(other Write) bool { return other == w })
}

func (f inFlight) has(g group) bool {
	return slices.ContainsFunc(f[g.Table], func(w Write) bool { return groupOf(&w.Change) == g })
}

// races reports whether a change could race a write in flight. Writes to overlapping
// destinations run together only if they go to different tables and want the same target.
func (f inFlight) races(change *plan.Change) bool {
	// How many entries must be freed depends on the answers to the creates.
	if change.Priority == plan.FreeEntry && f.has(group{change.Quota(), plan.Create}) {
		return true
	}
	for table, writes := range f {
		for i := range writes {
			if other := &writes[i].Change; other.Destination.Overlaps(change.Destination) && (table == change.Table || other.Interface != change.Interface) {
				return true
			}
		}
	}
	return false
}

// count returns how many writes of an action to a table were sent after a time and how
// many were not, and when the oldest of the former was sent.
func (f inFlight) count(action vpc.Action, table string, after time.Time) (recent, slow int, oldestRecent time.Time) {
	writes := f[table]
	for i := len(writes) - 1; i >= 0; i-- {
		switch w := &writes[i]; {
		case w.Action != action:
		case w.Sent.After(after):
			recent, oldestRecent = recent+1, w.Sent
		default:
			slow++
		}
	}
	return recent, slow, oldestRecent
}
