package loop

import (
	"net/netip"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// untilFixed is the schedule for a refusal that lasts until an operator acts.
var untilFixed = backoff.Schedule{First: 2 * time.Second, Longest: backoff.Usual.Longest}

// Key identifies a change from one plan to the next. Once its instance has started it
// is a new change, so that it is not kept waiting by EC2's refusals of the stopped one.
type Key struct {
	Op               plan.Op
	Table, Interface string
	Destination      netip.Prefix
	Running          bool
}

// KeyOf returns the key of a change.
func KeyOf(c *plan.Change) Key { return Key{c.Op, c.Table, c.Interface, c.Destination, c.Running} }

// group is a set of changes that fail together: one kind of write, in one address
// family, to one table. The source/destination checks have no table, and are one group.
type group struct {
	plan.Quota
	Op plan.Op
}

func groupOf(c *plan.Change) group { return group{c.Quota(), c.Op} }

// failure is a backoff, and the class of its latest error. Classifying is too slow to repeat for every Check.
type failure struct {
	backoff.Backoff
	class    vpc.Class
	failedAt time.Time
}

// failTogether records a failure. Requests that were in flight together count as one.
func (f *failure) failTogether(err error, sent, now time.Time, schedule backoff.Schedule) {
	if !sent.Before(f.failedAt) {
		f.Fail(err, sent, now, schedule)
		f.class, f.failedAt = vpc.Classify(err), now
	}
}

// breaker is a circuit breaker. While it is failing, the changes of its group are tried one at
// a time, so that a broken table costs one request for each backoff, and not one for each Node.
type breaker struct {
	failure
	// probe is the change that is tried next.
	probe Key
}

// failures holds a backoff for each failing change, and a breaker for each group that has one.
type failures struct {
	changes map[Key]failure
	groups  map[group]breaker
}

func newFailures() failures { return failures{map[Key]failure{}, map[group]breaker{}} }

func (f *failures) none() bool { return len(f.changes) == 0 && len(f.groups) == 0 }

func (f *failures) own(change *plan.Change) failure { return f.changes[KeyOf(change)] }

// forgetUnwanted keeps only the failures of a new plan's changes.
func (f *failures) forgetUnwanted(changes []plan.Change) {
	if f.none() {
		return
	}
	kept := newFailures()
	for i := range changes {
		key, g := KeyOf(&changes[i]), groupOf(&changes[i])
		if own, failing := f.changes[key]; failing {
			kept.changes[key] = own
		}
		if b, failing := f.groups[g]; failing {
			kept.groups[g] = b
		}
	}
	*f = kept
}

// chooseProbes picks, for each failing group, the eligible change that has waited longest.
// They take turns, so that one that can never succeed does not keep its group failing.
func (f *failures) chooseProbes(changes []plan.Change, eligible func(*plan.Change) bool) {
	chosen := map[group]bool{}
	for i := 0; i < len(changes) && len(f.groups) > 0; i++ {
		change := &changes[i]
		g := groupOf(change)
		if b := f.breakerOf(change); b.Failing() && eligible(change) && (!chosen[g] || f.own(change).Retry.Before(f.changes[b.probe].Retry)) {
			b.probe = KeyOf(change)
			f.groups[g], chosen[g] = b, true
		}
	}
}

// backingOff reports whether earlier failures keep a change from being tried now. If time
// alone can end that, it also returns when.
func (f *failures) backingOff(change *plan.Change, writes inFlight, now time.Time) (bool, time.Time) {
	retry := f.own(change).Retry
	if b := f.breakerOf(change); b.Failing() {
		if b.probe != KeyOf(change) || writes.has(groupOf(change)) {
			return true, time.Time{}
		}
		retry = backoff.Later(retry, b.Retry)
	}
	return now.Before(retry), retry
}

// clear records that EC2 has found nothing wrong with a change, and so with its group.
func (f *failures) clear(change *plan.Change) {
	delete(f.changes, KeyOf(change))
	delete(f.groups, groupOf(change))
}

// failed records a failure, and reports whether it is the first of its kind.
func (f *failures) failed(change *plan.Change, err error, sent, now time.Time) (first bool) {
	class, own, b := vpc.Classify(err), f.own(change), f.groups[groupOf(change)]
	first = !own.Failing() && !b.Failing() || own.Failing() && own.class != class
	schedule := backoff.Usual
	if class == vpc.Denied || class == vpc.ClientFailure {
		schedule = untilFixed
	}
	own.failTogether(err, sent, now, schedule)
	f.changes[KeyOf(change)] = own

	if !f.targetRejected(change) {
		b.failTogether(err, sent, now, schedule)
		f.groups[groupOf(change)] = b
	}
	return first
}

// breakerOf returns the breaker that a change is behind, or the zero value. An error that may be one change's
// own, such as a timeout, is no reason to keep a new Node from its first try. Nor is one instance's
// source/destination check a guide to another's, because IAM can deny each by itself.
func (f *failures) breakerOf(change *plan.Change) breaker {
	b := f.groups[groupOf(change)]
	mayBeAnothers := b.class == vpc.Uncertain && change.Priority == plan.Joining || b.class == vpc.Denied && change.Table == ""
	if mayBeAnothers && !f.own(change).Failing() {
		return breaker{}
	}
	return b
}

// cause returns the failure that keeps a change from being made, or the zero value.
func (f *failures) cause(change *plan.Change) failure {
	if f.none() {
		return failure{}
	}
	if own := f.own(change); own.Failing() {
		return own
	}
	return f.breakerOf(change).failure
}

// targetRejected reports whether EC2 refuses a change because of the change's own Node.
func (f *failures) targetRejected(change *plan.Change) bool {
	own := f.own(change)
	return own.Failing() && (own.class == vpc.Rejected || own.class == vpc.InstanceNotFound || own.class == vpc.RouteExists)
}
