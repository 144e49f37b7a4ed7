// Package capacity decides who gets the room in a route table that has been full.
// Nodes in service come first: a wiped route must not be lost to a new Node.
package capacity

import (
	"maps"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// Tracker follows each quota from EC2's first refusal until no route waits for it.
type Tracker struct {
	scarce map[plan.Quota]*state
}

type state struct {
	full bool
	// refusedAt and roomMadeAt are when full was last set, and last cleared by a removal.
	refusedAt, roomMadeAt time.Time
	// The rest is about the current plan.
	wanted, wantedInService, removing bool
}

// New returns a Tracker that knows of no full table.
func New() *Tracker { return &Tracker{scarce: map[plan.Quota]*state{}} }

// Refused records that EC2 refused a create for lack of room. It reports false if
// that is out of date, because room was made while the request was in flight.
func (t *Tracker) Refused(quota plan.Quota, sent, now time.Time) (current bool) {
	if t.scarce[quota] == nil {
		t.scarce[quota] = &state{}
	}
	s := t.scarce[quota]
	if s.roomMadeAt.After(sent) {
		return false
	}
	s.full, s.refusedAt = true, now
	return true
}

// Created records a successful create. One that was sent after the last refusal
// shows that the quota has been raised.
func (t *Tracker) Created(quota plan.Quota, sent time.Time) {
	if s := t.scarce[quota]; s != nil && !sent.Before(s.refusedAt) {
		s.full = false
	}
}

// RoomMade records that a route has been removed, by us or by another.
func (t *Tracker) RoomMade(quota plan.Quota, now time.Time) {
	if s := t.scarce[quota]; s != nil {
		s.full, s.roomMadeAt = false, now
	}
}

// Review takes in a new plan. The changes for which futile holds will not be made soon,
// so no room is kept for them or expected of them. Nor do they keep a quota scarce: a
// create that fails whatever the room could never show that the quota has been raised.
func (t *Tracker) Review(changes []plan.Change, futile func(*plan.Change) bool) {
	if len(t.scarce) == 0 {
		return
	}
	for _, s := range t.scarce {
		s.wanted, s.wantedInService, s.removing = false, false, false
	}
	for i := range changes {
		change := &changes[i]
		switch s := t.scarce[change.Quota()]; {
		case s == nil, futile(change):
		case change.Op == plan.Create:
			s.wanted = true
			s.wantedInService = s.wantedInService || change.Priority != plan.Joining
		case change.Op == plan.Delete:
			s.removing = true
		}
	}
	maps.DeleteFunc(t.scarce, func(_ plan.Quota, s *state) bool { return !s.wanted })
}

// Full returns the quotas that are used up, as far as is known.
func (t *Tracker) Full() map[plan.Quota]bool {
	full := map[plan.Quota]bool{}
	for quota, s := range t.scarce {
		if s.full {
			full[quota] = true
		}
	}
	return full
}

// Competes reports whether a change is a joining Node's bid for scarce room.
func (t *Tracker) Competes(change *plan.Change) bool {
	return change.Op == plan.Create && change.Priority == plan.Joining && t.Scarce(change.Quota())
}

// Yields reports whether such a bid must wait for the Nodes in service.
func (t *Tracker) Yields(change *plan.Change) bool {
	return t.Competes(change) && t.scarce[change.Quota()].wantedInService
}

// RoomIsComing reports whether routes are about to be removed from a scarce quota.
func (t *Tracker) RoomIsComing(quota plan.Quota) bool {
	s := t.scarce[quota]
	return s != nil && s.removing
}

// Scarce reports whether a quota has been full, and routes still wait for it.
func (t *Tracker) Scarce(quota plan.Quota) bool { return t.scarce[quota] != nil }
