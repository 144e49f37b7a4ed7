package history

import (
	"net/netip"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

type action struct {
	name string
	do   func(*history)
}

// actions are what can happen. One that is listed twice happens twice as often.
var actions = []action{
	{"join", (*history).join}, {"join", (*history).join}, {"join", (*history).join}, {"leave", (*history).leave},
	{"leave", (*history).leave}, {"come back", (*history).comeBack}, {"register again", (*history).registerAgain},
	{"replace", (*history).replace}, {"rebuild", (*history).rebuild},
	{"start pods", (*history).startPods}, {"start pods", (*history).startPods}, {"end pods", (*history).endPods},
	{"instance state", (*history).changeState}, {"attach", (*history).attach}, {"marks", (*history).changeMarks},
	{"ranges", (*history).changeRanges}, {"ranges", (*history).changeRanges}, {"CNI objects", (*history).toggleObjects},
	{"foreign route", (*history).addForeignRoute}, {"wipe", (*history).wipe}, {"retag", (*history).retag}, {"fill", (*history).fill},
	{"EC2 fails", func(h *history) { h.doOneOf(ec2Breakages) }}, {"the API server fails", func(h *history) { h.doOneOf(apiBreakages); h.api.rangesChanged() }},
	{"end the failures", (*history).endFailures}, {"end the failures", (*history).endFailures},
	{"restart", (*history).restart}, {"reconfigure", (*history).reconfigure}, {"lose the lease", (*history).loseLease},
}

func (h *history) doOneOf(choices []action) {
	action := oneOf(h, choices...)
	h.say("# %s", action.name)
	action.do(h)
}

func prefixes(cidrs ...string) (parsed []netip.Prefix) {
	for _, cidr := range cidrs {
		parsed = append(parsed, netip.MustParsePrefix(cidr))
	}
	return parsed
}

var (
	// There are few ranges, so that they are often reused, or given to two Nodes at once.
	podCIDRs = [][]netip.Prefix{
		prefixes("100.96.0.0/24"), prefixes("100.96.1.0/24"), prefixes("100.96.2.0/24", "fd00:96:0:2::/64"), prefixes("100.96.4.0/24"),
		prefixes("fd00:96:0:3::/64", "100.96.3.0/24"), prefixes("100.96.5.0/24"), nil,
		// These lie inside the others, or around them, as after a change of the block size.
		prefixes("100.96.0.64/26"), prefixes("100.96.4.0/26"), prefixes("100.96.4.0/23"),
	}
	subnets   = []string{ec2sim.SubnetA, ec2sim.SubnetB, ec2sim.SubnetC}
	allTables = []string{ec2sim.TableA, ec2sim.TableB, ec2sim.TableC, ec2sim.PublicTable}
)

// all returns the machines that match.
func (h *history) all(match func(*machine) bool) []*machine {
	return slices.DeleteFunc(slices.Clone(h.machines), func(m *machine) bool { return !match(m) })
}

// withOne does something to one of the machines that all returns, if there is any.
func (h *history) withOne(match func(*machine) bool, do func(*machine)) {
	if choices := h.all(match); len(choices) > 0 {
		do(oneOf(h, choices...))
	}
}

func (h *history) join() { h.launch(h.newName(), oneOf(h, podCIDRs...)) }

// leave deletes one Node, or most of them, as an API server does that has been restored from an early backup.
func (h *history) leave() {
	for range oneOf(h, 1, 1, len(h.machines)) {
		h.withOne(registered, h.api.deregister)
	}
}

func (h *history) comeBack() {
	h.withOne(func(m *machine) bool { return running(m) && h.nodeNamed(m.name) == nil }, h.registerWithAnyRange)
}

// registerWithAnyRange is a kubelet that restarts. Its CNI goes on as it was, whatever range the new Node gets.
func (h *history) registerWithAnyRange(m *machine) {
	m.assigned = oneOf(h, m.assigned, oneOf(h, podCIDRs...))
	h.api.register(m)
}

// registerAgain deletes a Node and restarts its kubelet. At times the watch shows only the first of the two.
func (h *history) registerAgain() {
	h.withOne(live, func(m *machine) {
		h.api.deregister(m)
		h.wait(oneOf(h, gaps[:6]...))
		if h.chance(3) {
			h.stall(&h.leader.nodesArrive)
		}
		h.registerWithAnyRange(m)
	})
}

// rebuild makes a new cluster on the same instances, whose Nodes get each other's ranges.
func (h *history) rebuild() {
	rebuilt := h.all(live)
	for i, m := range rebuilt {
		h.api.deregister(m)
		m.assigned, rebuilt[i/2].assigned = rebuilt[i/2].assigned, m.assigned
	}
	for _, m := range rebuilt {
		h.api.register(m)
	}
}

// replace is a rolling update: the ranges, and perhaps the name, are reused while the old routes are being removed.
func (h *history) replace() {
	h.withOne(registered, func(m *machine) {
		if h.chance(2) {
			h.setState(m, "terminated")
		}
		h.api.deregister(m)
		h.wait(oneOf(h, gaps[:5]...))
		overlapping := slices.DeleteFunc(slices.Clone(podCIDRs), func(c []netip.Prefix) bool { return len(c) == 0 || !overlaps(m.assigned, c[0]) })
		h.launch(oneOf(h, m.name, h.newName()), oneOf(h, append(overlapping, m.assigned)...))
	})
}

func (h *history) startPods() {
	for _, m := range h.all(func(m *machine) bool { return live(m) && h.chance(2) }) {
		h.startPodOn(m)
	}
}

// endPods ends some of a Node's pods, and may restart its CNI's agent.
func (h *history) endPods() {
	h.withOne(live, func(m *machine) {
		m.pods = m.pods[:h.IntN(1+len(m.pods)/2)]
		m.cniRanges = oneOf(h, m.cniRanges, m.assigned)
		h.say("%s has %d pods left, and its CNI uses %v", m.name, len(m.pods), m.cniRanges)
	})
}

// nextStates holds the states that can follow each. Where there is only one, the instance is on its way there.
var nextStates = map[string][]string{
	"running": {"stopping", "stopped", "shutting-down", "terminated"}, "stopped": {"pending", "running", "terminated"},
	"stopping": {"stopped"}, "pending": {"running"}, "shutting-down": {"terminated"},
}

func (h *history) changeState() {
	h.withOne(func(m *machine) bool { return m.state != "terminated" }, func(m *machine) { h.setState(m, oneOf(h, nextStates[m.state]...)) })
}

// attach turns an instance's source/destination check on again. If our role can cope, it gets one more interface too.
func (h *history) attach() {
	h.withOne(running, func(m *machine) {
		h.say("the source/destination check of %s is on", m.eni)
		m.checkTurnedOn = h.now
		h.ec2.Update(func(w *ec2sim.World) {
			if !h.ec2.upstreamIAM {
				w.Attach(w.Instance(m.instance))
			}
			_, eni := w.Attached(m.eni)
			eni.SourceDestCheck = true
		})
	})
}

// changeRanges has a CNI take a range from a Node, give it one, or move one between two.
func (h *history) changeRanges() {
	if h.api.source == fromSpec {
		h.registerAgain() // Nothing else changes spec.podCIDRs.
		return
	}
	cidr := oneOf(h, slices.Concat(podCIDRs...)...)
	h.withOne(func(m *machine) bool { return registered(m) && len(m.assigned) > 0 && h.chance(2) }, func(from *machine) {
		cidr = oneOf(h, from.assigned...)
		h.say("%s loses %s", from.name, cidr)
		from.assigned = slices.DeleteFunc(slices.Clone(from.assigned), func(c netip.Prefix) bool { return c == cidr })
	})
	h.withOne(func(m *machine) bool {
		return live(m) && !slices.ContainsFunc(m.assigned, cidr.Overlaps) && h.chance(2)
	}, func(to *machine) {
		h.say("%s gets %s", to.name, cidr)
		to.assigned, to.cniRanges = append(slices.Clone(to.assigned), cidr), append(slices.Clone(to.cniRanges), cidr)
	})
	h.api.rangesChanged()
}

// toggleObjects deletes the CNI's objects of some Nodes, or brings them back. The pods run on.
func (h *history) toggleObjects() {
	lost := h.api.source != fromSpec && !h.chance(3)
	for _, m := range h.all(func(m *machine) bool { return registered(m) && (!lost || h.chance(2)) }) {
		h.say("the CNI's object for %s is lost: %t", m.name, lost)
		m.objectLost = lost
	}
	h.api.rangesChanged()
}

// changeMarks is calico-node, which marks its Node as it stops or starts, or something that puts the startup taint back.
func (h *history) changeMarks() {
	h.withOne(registered, func(m *machine) {
		if marks := &m.node.Marks; marks.Routes == nodepatch.Ready && h.chance(4) {
			marks.Tainted = true
		} else {
			marks.Network = oneOf(h, nodepatch.OthersTrue, nodepatch.OthersFalse)
		}
		h.say("%s is marked %+v", m.name, m.node.Marks)
		h.api.announce(*m.node)
	})
}
