package loop

import (
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
)

// Timing is when a request was sent and answered. The zero value is no read.
type Timing struct {
	Sent, Answered time.Time
}

// Tracker follows the reads of one thing, of which one at a time is in flight.
type Tracker struct {
	// Last is the latest read that succeeded.
	Last Timing
	// Sent is when the latest request was sent, whatever became of it.
	Sent     time.Time
	InFlight bool
	Failure  backoff.Backoff
}

// Start records a request.
func (t *Tracker) Start(now time.Time) { t.Sent, t.InFlight = now, true }

// Succeed records the answer.
func (t *Tracker) Succeed(now time.Time) {
	t.InFlight, t.Last, t.Failure = false, Timing{t.Sent, now}, backoff.Backoff{}
}

// Fail records that there was no usable answer.
func (t *Tracker) Fail(err error, now time.Time, schedule backoff.Schedule) {
	t.InFlight = false
	t.Failure.Fail(err, t.Sent, now, schedule)
}

// NextInChain returns the index of the read in a chain that has to be made next, or the
// chain's length if it is complete.
//
// A chain is complete when its last read was answered within the limit before now,
// and each earlier one within the limit before the next was sent. Asking that all of
// them be recent at once would never be met by reads that take longer than the limit.
func NextInChain(chain []Timing, now time.Time, limit time.Duration) int {
	linked := func(earlier Timing, later time.Time) bool {
		return !earlier.Answered.IsZero() && later.Sub(earlier.Answered) <= limit
	}
	unbroken := min(1, len(chain))
	for unbroken < len(chain) && linked(chain[unbroken-1], chain[unbroken].Sent) {
		unbroken++
	}
	for i, read := range slices.Backward(chain[:unbroken]) {
		if linked(read, now) {
			return i + 1
		}
	}
	return 0
}
