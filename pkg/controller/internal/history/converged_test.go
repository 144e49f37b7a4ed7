package history

import (
	"net/netip"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// timeToConverge is how long the controller gets once the failures have ended: a sync,
// the RemovalDelay, two minutes for its retries, and what slow and lagging reads add.
func (h *history) timeToConverge() time.Duration {
	return h.config.period + removalDelay + 2*time.Minute + 2*h.moment()
}

// checkConverged checks the end of a history: each Node has its routes and takes pods, and no route is left over.
func (h *history) checkConverged() {
	tables := slices.DeleteFunc(slices.Clone(h.ec2.Truth().Tables), func(t *ec2sim.Table) bool { return !managed(t) })
	for _, m := range h.all(live) {
		routed := len(m.podCIDRs()) > 0 || h.api.source == fromCalico
		for _, cidr := range m.podCIDRs() {
			for _, table := range tables {
				if h.mustWait(table, cidr, m) {
					routed = false
				} else if target := table.Target(cidr.String()); target != m.eni || !h.leads(table, cidr, m) {
					h.violated("in the end, %s does not lead %s to %s", table.ID, cidr, m.name)
				}
			}
		}
		h.checkMarks(m, routed)
	}
	for _, table := range tables {
		for _, route := range table.Routes {
			cidr, to := destinationOf(route), h.behind(route.Target)
			if !h.foreign(route.Target) && !h.mayStay(slot{table.ID, cidr}, to) {
				h.violated("in the end, the route for %s to %s is left over in %s", cidr, to.name, table.ID)
			}
		}
	}
}

func (h *history) checkMarks(m *machine, routed bool) {
	marks := m.node.Marks
	keepsPodsOff := marks.Tainted || marks.Network == nodepatch.NoRouteCreated || marks.Network == nodepatch.OthersTrue && h.config.holdNodes
	switch _, eni := h.ec2.Truth().Attached(m.eni); {
	case routed && eni.SourceDestCheck:
		h.violated("in the end, the source/destination check of %s is on", m.name)
	case routed && (marks.Routes != nodepatch.Ready || keepsPodsOff):
		h.violated("in the end, %s has its routes and takes no pods: %+v", m.name, marks)
	case marks.Routes == nodepatch.Unmarked:
		h.violated("in the end, %s is not ready and does not say why", m.name)
	}
}

// mustWait reports whether a Node rightly lacks a route: another Node has the range too, or a route that must stay takes some of it.
func (h *history) mustWait(table *ec2sim.Table, cidr netip.Prefix, m *machine) bool {
	return h.anotherNodeHas(cidr, m) || slices.ContainsFunc(table.Routes, func(route ec2sim.Route) bool {
		destination, to := destinationOf(route), h.behind(route.Target)
		switch {
		case to == m || !destination.Overlaps(cidr):
			return false
		case h.foreign(route.Target) || h.ownerIsUnknown(slot{table.ID, destination}, to) && contains(cidr, destination):
			return contains(cidr, destination)
		}
		return registered(to) && to.hasPodIn(cidr) && !h.api.podsForbidden
	})
}

// mayStay reports whether a route of ours is needed, or may be.
func (h *history) mayStay(route slot, to *machine) bool {
	if len(h.all(func(m *machine) bool { return slices.Contains(m.podCIDRs(), route.destination) })) > 0 {
		return true
	}
	// Only a Node that has other pod CIDRs, and whose pods can be listed, shows that a working route is not in use.
	mayBeInUse := to.hasPodIn(route.destination) || len(to.podCIDRs()) == 0 || h.api.podsForbidden
	return running(to) && mayBeInUse || h.ownerIsUnknown(route, to)
}

func (h *history) anotherNodeHas(cidr netip.Prefix, m *machine) bool {
	return len(h.all(func(other *machine) bool { return other != m && running(other) && overlaps(other.podCIDRs(), cidr) })) > 0
}
