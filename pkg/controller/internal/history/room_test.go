package history

import (
	"net/netip"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// The property in this file: whatever room there is goes to ready Nodes. The limit is that a Node
// keeps a place that it has, such as one that it got before anybody knew that the table was full.
// RouteQuota is wrong in every history, so that is known only from a refusal, and while a route waits.

// unusedRanges lies in the cluster CIDR, apart from all of podCIDRs.
var unusedRanges = netip.MustParsePrefix("100.97.0.0/16")

// unusedRange returns a range for the next machine that no other has had.
func (h *history) unusedRange() []netip.Prefix {
	address := unusedRanges.Addr().As4()
	address[2] = byte(len(h.machines))
	return []netip.Prefix{netip.PrefixFrom(netip.AddrFrom4(address), 24)}
}

// crowd has more Nodes join a calm cluster than its tables have room for. Places then come free one by one.
func (h *history) crowd() {
	h.say("# a crowd joins")
	h.oracle.crowded = h.now
	clear(h.leader.full)
	h.leaveRoom(h.IntN(3), allTables)
	for range 4 + h.IntN(3) {
		cidrs := h.unusedRange()
		if h.chance(8) {
			// This Node can never be ready, so a place that it got would be lost.
			h.put(oneOf(h, allTables[:3]...), ec2sim.Route{Destination: cidrs[0].String(), Target: "pcx-00000001"})
			h.pass(h.staleness() + h.config.period)
		}
		h.joinWith(cidrs)
		h.pass(oneOf(h, pauses[:4]...))
	}
	h.pass(h.chainAge())

	for range 1 + h.IntN(3) {
		spot := h.pick(func(m *machine) bool { return h.routable(m) && markedReady(m.node.Marks) })
		if spot != nil && h.chance(2) {
			// A spot instance is reclaimed, and a finalizer may keep its Node.
			if h.setState(spot, "terminated"); h.chance(2) {
				h.api.deregister(spot)
			}
		} else {
			for _, id := range allTables {
				h.ec2.quotas[id]++
			}
			h.say("the quotas are %v", h.ec2.quotas)
		}
		h.pass(oneOf(h, 3*time.Second, 50*time.Second))
	}
	h.pass(h.healing())
	if h.api.source == fromCalico {
		h.checkLatecomerWaits()
	}
}

// noteWhoWaits forgets the first refusal of each table that no route waits for any more.
func (c *controller) noteWhoWaits(result *plan.Result) {
	for table, full := range c.full {
		if result != nil && !slices.ContainsFunc(result.Changes, func(change plan.Change) bool { return change.Op == plan.Create && change.Table == table }) {
			c.full[table] = fullness{last: full.last}
		}
	}
}

// checkLatecomerWaits has a Node join that gets its range with its first pod, whose route would find no room.
func (h *history) checkLatecomerWaits() {
	late, w := h.joinWith(nil), h.ec2.Truth()
	h.pass(h.chainAge())
	refused := func(table *ec2sim.Table) bool {
		return slices.ContainsFunc(h.waiting(), func(m *machine) bool { return table.Target(m.cidrs[0].String()) == "" })
	}
	// Before it has its address, it may be judged by the table of either interface.
	if markedReady(late.node.Marks) && refused(w.TableOf(w.Subnet(late.subnet))) && refused(w.TableOf(w.Subnet(w.Instance(late.instance).Subnet))) {
		h.violated("%s is ready, though its table has no room for its first range", late.name)
	}
}

// waiting returns the joining machines that need nothing but a place in each table.
func (h *history) waiting() []*machine {
	return slices.DeleteFunc(slices.Clone(h.machines), func(m *machine) bool {
		// Only the quotas for IPv4 are reckoned with.
		return !h.routable(m) || m.node.Marks.Routes != nodes.Joining || len(m.cidrs) > 1 || m.cidrs[0].Addr().Is6()
	})
}

// anotherLacksRoute reports whether a machine could have used the place that a table has just given away.
// One whose instance EC2 has not shown to the leader yet could not.
func (h *history) anotherLacksRoute(table *ec2sim.Table) bool {
	return slices.ContainsFunc(h.machines, func(m *machine) bool {
		_, shown := h.leader.instanceRead[m.instance]
		return shown && h.routable(m) && table.Target(m.claims(h.api.source)[0].String()) == ""
	})
}

// routable reports whether nothing but a lack of room could keep a machine from its routes.
func (h *history) routable(m *machine) bool {
	cidrs := m.claims(h.api.source)
	return m.state == "running" && !m.liar && len(cidrs) > 0 && !h.contested(m) && !h.obstructed(m, func(*ec2sim.Table) bool { return true })
}

func (h *history) contested(m *machine) bool {
	return slices.ContainsFunc(m.claims(h.api.source), func(cidr netip.Prefix) bool { return h.rivalOf(m, cidr, func(claim) bool { return true }) })
}

// obstructed reports whether a managed table that matches has a route to something else on or inside a machine's ranges.
func (h *history) obstructed(m *machine, match func(*ec2sim.Table) bool) bool {
	return slices.ContainsFunc(h.ec2.Truth().Tables, func(table *ec2sim.Table) bool {
		return isManaged(table) && match(table) && slices.ContainsFunc(table.Routes, func(route ec2sim.Route) bool {
			return h.behind(route.Target) != m && slices.ContainsFunc(m.claims(h.api.source), around(destinationOf(route)))
		})
	})
}

// checkRoomIsUsed judges a cluster that has long been calm, and whose only fault is that tables are full.
func (h *history) checkRoomIsUsed() {
	waiting := h.waiting()
	// spare is the room that is there for the taking. With it, squandered has the scarce places of Nodes that are not ready.
	spare, squandered := map[string]int{}, map[string]int{}
	for id, quota := range h.ec2.quotas {
		if table := h.ec2.Truth().Table(id); isManaged(table) {
			spare[id] = quota - h.ec2.used(table) + h.reclaimable(table) - h.owed(table)
			squandered[id] = spare[id] + h.squandered(table, waiting)
		}
	}
	// With shared set, the Node's own scarce places are part of the room, and so do not count as its own too.
	fits := func(m *machine, room map[string]int, shared bool) bool {
		for id, places := range room {
			has := h.ec2.Truth().Table(id).Target(m.cidrs[0].String()) != "" && (!shared || !h.oracle.scarce[slot{id, m.cidrs[0]}])
			if places < 0 || places == 0 && !has {
				return false
			}
		}
		return true
	}

	if i := slices.IndexFunc(waiting, func(m *machine) bool { return fits(m, spare, false) }); i >= 0 {
		h.violated("%s waits, though there is room for it: %v", waiting[i].name, spare)
	}
	// The manual does not say which Node is first. If any of them would fit, then so would the first.
	if len(waiting) > 0 && !slices.ContainsFunc(waiting, func(m *machine) bool { return !fits(m, squandered, true) }) {
		h.violated("places that would make a Node ready went to Nodes that are not: %v", squandered)
	}
}

// reclaimable counts the routes that must give way in a full table: those of terminated instances, and unclaimed ones.
func (h *history) reclaimable(table *ec2sim.Table) (count int) {
	for _, route := range table.Routes {
		m, cidr := h.behind(route.Target), destinationOf(route)
		if m == nil || m.liar || !h.ec2.takesRoom(route) || h.rivalOf(m, cidr, func(claim) bool { return true }) {
			continue
		}
		claimed := slices.Contains(m.claims(h.api.source), cidr)
		if claimed && m.state == "terminated" || !claimed && h.surelyOurs(slot{table.ID, cidr}) && !h.mayBeMisread(m) {
			count++
		}
	}
	return count
}

// owed counts the routes that a table lacks for the Nodes in service, which get the room first.
func (h *history) owed(table *ec2sim.Table) (count int) {
	for _, m := range h.machines {
		for _, cidr := range m.claims(h.api.source) {
			inService := m.node.Marks.Routes != nodes.Joining && !m.liar && m.state != "terminated"
			if inService && h.behind(table.Target(cidr.String())) != m {
				count++
			}
		}
	}
	return count
}

// squandered counts a table's scarce places that went to waiting Nodes, or to Nodes whose own table has another's route in their place.
func (h *history) squandered(table *ec2sim.Table, waiting []*machine) (count int) {
	w := h.ec2.Truth()
	for _, route := range table.Routes {
		m := h.behind(route.Target)
		if m == nil || !h.oracle.scarce[slot{table.ID, destinationOf(route)}] || !registered(m) || m.node.Marks.Routes != nodes.Joining {
			continue
		}
		if slices.Contains(waiting, m) || h.obstructed(m, func(t *ec2sim.Table) bool { return t == w.TableOf(w.Subnet(m.subnet)) }) {
			count++
		}
	}
	return count
}
