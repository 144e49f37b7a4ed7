package routes

import (
	"context"
	"errors"
	"time"
)

// waiter is a call that waits for the loop. Its check runs at the end of each
// step, when the plan agrees with everything that has been recorded.
type waiter struct {
	check func(now time.Time) (done bool, err error)
	// err is the check's latest answer, and final once done is closed.
	err  error
	done chan struct{}
}

// await returns check's error once it is done, or its latest one on timeout.
func (c *Controller) await(ctx context.Context, timeout time.Duration, check func(now time.Time) (done bool, err error)) error {
	w := &waiter{check: check, err: errors.New("the route loop is not running"), done: make(chan struct{})}
	c.record(func(time.Time) { c.waiters[w] = true })
	select {
	case <-w.done:
	case <-ctx.Done():
	case <-time.After(timeout):
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.waiters, w)
	return w.err
}

func (c *Controller) answerWaiters(clock *stepClock) {
	for w := range c.waiters {
		var done bool
		if done, w.err = w.check(clock.now); done {
			close(w.done)
			delete(c.waiters, w)
		} else {
			// Patience runs out with no event to say so.
			clock.reached(clock.now.Add(patience / 4))
		}
	}
}
