package plan

import (
	"maps"
	"net/netip"
	"time"
)

// forgetAfter is how long a route is remembered once neither a Node nor a table shows it.
// A lagging or incomplete read can miss a route for a while.
const forgetAfter = 10 * time.Minute

// Assignment is a destination on an instance. It identifies a route across tables.
type Assignment struct {
	Destination netip.Prefix
	Instance    string
}

// Memory is what a long-running caller has learnt that EC2 does not show. No pod's safety
// depends on it: without it, some leftover routes are not recognised as ours, and stay.
type Memory struct {
	// Now is the time of the plan, and Full holds the quotas that EC2 has said are used up.
	// The caller sets both.
	Now  time.Time
	Full map[Quota]bool

	// ours holds when each route to a Node of ours was last seen, and podCIDRs when each pod CIDR
	// of any Node was. They tell whose a route is after its Node has gone.
	ours     map[Assignment]time.Time
	podCIDRs map[netip.Prefix]sighting
	// timers holds when each timer began.
	timers map[timer]time.Time
}

// timer runs while a route is unassigned. With no destination, it runs while the
// instance's Node keeps routes without having a pod CIDR.
type timer struct {
	Assignment
	// nodeHasOthers is set while the Node has other pod CIDRs. It is part of the key so that
	// the RemovalDelay starts only then, however long the route has been unassigned before.
	nodeHasOthers bool
}

type sighting struct {
	node string
	at   time.Time
}

// notes are what a plan leaves for Memory.Learn.
type notes struct {
	// routes are those that are ours, or may be, and that no Node has won. The value is
	// true if the route is ours because it leads to a Node.
	routes map[Assignment]bool
	// timers are the keys of the timers that are to run.
	timers map[timer]bool
}

func newNotes() notes { return notes{routes: map[Assignment]bool{}, timers: map[timer]bool{}} }

func (m *Memory) init() {
	if m.ours == nil {
		m.ours, m.podCIDRs, m.timers = map[Assignment]time.Time{}, map[netip.Prefix]sighting{}, map[timer]time.Time{}
	}
}

// Saw records a Node's pod CIDRs, even if its instance is gone. The last leader may have died with that instance.
func (m *Memory) Saw(node Node) {
	m.init()
	for _, cidr := range node.PodCIDRs {
		m.podCIDRs[cidr] = sighting{node.Name, m.Now}
	}
}

// Learn takes in the plan that was made at m.Now. It returns when a timer next runs
// out, so that a new plan would differ, or the zero time.
func (m *Memory) Learn(result *Result, removalDelay time.Duration) (next time.Time) {
	m.init()
	for _, node := range result.Nodes {
		m.Saw(node.Node)
		for _, podCIDR := range node.CIDRs {
			if podCIDR.Verdict == Granted {
				m.ours[Assignment{podCIDR.CIDR, node.Instance}] = m.Now
			}
		}
	}
	for route, leadsToNode := range result.notes.routes {
		if leadsToNode || m.wasOurs(route) {
			m.ours[route] = m.Now
		}
		if seen, known := m.podCIDRs[route.Destination]; known {
			m.podCIDRs[route.Destination] = sighting{seen.node, m.Now}
		}
	}
	maps.DeleteFunc(m.ours, func(_ Assignment, at time.Time) bool { return m.Now.Sub(at) > forgetAfter })
	maps.DeleteFunc(m.podCIDRs, func(_ netip.Prefix, seen sighting) bool { return m.Now.Sub(seen.at) > forgetAfter })

	maps.DeleteFunc(m.timers, func(key timer, _ time.Time) bool { return !result.notes.timers[key] })
	for key := range result.notes.timers {
		if _, running := m.timers[key]; !running {
			m.timers[key] = m.Now
		}
		if end := m.timers[key].Add(removalDelay); end.After(m.Now) && (next.IsZero() || end.Before(next)) {
			next = end
		}
	}
	return next
}

func (m *Memory) wasOurs(route Assignment) bool {
	_, known := m.ours[route]
	return known
}

func (m *Memory) wasPodCIDR(destination netip.Prefix) bool {
	_, known := m.podCIDRs[destination]
	return known
}

// age returns how long a timer has been running, and whether it is.
func (m *Memory) age(key timer) (time.Duration, bool) {
	since, running := m.timers[key]
	if !running {
		return 0, false
	}
	return m.Now.Sub(since), true
}
