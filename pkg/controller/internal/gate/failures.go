package gate

import (
	"maps"
	"net/netip"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// Key identifies a change from one plan to the next.
type Key struct {
	Op               plan.Op
	Table, Interface string
	Destination      netip.Prefix
}

// KeyOf returns the key of a change.
func KeyOf(c *plan.Change) Key { return Key{c.Op, c.Table, c.Interface, c.Destination} }

// group is a set of changes that fail together: one kind of write, in one address
// family, to one table. The source/destination checks have no table, and are one group.
type group struct {
	plan.Quota
	Op plan.Op
}

// groupOf returns the group of a change.
func groupOf(c *plan.Change) group { return group{c.Quota(), c.Op} }

// RetryConfig holds the schedules for failed writes.
type RetryConfig struct {
	// Passing is the schedule for a failure that may pass by itself, and Lasting for
	// a refusal that only an operator can mend.
	Passing, Lasting backoff.Schedule
	// SuspectAfter is how many different changes must fail in a row before the fault
	// is taken to be their table's, when the error does not say so.
	SuspectAfter int
}

// failure is a backoff, and the class of its latest error. Classifying is too slow to repeat for every Check.
type failure struct {
	backoff.Backoff
	class vpc.Class
}

func (f *failure) fail(err error, sent, now time.Time, schedule backoff.Schedule) {
	f.Fail(err, sent, now, schedule)
	f.class = vpc.Classify(err)
}

// failures holds a backoff for each failing change, a breaker for each group of
// changes, and a breaker for the EC2 client as a whole.
type failures struct {
	config  RetryConfig
	changes map[Key]*failure
	groups  map[group]*breaker
	client  breaker
}

func newFailures(config RetryConfig) *failures {
	return &failures{config: config, changes: map[Key]*failure{}, groups: map[group]*breaker{}}
}

// none reports whether no write is failing.
func (f *failures) none() bool {
	return len(f.changes) == 0 && len(f.groups) == 0 && !f.client.tripped()
}

// review forgets the failures of whatever a new plan no longer wants.
func (f *failures) review(changes []plan.Change) {
	if f.none() {
		return
	}
	if len(changes) == 0 {
		f.client.reset()
	}
	failing, groups := map[Key]*failure{}, map[group]*breaker{}
	for i := range changes {
		key, g := KeyOf(&changes[i]), groupOf(&changes[i])
		if own := f.changes[key]; own != nil {
			failing[key] = own
		}
		if b := f.groups[g]; b != nil {
			groups[g] = b
		}
	}
	f.changes, f.groups = failing, groups
}

// chooseProbes picks, for each tripped group, the eligible change that has waited
// longest. They take turns, so that one that can never succeed does not keep its
// group tripped.
func (f *failures) chooseProbes(changes []plan.Change, eligible func(*plan.Change) bool) {
	if len(f.groups) == 0 {
		return
	}
	earliest := map[group]time.Time{}
	for i := range changes {
		change := &changes[i]
		g := groupOf(change)
		if !f.groups[g].tripped() || !eligible(change) {
			continue
		}
		retry := f.own(change).Retry
		if t, ok := earliest[g]; !ok || retry.Before(t) {
			earliest[g], f.groups[g].probe = retry, KeyOf(change)
		}
	}
}

func (f *failures) own(change *plan.Change) failure {
	if own := f.changes[KeyOf(change)]; own != nil {
		return *own
	}
	return failure{}
}

// backingOff reports whether earlier failures keep a change from being tried now. If time
// alone can end that, it also returns when.
func (f *failures) backingOff(change *plan.Change, writes inFlight, now time.Time) (bool, time.Time) {
	if f.none() {
		return false, time.Time{}
	}
	if f.client.tripped() && len(writes) > 0 {
		return true, time.Time{}
	}
	own, b := f.own(change), f.groups[groupOf(change)]
	retry := backoff.Later(own.Retry, f.client.Retry)
	// A mere suspicion of the table is no reason to keep a new Node from its first try.
	if b.tripped() && (b.certain || own.Failing() || change.Priority != plan.Joining) {
		if b.probe != KeyOf(change) || writes.has(groupOf(change)) {
			return true, time.Time{}
		}
		retry = backoff.Later(retry, b.Retry)
	}
	return now.Before(retry), retry
}

// succeeded records that a change has been made.
func (f *failures) succeeded(change *plan.Change, sent time.Time) {
	f.client.reset()
	delete(f.changes, KeyOf(change))
	if b := f.groups[groupOf(change)]; b != nil {
		b.succeeded(sent)
		if !b.tripped() {
			delete(f.groups, groupOf(change))
		}
	}
}

// failed records a failure, and reports whether it is the first of its kind.
func (f *failures) failed(change *plan.Change, err error, sent, now time.Time) (first bool) {
	class := vpc.Classify(err)
	if class == vpc.ClientFailure {
		first = !f.client.tripped()
		f.client.trip(err, true, sent, now, f.config.Lasting)
		return first
	}
	if class != vpc.Uncertain {
		f.client.reset() // EC2 itself has answered.
	}

	own, b := f.own(change), f.groups[groupOf(change)]
	if b == nil {
		b = &breaker{}
		f.groups[groupOf(change)] = b
	}
	first = !own.Failing() && !b.tripped() || own.Failing() && own.class != class
	schedule := f.config.Passing
	if class == vpc.Denied || class == vpc.TableFull {
		schedule = f.config.Lasting
	}
	own.fail(err, sent, now, schedule)
	f.changes[KeyOf(change)] = &own

	blamesTable := change.Table != "" && (class == vpc.Denied || class == vpc.TableFull || class == vpc.TableNotFound)
	if own.Failures == 1 && (class == vpc.Uncertain || class == vpc.Denied) {
		b.suspects++
	}
	if f.targetRejected(change) {
		// That says nothing about the table, so the next change need not wait to find out whether it works again.
		schedule = backoff.Schedule{}
	}
	if blamesTable || b.suspects >= f.config.SuspectAfter || b.tripped() {
		b.trip(err, blamesTable, sent, now, schedule)
	}
	return first
}

// cause returns the failure that keeps a change from being made, or the zero value.
func (f *failures) cause(change *plan.Change) failure {
	switch {
	case f.none():
		return failure{}
	case f.client.tripped():
		return f.client.failure
	}
	own := f.own(change)
	// One instance's check says nothing about another's, which has not been tried.
	if b := f.groups[groupOf(change)]; b.tripped() && (b.certain || !own.Failing() && change.Table != "") {
		return b.failure
	}
	return own
}

// targetRejected reports whether EC2 refuses a change because of the change's own Node.
func (f *failures) targetRejected(change *plan.Change) bool {
	own := f.own(change)
	return own.Failing() && (own.class == vpc.Rejected || own.class == vpc.InstanceNotFound || own.class == vpc.RouteExists)
}

// roomMade lets the creates that a full table has refused be tried again at once.
func (f *failures) roomMade(quota plan.Quota) {
	creates := group{quota, plan.Create}
	if b := f.groups[creates]; b.tripped() && b.class == vpc.TableFull {
		delete(f.groups, creates)
	}
	maps.DeleteFunc(f.changes, func(key Key, own *failure) bool {
		return key.Table == quota.Table && plan.FamilyOf(key.Destination) == quota.Family && own.class == vpc.TableFull
	})
}
