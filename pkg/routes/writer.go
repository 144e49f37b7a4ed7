package routes

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

const (
	// maxInFlight is also the most requests that can be throttled at once when a
	// bucket runs dry.
	maxInFlight = 12
	// maxPerTable keeps a table whose requests hang from taking every place.
	maxPerTable = 4
	// maxBackground leaves places free for a Node that joins.
	maxBackground = 8
	// replaceRetry is how long ReplaceRoute is done without after EC2 refuses it.
	replaceRetry = 10 * time.Minute
)

// writer is the state of the one write path.
type writer struct {
	inFlight map[changeKey]request
	pacers   map[vpc.Action]*vpc.Pacer
	faults   faults
	// noReplace holds, by table, when ReplaceRoute may be tried again.
	noReplace map[string]time.Time
}

type request struct {
	plan.Change
	sent time.Time
}

func newWriter() writer {
	return writer{
		inFlight: map[changeKey]request{}, pacers: map[vpc.Action]*vpc.Pacer{},
		faults: newFaults(), noReplace: map[string]time.Time{},
	}
}

func (w *writer) pacer(action vpc.Action) *vpc.Pacer {
	if w.pacers[action] == nil {
		w.pacers[action] = &vpc.Pacer{}
	}
	return w.pacers[action]
}

// hasPlaceFor applies the limits on concurrency, and serialises writes per
// destination: those for overlapping destinations run together only if they go
// to different tables and want the same target.
func (w *writer) hasPlaceFor(change plan.Change) bool {
	inTable := 0
	for _, other := range w.inFlight {
		if other.Table == change.Table {
			inTable++
		}
		if keyOf(other.Change) == keyOf(change) ||
			other.Destination.Overlaps(change.Destination) && (other.Table == change.Table || other.Instance != change.Instance) {
			return false
		}
	}
	limit := maxInFlight
	if change.Priority > plan.Joining {
		limit = maxBackground
	}
	return len(w.inFlight) < limit && inTable < maxPerTable
}

// slow reports whether a request to a table has gone unanswered for long.
func (w *writer) slow(table string, now time.Time) bool {
	for _, r := range w.inFlight {
		if r.Table == table && now.Sub(r.sent) >= patience {
			return true
		}
	}
	return false
}

// startWrites starts as many of the plan's changes as may start now, in its order.
func (c *Controller) startWrites(ctx context.Context, clock *stepClock, result *plan.Result) {
	w := &c.writes
	w.faults.review(result.Changes)
	paced := map[string]bool{}

	for _, change := range result.Changes {
		if len(w.inFlight) >= maxInFlight {
			return
		}
		if !w.hasPlaceFor(change) || !c.tables.settled(slotOf(change)) || !w.faults.allow(clock, change) {
			continue
		}
		action := vpc.ActionFor(change, c.instances.known[change.Instance])
		if action == vpc.ReplaceRoute && clock.now.Before(w.noReplace[change.Table]) {
			action = vpc.DeleteRoute // The next plan finds the slot empty, and creates.
		}
		// A Node's check waits with its routes, or the checks of a burst would run
		// ahead and empty their own bucket for nothing.
		if change.Op == plan.DisableCheck && paced[change.Node] || !clock.reached(w.pacer(action).Next()) {
			paced[change.Node] = true
			continue
		}
		// A place in a full table may have come free because a routed Node's route was wiped.
		if w.faults.competes(change) && !c.tables.fresh(clock.now) {
			continue
		}
		if change.From != "" {
			// Both are asked, so that both reads start together.
			table, target := c.tables.vouchesFor(slotOf(change), clock.now), c.instances.vouchesFor(change.From, clock.now)
			if !table || !target {
				continue
			}
		}

		sent := clock.now
		w.pacer(action).Sent(sent)
		w.inFlight[keyOf(change)] = request{change, sent}
		w.faults.started(change)
		c.calls.Go(func() {
			err := c.ec2.Write(ctx, action, change)
			c.record(func(now time.Time) {
				delete(w.inFlight, keyOf(change))
				w.faults.ended(change)
				if err == nil {
					c.writes.faults.succeeded(change, sent)
					c.wrote(ctx, action, change, now)
				} else if ctx.Err() == nil {
					c.writeFailed(ctx, action, change, err, sent, now)
				}
			})
		})
	}
}

func (c *Controller) wrote(ctx context.Context, action vpc.Action, change plan.Change, now time.Time) {
	message := "Routed pod CIDR"
	switch action {
	case vpc.CreateRoute, vpc.ReplaceRoute:
		c.tables.ledger[slotOf(change)] = written{at: now, route: &plan.Route{
			Destination: change.Destination, Origin: plan.Static, Instance: change.Instance, Interface: change.Interface,
			Blackhole: c.instances.known[change.Instance].State != plan.Running,
		}}
		c.signals.wrote(change, now)
	case vpc.DeleteRoute:
		message = "Deleted route"
		c.tables.ledger[slotOf(change)] = written{at: now}
		c.writes.faults.roomMade(change.Quota(), now)
	default:
		message = "Turned source/destination check off"
		c.instances.noteCheckOff(change.Instance, now)
	}
	klog.FromContext(ctx).Info(message, c.signals.describe(change)...)
}

func (c *Controller) writeFailed(ctx context.Context, action vpc.Action, change plan.Change, err error, sent, now time.Time) {
	logger := klog.FromContext(ctx)
	class := vpc.Classify(err)
	switch {
	case class == vpc.Throttled:
		c.writes.pacer(action).Throttled(sent, now)
		return
	case action == vpc.ReplaceRoute && class == vpc.RouteNotFound:
		c.tables.ledger[slotOf(change)] = written{at: now}
		return
	case action == vpc.ReplaceRoute && (class == vpc.Denied || class == vpc.TableFull):
		c.writes.noReplace[change.Table] = now.Add(replaceRetry)
		logger.Info("ReplaceRoute was refused; deleting and creating instead", "table", change.Table, "err", err)
		return
	case class == vpc.Uncertain && change.From != "":
		c.tables.ledger[slotOf(change)] = written{at: now, uncertain: true}
	case action == vpc.CreateRoute && (class == vpc.Uncertain || class == vpc.RouteExists):
		c.tables.taken[slotOf(change)] = now
	}

	if !c.writes.faults.failed(change, err, sent, now) {
		logger.V(4).Info("Write failed again", append(c.signals.describe(change), "err", err)...)
		return
	}
	logger.Error(err, "Write failed; retrying with backoff", c.signals.describe(change)...)
	// The plan may have been made from something out of date.
	switch class {
	case vpc.RouteExists, vpc.TableNotFound:
		c.tables.want(now)
	case vpc.Rejected, vpc.InstanceNotFound:
		if change.Instance != "" {
			c.instances.read(change.Instance).wanted = true
		}
	default:
	}
}
