package gate

import (
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
)

// breaker is a circuit breaker. Once it has tripped, the writes behind it are
// tried one at a time, so that a broken table costs one request for each
// backoff and not one for each Node. The zero value is healthy.
type breaker struct {
	failure
	// suspects counts the different writes that have failed since the last success.
	suspects int
	// certain is set if the error itself blamed all of the writes behind the breaker.
	certain bool
	// trippedAt is when the last failure was answered.
	trippedAt time.Time
	// probe is the write that is tried next while the breaker is tripped.
	probe Key
}

func (b *breaker) tripped() bool { return b != nil && b.Failing() }

func (b *breaker) reset() { *b = breaker{} }

// trip records a failure. Requests that were in flight together count as one.
func (b *breaker) trip(err error, certain bool, sent, now time.Time, schedule backoff.Schedule) {
	if sent.Before(b.Retry) {
		return
	}
	b.fail(err, sent, now, schedule)
	b.certain, b.trippedAt = certain, now
}

// succeeded resets the breaker, unless the request overlapped a certain failure:
// it may then be the very request that took the last room in the table.
func (b *breaker) succeeded(sent time.Time) {
	if !b.certain || !sent.Before(b.trippedAt) {
		b.reset()
	}
}
