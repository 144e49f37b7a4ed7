package loop

import (
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

const (
	// slowWrite is the age at which a write counts as hanging. It has long drawn its token by
	// then, and so no longer counts against its table's share of the window.
	slowWrite = time.Second
	// mostSlowWrites bounds the connections that one table whose writes hang can tie up.
	mostSlowWrites = 16
	// reportDenialAfter gives the other tables time to answer, so that a role that can write nothing is one finding.
	reportDenialAfter = time.Second
	// reportThrottlingAfter lets a bucket that runs dry for a moment pass without comment.
	reportThrottlingAfter = 10 * time.Second
)

// Reason says what a change is waiting for.
type Reason string

// The reasons.
const (
	// InFlight also covers a change that has been made since the plan was.
	InFlight  Reason = "it has been sent"
	RateLimit Reason = "EC2 would throttle it"
	Race      Reason = "it could race a write in flight"
	Backoff   Reason = "it, or a write like it, has failed"
	NoEntry   Reason = "its table has no free entry for it"
	NeedsRead Reason = "the reads so far do not justify it"
)

// Wait says why a change may not be sent now. The zero value means that it may.
type Wait struct {
	Reason Reason
	// Until is when asking again may give another answer. It is zero if only the answer to a request can.
	Until time.Time
	// Read is the read that could give another answer, if it is sent at ReadFrom or later.
	Read     *Tracker
	ReadFrom time.Time
	// Bucket is the change's action, if it waits for a token. All changes that wait for one bucket have the same Until.
	Bucket vpc.Action

	// Err is the failure behind the wait, if there is one, and Class is its class. It stays while the change is retried.
	Err   error
	Class vpc.Class
	// Blocked is set if Err is a failure that will not pass soon, and TargetRejected if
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

// firstObstacle asks the cheap questions first, because in a burst they stop nearly all
// changes. It asks for a read last, so that none is made for a write that could not follow it.
func (g *Gate) firstObstacle(change *plan.Change, now time.Time) Wait {
	if g.sent[KeyOf(change)] {
		return Wait{Reason: InFlight}
	}
	if limited, until := g.waitsForOwnRoute(change, now); limited {
		return Wait{Reason: RateLimit, Until: until}
	}
	action := g.actionFor(change, now)
	if next := g.paces[action].next; now.Before(next) {
		return Wait{Reason: RateLimit, Until: next, Bucket: action}
	}
	if limited, until := g.windowIsFull(change, action, now); limited {
		return Wait{Reason: RateLimit, Until: until}
	}
	if g.inFlight.races(change) {
		return Wait{Reason: Race}
	}
	if waits, until := g.waitsForEntry(change, now); waits {
		return Wait{Reason: NoEntry, Until: until}
	}
	if waits, until := g.failures.backingOff(change, g.inFlight, now); waits {
		return Wait{Reason: Backoff, Until: until}
	}
	if read, from := g.missingRead(change, now); read != nil {
		return Wait{Reason: NeedsRead, Read: read, ReadFrom: from}
	}
	return Wait{}
}

// waitsForOwnRoute reports whether a change turns off a Node's source/destination check, while the route in the
// Node's own table is still rate limited. The Node needs that route in any case, and these calls would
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
	share := max(1, g.paces[action].window()/g.tablesWaiting[change.Op])
	recent, slow, oldestRecent := g.inFlight.count(action, change.Table, now.Add(-slowWrite))
	switch {
	case slow >= mostSlowWrites:
		return true, time.Time{}
	case recent >= share:
		return true, oldestRecent.Add(slowWrite)
	}
	return false, time.Time{}
}

// cause returns the failure that keeps a change from being made, or the zero value.
func (g *Gate) cause(change *plan.Change) failure {
	cause := g.failures.cause(change)
	// A Node whose turn has not come is told the same all along, and not something new whenever an entry is freed.
	if s := g.quotaOf(change); s != nil && !cause.Failing() && (s.full || !g.mayCompete(change)) {
		return s.failure
	}
	return cause
}

// addFailure adds to a wait what has gone wrong with the change so far.
func (g *Gate) addFailure(wait *Wait, change *plan.Change, now time.Time) {
	cause := g.cause(change)
	if !cause.Failing() {
		if writes := g.inFlight[change.Table]; len(writes) > 0 {
			wait.StalledFrom = writes[0].Sent.Add(slowWrite)
		}
		if pace := g.paces[g.actionFor(change, now)]; pace.refusal != nil {
			wait.Err, wait.Class = pace.refusal, vpc.Throttled
			wait.ReportFrom = pace.throttledSince.Add(reportThrottlingAfter)
		}
		return
	}

	wait.Err, wait.Class, wait.StalledFrom, wait.TargetRejected = cause.Err, cause.class, cause.Since, g.failures.targetRejected(change)
	switch cause.class {
	case vpc.TableFull:
		s := g.quotaOf(change)
		wait.Blocked = s == nil || !s.freeing
	case vpc.Denied:
		wait.Blocked, wait.ReportFrom = true, cause.Since.Add(reportDenialAfter)
	default:
		wait.ReportFrom = cause.Since.Add(backoff.ReportAfter)
		wait.Blocked = !now.Before(wait.ReportFrom)
	}
}

// Freshness is how soon a write that takes traffic from a route must follow the reads that justify it.
const Freshness = 2 * time.Second

// missingRead returns the one read that could justify a change, and from when. It returns nil if the reads so far do.
func (g *Gate) missingRead(change *plan.Change, now time.Time) (*Tracker, time.Time) {
	tables := &g.seen.Tables
	// After a delete or replace with an unknown outcome nothing may be written, as that request might yet land on top of the next.
	if upToDate, from := tables.UpToDate(SlotOf(change)); !upToDate && (removes(change) || tables.doubts[SlotOf(change)].removal) {
		return &tables.Tracker, from
	}
	// A free entry may be free because the route of a Node in service was wiped.
	takesFreeEntry := g.quotaOf(change) != nil && change.Priority == plan.Joining
	switch {
	case change.From != "":
		return g.nextReadBeforeTakingTraffic(change, now), now
	case takesFreeEntry && now.Sub(tables.Last.Answered) > Freshness:
		return &tables.Tracker, now
	}
	return nil, now
}

// nextReadBeforeTakingTraffic is for a delete, a replace, or a create inside a working route. It takes these
// reads in a row: of the Nodes, if the route works; of its instance; of the pods behind it; and of the
// tables. The tables come last, because EC2 deletes and replaces whatever the slot holds by then.
func (g *Gate) nextReadBeforeTakingTraffic(change *plan.Change, now time.Time) *Tracker {
	seen := g.seen
	if seen.Tables.Failure.Failing() {
		return &seen.Tables.Tracker // The others would be too old by the time it succeeds.
	}
	var reads []*Tracker
	var chain []Timing
	need := func(read *Tracker) { reads, chain = append(reads, read), append(chain, read.Last) }
	if change.Live {
		need(&seen.Nodes.Tracker)
	}
	// An instance that cannot be read is left out, so that a new Node can take its range over while its zone is impaired.
	if instance := seen.Instances.readings[change.From]; instance != nil && instance.Failure.Err == nil {
		need(&instance.Tracker)
	}
	if change.Live {
		for _, name := range g.plan.NodesAskedAbout(change.From) {
			pods := seen.Pods.lists[name]
			if need(pods); pods.Last.Sent.Before(g.dueSince[KeyOf(change)]) {
				chain[len(chain)-1] = Timing{} // A pod that was there before the change became due must never be missed.
			}
		}
	}
	need(&seen.Tables.Tracker)

	switch next := NextInChain(chain, now, Freshness); {
	case change.Live && next > 0 && !seen.Nodes.Confirm(change):
		return &seen.Nodes.Tracker
	case next < len(chain):
		return reads[next]
	}
	return nil
}
