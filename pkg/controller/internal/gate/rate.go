package gate

import (
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

const (
	// bucketSize and refill, in requests a second, describe EC2's default token bucket.
	bucketSize, refill = 50, 5
	// proof is how many requests beyond that bucket EC2 must take to show that the account's is larger.
	proof = 5
	// narrowWindow and wideWindow are the numbers of requests in flight before and after that.
	narrowWindow, wideWindow = 12, 64
)

// rate paces one EC2 action. Whatever is in flight when a bucket runs dry is refused, and
// the account's other callers are refused with it. So the window of requests stays
// narrow until EC2 has taken more than its default bucket holds.
type rate struct {
	pacer vpc.Pacer
	// spent is how many tokens a default bucket would have lacked at spentAt.
	spent   float64
	spentAt time.Time
	// refusal is the latest since the writes last caught up, and throttledSince is when the first was sent.
	refusal        error
	throttledSince time.Time
}

// window returns how many requests may be in flight.
func (r *rate) window(now time.Time) int {
	if r.spentBy(now) >= bucketSize+proof {
		return wideWindow
	}
	return narrowWindow
}

func (r *rate) spentBy(now time.Time) float64 {
	return max(0, r.spent-refill*now.Sub(r.spentAt).Seconds())
}

// accepted records a successful request. The count is capped, so that the proof
// lapses within seconds once the requests stop.
func (r *rate) accepted(now time.Time) {
	r.spent, r.spentAt = min(r.spentBy(now)+1, 2*bucketSize), now
}

// throttled records a refusal.
func (r *rate) throttled(err error, sent, now time.Time) {
	r.pacer.Throttled(sent, now)
	// The requests that are still in flight may yet be accepted, and must not count as proof.
	r.spent, r.spentAt = 0, now
	if r.refusal == nil {
		r.throttledSince = sent
	}
	r.refusal = err
}
