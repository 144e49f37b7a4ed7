package history

import (
	"net/netip"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// The judges in this file are about what Nodes are told.

func (h *history) judgePatch(c *controller, p nodes.Request) {
	i := slices.IndexFunc(c.view, func(n viewedNode) bool { return n.UID == p.UID })
	if i < 0 {
		h.violated("%s was patched, though it is gone", p.Name)
		return
	}
	node := c.view[i]
	holds := p.SetNetwork && p.Network == nodes.Held
	dropsHold := p.SetNetwork && p.Network == nodes.NetworkAbsent
	releases := p.Routes == nodes.Ready || p.RemoveTaint || p.SetNetwork && p.Network == nodes.RouteCreated
	unavailableSince, unavailable := c.unavailableSince[p.UID]
	faulty := h.now.Sub(c.troubled) < h.healing() || node.machine.liar || !node.machine.stateChanged.IsZero()
	switch {
	case !c.leads():
		h.violated("%s was patched without the lease", p.Name)
	case h.oracle.still:
		h.violated("%s was patched after the world stood still: %+v", p.Name, p.Patch)
	case holds && (c.inService[p.UID] || c.foundReady[p.UID]):
		h.violated("%s was held while in service", p.Name)
	case holds && (!c.holdNodes || c.ranges.Unknown):
		h.violated("%s was held though holds are off, or its ranges are unknown", p.Name)
	case holds && node.Marks.Tainted:
		h.violated("%s was held though it has the startup taint", p.Name)
	case holds && len(node.PodCIDRs) == 0 && (!node.OnDemand || !faulty):
		h.violated("%s was held though it has no range, and no fault is in sight", p.Name)
	case dropsHold && c.ranges.Unknown && !c.ranges.NotInstalled && c.holdNodes && !c.status.Nodes[p.Name].InService:
		h.violated("%s lost its hold because its ranges are unknown", p.Name)
	case releases && !c.foundReady[p.UID] && !c.knownReady[p.UID]:
		h.violated("%s was released without being found ready: %+v", p.Name, p.Patch)
	case p.SetNetwork && !holds && unavailable && h.now.Sub(unavailableSince) < time.Minute:
		h.violated("another's NetworkUnavailable=True of %s was cleared within a minute", p.Name)
	}
}

// judgeStatus checks each Node that the loop has just found ready against the truth.
func (h *history) judgeStatus(c *controller, status *loop.Status) {
	if !c.hasPlanned && status.Plan != nil {
		c.hasPlanned, c.misread = true, h.misreadNodes(c)
	}
	for i := range c.view {
		node := &c.view[i]
		m, found := node.machine, status.Nodes[node.Name]
		believed := c.knownReady[node.UID] || c.fork && markedReady(node.Marks)
		if found.UID != node.UID || !found.Ready || c.foundReady[node.UID] || believed {
			continue
		}
		c.foundReady[node.UID] = true
		h.say("  %s is found ready", m.name)
		switch {
		case m.liar && len(node.PodCIDRs) > 0:
			h.violated("%s was found ready, though it is a liar", m.name)
		case len(node.PodCIDRs) == 0 && !node.OnDemand:
			h.violated("%s was found ready before its first range", m.name)
		case !m.liar && h.readsShowAll(c):
			h.checkReachable(c, node)
		}
	}
}

// readsShowAll reports whether nothing has been taken away so lately that the loop cannot know of it.
func (h *history) readsShowAll(c *controller) bool {
	unknowable := h.oracle.lastWipe
	if h.oracle.lastRemoval.Before(c.started.Add(time.Second)) {
		unknowable = latest(unknowable, h.oracle.lastRemoval) // It was the previous leader's.
	}
	return c == h.leader && (unknowable.IsZero() || c.tablesRead.Sub(unknowable) > lagBound+time.Second)
}

// checkReachable checks that a Node which has just been found ready can exchange packets with the other ready ones.
func (h *history) checkReachable(c *controller, node *viewedNode) {
	m := node.machine
	if _, eni := h.ec2.Truth().Attached(m.eni); eni != nil && eni.SourceDestCheck && node.Address.IsValid() && !c.mayMissCheck(m) {
		h.violated("%s was found ready with its check on", m.name)
	}
	own := h.tableOf(node)
	h.checkLeads(c, node, own, node)
	for i := range c.view {
		other := &c.view[i]
		ready := c.foundReady[other.UID] || markedReady(other.Marks)
		// One that has only just changed may not have been read yet, and one that cannot be routed is not waited for.
		_, read := c.instanceRead[other.Instance]
		if other != node && ready && read && other.machine.stateChanged.IsZero() && !other.machine.liar && !c.view.contested(other) {
			h.checkLeads(c, node, h.tableOf(other), node)
			h.checkLeads(c, node, own, other)
		}
	}
}

// tableOf returns the table that a Node uses. Without an address, or a working route to keep, that is its primary interface's.
func (h *history) tableOf(node *viewedNode) *ec2sim.Table {
	w, subnet := h.ec2.Truth(), node.machine.subnet
	keepsRoute := func(table *ec2sim.Table) bool {
		return isManaged(table) && slices.ContainsFunc(node.PodCIDRs, func(cidr netip.Prefix) bool { return table.Target(cidr.String()) == node.machine.eni })
	}
	if !node.Address.IsValid() && !slices.ContainsFunc(w.Tables, keepsRoute) {
		subnet = w.Instance(node.Instance).Subnet
	}
	return w.TableOf(w.Subnet(subnet))
}

func (h *history) checkLeads(c *controller, ready *viewedNode, table *ec2sim.Table, to *viewedNode) {
	for _, cidr := range to.PodCIDRs {
		target := table.Target(cidr.String())
		switch arrives := h.behind(target) == to.machine; {
		case to != ready && target != "":
			// The route works, or another's occupies its place, which is not waited for.
		case to != ready && h.mayBePutOff(c, table, cidr):
		case !arrives || to.Address.IsValid() && target != to.machine.eni:
			h.violated("%s was found ready, but %s does not lead %s to %s", ready.Name, table.ID, cidr, to.Name)
		default:
			h.checkNothingNested(c, ready, table, cidr)
		}
	}
}

// mayBePutOff reports whether a route would take traffic from a wider one that the pause for a wrong source
// may protect. Like one whose place is occupied, it is not waited for.
func (h *history) mayBePutOff(c *controller, table *ec2sim.Table, cidr netip.Prefix) bool {
	return c.source == fromSpec && len(c.markedReady) >= 3 && slices.ContainsFunc(h.podRoutes(), func(r podRoute) bool {
		node := c.view.of(r.to)
		return r.table == table.ID && around(cidr)(r.cidr) && node != nil && c.markedReady[node.UID] && !slices.Contains(node.PodCIDRs, r.cidr)
	})
}

// checkNothingNested checks that no unclaimed route of ours takes part of a ready Node's range.
func (h *history) checkNothingNested(c *controller, ready *viewedNode, table *ec2sim.Table, cidr netip.Prefix) {
	for _, r := range h.podRoutes() {
		if r.table != table.ID || r.to == ready.machine || !around(r.cidr)(cidr) || c.view.claims(r.to, r.cidr) {
			continue
		}
		// In a wide range, a route that this leader has not seen claimed is another's.
		if !c.wide && c.tablesRead.Sub(h.oracle.written[r.slot]) > lagBound {
			h.violated("%s was found ready, but %s leads its %s to %s", ready.Name, table.ID, r.cidr, r.to.name)
		}
	}
}
