package history

import (
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// The actions in this file happen to the route tables, the two APIs and the controller.

const otherCluster = "other"

func (h *history) addForeignRoute() {
	route := ec2sim.Route{Destination: oneOf(h, "100.96.0.0/24", "100.96.1.128/25", "100.96.9.0/24", "100.64.0.0/10", "172.16.0.0/12"), Target: "pcx-00000001"}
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
		toInstance(ec2sim.ClusterTags(otherCluster), "running")
	case 2:
		toInstance(nil, "running")
	case 3:
		toInstance(ec2sim.ClusterTags(otherCluster), "stopped")
	case 4:
		route.Target = "eni-detached"
	default:
	}
	h.putForeignRoute(route)
}

func (h *history) putForeignRoute(route ec2sim.Route) {
	table := oneOf(h, allTables...)
	if h.ec2.Truth().Table(table).Target(route.Destination) == "" && !h.swapsARoute(table) && !h.hidesItsOwner(route) {
		h.say("%s gets the foreign route %v", table, route)
		h.ec2.changeTable(table, func(t *ec2sim.Table) { t.Routes = append(t.Routes, route) })
	}
}

func (h *history) wipe() {
	table := oneOf(h, allTables...)
	h.say("%s is wiped", table)
	h.ec2.wiped[table] = h.now
	h.ec2.changeTable(table, (*ec2sim.Table).Wipe)
}

func managed(t *ec2sim.Table) bool { return t.Tags["kubernetes.io/cluster/"+ec2sim.ClusterID] != "" }

func (h *history) retag() {
	h.ec2.changeTable(ec2sim.PublicTable, func(t *ec2sim.Table) {
		if managed(t) {
			t.Tags = nil
		} else {
			t.Tags = ec2sim.ClusterTags(ec2sim.ClusterID)
		}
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

func (h *history) breakEC2() {
	table := oneOf(h, allTables...)
	kind := oneOf(h, "errors", "hangs", "denied", "impaired", "expired", "throttled")
	h.say("%s: %s", kind, table)
	switch kind {
	case "errors":
		h.ec2.faults = []ec2sim.Fault{ec2sim.FailBefore, ec2sim.FailAfter, ec2sim.FailAfter}
	case "hangs":
		h.ec2.faults = []ec2sim.Fault{ec2sim.Hang, ec2sim.HangAfter}
	case "denied":
		h.ec2.deniedTable = table
	case "impaired":
		h.ec2.impairedZone = ec2sim.Region + table[len(table)-1:]
	case "expired":
		h.ec2.expired = true
	case "throttled":
		// Another caller in the account empties a bucket.
		call := ec2sim.Call{Action: oneOf(h, "CreateRoute", "DeleteRoute", "DescribeRouteTables")}
		for empty := false; !empty; {
			empty = h.ec2.Throttles(call)
		}
	}
}

func (h *history) breakAPI() {
	kind := oneOf(h, "down", "flaky", "pod lists fail", "late Nodes", "late ranges", "stopped watch", "no CRDs", "forbidden ranges")
	until := h.now.Add(oneOf(h, 5*time.Second, 70*time.Second))
	h.say("%s", kind)
	switch c := h.leader; kind {
	case "down":
		h.api.down = true
	case "flaky":
		h.api.flaky = true
	case "pod lists fail":
		h.api.podListsFail = true
	case "late Nodes":
		c.nodesArrive = later(c.nodesArrive, until)
	case "late ranges":
		c.rangesArrive = later(c.rangesArrive, until)
	case "stopped watch":
		c.nodesArrive = h.now.Add(forEver)
	case "no CRDs":
		h.api.noCRDs = true
	case "forbidden ranges":
		h.api.rangesForbidden = true
	}
	h.api.rangesChanged()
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
		if h.sharesARange(m) {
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
	case c.source == fromSpec && h.chance(4):
		c.source = fromCilium
	case h.chance(2):
		c.holdNodes = !c.holdNodes
	default:
		c.wide = !c.wide
	}
	h.restart()
	h.wait(oneOf(h, 0, 15*time.Second, removalDelay+15*time.Second))
}

// correctSource is an operator who corrects PodCIDRSource, or a leader that finds the CNI as it runs, as it does with auto.
func (h *history) correctSource() {
	h.config.source = h.api.source
	if h.leader.source == fromSpec && h.chance(2) {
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
