package routes_test

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// staleness is the oldest that the evidence for a write can be: the longest lag,
// plus the age at which a read is still fresh, plus the requests themselves.
const staleness = 12 * time.Second

// machine is the truth about a Node and its instance.
type machine struct {
	harness.Machine
	registered bool
	state      string
	// joined, left and changed are when it last registered, was deleted and changed state.
	joined, left, changed time.Time
}

// oracle judges writes by the truth. It shares no code with the planner.
type oracle struct {
	mu       sync.Mutex
	machines []*machine
	wiped    map[string]time.Time
	everFull map[string]bool
	broken   []string
}

func newOracle() *oracle { return &oracle{wiped: map[string]time.Time{}, everFull: map[string]bool{}} }

func (o *oracle) update(change func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change()
}

func (o *oracle) verdicts() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.broken)
}

// behind returns the machine whose primary interface a target is, or nil for a foreign target.
func (o *oracle) behind(target string) *machine {
	for _, m := range o.machines {
		if m.Interface == target {
			return m
		}
	}
	return nil
}

func (o *oracle) claimants(cidr string) []*machine {
	return slices.DeleteFunc(slices.Clone(o.machines), func(m *machine) bool { return !m.registered || !slices.Contains(m.CIDRs, cidr) })
}

// judge is called as a route is replaced or deleted.
func (o *oracle) judge(_ *ec2sim.World, table *ec2sim.Table, old ec2sim.Route, call ec2sim.Call) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if promise := o.promiseBroken(table, old, call.Time); promise != "" {
		o.broken = append(o.broken, fmt.Sprintf("%s: %s of %v in %s, sent at %s", promise, call.Action, old, table.ID, call.Time.Format("04:05.000")))
	}
}

func (o *oracle) promiseBroken(table *ec2sim.Table, old ec2sim.Route, sent time.Time) string {
	m := o.behind(old.Target)
	if m == nil {
		return "a foreign route was changed"
	}
	// A rival is another Node that claimed the CIDR when the write was sent.
	rival := slices.ContainsFunc(o.machines, func(other *machine) bool {
		return other != m && slices.Contains(other.CIDRs, old.Destination) && (other.registered || !other.left.Before(sent))
	})
	claimed := m.registered && m.joined.Before(sent)
	switch {
	case claimed && !rival:
		return "a live Node's correct route was removed"
	case claimed && m.changed.IsZero() && len(o.wiped) == 0 && o.predatesRivals(m, old.Destination):
		return "a running Node lost its route to a newcomer"
	case !m.registered && !rival && m.state == "running" && sent.Sub(m.changed) > staleness &&
		sent.After(m.left) && sent.Sub(m.left) < removalDelay && !o.everFull[table.ID]:
		return "a route to a running instance was removed before the delay"
	}
	return ""
}

// predatesRivals reports whether a machine was alone with its CIDR until it joined.
func (o *oracle) predatesRivals(m *machine, cidr string) bool {
	return m.left.IsZero() && !slices.ContainsFunc(o.machines, func(other *machine) bool {
		return other != m && slices.Contains(other.CIDRs, cidr) && (!other.joined.After(m.joined) || !other.left.IsZero())
	})
}

// races returns the writes to one destination that were in flight together, though
// they went to the same table or named different targets.
func races(writes []ec2sim.Call) (found []string) {
	for i, a := range writes {
		for _, b := range writes[i+1:] {
			if !b.Time.Before(a.Answered) {
				break
			}
			targetA, targetB := a.Params.Get("NetworkInterfaceId"), b.Params.Get("NetworkInterfaceId")
			rivals := targetA != "" && targetB != "" && targetA != targetB
			if a.Destination() != "" && a.Destination() == b.Destination() && (a.Table() == b.Table() || rivals) {
				found = append(found, fmt.Sprintf("writes raced: %s %s and %s %s, for %s", a.Action, a.Table(), b.Action, b.Table(), a.Destination()))
			}
		}
	}
	return found
}
