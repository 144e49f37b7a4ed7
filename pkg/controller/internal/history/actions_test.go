package history

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// actions are what can happen. One that is listed twice happens twice as often.
var actions = []struct {
	name string
	do   func(*history)
}{
	{"join", (*history).join}, {"join", (*history).join}, {"join", (*history).join},
	{"leave", (*history).leave}, {"come back", (*history).comeBack}, {"come back unseen", (*history).comeBackUnseen},
	{"hand over", (*history).handOver}, {"lose all Nodes", (*history).loseNodes}, {"rebuild", (*history).rebuild},
	{"instance state", (*history).changeState}, {"attach", (*history).attach}, {"liar", (*history).liar},
	{"ranges", (*history).changeRanges}, {"ranges", (*history).changeRanges}, {"CNI objects", (*history).toggleObjects},
	{"marks", (*history).changeMarks},
	{"foreign route", (*history).addForeign}, {"wipe", (*history).wipe}, {"retag", (*history).retag}, {"fill", (*history).fill},
	{"break EC2", (*history).breakEC2}, {"break the API", (*history).breakAPI}, {"mend", (*history).mend}, {"mend", (*history).mend},
	{"restart", (*history).restart}, {"reconfigure", (*history).reconfigure}, {"pause the leader", (*history).pauseLeader},
}

func prefixes(cidrs ...string) []netip.Prefix {
	var parsed []netip.Prefix
	for _, cidr := range cidrs {
		parsed = append(parsed, netip.MustParsePrefix(cidr))
	}
	return parsed
}

var (
	// There are few ranges, so that they are reused and contested often.
	podCIDRs = [][]netip.Prefix{
		prefixes("100.96.0.0/24"), prefixes("100.96.1.0/24"), prefixes("100.96.2.0/24", "fd00:96:0:2::/64"), prefixes("fd00:96:0:3::/64", "100.96.3.0/24"),
		prefixes("100.96.4.0/24"), prefixes("100.96.5.0/24"), nil,
		// These lie inside the others, or around them, as after a change of the block size.
		prefixes("100.96.0.64/26"), prefixes("100.96.4.0/26"), prefixes("100.96.4.0/23"),
	}
	subnets   = []string{ec2sim.SubnetA, ec2sim.SubnetB, ec2sim.SubnetC}
	allTables = []string{ec2sim.TableA, ec2sim.TableB, ec2sim.TableC, ec2sim.PublicTable}
)

// pick returns a machine that matches and is no liar, or nil.
func (h *history) pick(match func(*machine) bool) *machine {
	choices := slices.DeleteFunc(slices.Clone(h.machines), func(m *machine) bool { return m.liar || !match(m) })
	if len(choices) == 0 {
		return nil
	}
	return oneOf(h, choices...)
}

func registered(m *machine) bool { return m.node != nil }

func (h *history) launch(name string, tags ec2sim.Tags, cidrs []netip.Prefix) *machine {
	m := &machine{name: name, subnet: oneOf(h, subnets...), state: "running", cidrs: cidrs}
	if h.api.allocatesSpec {
		m.unusedSpec = prefixes(fmt.Sprintf("100.96.%d.0/24", (len(h.machines)+1)%8))
	}
	h.ec2.Update(func(w *ec2sim.World) {
		instance := w.Launch(m.subnet, tags)
		m.instance, m.eni = instance.ID, instance.Primary().ID
		if !h.ec2.restrictedIAM && h.chance(5) {
			m.subnet = oneOf(h, subnets...)
			m.eni = w.AttachIn(instance, m.subnet)
		}
		_, eni := w.Attached(m.eni)
		m.address = netip.MustParseAddr(eni.Address)
	})
	h.machines = append(h.machines, m)
	return m
}

func (h *history) newName() string { return fmt.Sprint("node-", len(h.machines)) }

func (h *history) join() { h.joinWith(oneOf(h, podCIDRs...)) }

func (h *history) joinWith(cidrs []netip.Prefix) *machine {
	m := h.launch(h.newName(), ec2sim.ClusterTags(ec2sim.ClusterID), cidrs)
	h.api.register(m)
	return m
}

func (h *history) leave() {
	if m := h.pick(registered); m != nil {
		h.api.deregister(m)
	}
}

// loseNodes is an API server that has been restored from an early backup.
func (h *history) loseNodes() {
	for _, m := range h.machines {
		if registered(m) && !h.chance(6) {
			h.api.deregister(m)
		}
	}
}

// rebuild makes a new cluster on the same instances, whose Nodes get each other's ranges.
func (h *history) rebuild() {
	rebuilt := slices.DeleteFunc(slices.Clone(h.machines), func(m *machine) bool { return m.liar || !registered(m) || m.state != "running" })
	if h.chance(2) {
		return // It undoes much of what the history has built up.
	}
	for _, m := range rebuilt {
		h.api.deregister(m)
	}
	for i := 1; i < len(rebuilt); i++ {
		rebuilt[i-1].cidrs, rebuilt[i].cidrs = rebuilt[i].cidrs, rebuilt[i-1].cidrs
	}
	for _, m := range rebuilt {
		h.api.register(m)
	}
	if h.chance(2) {
		h.restart()
	}
}

func (h *history) comeBack() {
	nameIsFree := func(m *machine) bool {
		return !slices.ContainsFunc(h.machines, func(other *machine) bool { return other.name == m.name && registered(other) })
	}
	if m := h.pick(func(m *machine) bool { return m.state == "running" && nameIsFree(m) }); m != nil {
		h.api.register(m)
	}
}

// comeBackUnseen has a Node register again while the watch is stuck, for longer than the RemovalDelay.
func (h *history) comeBackUnseen() {
	m := h.pick(func(m *machine) bool { return registered(m) && m.state == "running" })
	if m == nil || h.config.fork {
		return
	}
	h.api.deregister(m)
	h.pass(time.Second)
	h.leader.nodesArrive = latest(h.leader.nodesArrive, h.now.Add(2*removalDelay))
	h.api.register(m)
	h.pass(oneOf(h, time.Second, 2*removalDelay))
}

// handOver is a rolling update: the ranges, and perhaps the name, are reused while the old routes are being removed.
func (h *history) handOver() {
	m := h.pick(registered)
	if m == nil {
		return
	}
	if !h.chance(3) {
		h.setState(m, "terminated")
	}
	h.api.deregister(m)
	h.pass(oneOf(h, pauses[:5]...))
	cidrs := m.cidrs
	if h.chance(4) {
		cidrs = resized(cidrs)
	}
	h.api.register(h.launch(oneOf(h, m.name, h.newName()), ec2sim.ClusterTags(ec2sim.ClusterID), cidrs))
}

// resized returns a range inside or around the first of some, if there is one.
func resized(cidrs []netip.Prefix) []netip.Prefix {
	for _, other := range podCIDRs {
		if len(cidrs) > 0 && len(other) > 0 && other[0] != cidrs[0] && other[0].Overlaps(cidrs[0]) {
			return other
		}
	}
	return cidrs
}

func (h *history) changeState() {
	next := map[string][]string{
		"running": {"stopping", "stopped", "shutting-down", "terminated"}, "stopping": {"stopped"},
		"stopped": {"pending", "running", "terminated"}, "pending": {"running"}, "shutting-down": {"terminated"},
	}
	if m := h.pick(func(m *machine) bool { return m.state != "terminated" }); m != nil {
		h.setState(m, oneOf(h, next[m.state]...))
	}
}

func (h *history) setState(m *machine, state string) {
	h.say("%s is %s", m.instance, state)
	m.state, m.stateChanged = state, h.now
	h.ec2.Update(func(w *ec2sim.World) { w.Instance(m.instance).State = state })
}

// attach gives an instance one more interface, and turns its check on again.
func (h *history) attach() {
	m := h.pick(func(m *machine) bool { return m.state == "running" })
	if m == nil || h.ec2.restrictedIAM {
		return
	}
	h.say("the check of %s is on", m.eni)
	m.checkTurnedOn = h.now
	h.ec2.Update(func(w *ec2sim.World) {
		w.Attach(w.Instance(m.instance))
		_, eni := w.Attached(m.eni)
		eni.SourceDestCheck = true
	})
}

// liar registers, perhaps only briefly, a Node that must get no write and make no route ours.
func (h *history) liar() {
	cidr, tags := oneOf(h, "0.0.0.0/1", "198.51.100.0/24", "10.0.64.0/19"), oneOf(h, ec2sim.ClusterTags(ec2sim.ClusterID), nil)
	if h.chance(3) {
		cidr, tags = "100.96.0.0/24", ec2sim.ClusterTags("other")
	}
	m := h.launch(h.newName(), tags, prefixes(cidr))
	m.liar, m.unusedSpec = true, m.cidrs
	// Under Calico a Node is admitted until its block is seen, so one that is no appliance has to do.
	if tags == nil && h.api.source != fromCalico {
		h.put(oneOf(h, allTables...), ec2sim.Route{Destination: "100.120.0.0/16", Target: m.eni})
	}
	h.api.register(m)
	if h.chance(2) {
		h.pass(2 * time.Second)
		h.api.deregister(m)
	}
}

// changeRanges has a CNI take a range from a Node, give it one, or move one between two.
func (h *history) changeRanges() {
	if h.api.source == fromSpec {
		return
	}
	cidr := oneOf(h, slices.Concat(podCIDRs...)...)
	if from := h.pick(func(m *machine) bool { return registered(m) && len(m.cidrs) > 0 }); from != nil && !h.chance(3) {
		cidr = oneOf(h, from.cidrs...)
		h.setRanges(from, slices.DeleteFunc(slices.Clone(from.cidrs), func(c netip.Prefix) bool { return c == cidr }))
	}
	if to := h.pick(func(m *machine) bool { return registered(m) && !slices.ContainsFunc(m.cidrs, cidr.Overlaps) }); to != nil && !h.chance(3) {
		h.setRanges(to, append(slices.Clone(to.cidrs), cidr))
	}
}

func (h *history) setRanges(m *machine, cidrs []netip.Prefix) {
	h.say("%s has %v", m.name, cidrs)
	m.cidrs, m.claimedSince = cidrs, h.now
	h.api.rangesChanged()
}

// toggleObjects deletes the CNI's objects of one Node or of many, or brings them back. The pods run on.
func (h *history) toggleObjects() {
	if h.api.source == fromSpec {
		return
	}
	lost := !h.chance(3)
	for range oneOf(h, 1, 1, 4) {
		if m := h.pick(func(m *machine) bool { return registered(m) && m.objectLost != lost }); m != nil {
			h.say("the object of %s is lost: %t", m.name, lost)
			m.objectLost, m.claimedSince = lost, h.now
		}
	}
	h.api.rangesChanged()
}

// changeMarks is calico-node, which marks its Node as it stops or starts, or something that puts the startup taint back.
func (h *history) changeMarks() {
	m := h.pick(registered)
	if m == nil || h.config.fork {
		return
	}
	if marks := &m.node.Marks; marks.Routes == nodes.Ready && h.chance(4) {
		marks.Tainted = true
	} else {
		marks.Network = oneOf(h, nodes.OthersTrue, nodes.OthersFalse)
	}
	h.say("%s is marked %+v", m.name, m.node.Marks)
	h.api.updated(m)
}
