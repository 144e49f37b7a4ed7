package routes

import (
	"maps"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

const (
	// suspectAfter is how many different changes must fail in a row before the
	// fault is taken to be their table's, when the error does not say so.
	suspectAfter = 5
	// firstProbe is the first retry after a refusal that waiting will not mend.
	firstProbe = 2 * time.Second
)

// changeKey identifies a change from one plan to the next.
type changeKey struct {
	slot
	op       plan.Op
	instance string
}

func keyOf(c plan.Change) changeKey { return changeKey{slotOf(c), c.Op, c.Instance} }

// lane is a set of changes that fail together: one kind of write to one table.
// The source/destination checks, which have no table, share one.
type lane struct {
	plan.Quota
	op plan.Op
}

func laneOf(c plan.Change) lane { return lane{c.Quota(), c.Op} }

// breaker closes a failing lane to all but one probe at a time, so that a broken
// table costs one request per backoff and not one per Node.
type breaker struct {
	backoff
	suspects int
	// certain is set when the error blamed the table.
	certain bool
	// tripped is when the last failure was answered.
	tripped  time.Time
	inFlight int
	// probe is the change of the current plan that has waited longest for a try.
	probe changeKey
}

func (b *breaker) closed() bool { return b != nil && b.failures > 0 }

// faults decides when a write that failed is tried again.
type faults struct {
	changes map[changeKey]*backoff
	lanes   map[lane]*breaker
	// crowded holds the quotas that were full, until no route waits for them, with
	// the time at which room was last made.
	crowded map[plan.Quota]time.Time
	// routedFirst and clearing hold the quotas for which the current plan has
	// creates for routed Nodes, and deletes that are not failing.
	routedFirst, clearing map[plan.Quota]bool
}

func newFaults() faults {
	return faults{changes: map[changeKey]*backoff{}, lanes: map[lane]*breaker{}, crowded: map[plan.Quota]time.Time{}}
}

// review forgets the faults of whatever the plan no longer wants.
func (f *faults) review(changes []plan.Change) {
	f.routedFirst, f.clearing = map[plan.Quota]bool{}, map[plan.Quota]bool{}
	failing := make(map[changeKey]*backoff, len(f.changes))
	wanted := map[lane]bool{}
	for _, change := range changes {
		key, l := keyOf(change), laneOf(change)
		if own := f.changes[key]; own != nil {
			failing[key] = own
		}
		if wanted[l] = true; f.lanes[l] == nil {
			f.lanes[l] = &breaker{}
		}
		switch {
		case change.Op == plan.Create && change.Priority > plan.Joining && !f.hopeless(change):
			f.routedFirst[l.Quota] = true
		case change.Op == plan.Delete && failing[key] == nil && !f.lanes[l].closed():
			f.clearing[l.Quota] = true
		}
	}
	f.changes = failing
	maps.DeleteFunc(f.lanes, func(l lane, b *breaker) bool { return !wanted[l] && b.inFlight == 0 })
	maps.DeleteFunc(f.crowded, func(q plan.Quota, _ time.Time) bool { return f.lanes[lane{q, plan.Create}] == nil })
	f.chooseProbes(changes)
}

// chooseProbes takes turns among a lane's changes, so that one that can never
// succeed does not keep the lane closed.
func (f *faults) chooseProbes(changes []plan.Change) {
	earliest := map[lane]time.Time{}
	for _, change := range changes {
		l := laneOf(change)
		if !f.lanes[l].closed() || f.yields(change) {
			continue
		}
		var retry time.Time
		if own := f.changes[keyOf(change)]; own != nil {
			retry = own.retry
		}
		if t, ok := earliest[l]; !ok || retry.Before(t) {
			earliest[l], f.lanes[l].probe = retry, keyOf(change)
		}
	}
}

// competes reports whether a change is a joining Node's bid for a scarce place.
func (f *faults) competes(change plan.Change) bool {
	_, crowded := f.crowded[change.Quota()]
	return crowded && change.Op == plan.Create && change.Priority == plan.Joining
}

// yields reports whether such a bid must wait for the routed Nodes.
func (f *faults) yields(change plan.Change) bool {
	return f.competes(change) && f.routedFirst[change.Quota()]
}

// allow reports whether a change of the reviewed plan may be tried now.
func (f *faults) allow(clock *stepClock, change plan.Change) bool {
	own, b := f.changes[keyOf(change)], f.lanes[laneOf(change)]
	creates := f.lanes[lane{change.Quota(), plan.Create}]
	switch {
	case change.Priority == plan.MakeRoom && creates != nil && creates.inFlight > 0:
		return false // How much room is needed depends on their answers.
	case own != nil && !clock.reached(own.retry):
		return false
	case !b.closed():
		return !f.yields(change)
	case !b.certain && own == nil && change.Priority == plan.Joining:
		return true // Suspicion is no reason to keep a new Node from its first try.
	}
	return b.inFlight == 0 && b.probe == keyOf(change) && clock.reached(b.retry)
}

func (f *faults) started(change plan.Change) { f.lanes[laneOf(change)].inFlight++ }
func (f *faults) ended(change plan.Change)   { f.lanes[laneOf(change)].inFlight-- }

func (f *faults) succeeded(change plan.Change, sent time.Time) {
	delete(f.changes, keyOf(change))
	// A request that overlapped the failure may be what took the table's last place.
	if b := f.lanes[laneOf(change)]; !b.certain || sent.After(b.tripped) {
		b.open()
	}
}

func (b *breaker) open() { *b = breaker{inFlight: b.inFlight} }

// failed records a failure, and reports whether it is news.
func (f *faults) failed(change plan.Change, err error, sent, now time.Time) bool {
	class, b := vpc.Classify(err), f.lanes[laneOf(change)]
	if class == vpc.TableFull {
		room := f.crowded[change.Quota()]
		f.crowded[change.Quota()] = room
		if !room.Before(sent) {
			return false // Room was made while the request was under way.
		}
	}

	own := f.changes[keyOf(change)]
	if own == nil {
		own = &backoff{}
		f.changes[keyOf(change)] = own
	}
	news := own.failures == 0 && !b.closed() || own.failures > 0 && vpc.Classify(own.err) != class
	shortest := firstRetry
	if class == vpc.Denied || class == vpc.TableFull {
		shortest = firstProbe
	}
	own.fail(err, sent, now, shortest, longestRetry)

	blamesTable := change.Table != "" && (class == vpc.Denied || class == vpc.TableFull || class == vpc.TableNotFound)
	if own.failures == 1 && (class == vpc.Uncertain || class == vpc.Denied) {
		b.suspects++
	}
	// Requests that were in flight together count as one failure of their lane.
	if (blamesTable || b.suspects >= suspectAfter || b.closed()) && !sent.Before(b.retry) {
		b.fail(err, sent, now, shortest, longestRetry)
		b.certain, b.tripped = blamesTable, now
	}
	return news
}

// hopeless reports whether EC2 refuses a change because of its own Node.
func (f *faults) hopeless(change plan.Change) bool {
	own := f.changes[keyOf(change)]
	if own == nil {
		return false
	}
	class := vpc.Classify(own.err)
	return class == vpc.Rejected || class == vpc.InstanceNotFound || class == vpc.RouteExists
}

// stuck returns the error that keeps a change from being made soon, if there is one.
func (f *faults) stuck(change plan.Change, now time.Time) error {
	fault := f.changes[keyOf(change)]
	if b := f.lanes[laneOf(change)]; b.closed() && (b.certain || fault == nil && change.Table != "") {
		fault = &b.backoff
	}
	if fault == nil {
		return nil
	}
	switch class := vpc.Classify(fault.err); {
	case class == vpc.TableFull && f.clearing[change.Quota()]:
		return nil
	case class == vpc.TableFull, class == vpc.Denied, fault.persists(now):
		return fault.err
	}
	return nil
}

func (f *faults) fullQuotas() map[plan.Quota]bool {
	full := map[plan.Quota]bool{}
	for l, b := range f.lanes {
		if b.closed() && vpc.Classify(b.err) == vpc.TableFull {
			full[l.Quota] = true
		}
	}
	return full
}

// roomMade lets the creates that wait for a quota go ahead at once.
func (f *faults) roomMade(quota plan.Quota, now time.Time) {
	if _, crowded := f.crowded[quota]; crowded {
		f.crowded[quota] = now
	}
	if !f.fullQuotas()[quota] {
		return
	}
	f.lanes[lane{quota, plan.Create}].open()
	maps.DeleteFunc(f.changes, func(key changeKey, own *backoff) bool {
		return key.table == quota.Table && vpc.Classify(own.err) == vpc.TableFull
	})
}

// noteRoom brings a full table's next probe forward when a snapshot shows that
// somebody else has removed routes from it.
func (f *faults) noteRoom(before, after []plan.Table, now time.Time) {
	size := func(tables []plan.Table, id string) int {
		for _, table := range tables {
			if table.ID == id {
				return len(table.Routes)
			}
		}
		return 0
	}
	for quota := range f.fullQuotas() {
		if size(after, quota.Table) < size(before, quota.Table) {
			f.roomMade(quota, now)
		}
	}
}
