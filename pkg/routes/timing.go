package routes

import "time"

const (
	firstRetry = 250 * time.Millisecond
	// longestRetry lets a fault that has been mended heal within a minute.
	longestRetry = 45 * time.Second
)

// stepClock is the time of one step. It collects the earliest of the times that
// the step found itself waiting for.
type stepClock struct {
	now, next time.Time
}

// reached reports whether t has come, and otherwise asks for a step at t.
func (c *stepClock) reached(t time.Time) bool {
	if !t.After(c.now) {
		return true
	}
	if t.Before(c.next) {
		c.next = t
	}
	return false
}

// backoff counts the failures in a row of one thing. The zero value has none.
type backoff struct {
	failures int
	// since is when the first of them was sent, and retry when to try again.
	since, retry time.Time
	err          error
}

func (b *backoff) fail(err error, sent, now time.Time, shortest, longest time.Duration) {
	if b.failures == 0 {
		b.since = sent
	}
	const enoughDoublings = 12
	b.retry = now.Add(min(shortest<<min(b.failures, enoughDoublings), longest))
	b.failures++
	b.err = err
}

// persists reports whether the failures are more than a passing hiccup.
func (b *backoff) persists(now time.Time) bool {
	return b.failures > 0 && now.Sub(b.since) >= patience
}
