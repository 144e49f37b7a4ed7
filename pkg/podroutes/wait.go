package podroutes

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/discover"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/render"
)

const (
	// The time between two looks grows, because they use up the same EC2 request rate as the controller's reads.
	firstInterval, longestInterval = 500 * time.Millisecond, 10 * time.Second
	// lastLookTime is how long the look that starts at the time-out may take.
	lastLookTime = 30 * time.Second
)

// wait is status --wait. Each look reads everything again, the settings included, because
// the controller may be installed or reconfigured meanwhile.
func (c *status) wait(ctx context.Context, timeout time.Duration) error {
	deadline := time.Now().Add(timeout)
	reads, cancel := context.WithDeadline(ctx, deadline.Add(lastLookTime))
	defer cancel()
	var shown string
	for interval := firstInterval; ; interval = min(2*interval, longestInterval) {
		err := c.assess(discover.Inspect(reads, &c.discover))
		// A mistake in the command ends it at once. Later errors are waited out, as an upgrade may restart the API server.
		if err != nil && shown == "" && !errors.Is(err, discover.ErrNotFound) {
			return err
		}
		state := fmt.Sprintf("Waiting, because the plugin has failed to read the cluster: %v.", err)
		if errors.Is(err, discover.ErrNotFound) {
			state = fmt.Sprintf("Waiting, because the plugin %v.", err)
		} else if err == nil {
			progress := diagnose.ProgressOf(c.session.Snapshot, c.nodes)
			missing := diagnose.WaitingFor(c.session.Snapshot, c.findings, progress)
			if missing == "" {
				c.tellSettings(c.session)
				return c.report()
			}
			state = render.Routed(progress) + " Waiting for " + missing + "."
		}

		if !time.Now().Before(deadline) {
			// The findings are printed in full, because a pipeline's log is often all that is left to look at.
			if err == nil {
				c.tellSettings(c.session)
				c.tell(render.Doctor(c.session.Snapshot, diagnose.Diagnosis{Findings: c.findings}, c.suggested(c.session), c.all))
				_ = c.report() // The exit code already says that the wait has failed.
			}
			c.tell(render.Note(fmt.Sprintf("Timed out after %s. %s", timeout, state)))
			return errBroken
		}
		if state != shown {
			shown = state
			c.tell(render.Note(state))
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(min(interval, time.Until(deadline))):
		}
	}
}
