package history

import (
	"net/netip"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// The actions in this file happen to the route tables, the two APIs and the controller.

// addForeignRoute is somebody who adds a route, in the place of ours if need be.
func (h *history) addForeignRoute() {
	route := ec2sim.Route{Destination: oneOf(h, "100.96.0.0/24", "100.96.1.0/24", "100.96.1.128/25", "100.96.9.0/24", "100.64.0.0/10", "172.16.0.0/12"), Target: "pcx-00000001"}
	toInstance := func(tags ec2sim.Tags, state string) {
		h.ec2.Update(func(w *ec2sim.World) {
			instance := w.Launch(ec2sim.PublicSubnet, tags)
			instance.State, route.Target = state, instance.Primary().ID
		})
	}
	switch h.IntN(6) {
	case 0:
		route.Target, route.State = "tgw-00000001", "blackhole"
	case 1:
		toInstance(ec2sim.ClusterTags("other"), "running")
	case 2:
		toInstance(nil, "running")
	case 3:
		toInstance(ec2sim.ClusterTags("other"), "stopped")
	case 4:
		route.Target = "eni-detached"
	}
	table := oneOf(h, allTables...)
	if !h.hidesItsOwner(route) {
		h.say("%s gets the foreign route %v", table, route)
		h.ec2.foreignSince[slot{table, destinationOf(route)}] = h.now
		h.ec2.foreignTimes[slot{table, destinationOf(route)}]++
		h.ec2.changeTable(table, func(t *ec2sim.Table) {
			t.Remove(route.Destination)
			t.Routes = append(t.Routes, route)
		})
	}
}

func (h *history) wipe() {
	table := oneOf(h, allTables...)
	h.say("%s is wiped", table)
	h.ec2.changeTable(table, (*ec2sim.Table).Wipe)
}

func managed(t *ec2sim.Table) bool { return t.Tags["kubernetes.io/cluster/"+ec2sim.ClusterID] != "" }

func (h *history) retag() {
	h.ec2.changeTable(ec2sim.PublicTable, func(t *ec2sim.Table) {
		t.Tags = oneOf(h, nil, ec2sim.ClusterTags(ec2sim.ClusterID))
		h.say("%s has the tags %v", t.ID, t.Tags)
	})
}

// fill leaves one table, or all of them, with few free entries or none.
func (h *history) fill() {
	free := h.IntN(4) - 2
	for _, id := range oneOf(h, allTables, []string{oneOf(h, allTables...)}) {
		h.ec2.quotas[id] = max(1, len(h.ec2.Truth().Table(id).Routes)+free)
	}
	h.say("the quotas are %v", h.ec2.quotas)
}

var ec2Breakages = []action{
	{"server errors", func(h *history) { h.ec2.faults = []ec2sim.Fault{ec2sim.FailBefore, ec2sim.FailAfter, ec2sim.FailAfter} }},
	{"requests hang", func(h *history) { h.ec2.faults = []ec2sim.Fault{ec2sim.Hang, ec2sim.HangAfter} }},
	{"a table is denied", func(h *history) { h.ec2.deniedTable = oneOf(h, allTables...) }},
	{"a zone is impaired", func(h *history) { h.ec2.impairedZone = ec2sim.Region + oneOf(h, "a", "b", "c") }},
	{"the credentials expire", func(h *history) { h.ec2.expired = true }},
	{"another caller empties a token bucket", func(h *history) {
		call := ec2sim.Call{Action: oneOf(h, "CreateRoute", "DeleteRoute", "DescribeRouteTables")}
		for empty := false; !empty; {
			empty = h.ec2.Throttles(call)
		}
	}},
}

var apiBreakages = []action{
	{"it is down", func(h *history) { h.api.down = true }},
	{"it is flaky", func(h *history) { h.api.flaky = true }},
	{"lists of pods fail", func(h *history) { h.api.podListsFail = true }},
	{"the watch of Nodes is late", func(h *history) { h.stall(&h.leader.nodesArrive) }},
	{"the watch of the CNI's objects is late", func(h *history) { h.stall(&h.leader.rangesArrive) }},
	{"the watch of Nodes stops", func(h *history) { h.leader.nodesArrive = h.now.Add(forEver) }},
	{"the CNI's CRDs are gone", func(h *history) { h.api.noCRDs = true }},
	{"the CNI's objects are forbidden", func(h *history) { h.api.rangesForbidden = true }},
}

func (h *history) stall(watch *time.Time) {
	*watch = backoff.Later(*watch, h.now.Add(oneOf(h, 5*time.Second, 2*removalDelay)))
}

func (h *history) endFailures() {
	h.ec2.ec2Failures, h.api.apiFailures = ec2Failures{}, apiFailures{}
	clear(h.ec2.quotas)
	h.api.rangesChanged()
}

// removeObstacles is an operator who removes whatever rightly keeps a Node from its routes:
// others' routes, a second Node with the same range, and pods outside their Node's ranges.
func (h *history) removeObstacles() {
	h.say("# the obstacles are removed")
	for _, id := range allTables {
		h.ec2.changeTable(id, func(t *ec2sim.Table) {
			t.Routes = slices.DeleteFunc(t.Routes, func(r ec2sim.Route) bool { return h.foreign(r.Target) })
		})
	}
	for _, m := range h.all(registered) {
		if slices.ContainsFunc(m.podCIDRs(), func(cidr netip.Prefix) bool { return h.anotherNodeHas(cidr, m) }) {
			h.setState(m, "terminated")
			h.api.deregister(m)
		}
		m.pods = slices.DeleteFunc(m.pods, func(p pod) bool { return !overlaps(m.podCIDRs(), single(p.address)) })
	}
}

// reconfigure is an upgrade that changes a setting, gets one wrong, or corrects it.
func (h *history) reconfigure() {
	switch c := &h.config; {
	case c.source != h.api.source:
		h.correctSource()
		return
	case c.source != fromSpec && !h.chance(4):
		c.source = fromSpec
	default:
		c.holdNodes, c.wide = !h.chance(3), h.chance(2)
	}
	h.restart()
	h.wait(oneOf(h, 0, 15*time.Second, removalDelay+15*time.Second))
}

// correctSource is an operator who corrects PodCIDRSource, or a leader that finds the CNI as it runs, as it does with auto.
func (h *history) correctSource() {
	h.config.source = h.api.source
	if h.chance(2) {
		h.say("the leader finds %s", h.api.source)
		h.leader.source = h.api.source
		h.api.rangesChanged()
	} else {
		h.restart()
	}
}

// loseLease ends the leader's renewals, and another takes over. The process may be paused until after that.
func (h *history) loseLease() {
	old := h.leader
	old.leaseEnds, old.pausedUntil = h.now.Add(leaseDuration), h.now.Add(oneOf(h, 0, h.upTo(time.Minute)))
	h.after(2*time.Minute, func() { old.dead = true })
	h.wait(leaseDuration)
	oneOf(h, h.join, h.replace, func() {})()
	h.wait(5 * time.Second)
	h.elect()
}
