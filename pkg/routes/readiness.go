package routes

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// readiness says whether a joining Node may be reported as routed. While the
// answer may be about to change, it is not final and says what is awaited.
func (c *Controller) readiness(node *plan.NodeStatus, now time.Time) (final bool, err error) {
	faults := &c.writes.faults
	if !c.tables.covers(c.instances.subnetSeen[c.instances.known[node.Instance].Subnet]) {
		return false, errors.New("the Node's subnet is new, and the route tables have not been read since")
	}
	awaited, err := c.plan.Awaited(node)
	// Even the tables that do not decide get their chance first, so that on a good
	// day a routed Node is in all of them.
	for _, change := range c.plan.Changes {
		if change.Instance == node.Instance && faults.stuck(change, now) == nil &&
			(!c.writes.slow(change.Table, now) || slices.Contains(awaited, change)) {
			return false, fmt.Errorf("%s is still waiting for its turn", name(change))
		}
	}

	if err != nil {
		for _, id := range undecidedBy(node) {
			waiting, cause := c.instances.waiting(id, now)
			if err = errors.Join(err, cause); waiting {
				return false, err
			}
		}
		return true, err
	}

	var failures []error
	var underWay error
	for _, change := range awaited {
		cause := faults.stuck(change, now)
		switch {
		case change.Instance == node.Instance:
			failures = append(failures, fmt.Errorf("%s: %w", name(change), cause))
		case faults.hopeless(change):
			// That Node cannot be routed, which is no fault of this one.
		case cause != nil:
			return true, fmt.Errorf("the Node's own table is incomplete: %s: %w", name(change), cause)
		case change.Priority != plan.Joining && now.Sub(c.signals.joining[node.Name].since) >= patience:
			// Other joining Nodes are being waited for in any case. A backfill is not.
			return true, fmt.Errorf("the Node's own table %s is still being filled", change.Table)
		default:
			underWay = fmt.Errorf("the Node's own table %s is still being filled", change.Table)
		}
	}
	if len(failures) > 0 || underWay == nil {
		return true, errors.Join(failures...)
	}
	return false, underWay
}

// undecidedBy returns the instances that must be read to decide a Node's routes.
func undecidedBy(node *plan.NodeStatus) []string {
	var ids []string
	for _, claim := range node.Claims {
		if claim.Verdict == plan.Undecided {
			ids = append(ids, node.Instance)
		}
		for _, cell := range claim.Cells {
			if cell.State == plan.Unknown && cell.Route.Instance != "" {
				ids = append(ids, cell.Route.Instance)
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func name(change plan.Change) string {
	if change.Op == plan.DisableCheck {
		return "turning off the source/destination check of " + change.Interface
	}
	return fmt.Sprintf("routing %s in %s", change.Destination, change.Table)
}
