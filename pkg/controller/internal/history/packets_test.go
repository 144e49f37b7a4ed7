package history

import (
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/multiroute-ccm/multiroute/pkg/vpc"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// The property in this file: no packet that arrived stops arriving because of our write, and no
// running instance loses a route, unless a rule in the manual allows it. objection has the rules.

// judgeEffect has EC2 carry out a write, and judges what has changed.
func (h *history) judgeEffect(w sentWrite, carryOut func()) {
	table, cidr := h.ec2.Truth().Table(w.Change.Table), w.Change.Destination
	if table == nil {
		// Turning a check off cuts nothing.
		if m := h.behind(w.Change.Interface); m != nil && m.eni == w.Change.Interface {
			m.checkTurnedOff = h.now
		}
		carryOut()
		return
	}
	before, old := slices.Clone(table.Routes), table.Target(cidr.String())
	if carryOut(); table.Target(cidr.String()) == old {
		return
	}

	h.judgePackets(w, before, table.Routes)
	switch m := h.behind(old); {
	case old == "":
		h.oracle.scarce[slot{table.ID, cidr}] = !h.oracle.crowded.IsZero() && w.full.first.After(h.oracle.crowded) && h.anotherLacksRoute(table)
	case m == nil || m.liar:
		h.violated("a foreign route was changed: %s of %s to %s in %s", w.Action, cidr, old, table.ID)
	default:
		if why := h.objection(w, m, ec2sim.Route{Destination: cidr.String(), Target: old}, cidr); why != "" {
			h.violated("%s took %s in %s from %s, though "+why, w.Action, cidr, table.ID, m.name)
		}
	}
	if h.oracle.written[slot{table.ID, cidr}] = h.now; old != "" {
		h.oracle.lastRemoval = h.now
	}
}

// judgePackets sends a packet to each pod that a write could affect, by a table's routes before and after it.
func (h *history) judgePackets(w sentWrite, before, after []ec2sim.Route) {
	for _, m := range h.machines {
		for _, pod := range m.podsIn(w.Change.Destination) {
			was, is := longestMatch(before, pod), longestMatch(after, pod)
			if !h.delivers(was, m) || h.delivers(is, m) {
				continue
			}
			why := h.objection(w, m, was, netip.PrefixFrom(pod, pod.BitLen()))
			if why == "" && w.Change.Instance == m.instance && !h.mayInterruptMove(w, m) {
				why = "a working route moves to another interface only once its check is off"
			}
			if why != "" {
				h.violated("packets to %s on %s stopped arriving by %s of %s in %s, though "+why, pod, m.name, w.Action, w.Change.Destination, w.Change.Table)
			}
		}
	}
}

// podsIn returns the machine's pods within a range. It has one in each /26, as no route is narrower.
func (m *machine) podsIn(cidr netip.Prefix) (pods []netip.Addr) {
	if m.liar || m.state != "running" {
		return nil
	}
	for _, own := range m.cidrs {
		for pod := own.Addr().Next(); own.Overlaps(cidr) && own.Contains(pod); {
			if cidr.Contains(pod) {
				pods = append(pods, pod)
			}
			if pod.Is6() {
				break
			}
			for range 64 {
				pod = pod.Next()
			}
		}
	}
	return pods
}

func longestMatch(routes []ec2sim.Route, address netip.Addr) (best ec2sim.Route) {
	bits := -1
	for _, route := range routes {
		if cidr := destinationOf(route); cidr.Bits() > bits && cidr.Contains(address) {
			best, bits = route, cidr.Bits()
		}
	}
	return best
}

func (h *history) delivers(route ec2sim.Route, m *machine) bool {
	instance, eni := h.ec2.Truth().Attached(route.Target)
	return instance != nil && instance.ID == m.instance && !eni.SourceDestCheck
}

// mayInterruptMove reports whether packets may be lost as a route moves between a machine's own interfaces.
func (h *history) mayInterruptMove(w sentWrite, m *machine) bool {
	deletesAndCreates := w.Action == vpc.DeleteRoute && w.Sent.Sub(w.by.refused[w.Change.Table]) < 10*time.Minute
	// A new route does not wait for the check, even inside a wider one that reaches another of the machine's interfaces.
	return deletesAndCreates || w.Action == vpc.CreateRoute || w.by.mayMissCheck(m)
}

// objection returns the rule that forbids a write to take part of what a route brings to a machine, or "".
func (h *history) objection(w sentWrite, m *machine, route ec2sim.Route, part netip.Prefix) string {
	c, cidr, node := w.by, destinationOf(route), w.view.of(m)
	// What has happened since longAgo may have been missed by the reads that a removal rests on.
	longAgo := w.Sent.Add(-h.chainAge())
	removes := w.Action != vpc.CreateRoute
	listed := removes && !c.fork && registered(m) && m.claimedSince.Before(longAgo)
	switch {
	case !m.runsSince(longAgo):
		return ""
	case w.view.claims(m, cidr):
		return h.objectionOfClaimant(w, node, route)
	case listed && slices.Contains(m.claims(c.source), cidr):
		return "its Node claims the range, whatever the cache says"
	case removes && node != nil && c.misread[node.UID] && m.runsSince(c.started):
		return "the routes of most Nodes show that the source is wrong"
	case w.view.othersClaim(m, around(part)), removes && !w.full.last.IsZero():
		return "" // Another Node has the range, or the table needs the room.
	case !removes:
		return ""
	case node != nil && len(node.PodCIDRs) == 0, listed && len(m.claims(c.source)) == 0:
		return "a Node with no range keeps its working routes"
	case c.lastClaimed[claim{m, cidr}].After(w.Sent):
		return "" // It has been claimed and given up again while the write was under way.
	case w.Sent.Sub(latest(c.started, c.lastClaimed[claim{m, cidr}])) < removalDelay:
		return "the delay is not over"
	case h.looksLikeAnotherCluster(w, m):
		return "the Nodes look like the wrong ones"
	}
	return ""
}

// objectionOfClaimant is objection for a route that its Node is known to claim.
func (h *history) objectionOfClaimant(w sentWrite, node *viewedNode, route ec2sim.Route) string {
	m, cidr := node.machine, destinationOf(route)
	if node.Address.IsValid() && route.Target != m.eni {
		return "" // It moves to the interface with the Node's address.
	}
	if !node.Address.IsValid() && w.Change.Instance == m.instance && (!h.delivers(route, m) || w.Sent.Sub(m.checkTurnedOff) < h.chainAge()) {
		return "" // A Node with no address yet keeps a route to any of its interfaces, but only if that one's check is off.
	}
	if !w.view.othersClaim(m, cidr.Overlaps) {
		return "its Node is the only claimant"
	}
	// Of two Nodes whose ranges overlap, a running one that has the route keeps it, if the reads must have shown as much.
	o := &h.oracle
	shown := w.tablesRead.Sub(latest(o.lastWipe, o.lastRemoval, o.retagged, o.written[slot{w.Change.Table, cidr}])) > lagBound
	rivalHasRoute := slices.ContainsFunc(h.podRoutes(), func(r podRoute) bool {
		return r.to != m && r.cidr.Overlaps(cidr) && r.slot != slot{w.Change.Table, w.Change.Destination}
	})
	if m.stateChanged.IsZero() && shown && !rivalHasRoute {
		return "a running Node keeps its route from a newcomer"
	}
	return ""
}

// looksLikeAnotherCluster reports whether removals must pause because so many running instances have no Node.
func (h *history) looksLikeAnotherCluster(w sentWrite, loser *machine) bool {
	if !slices.ContainsFunc(w.view, func(n viewedNode) bool { return !n.machine.liar || len(n.PodCIDRs) == 0 }) {
		return true
	}
	shown := w.tablesRead.Add(-lagBound)
	bereft := map[*machine]bool{loser: w.view.of(loser) == nil}
	for _, r := range h.podRoutes() {
		// In a wide range, a route that this leader has not seen claimed is not ours, and so does not count.
		if r.table != ec2sim.PublicTable && h.oracle.written[r.slot].Before(shown) && r.to.stateChanged.IsZero() && !w.by.wide &&
			w.view.of(r.to) == nil && !w.view.othersClaim(r.to, r.cidr.Overlaps) {
			bereft[r.to] = true
		}
	}
	count := 0
	for _, is := range bereft {
		if is {
			count++
		}
	}
	return count >= 3 && count > len(w.view)
}

// misreadNodes returns the Nodes that a leader, at its first plan, must take as a sign that its source is wrong.
func (h *history) misreadNodes(c *controller) map[types.UID]bool {
	shown := c.started.Add(-lagBound)
	misread := map[types.UID]bool{}
	for _, r := range h.podRoutes() {
		node := c.view.of(r.to)
		if node != nil && c.markedReady[node.UID] && !slices.Contains(node.PodCIDRs, r.cidr) &&
			r.table != ec2sim.PublicTable && r.to.runsSince(shown) && h.oracle.written[r.slot].Before(shown) {
			misread[node.UID] = true
		}
	}
	if c.source != fromSpec || len(misread) < 3 || 2*len(misread) <= len(c.markedReady) {
		return nil
	}
	return misread
}
