package vpc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

const (
	// RefillRate is what EC2's default bucket for a mutating action gains a second.
	RefillRate = 5.0
	// writeAttempts is the most requests that a Writer makes for one change.
	writeAttempts = 4
	// retryFor is how long after its first attempt a change may still be retried. It is short, because Kubernetes' route
	// controller tells no Node that it is ready until every call has returned. EC2 saves the unused tokens for the next sync.
	retryFor = 2 * time.Second
)

// ErrNotDue says that a change was not made, because the latest plan no longer has it.
var ErrNotDue = errors.New("the route or the Nodes have changed since this was planned")

// Replan reads again, the route tables last, and returns the changes that are due now.
type Replan func(context.Context) ([]plan.Change, error)

// Writer makes changes for callers that wait for the outcome: package routes, and
// kubectl podroutes cleanup. It is safe for concurrent use.
type Writer struct {
	client *Client
	// retries spaces out the retries of all callers, so that they do not throttle each other.
	retries map[Action]*rate.Limiter
}

// NewWriter returns a Writer that sends its requests through the client.
func NewWriter(client *Client) *Writer {
	w := &Writer{client: client, retries: map[Action]*rate.Limiter{}}
	for _, action := range WriteActions {
		w.retries[action] = rate.NewLimiter(RefillRate, 1)
	}
	return w
}

// Write makes a change, and retries after throttling or a server error.
//
// EC2 deletes or replaces whatever route has the destination by then. So before each request that
// takes traffic from a route, Write calls replan, and returns ErrNotDue unless the change is still
// due. A nil replan skips that.
func (w *Writer) Write(ctx context.Context, action Action, change plan.Change, replan Replan) (err error) {
	retrying, cancel := context.WithTimeout(ctx, retryFor)
	defer cancel()
	for attempt := 1; ; attempt++ {
		if change.From != "" && replan != nil {
			if err = confirm(ctx, change, replan); err != nil {
				break
			}
		}
		err = w.client.Write(ctx, action, change)
		mayPass := err != nil && (Classify(err) == Throttled || Classify(err) == Uncertain)
		// Wait fails at once if the retries that are already queued will take until the deadline.
		if !mayPass || attempt == writeAttempts || w.retries[action].Wait(retrying) != nil {
			break
		}
	}
	if err != nil && change.Table != "" {
		return fmt.Errorf("route table %s: %w", change.Table, err)
	}
	return err
}

func confirm(ctx context.Context, change plan.Change, replan Replan) error {
	due, err := replan(ctx)
	same := func(c plan.Change) bool {
		return c.Table == change.Table && c.Destination == change.Destination && c.From == change.From && c.Live == change.Live && c.Interface == change.Interface
	}
	if err == nil && !slices.ContainsFunc(due, same) {
		return ErrNotDue
	}
	return err
}
