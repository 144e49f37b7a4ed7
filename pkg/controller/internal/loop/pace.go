package loop

import (
	"math"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

const (
	// bucketSize is a little more than EC2's default token bucket holds.
	bucketSize = 55
	// narrowWindow and wideWindow are the numbers of requests in flight before and after EC2 has taken more than that.
	narrowWindow, wideWindow = 12, 64
	// slowdown and doublingTime make a saw tooth around the true rate with a
	// period of about 20 s. The bucket saves up what the low half leaves unused.
	slowdown     = 0.75
	doublingTime = 25 * time.Second
	slowest      = 0.25
	// forgetThrottle is when a throttle stops mattering: the bucket has long refilled.
	forgetThrottle = 2 * time.Minute
)

// pace spaces out the requests of one EC2 action. EC2's token buckets belong to the whole account and their size is not
// known, so nothing is spaced until a request is throttled. The rate then drops to at most the default refill, and rises slowly.
type pace struct {
	// next is the earliest time for another request. The rate was last cut at cutAt, to cutTo requests a second.
	next, cutAt time.Time
	cutTo       float64
	// beyondRefill is how many more requests EC2 has accepted than its default refill explains, as of acceptedAt.
	beyondRefill float64
	acceptedAt   time.Time
	// refusal is the latest throttling since the writes last caught up, and throttledSince is when that began.
	refusal        error
	throttledSince time.Time
}

// window returns how many requests may be in flight. Whatever is in flight when a bucket runs dry is refused, and the
// account's other callers are refused with it. So the window stays narrow until EC2 has taken more than its default bucket holds.
func (p *pace) window() int {
	if p.beyondRefill >= bucketSize && p.refusal == nil {
		return wideWindow
	}
	return narrowWindow
}

// rate returns the requests a second that may be sent.
func (p *pace) rate(now time.Time) float64 {
	if now.Sub(p.cutAt) >= forgetThrottle {
		return math.Inf(1)
	}
	return p.cutTo * math.Exp2(now.Sub(p.cutAt).Seconds()/doublingTime.Seconds())
}

func (p *pace) sent(now time.Time) {
	p.next = now.Add(time.Duration(float64(time.Second) / p.rate(now)))
}

func (p *pace) accepted(now time.Time) {
	p.beyondRefill, p.acceptedAt = max(0, p.beyondRefill-vpc.RefillRate*now.Sub(p.acceptedAt).Seconds())+1, now
}

func (p *pace) throttled(err error, sent, now time.Time) {
	if p.refusal == nil {
		p.throttledSince = sent
	}
	// The requests that were in flight together cut the rate only once.
	if p.refusal = err; sent.After(p.cutAt) {
		p.cutTo, p.cutAt = max(min(p.rate(now)*slowdown, vpc.RefillRate), slowest), now
		p.sent(now)
	}
}
