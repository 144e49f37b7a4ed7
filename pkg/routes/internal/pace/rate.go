// Package pace decides how fast writes are sent, and how many are in flight at once.
package pace

import (
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// Config holds the settings of a Rate.
type Config struct {
	// BucketSize and Refill, in requests a second, describe EC2's default token bucket.
	BucketSize, Refill float64
	// Proof is how many requests beyond that bucket EC2 must take to show that the account's is larger.
	Proof float64
	// Narrow and Wide are the numbers of requests in flight before and after that.
	Narrow, Wide int
}

// Rate paces one EC2 action. Whatever is in flight when a bucket runs dry is refused, and
// the account's other callers are refused with it. So the window of requests stays
// narrow until EC2 has taken more than its default bucket holds.
type Rate struct {
	config Config
	pacer  vpc.Pacer
	// spent is how many tokens a default bucket would have lacked at spentAt.
	spent   float64
	spentAt time.Time
	// throttled is the latest refusal, and since is when the refusals began.
	throttled error
	since     time.Time
}

// NewRate returns a Rate that has not been throttled.
func NewRate(config Config) *Rate { return &Rate{config: config} }

// Next returns the earliest time for another request.
func (r *Rate) Next() time.Time { return r.pacer.Next() }

// Window returns how many requests may be in flight.
func (r *Rate) Window(now time.Time) int {
	if r.spentBy(now) >= r.config.BucketSize+r.config.Proof {
		return r.config.Wide
	}
	return r.config.Narrow
}

func (r *Rate) spentBy(now time.Time) float64 {
	return max(0, r.spent-r.config.Refill*now.Sub(r.spentAt).Seconds())
}

// Sent records a request.
func (r *Rate) Sent(now time.Time) { r.pacer.Sent(now) }

// Accepted records a successful request. The count is capped, so that the proof
// lapses within seconds once the requests stop.
func (r *Rate) Accepted(now time.Time) {
	r.spent, r.spentAt = min(r.spentBy(now)+1, 2*r.config.BucketSize), now
}

// Throttled records a refusal.
func (r *Rate) Throttled(err error, sent, now time.Time) {
	r.pacer.Throttled(sent, now)
	// The requests that are still in flight may yet be accepted, and must not count as proof.
	r.spent, r.spentAt = 0, now
	if r.throttled == nil {
		r.since = sent
	}
	r.throttled = err
}

// CaughtUp records that no write waits for the action any more.
func (r *Rate) CaughtUp() { r.throttled = nil }

// Throttling returns the latest refusal since the writes last caught up, and when the first was.
func (r *Rate) Throttling() (since time.Time, err error) { return r.since, r.throttled }
