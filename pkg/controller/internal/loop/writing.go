package loop

import (
	"cmp"
	"slices"
	"time"

	"github.com/go-logr/logr"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// replaceRetry is how long a table does without ReplaceRoute after EC2 has refused it.
const replaceRetry = 10 * time.Minute

// Gate alone decides when a change that the plan wants may be sent, from what is known of
// the writes so far. To learn why a route has not been written, read Check.
type Gate struct {
	seen     *Seen
	log      logr.Logger
	inFlight inFlight
	paces    map[vpc.Action]*pace
	failures failures
	quotas   quotas
	// noReplace holds, by table, when ReplaceRoute may be tried again.
	noReplace map[string]time.Time

	// The rest is about the latest plan.
	plan *plan.Result
	// sent holds the changes that are in flight, or have succeeded since the plan was made.
	sent map[Key]bool
	// made counts the latter.
	made int
	// tablesWaiting counts, for each kind of change, the tables that have one.
	tablesWaiting map[plan.Op]int
	// dueSince holds, for each change that takes traffic from a working route, since when plans have had it.
	dueSince map[Key]time.Time
	// ownRoutes holds, by Node, the changes to the table that the Node itself uses.
	ownRoutes map[string][]*plan.Change
}

// newGate returns a Gate that judges by what seen holds. Call Review before Check.
func newGate(seen *Seen, log logr.Logger) *Gate {
	g := &Gate{seen: seen, log: log, inFlight: inFlight{}, paces: map[vpc.Action]*pace{}, failures: newFailures(), quotas: quotas{}, noReplace: map[string]time.Time{}}
	for _, action := range vpc.WriteActions {
		g.paces[action] = &pace{}
	}
	return g
}

// Review takes in a new plan, and forgets the failures of whatever it no longer wants.
func (g *Gate) Review(result *plan.Result, now time.Time) {
	g.plan, g.sent, g.made = result, map[Key]bool{}, 0
	for _, writes := range g.inFlight {
		for _, write := range writes {
			g.sent[KeyOf(&write.Change)] = true
		}
	}
	g.failures.forgetUnwanted(result.Changes)
	g.chooseWhoGetsFreeEntries()
	g.failures.chooseProbes(result.Changes, g.mayCompete)

	counted, wanted := map[Key]bool{}, map[vpc.Action]bool{}
	g.tablesWaiting, g.ownRoutes = map[plan.Op]int{}, map[string][]*plan.Change{}
	dueBefore := g.dueSince
	g.dueSince = map[Key]time.Time{}
	for i := range result.Changes {
		change := &result.Changes[i]
		if change.Live {
			g.dueSince[KeyOf(change)] = cmp.Or(dueBefore[KeyOf(change)], now)
		}
		if kind := (Key{Op: change.Op, Table: change.Table}); !counted[kind] {
			counted[kind] = true
			g.tablesWaiting[change.Op]++
		}
		if node := result.Node(change.Node); node != nil && change.Table != "" && node.Table == change.Table {
			g.ownRoutes[node.Name] = append(g.ownRoutes[node.Name], change)
		}
		// A change that fails for another reason is waiting for that, and not for a token.
		if !g.cause(change).Failing() {
			wanted[g.actionFor(change, now)] = true
		}
	}
	for action, pace := range g.paces {
		if !wanted[action] {
			pace.beyondRefill, pace.refusal = 0, nil
		}
	}
}

func (g *Gate) actionFor(change *plan.Change, now time.Time) vpc.Action {
	switch {
	case change.Op == plan.Create:
		return vpc.CreateRoute // The common case needs no lookup of the instance.
	case change.Op == plan.Replace && !change.ReachesNode() && now.Before(g.noReplace[change.Table]):
		return vpc.DeleteRoute // The next plan finds the slot empty, and creates the route.
	}
	return vpc.ActionFor(*change, g.seen.Instances.Known[change.Instance])
}

// Send records that a change is being sent, and returns the request to make.
func (g *Gate) Send(change *plan.Change, now time.Time) Write {
	write := Write{Action: g.actionFor(change, now), Change: *change, Sent: now, used: g.used(change.Quota())}
	g.paces[write.Action].sent(now)
	g.inFlight.add(write)
	g.sent[KeyOf(change)] = true
	return write
}

// Answered records how a write has ended. It reports whether the latest plan's remaining writes are as right as they were.
func (g *Gate) Answered(write Write, err error, now time.Time) (routine bool) {
	g.inFlight.remove(write)
	if err == nil {
		return g.succeeded(write, now)
	}
	change, class := &write.Change, vpc.Classify(err)
	delete(g.sent, KeyOf(change))
	switch {
	case class == vpc.Throttled:
		g.paces[write.Action].throttled(err, write.Sent, now)
		return true
	case write.Action == vpc.ReplaceRoute && class == vpc.RouteNotFound:
		g.seen.Wrote(vpc.DeleteRoute, change, now) // The slot is empty, as after a delete.
	case write.Action == vpc.ReplaceRoute && !change.ReachesNode() && (class == vpc.Denied || class == vpc.TableFull):
		g.noReplace[change.Table] = now.Add(replaceRetry)
		g.log.Info("ReplaceRoute was refused; deleting and creating instead", "table", change.Table, "err", err)
	case write.Action == vpc.CreateRoute && class == vpc.TableFull:
		g.failures.clear(change) // Nothing but the quota stands in its way any more.
		g.logFailure(change, err, g.quotas.refused(write, err, now))
	default:
		g.seen.WriteFailed(change, class, now)
		g.logFailure(change, err, g.failures.failed(change, err, write.Sent, now))
	}
	return false
}

// logFailure logs the first failure of a kind, and the later ones only on request.
func (g *Gate) logFailure(change *plan.Change, err error, first bool) {
	if first {
		g.log.Error(err, "Write failed; retrying with backoff", describe(change)...)
	} else {
		g.log.V(4).Info("Write failed again", append(describe(change), "err", err)...)
	}
}

func (g *Gate) succeeded(write Write, now time.Time) (routine bool) {
	change, key := &write.Change, KeyOf(&write.Change)
	g.made++
	// With nothing failing, a plain create or cleanup changes nothing about the plan's other writes. But
	// one that was sent under an earlier plan may no longer be wanted, and may have to be undone.
	routine = g.failures.none() && g.quotas[change.Quota()] == nil && change.Op != plan.Replace &&
		g.made < len(g.plan.Changes) && slices.ContainsFunc(g.plan.Changes, func(c plan.Change) bool { return KeyOf(&c) == key })

	g.paces[write.Action].accepted(now)
	g.failures.clear(change)
	g.seen.Wrote(write.Action, change, now)
	if write.Action == vpc.CreateRoute {
		g.quotas.created(write)
	}
	return routine
}

// Unsettled reports whether a write that is in flight, or whose outcome is unknown, may change where a table
// sends any address of a slot. A create of that very slot does not count, as the plan has it until it has succeeded.
func (g *Gate) Unsettled(slot Slot) bool {
	affects := func(other Slot, removal bool) bool {
		return other.Table == slot.Table && other.Destination.Overlaps(slot.Destination) && (removal || other != slot)
	}
	for other, d := range g.seen.Tables.doubts {
		if affects(other, d.removal) {
			return true
		}
	}
	return slices.ContainsFunc(g.inFlight[slot.Table], func(w Write) bool { return affects(SlotOf(&w.Change), removes(&w.Change)) })
}

func removes(change *plan.Change) bool { return change.Op == plan.Delete || change.Op == plan.Replace }

// startWrites asks the gate about the plan's changes, in the plan's order, and starts those
// that may start. A new plan clears the answers, so each change is asked about at least once.
func (s *step) startWrites() {
	if s.settings.DryRun {
		return
	}
	var emptyBucket vpc.Action
	for i := range s.plan.Changes {
		// At a first install, thousands of changes wait for one bucket for an hour. While it is
		// empty their answers stand, and asking again at every step would double the CPU time.
		if emptyBucket != "" && s.waits[i].Bucket == emptyBucket {
			continue
		}
		change := &s.plan.Changes[i]
		wait := s.gate.Check(change, s.now)
		if wait.Reason == "" {
			s.out.Writes = append(s.out.Writes, s.gate.Send(change, s.now))
			wait = s.gate.Check(change, s.now)
		}
		s.waits[i], emptyBucket = wait, cmp.Or(wait.Bucket, emptyBucket)
		s.wake.Set(wait.Until)
		if wait.Read != nil {
			wait.Read.Want(wait.ReadFrom)
		}
		// A finding, or a Node's readiness, may change at these times.
		s.nextPlan.Await(wait.ReportFrom, s.now)
		s.nextPlan.Await(wait.StalledFrom, s.now)
	}
}

func (in Written) apply(s *step) {
	s.ec2Answered(in.Err)
	if routine := s.gate.Answered(in.Write, in.Err, s.now); routine {
		s.planSoon()
	} else {
		s.planNow()
	}
	switch {
	case in.Err != nil:
	case in.Action == vpc.DeleteRoute:
		s.log.Info("Deleted route", describe(&in.Change)...)
	case in.Change.Op == plan.DisableCheck:
		s.log.Info("Turned source/destination check off", describe(&in.Change)...)
		s.countRepair(&in.Change)
	default:
		s.log.Info("Routed pod CIDR", describe(&in.Change)...)
		s.countRepair(&in.Change)
		if node := s.nodes.Node(in.Change.Node); node != nil {
			node.LastRouteAt = s.now
		}
	}
}
