package backoff

import "time"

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
