// Package backoff says when a request that has failed is tried again, and when to wake for that.
package backoff

import (
	"time"
)

// Schedule is a delay that starts at First, and doubles with each failure up to Longest.
type Schedule struct {
	First, Longest time.Duration
}

// Usual is the schedule for most requests. Once a cause is fixed, it lets them succeed within a minute.
var Usual = Schedule{First: 250 * time.Millisecond, Longest: 45 * time.Second}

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

// ReportAfter is how long something must keep failing before it is a finding.
const ReportAfter = 3 * time.Second

// Lasts reports whether the failures have gone on for ReportAfter.
func (b Backoff) Lasts(now time.Time) bool { return b.Failing() && now.Sub(b.Since) >= ReportAfter }

// Failing reports whether the latest request has failed.
func (b Backoff) Failing() bool { return b.Failures > 0 }

// Alarm collects the earliest of some times. The zero value is not set.
type Alarm struct{ At time.Time }

// Set brings the alarm forward to t. The zero time is ignored.
func (a *Alarm) Set(t time.Time) {
	if !t.IsZero() && (a.At.IsZero() || t.Before(a.At)) {
		a.At = t
	}
}

// Due reports whether the alarm is set, and its time has come.
func (a *Alarm) Due(now time.Time) bool { return !a.At.IsZero() && !now.Before(a.At) }

// Await reports whether t has come, and sets the alarm for t if it has not.
func (a *Alarm) Await(t, now time.Time) bool {
	if now.Before(t) {
		a.Set(t)
		return false
	}
	return true
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
