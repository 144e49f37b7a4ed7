package loop

import (
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// Timing is when a request was sent and answered. The zero value is no read.
type Timing struct {
	Sent, Answered time.Time
}

// Tracker follows the reads of one thing: the tables, the Nodes, an instance, or a Node's pods.
// One read at a time is in flight.
type Tracker struct {
	// Last is the latest read that succeeded.
	Last Timing
	// Sent is when the latest request was sent, whatever became of it.
	Sent     time.Time
	InFlight bool
	Failure  backoff.Backoff
	// due is when the next read is to be sent, and gap is the least time between two that are wanted.
	due backoff.Alarm
	gap time.Duration
}

// Want asks for a read at a given time, or sooner. It does nothing while a read is in flight, or waits for its
// retry. Each step asks anew for what it needs, and so goes on asking if that read does not bring it.
func (t *Tracker) Want(at time.Time) {
	if !t.InFlight && t.Failure.Err == nil {
		t.due.Set(backoff.Later(at, t.Sent.Add(t.gap)))
	}
}

// StartIfDue reports whether a read is to be sent now, and records it if so. Otherwise it sets wake for the next one.
func (t *Tracker) StartIfDue(now time.Time, wake *backoff.Alarm) bool {
	if !t.due.Due(now) {
		wake.Set(t.due.At)
		return false
	}
	t.Sent, t.InFlight, t.due = now, true, backoff.Alarm{}
	return true
}

// Succeed records the answer.
func (t *Tracker) Succeed(now time.Time) {
	t.InFlight, t.Last, t.Failure = false, Timing{t.Sent, now}, backoff.Backoff{}
}

// Fail records that there was no usable answer. The read is repeated even if
// nothing wants it any more, because only its success can end its finding.
func (t *Tracker) Fail(err error, now time.Time, schedule backoff.Schedule) {
	t.Failure.Fail(err, t.Sent, now, schedule)
	t.InFlight, t.due.At = false, t.Failure.Retry
}

// mustShow reports whether the latest request was sent so long after something happened in EC2 that its answer has to show it.
func (t *Tracker) mustShow(happened time.Time) bool {
	return !t.Sent.Before(happened.Add(vpc.ReadLag))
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
