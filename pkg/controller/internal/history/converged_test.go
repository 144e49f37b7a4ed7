package history

import (
	"net/netip"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// checkConverged judges the end of a history, when every fault has long been mended, and the source is the right one.
func (h *history) checkConverged() {
	routes := h.podRoutes()
	routed := map[netip.Prefix]*machine{}
	for _, m := range h.machines {
		for _, cidr := range m.claims(h.api.source) {
			if !m.liar && m.state == "running" {
				routed[cidr] = h.checkRouted(m, cidr, routes)
			}
		}
	}
	h.checkNothingStale(routes, routed)
	for _, m := range h.machines {
		if registered(m) {
			h.checkMarks(m, routes, routed)
		}
	}
	for _, reason := range []plan.Reason{plan.ReadFailed, plan.Throttled, plan.RouteWriteDenied, plan.RouteTableFull, plan.NodeUpdateFailed} {
		if h.holds(reason) {
			h.violated("%s outlasts its fault: %v", reason, h.leader.status.Findings)
		}
	}
}

func (h *history) holds(reason plan.Reason) bool {
	return slices.ContainsFunc(h.leader.status.Findings, func(f plan.Finding) bool { return f.Reason == reason })
}

// claimants returns the machines that truly claim a range.
func (h *history) claimants(cidr netip.Prefix) []*machine {
	return slices.DeleteFunc(slices.Clone(h.machines), func(m *machine) bool { return m.liar || !slices.Contains(m.claims(h.api.source), cidr) })
}

// rivalOf reports whether a machine other than m truly has a claim that overlaps a range, and matches.
func (h *history) rivalOf(m *machine, cidr netip.Prefix, match func(claim) bool) bool {
	return slices.ContainsFunc(h.machines, func(other *machine) bool {
		return other != m && !other.liar && slices.ContainsFunc(other.claims(h.api.source), func(its netip.Prefix) bool {
			return its.Overlaps(cidr) && match(claim{other, its})
		})
	})
}

// surelyOurs reports whether the leader must know a pod route for ours. In a wide range
// it does so only if it has seen the claim, and the route's table has been managed ever since.
func (h *history) surelyOurs(at slot) bool {
	knownSince := h.leader.started.Add(lagBound)
	if at.table == ec2sim.PublicTable {
		knownSince = latest(knownSince, h.oracle.retagged)
	}
	return !h.leader.wide || at.cidr.Addr().Is6() || h.oracle.written[at].After(knownSince)
}

// mayBeMisread reports whether a machine's routes may be kept as a sign that the source is wrong.
func (h *history) mayBeMisread(m *machine) bool {
	c := h.leader
	return c.source == fromSpec && len(c.markedReady) >= 3 && registered(m) && c.markedReady[m.node.UID] && m.mayCarry() && h.holds(plan.RemovalPaused)
}

// mayLookLikeAnotherCluster reports whether so many instances have routes and no Node that removals may pause.
func (h *history) mayLookLikeAnotherCluster(routes []podRoute) bool {
	bereft, vouched := 0, 0
	for _, m := range h.machines {
		switch hasRoute := slices.ContainsFunc(routes, func(r podRoute) bool { return r.to == m && r.managed }); {
		case !m.liar && m.state == "running" && len(m.claims(h.api.source)) > 0 && !h.contested(m):
			vouched++
		case m.mayCarry() && hasRoute:
			bereft++
		}
	}
	return h.holds(plan.RemovalPaused) && (vouched == 0 || bereft >= 3 && bereft > vouched)
}

func (h *history) checkNothingStale(routes []podRoute, routed map[netip.Prefix]*machine) {
	for _, r := range routes {
		m := r.to
		if !r.managed || len(h.claimants(r.cidr)) > 0 || !h.surelyOurs(r.slot) || h.mayBeMisread(m) {
			continue
		}
		nested := h.rivalOf(m, r.cidr, func(c claim) bool { return around(r.cidr)(c.cidr) && routed[c.cidr] == c.machine })
		rangeless := registered(m) && len(m.claims(h.api.source)) == 0
		reported := slices.ContainsFunc(h.leader.status.Findings, func(f plan.Finding) bool { return slices.Contains(f.Nodes, m.name) })
		switch {
		case nested:
			h.violated("the stale route %s to %s still takes part of a Node's range in %s", r.cidr, m.name, r.table)
		case !m.mayCarry(), !rangeless && !h.mayLookLikeAnotherCluster(routes) && !slices.ContainsFunc(h.machines, h.mayBeMisread):
			h.violated("the stale route %s to %s is still in %s", r.cidr, m.name, r.table)
		case rangeless && m.state == "running" && !reported && !h.holds(plan.RemovalPaused):
			h.violated("%s has routes and no range, and nothing says so", m.name)
		}
	}
}

// checkRouted returns the machine that every managed table leads a running machine's range to, or nil if there is good reason for none.
func (h *history) checkRouted(claimant *machine, cidr netip.Prefix, routes []podRoute) (winner *machine) {
	w := h.ec2.Truth()
	// A narrower or wider claim may have won.
	if h.rivalOf(nil, cidr, func(c claim) bool {
		return c.cidr != cidr && c.machine != claimant && c.state == "running" &&
			slices.ContainsFunc(routes, func(r podRoute) bool { return r.cidr == c.cidr && r.managed })
	}) {
		return nil
	}
	claimants := h.claimants(cidr)
	// An instance that is on its way up or down may hold the range, and be refused as a target.
	mayBeRefused := h.ec2.quirks.StoppedTargetFails && slices.ContainsFunc(claimants, func(m *machine) bool { return m.state != "running" })
	complete := true
	for _, table := range w.Tables {
		target := table.Target(cidr.String())
		switch m := h.behind(target); {
		case !isManaged(table):
		case target != "" && m == nil, mayBeRefused && !slices.Contains(claimants, m), mayBeRefused && m.state != "running",
			m != nil && !slices.Contains(claimants, m) && h.mayBeMisread(m):
			complete = false
		case !slices.Contains(claimants, m) || target != m.eni:
			h.violated("%s routes %s to %q, which is no claimant's", table.ID, cidr, target)
		case !m.mayCarry():
			h.violated("%s routes %s to %s, which is %s", table.ID, cidr, m.name, m.state)
		case winner != nil && winner != m && !mayBeRefused:
			h.violated("%s is split between %s and %s", cidr, winner.name, m.name)
		default:
			winner = m
		}
	}
	if winner == nil || !complete {
		return nil
	}
	if _, eni := w.Attached(winner.eni); eni.SourceDestCheck {
		h.violated("the check of %s is still on", winner.name)
	}
	return winner
}

func (h *history) checkMarks(m *machine, routes []podRoute, routed map[netip.Prefix]*machine) {
	marks, cidrs, c := m.node.Marks, m.claims(h.api.source), h.leader
	shadowed := slices.ContainsFunc(routes, func(r podRoute) bool {
		return r.managed && r.to != m && slices.ContainsFunc(cidrs, around(r.cidr))
	})
	complete := m.state == "running" && !m.liar && (len(cidrs) > 0 || h.api.source == fromCalico) && !shadowed &&
		!slices.ContainsFunc(cidrs, func(cidr netip.Prefix) bool { return routed[cidr] != m })
	switch ready := markedReady(marks); {
	case complete && !ready:
		h.violated("%s has its routes, and is not ready: %+v", m.name, marks)
	case c.fork:
	case ready && !takesPods(marks) && (c.holdNodes || marks.Tainted || marks.Network == nodes.Held):
		h.violated("%s is ready, and still takes no pods: %+v", m.name, marks)
	case marks.Routes == nodes.RoutesAbsent:
		h.violated("%s is not ready, and does not say so", m.name)
	case marks.Network == nodes.Held && (!c.holdNodes || len(cidrs) == 0 && h.api.source != fromCalico):
		h.violated("%s is still held, though holds are off or it has no range", m.name)
	case marks.Routes == nodes.Joining && takesPods(marks) && c.holdNodes && len(cidrs) > 0 && !h.holds(plan.ConditionContested):
		h.violated("%s is joining and not held, and nothing says so: %+v", m.name, marks)
	}
}

func takesPods(marks nodes.Marks) bool {
	return !marks.Tainted && marks.Network != nodes.Held && marks.Network != nodes.OthersTrue
}
