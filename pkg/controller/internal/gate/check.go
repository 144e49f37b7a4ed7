package gate

import (
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/observed"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// Reason says what a change is waiting for.
type Reason string

// The reasons.
const (
	DryRun  Reason = "this is a dry run"
	NoLease Reason = "the lease is not known to be ours"
	// InFlight also covers a change that has been made since the plan was.
	InFlight  Reason = "it has been sent"
	RateLimit Reason = "EC2 would throttle it"
	Race      Reason = "it could race a write in flight"
	Backoff   Reason = "it, or a write like it, has failed"
	NoRoom    Reason = "the room in its table goes to another"
	NeedsRead Reason = "the reads so far do not justify it"
)

// Wait says why a change may not be sent now. The zero value means that it may.
type Wait struct {
	Reason Reason
	// Until is when asking again may give another answer. It is zero if only the answer to a request can.
	Until time.Time
	// Read is the read that could give another answer.
	Read observed.Read
	// Bucket is the change's action, if it waits for a token. All changes that wait for one bucket have the same Until.
	Bucket vpc.Action

	// Err is the failure behind the wait, if there is one, and Class is its class. It stays while the change is retried.
	Err   error
	Class vpc.Class
	// Blocked is set if Err is a fault that will not pass soon, and TargetRejected if
	// EC2 refuses the change because of the change's own Node.
	Blocked, TargetRejected bool
	// ReportFrom is when Err has lasted long enough to be a finding. It is zero for a
	// full table, which the plan reports.
	ReportFrom time.Time
	// StalledFrom is when the change stops being worth waiting for, because it has
	// failed or the writes to its table hang. It is zero if neither is in sight.
	StalledFrom time.Time
}

// Check says why a change may not be sent now. It changes nothing.
func (g *Gate) Check(change *plan.Change, now time.Time) Wait {
	wait := g.firstObstacle(change, now)
	if wait.Reason != "" {
		g.addFailure(&wait, change, now)
	}
	return wait
}

// CheckLeader says why nothing at all may be written now, to EC2 or to the Nodes.
func (g *Gate) CheckLeader(now time.Time) Wait {
	switch {
	case g.config.DryRun:
		return Wait{Reason: DryRun}
	case g.config.NeedsLease && !now.Before(g.leaseUntil):
		return Wait{Reason: NoLease, Until: now.Add(g.config.LeaseRetry)}
	}
	return Wait{}
}

// firstObstacle asks the cheap questions first, because in a burst they hold back nearly all
// changes. It asks for a read last, so that none is made for a write that could not follow it.
func (g *Gate) firstObstacle(change *plan.Change, now time.Time) Wait {
	if wait := g.CheckLeader(now); wait.Reason != "" {
		return wait
	}
	if g.sent[KeyOf(change)] {
		return Wait{Reason: InFlight}
	}
	if limited, until := g.waitsForOwnRoute(change, now); limited {
		return Wait{Reason: RateLimit, Until: until}
	}
	action := g.actionFor(change, now)
	if next := g.rates[action].pacer.Next(); now.Before(next) {
		return Wait{Reason: RateLimit, Until: next, Bucket: action}
	}
	if limited, until := g.windowIsFull(change, action, now); limited {
		return Wait{Reason: RateLimit, Until: until}
	}
	if g.inFlight.races(change) {
		return Wait{Reason: Race}
	}
	if g.capacity.yields(change) {
		return Wait{Reason: NoRoom}
	}
	if waits, until := g.failures.backingOff(change, g.inFlight, now); waits {
		return Wait{Reason: Backoff, Until: until}
	}
	if justified, read := g.justified(change, now); !justified {
		return Wait{Reason: NeedsRead, Read: read}
	}
	return Wait{}
}

// waitsForOwnRoute reports whether a change is a Node's check, and the route in the Node's own table
// is still rate limited. The Node needs that route in any case, and the checks of a burst would
// otherwise run ahead, and empty their own bucket for nothing. It also returns the route's Until.
func (g *Gate) waitsForOwnRoute(change *plan.Change, now time.Time) (bool, time.Time) {
	if change.Op != plan.DisableCheck {
		return false, time.Time{}
	}
	for _, route := range g.ownRoutes[change.Node] {
		if wait := g.firstObstacle(route, now); wait.Reason == RateLimit {
			return true, wait.Until
		}
	}
	return false, time.Time{}
}

// windowIsFull reports whether a change must wait for the answers to the writes before it.
// If time alone can end that, it also returns when.
func (g *Gate) windowIsFull(change *plan.Change, action vpc.Action, now time.Time) (bool, time.Time) {
	// Each table has a share of the window, so that one whose writes hang takes nothing from the others.
	window := g.rates[action].window(now)
	share := max(1, window/g.tablesWaiting[change.Op])
	recent, slow, oldestRecent := g.inFlight.count(action, change.Table, now.Add(-g.config.SlowWrite))
	switch {
	case slow >= g.config.MostSlowWrites:
		return true, time.Time{}
	case recent >= share:
		return true, oldestRecent.Add(g.config.SlowWrite)
	case recent > 0 && action == vpc.CreateRoute && window == g.config.Rate.Narrow:
		// Creates that leave together arrive in any order. If they meet a quota that nobody has
		// told us of, each table would then give its last places to different Nodes.
		writes := g.inFlight[change.Table]
		next := writes[len(writes)-1].Sent.Add(g.config.CreateGap)
		return now.Before(next), next
	}
	return false, time.Time{}
}

// addFailure adds to a wait what has gone wrong with the change so far.
func (g *Gate) addFailure(wait *Wait, change *plan.Change, now time.Time) {
	cause := g.failures.cause(change)
	if !cause.Failing() && g.capacity.isOutOfRoom(change) && g.capacity[change.Quota()].refusal != nil {
		s := g.capacity[change.Quota()]
		cause = failure{backoff.Backoff{Failures: 1, Since: s.refusedAt, Err: s.refusal}, vpc.TableFull}
	}
	if !cause.Failing() {
		if writes := g.inFlight[change.Table]; len(writes) > 0 {
			wait.StalledFrom = writes[0].Sent.Add(g.config.SlowWrite)
		}
		if rate := g.rates[g.actionFor(change, now)]; rate.refusal != nil {
			wait.Err, wait.Class = rate.refusal, vpc.Throttled
			wait.ReportFrom = rate.throttledSince.Add(g.config.ReportThrottlingAfter)
		}
		return
	}

	wait.Err, wait.Class, wait.StalledFrom, wait.TargetRejected = cause.Err, cause.class, cause.Since, g.failures.targetRejected(change)
	switch cause.class {
	case vpc.TableFull:
		s := g.capacity[change.Quota()]
		wait.Blocked = s == nil || !s.removing
	case vpc.Denied:
		wait.Blocked, wait.ReportFrom = true, cause.Since.Add(g.config.ReportDenialAfter)
	default:
		wait.ReportFrom = cause.Since.Add(g.config.ReportAfter)
		wait.Blocked = !now.Before(wait.ReportFrom)
	}
}
