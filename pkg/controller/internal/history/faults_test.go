package history

import (
	"strings"
	"time"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// The actions in this file befall the route tables, the two APIs and the controller.

func (h *history) addForeign() {
	route := ec2sim.Route{Destination: oneOf(h, "100.96.0.0/24", "100.96.1.128/25", "100.96.9.0/24", "100.64.0.0/10", "172.16.0.0/12"), Target: "pcx-00000001"}
	outsider := func(tags ec2sim.Tags, state string) {
		h.ec2.Update(func(w *ec2sim.World) {
			instance := w.Launch(ec2sim.PublicSubnet, tags)
			instance.State, route.Target = state, instance.Primary().ID
		})
	}
	switch h.IntN(5) {
	case 0:
		route.Target, route.State = "tgw-00000001", "blackhole"
	case 1:
		outsider(ec2sim.ClusterTags("other"), "running")
	case 2:
		outsider(nil, "running")
	case 3:
		// With this quirk, it could not be told from a route whose instance is gone.
		if !h.ec2.quirks.StoppedLosesID {
			outsider(ec2sim.ClusterTags("other"), "stopped")
		}
	default:
		// An appliance whose interface is detached. In a range that is for pods alone, its route would be ours.
		if !strings.HasPrefix(route.Destination, "100.96.") {
			route.Target = "eni-dead"
		}
	}
	h.put(oneOf(h, allTables...), route)
}

// put adds a foreign route. EC2's deletes are unconditional, so nothing can protect one that
// takes the place of one of ours, behind our back, sooner than a read can show it.
func (h *history) put(table string, route ec2sim.Route) {
	if h.ec2.Truth().Table(table).Target(route.Destination) != "" || h.now.Sub(h.oracle.wiped[table]) < h.staleness() {
		return
	}
	h.say("%s gets the foreign route %v", table, route)
	h.ec2.Update(func(w *ec2sim.World) { w.Table(table).Routes = append(w.Table(table).Routes, route) })
}

func (h *history) wipe() {
	table := oneOf(h, allTables...)
	h.say("%s is wiped", table)
	h.oracle.wiped[table], h.oracle.lastWipe = h.now, h.now
	h.ec2.Update(func(w *ec2sim.World) { w.Table(table).Wipe() })
}

func isManaged(t *ec2sim.Table) bool { return t.Tags["kubernetes.io/cluster/"+ec2sim.ClusterID] != "" }

func (h *history) retag() {
	h.oracle.retagged = h.now
	h.ec2.Update(func(w *ec2sim.World) {
		if table := w.Table(ec2sim.PublicTable); isManaged(table) {
			table.Tags = nil
		} else {
			table.Tags = ec2sim.ClusterTags(ec2sim.ClusterID)
		}
	})
}

// fill leaves one table, or all of them, with little room or none.
func (h *history) fill() {
	tables := allTables
	if !h.chance(3) {
		tables = []string{oneOf(h, allTables...)}
	}
	h.leaveRoom(h.IntN(4)-1, tables)
}

func (h *history) leaveRoom(room int, tables []string) {
	for _, id := range tables {
		h.ec2.quotas[id] = max(1, h.ec2.used(h.ec2.Truth().Table(id))+room)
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
		h.ec2.deny(table)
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
	kind := oneOf(h, "down", "flaky", "stuck watch", "stuck ranges", "no CRDs", "forbidden ranges")
	if h.config.fork {
		return // It does not list the Nodes, and so promises nothing about a cache that is behind.
	}
	until := h.now.Add(oneOf(h, 5*time.Second, 5*time.Second, 70*time.Second, 70*time.Second, forEver))
	h.say("%s", kind)
	switch kind {
	case "down":
		h.api.down = true
	case "flaky":
		h.api.flaky = true
	case "stuck watch":
		h.leader.nodesArrive = latest(h.leader.nodesArrive, until)
	case "stuck ranges":
		h.leader.rangesArrive = latest(h.leader.rangesArrive, until)
	case "no CRDs":
		h.api.noCRDs = true
		h.api.rangesChanged()
	case "forbidden ranges":
		h.api.rangesForbidden = true
		h.api.rangesChanged()
	}
}

func (h *history) mend() {
	h.mendAllButQuotas()
	clear(h.ec2.quotas)
}

func (h *history) mendAllButQuotas() {
	h.ec2.mend()
	h.api.down, h.api.flaky, h.api.noCRDs, h.api.rangesForbidden = false, false, false, false
	h.api.rangesChanged()
}

// reconfigure is an upgrade that changes a setting, loses one, or corrects it.
func (h *history) reconfigure() {
	switch c := &h.config; {
	case c.fork:
		c.wide = !c.wide
	case c.source != h.api.source:
		c.source = h.api.source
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
	h.pass(oneOf(h, 0, 15*time.Second, removalDelay+15*time.Second))
}

// pauseLeader stops the leader past its lease, and another takes over.
func (h *history) pauseLeader() {
	if h.config.fork {
		return // It knows nothing of the lease.
	}
	old := h.leader
	old.leaseEnds, old.pausedUntil = h.now.Add(renewDeadline), h.now.Add(20*time.Second+h.upTo(40*time.Second))
	if h.chance(3) {
		h.wakeToFreeLease(old)
		return
	}
	// It resumes for a while beside its successor, with its old cache, and hears nothing more from the API server.
	h.after(old.pausedUntil.Sub(h.now)+renewDeadline, func() { old.dead = true })
	h.pass(15 * time.Second)
	h.elect()
}

// wakeToFreeLease has a paused leader lead again, just after its successor has written and ended.
func (h *history) wakeToFreeLease(old *controller) {
	h.sleeper, old.pausedUntil = old, old.pausedUntil.Add(15*time.Second)
	h.pass(15 * time.Second)
	h.elect()
	h.pass(old.pausedUntil.Sub(h.now) - 4*time.Second)
	oneOf(h, h.handOver, h.handOver, h.join, h.leave)()
	h.pass(old.pausedUntil.Sub(h.now) - time.Second)
	h.leader.dead = true
	h.pass(time.Second - time.Millisecond)
	h.say("the paused leader has the lease again")
	h.leader, h.sleeper, old.leaseEnds = old, nil, time.Time{}
	old.term = newTerm(old.pausedUntil)
	h.pass(time.Millisecond)
}
