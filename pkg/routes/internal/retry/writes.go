package retry

import (
	"maps"
	"net/netip"
	"time"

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

// Group is a set of changes that fail together: one kind of write, in one address
// family, to one table. The source/destination checks have no table, and are one group.
type Group struct {
	plan.Quota
	Op plan.Op
}

// GroupOf returns the group of a change.
func GroupOf(c *plan.Change) Group { return Group{c.Quota(), c.Op} }

// Config holds the settings of Writes.
type Config struct {
	// Passing is the schedule for a failure that may pass by itself, and Lasting for
	// a refusal that only an operator can mend.
	Passing, Lasting Schedule
	// SuspectAfter is how many different changes must fail in a row before the fault
	// is taken to be their table's, when the error does not say so.
	SuspectAfter int
}

// Writes holds a backoff for each failing change, a breaker for each group of
// changes, and a breaker for the EC2 client as a whole.
type Writes struct {
	config  Config
	changes map[Key]*Backoff
	groups  map[Group]*breaker
	client  breaker
}

// NewWrites returns a Writes that has seen no failure.
func NewWrites(config Config) *Writes {
	return &Writes{config: config, changes: map[Key]*Backoff{}, groups: map[Group]*breaker{}}
}

// Healthy reports whether no write is failing.
func (w *Writes) Healthy() bool {
	return len(w.changes) == 0 && len(w.groups) == 0 && !w.client.tripped()
}

// Review forgets the failures of whatever a new plan no longer wants.
func (w *Writes) Review(changes []plan.Change) {
	if w.Healthy() {
		return
	}
	if len(changes) == 0 {
		w.client.reset()
	}
	failing, groups := map[Key]*Backoff{}, map[Group]*breaker{}
	for i := range changes {
		key, group := KeyOf(&changes[i]), GroupOf(&changes[i])
		if own := w.changes[key]; own != nil {
			failing[key] = own
		}
		if b := w.groups[group]; b != nil {
			groups[group] = b
		}
	}
	w.changes, w.groups = failing, groups
}

// ChooseProbes picks, for each tripped group, the eligible change that has waited
// longest. They take turns, so that one that can never succeed does not keep its
// group tripped.
func (w *Writes) ChooseProbes(changes []plan.Change, eligible func(*plan.Change) bool) {
	if len(w.groups) == 0 {
		return
	}
	earliest := map[Group]time.Time{}
	for i := range changes {
		change := &changes[i]
		group := GroupOf(change)
		if !w.groups[group].tripped() || !eligible(change) {
			continue
		}
		retry := w.own(change).Retry
		if t, ok := earliest[group]; !ok || retry.Before(t) {
			earliest[group], w.groups[group].probe = retry, KeyOf(change)
		}
	}
}

func (w *Writes) own(change *plan.Change) Backoff {
	if own := w.changes[KeyOf(change)]; own != nil {
		return *own
	}
	return Backoff{}
}

// Permit says on what terms a change may be tried.
type Permit struct {
	// NotItsTurn is set while another change is its group's probe.
	NotItsTurn bool
	NotBefore  time.Time
	// AloneInGroup and AloneInClient say that no other write may be in flight there.
	AloneInGroup, AloneInClient bool
}

// Permit returns the terms for a change.
func (w *Writes) Permit(change *plan.Change) Permit {
	if w.Healthy() {
		return Permit{}
	}
	own, group := w.own(change), w.groups[GroupOf(change)]
	permit := Permit{NotBefore: later(own.Retry, w.client.Retry), AloneInClient: w.client.tripped()}
	// A mere suspicion of the table is no reason to keep a new Node from its first try.
	if group.tripped() && (group.certain || own.Failing() || change.Priority != plan.Joining) {
		permit.NotItsTurn, permit.AloneInGroup = group.probe != KeyOf(change), true
		permit.NotBefore = later(permit.NotBefore, group.Retry)
	}
	return permit
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// Succeeded records that a change has been made.
func (w *Writes) Succeeded(change *plan.Change, sent time.Time) {
	w.client.reset()
	delete(w.changes, KeyOf(change))
	if b := w.groups[GroupOf(change)]; b != nil {
		b.succeeded(sent)
		if !b.tripped() {
			delete(w.groups, GroupOf(change))
		}
	}
}

// Failed records a failure, and reports whether it is the first of its kind.
func (w *Writes) Failed(change *plan.Change, err error, sent, now time.Time) (first bool) {
	class := vpc.Classify(err)
	if class == vpc.ClientFault {
		first = !w.client.tripped()
		w.client.trip(err, true, sent, now, w.config.Lasting)
		return first
	}
	if class != vpc.Uncertain {
		w.client.reset() // EC2 itself has answered.
	}

	own, group := w.own(change), w.groups[GroupOf(change)]
	if group == nil {
		group = &breaker{}
		w.groups[GroupOf(change)] = group
	}
	first = !own.Failing() && !group.tripped() || own.Failing() && vpc.Classify(own.Err) != class
	schedule := w.config.Passing
	if class == vpc.Denied || class == vpc.TableFull {
		schedule = w.config.Lasting
	}
	own.Fail(err, sent, now, schedule)
	w.changes[KeyOf(change)] = &own

	blamesTable := change.Table != "" && (class == vpc.Denied || class == vpc.TableFull || class == vpc.TableNotFound)
	if own.Failures == 1 && (class == vpc.Uncertain || class == vpc.Denied) {
		group.suspects++
	}
	if blamesTable || group.suspects >= w.config.SuspectAfter || group.tripped() {
		group.trip(err, blamesTable, sent, now, schedule)
	}
	return first
}

// Cause returns the failure that keeps a change from being made, or the zero value.
func (w *Writes) Cause(change *plan.Change) Backoff {
	switch {
	case w.Healthy():
		return Backoff{}
	case w.client.tripped():
		return w.client.Backoff
	}
	own := w.own(change)
	// One instance's check says nothing about another's, which has not been tried.
	if group := w.groups[GroupOf(change)]; group.tripped() && (group.certain || !own.Failing() && change.Table != "") {
		return group.Backoff
	}
	return own
}

// TargetRejected reports whether EC2 refuses a change because of the change's own Node.
func (w *Writes) TargetRejected(change *plan.Change) bool {
	if len(w.changes) == 0 {
		return false
	}
	own := w.own(change)
	if !own.Failing() {
		return false
	}
	class := vpc.Classify(own.Err)
	return class == vpc.Rejected || class == vpc.InstanceNotFound || class == vpc.RouteExists
}

// RoomMade lets the creates that a full table has refused be tried again at once.
func (w *Writes) RoomMade(quota plan.Quota) {
	creates := Group{quota, plan.Create}
	if b := w.groups[creates]; b.tripped() && vpc.Classify(b.Err) == vpc.TableFull {
		delete(w.groups, creates)
	}
	maps.DeleteFunc(w.changes, func(key Key, own *Backoff) bool {
		return key.Table == quota.Table && plan.FamilyOf(key.Destination) == quota.Family && vpc.Classify(own.Err) == vpc.TableFull
	})
}
