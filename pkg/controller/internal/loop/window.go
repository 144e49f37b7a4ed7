package loop

import (
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

const (
	// bucketSize is a little more than EC2's default token bucket holds.
	bucketSize = 55
	// narrowWindow and wideWindow are the numbers of requests in flight before and after EC2 has taken more than that.
	narrowWindow, wideWindow = 12, 64
)

// rate paces one EC2 action. Whatever is in flight when a bucket runs dry is refused, and
// the account's other callers are refused with it. So the window of requests stays
// narrow until EC2 has taken more than its default bucket holds.
type rate struct {
	pacer vpc.Pacer
	// beyondRefill is how many more requests EC2 has accepted than its default refill explains, as of acceptedAt.
	beyondRefill float64
	acceptedAt   time.Time
	// refusal is the latest throttling since the writes last caught up, and throttledSince is when that began.
	refusal        error
	throttledSince time.Time
}

// window returns how many requests may be in flight.
func (r *rate) window() int {
	if r.beyondRefill >= bucketSize && r.refusal == nil {
		return wideWindow
	}
	return narrowWindow
}

func (r *rate) accepted(now time.Time) {
	r.beyondRefill, r.acceptedAt = max(0, r.beyondRefill-vpc.RefillRate*now.Sub(r.acceptedAt).Seconds())+1, now
}

func (r *rate) throttled(err error, sent, now time.Time) {
	r.pacer.Throttled(sent, now)
	if r.refusal == nil {
		r.throttledSince = sent
	}
	r.refusal = err
}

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
	table := w.Change.Table
	f[table] = slices.DeleteFunc(f[table], func(other Write) bool { return other == w })
	if len(f[table]) == 0 {
		delete(f, table)
	}
}

// all yields the writes in no particular order.
func (f inFlight) all(yield func(*Write) bool) {
	for _, writes := range f {
		for i := range writes {
			if !yield(&writes[i]) {
				return
			}
		}
	}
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
	for write := range f.all {
		other := &write.Change
		if other.Destination.Overlaps(change.Destination) && (other.Table == change.Table || other.Interface != change.Interface) {
			return true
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
