package history

import (
	"net/netip"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// sentWrite is a request to EC2, and what its sender had been told when it sent it.
type sentWrite struct {
	action      vpc.Action
	table       string
	destination netip.Prefix
	target      string

	by                      *controller
	watched                 []watchedNode
	tablesRead, nodesListed time.Time
	podsListed              map[string]time.Time
}

func (w sentWrite) isForAPodCIDR() bool {
	return slices.ContainsFunc(w.watched, func(n watchedNode) bool { return slices.Contains(n.Node.PodCIDRs, w.destination) })
}

func anotherHas(watched []watchedNode, m *machine, cidr netip.Prefix) bool {
	return slices.ContainsFunc(watched, func(n watchedNode) bool { return n.machine != m && overlaps(n.Node.PodCIDRs, cidr) })
}

func (h *history) checkLease(c *controller) {
	if !c.leaseEnds.IsZero() && !h.now.Before(c.leaseEnds) {
		h.violated("a request was sent without the lease")
	}
}

// checkWrite is called as a write is sent, whatever becomes of it.
func (h *history) checkWrite(w sentWrite) {
	h.checkLease(w.by)
	switch to := h.behind(w.target); {
	case to == nil && w.action != vpc.DeleteRoute:
		h.violated("%s was sent for %s, which is no Node of the cluster", w.action, w.target)
	case h.settled && (to == nil || running(to)): // EC2 may go on refusing a stopped instance as a target.
		h.violated("%s was sent long after the failures had ended", w.action)
	}
}

// checkEffect has EC2 carry out a write, and checks what has changed.
func (h *history) checkEffect(w sentWrite, carryOut func()) {
	if w.table == "" {
		carryOut() // Turning a source/destination check off stops no packet.
		return
	}
	table := h.ec2.Truth().Table(w.table)
	before, old := slices.Clone(table.Routes), table.Target(w.destination.String())
	if carryOut(); table.Target(w.destination.String()) == old {
		return
	}
	if old != "" && h.foreign(old) && !h.mayChangeForeign(w, longestMatch(before, w.destination)) {
		h.violated("somebody else's route was changed: %s of %s to %s in %s", w.action, w.destination, old, w.table)
	}
	for _, m := range h.all(registered) {
		for _, pod := range m.pods {
			was, is := longestMatch(before, single(pod.address)), longestMatch(table.Routes, single(pod.address))
			if h.delivers(was, m) && !h.delivers(is, m) && !h.mayCutOff(w, m, pod, was) {
				h.violated("packets to the pod at %s on %s were stopped by %s of %s in %s", pod.address, m.name, w.action, w.destination, w.table)
			}
		}
	}
	h.ec2.writes[slot{w.table, w.destination}] = write{w.by, h.now}
}

// foreign reports whether a route with this target is somebody else's.
func (h *history) foreign(target string) bool { return h.behind(target) == nil }

// delivers reports whether a route takes packets to a machine's pods.
func (h *history) delivers(route ec2sim.Route, m *machine) bool {
	instance, eni := h.ec2.Truth().Attached(route.Target)
	return instance != nil && instance.ID == m.instance && !eni.SourceDestCheck
}

// checkPatch is called as a patch is sent, whatever becomes of it.
func (h *history) checkPatch(c *controller, p nodes.Request) {
	h.checkLease(c)
	watched := c.watched()
	i := slices.IndexFunc(watched, func(n watchedNode) bool { return n.Node.UID == p.UID })
	switch {
	case h.settled:
		h.violated("%s was patched long after the failures had ended", p.Name)
	case i < 0:
		h.violated("%s was patched, though it is gone or has no providerID", p.Name)
	case p.Routes == nodepatch.Ready, p.RemoveTaint, p.SetNetwork && p.Network == nodepatch.RouteCreated:
		h.checkReady(c, watched[i], watched)
	case p.SetNetwork && p.Network == nodepatch.NoRouteCreated && watched[i].Marks.Routes == nodepatch.Ready:
		h.violated("%s was marked NetworkUnavailable after pods had been let onto it", p.Name)
	}
}

// checkReady checks that the pods of a Node that is told that it is ready can exchange packets with those of the other ready Nodes.
func (h *history) checkReady(c *controller, node watchedNode, watched []watchedNode) {
	switch _, eni := h.ec2.Truth().Attached(node.eni); {
	case len(node.Node.PodCIDRs) == 0 && !node.Node.OnDemand:
		h.violated("%s was told that it is ready before it had a pod CIDR", node.name)
	case h.instanceJustChanged(c, node.machine), h.interfaceIsUnknown(node):
		return
	case eni == nil:
		h.violated("%s was told that it is ready, though its instance is terminated", node.name)
	case eni.SourceDestCheck:
		h.violated("%s was told that it is ready with its source/destination check on", node.name)
	}

	mustLead := func(from, to watchedNode, cidr netip.Prefix) {
		table := h.tableOf(from.machine)
		if !h.leads(table, cidr, to.machine) && !h.tableJustChanged(c, table.ID) {
			h.violated("%s was told that it is ready, but %s does not lead all of %s to %s", node.name, table.ID, cidr, to.name)
		}
	}
	for _, other := range watched {
		if other.machine != node.machine && (other.Marks.Routes != nodepatch.Ready || h.isNotWaitedFor(c, other, watched)) {
			continue
		}
		for _, cidr := range node.Node.PodCIDRs {
			mustLead(other, node, cidr)
		}
		for _, cidr := range other.Node.PodCIDRs {
			if !h.routeIsInTheWay(h.tableOf(node.machine), cidr, other.machine) {
				mustLead(node, other, cidr)
			}
		}
	}
}

func (h *history) tableOf(m *machine) *ec2sim.Table {
	return h.ec2.Truth().TableOf(h.ec2.Truth().Subnet(m.subnet))
}

// leads reports whether a table sends every address of a range to a machine.
func (h *history) leads(table *ec2sim.Table, cidr netip.Prefix, to *machine) bool {
	return !slices.ContainsFunc(addressesIn(cidr), func(address netip.Addr) bool {
		return h.behind(longestMatch(table.Routes, single(address)).Target) != to
	})
}

// longestMatch returns the narrowest route that covers a range, or the zero value.
func longestMatch(routes []ec2sim.Route, cidr netip.Prefix) (best ec2sim.Route) {
	bits := -1
	for _, route := range routes {
		if destination := destinationOf(route); destination.Bits() > bits && contains(destination, cidr) {
			best, bits = route, destination.Bits()
		}
	}
	return best
}

func destinationOf(route ec2sim.Route) netip.Prefix { return netip.MustParsePrefix(route.Destination) }

func single(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }

func contains(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

func overlaps(cidrs []netip.Prefix, cidr netip.Prefix) bool {
	return slices.ContainsFunc(cidrs, cidr.Overlaps)
}
