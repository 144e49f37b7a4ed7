package vpc

import (
	"math"
	"time"
)

const (
	// RefillRate is what EC2's default bucket for a mutating action gains a second.
	RefillRate = 5.0
	slowest    = 0.25
	// slowdown and doublingTime make a saw tooth around the true rate with a
	// period of about 20 s. The bucket saves up what the low half leaves unused.
	slowdown     = 0.75
	doublingTime = 25 * time.Second
	// forgetAfter is when a throttle stops mattering: the bucket has long refilled.
	forgetAfter = 2 * time.Minute
)

// Pacer spaces out the requests of one action. EC2's token buckets belong to
// the whole account and their size is not known, so a Pacer does nothing until
// a request is throttled. It then drops to no more than the default refill rate,
// and speeds up slowly. The zero value is ready; it is not safe for concurrent use.
type Pacer struct {
	throttled time.Time
	base      float64 // requests a second, at throttled
	next      time.Time
}

// Next returns the earliest time for another request.
func (p *Pacer) Next() time.Time { return p.next }

// Sent records a request.
func (p *Pacer) Sent(now time.Time) {
	p.next = now.Add(time.Duration(float64(time.Second) / p.rate(now)))
}

// Throttled records that EC2 throttled a request that was sent at the given time.
func (p *Pacer) Throttled(sent, now time.Time) {
	if !sent.After(p.throttled) {
		return // It was in flight when the pace was last cut.
	}
	p.base = max(min(p.rate(now)*slowdown, RefillRate), slowest)
	p.throttled = now
	p.Sent(now)
}

func (p *Pacer) rate(now time.Time) float64 {
	since := now.Sub(p.throttled)
	if since >= forgetAfter {
		return math.Inf(1)
	}
	return p.base * math.Exp2(since.Seconds()/doublingTime.Seconds())
}
