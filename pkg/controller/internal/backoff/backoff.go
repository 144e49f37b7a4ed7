// Package backoff says when a request that has failed is tried again, and when to wake for that.
package backoff

import "time"

// Schedule is a delay that starts at First, and doubles with each failure up to Longest.
type Schedule struct {
	First, Longest time.Duration
}

// Backoff counts the failures in a row of one thing. The zero value has none.
type Backoff struct {
	Failures int
	// Since is when the first of the failed requests was sent, and Retry is when to try again.
	Since, Retry time.Time
	// Err is the latest failure.
	Err error
}

// Fail records that a request which was sent at one time has failed at another.
func (b *Backoff) Fail(err error, sent, now time.Time, schedule Schedule) {
	if b.Failures == 0 {
		b.Since = sent
	}
	// More doublings would pass any Longest, and could overflow.
	const mostDoublings = 12
	b.Retry = now.Add(min(schedule.First<<min(b.Failures, mostDoublings), schedule.Longest))
	b.Failures++
	b.Err = err
}

// Failing reports whether the latest request has failed.
func (b Backoff) Failing() bool { return b.Failures > 0 }
