package plan

import (
	"cmp"
	"net/netip"
	"slices"
)

// compare sorts the routes of the i-th managed table into the pod CIDRs' cells, their
// conflicts, and the routes that no Node needs.
func (p *planner) compare(i int) {
	table := p.out.Tables[i]
	table.Used, table.working = table.QuotaUsed(), map[netip.Prefix]*Route{}
	p.checkLocalRoute(table)

	for r := range table.Routes {
		route := &table.Routes[r]
		owner, podCIDRs := p.ownerOf(route), p.winners.exact[route.Destination]
		for _, podCIDR := range podCIDRs {
			p.fill(podCIDR, i, route, owner)
		}
		switch {
		case len(podCIDRs) == 0:
			p.noteOtherRoute(i, route, owner)
		case owner == ours && !p.RangesUnknown && !p.carriesTraffic(route) && !slices.ContainsFunc(podCIDRs, p.instanceExists):
			table.unassigned = append(table.unassigned, unassignedRoute{Route: route, lingering: podCIDRs[0].node})
		}
		if !slices.ContainsFunc(podCIDRs, granted) && p.instanceBehind(route) != "" && p.carriesTraffic(route) && p.mayBePodRoute(route) {
			table.working[route.Destination] = route
		}
	}
	p.checkQuota(table)
}

// instanceExists reports whether a pod CIDR's Node may still run pods one day.
func (p *planner) instanceExists(c *CIDRStatus) bool {
	instance := p.Instances[c.node.Instance]
	return !instance.ended() && (instance.State != NotFound || instance.Outdated)
}

// noteOtherRoute records a route in the i-th managed table whose destination no Node has won.
func (p *planner) noteOtherRoute(i int, route *Route, owner owner) {
	table, id := p.out.Tables[i], p.instanceBehind(route)
	// The longest prefix wins, so a narrower route takes part of a Node's traffic.
	inside := p.winners.around(route.Destination, granted)
	if inside != nil && id == inside.node.Instance && (!route.Blackhole || p.leadsTo(route, inside.node)) {
		inside = nil
	}
	if inside != nil {
		inside.Cells[i].Inside = route
	}
	if owner == theirs {
		if inside != nil {
			p.obstruct(inside, table, route)
		}
		return
	}

	assignment := Assignment{route.Destination, id}
	p.out.notes.routes[assignment] = owner == ours && p.nodeInstances[id]
	stillAssigned := p.notRouted[assignment] || p.notRouted[Assignment{Destination: route.Destination}]
	if p.RangesUnknown || stillAssigned && p.carriesTraffic(route) {
		return
	}
	p.out.notes.timers[p.timerOf(route)] = true
	if owner == ours && !p.Instances[id].Outdated {
		table.unassigned = append(table.unassigned, unassignedRoute{Route: route, inside: inside})
	}
}

func hasPodCIDRs(n *NodeStatus) bool { return len(n.PodCIDRs) > 0 }

// fill records a route whose destination is exactly the pod CIDR.
func (p *planner) fill(podCIDR *CIDRStatus, table int, route *Route, owner owner) {
	if podCIDR.Verdict != Granted {
		return
	}
	cell := &podCIDR.Cells[table]
	switch {
	case p.leadsTo(route, podCIDR.node) && (route.Origin == Static || cell.State == Missing):
		cell.State, cell.Route = Correct, route
	case route.Origin != Static:
		// A static route can be created beside it, and wins.
	case owner == ours:
		cell.State, cell.Route = Wrong, route
	case owner == unread:
		cell.State, cell.Route = Unknown, route
	default:
		cell.State, cell.Route = Conflict, route
		p.obstruct(podCIDR, p.out.Tables[table], route)
		if p.consulted[route.Instance] && !route.OtherAccount {
			p.recheck[route.Instance] = true // The cluster's tag would make the route ours.
		}
	}
}

// isFirstGranted reports whether this Node is the one that its pod CIDR is routed for. Two
// Nodes of one instance, as after a rename, may both be granted it.
func (p *planner) isFirstGranted(podCIDR *CIDRStatus) bool {
	return first(p.winners.exact[podCIDR.CIDR], granted) == podCIDR
}

// needsRoutes reports whether pods with addresses from outside the VPC run on the Node, or will.
func (n *NodeStatus) needsRoutes() bool {
	return slices.ContainsFunc(n.CIDRs, granted) || n.OnDemand && n.Admitted && len(n.CIDRs) == 0
}

// route plans the writes that take each Node's traffic to it. They are kept
// together by Node, so that a burst finishes Nodes rather than tables.
func (p *planner) route() {
	if len(p.out.Tables) == 0 {
		return
	}
	checked := map[string]bool{}
	for _, node := range p.out.Nodes {
		base := Change{Node: node.Name, Instance: node.Instance, Interface: node.Interface.ID, Running: p.Instances[node.Instance].State == Running, Priority: Joining}
		if node.InService {
			base.Priority = Repair
		}
		for _, podCIDR := range node.CIDRs {
			if p.isFirstGranted(podCIDR) {
				p.routeCIDR(podCIDR, base)
			}
		}
		if node.Interface.SourceDestCheck && !checked[node.Interface.ID] && node.needsRoutes() {
			checked[node.Interface.ID] = true
			base.Op, base.Reason = DisableCheck, "the source/destination check drops pod traffic"
			p.out.Changes = append(p.out.Changes, base)
		}
	}
}

func (p *planner) routeCIDR(podCIDR *CIDRStatus, base Change) {
	for i, cell := range podCIDR.Cells {
		table := p.out.Tables[i]
		delivers := cell.State == Correct && cell.Inside == nil && !podCIDR.node.Interface.SourceDestCheck
		if !delivers && podCIDR.node.InService && table.servesNodeInService {
			table.Broken++
		}
		if cell.State == Correct {
			continue
		}
		if !base.Running {
			p.recheck[base.Instance] = true // It needs the route as soon as it runs again.
		}
		change := base
		table.Missing++
		change.Table, change.Destination = table.ID, podCIDR.CIDR
		if podCIDR.node.InService && !table.servesNode {
			change.Priority = Backfill
		} else if podCIDR.node.InService && !table.servesNodeInService {
			change.Priority = InUse
		}
		displaced := cell.Route
		switch {
		case cell.State == Missing:
			change.Op, change.Reason = Create, "the table has no route to the Node"
			if displaced = widerRoute(table, podCIDR.CIDR); displaced != nil && displaced.Interface == change.Interface {
				displaced = nil // The traffic stays where it is.
			}
		case cell.State == Wrong && !p.RangesUnknown:
			change.Op, change.Reason = Replace, "the route does not lead to the Node's interface"
			if cell.Route.Blackhole {
				change.Reason = "the route is a blackhole"
			}
		default:
			continue
		}
		if displaced != nil {
			if p.moveMustWait(displaced, podCIDR.node) {
				continue
			}
			change.From, change.Live = p.formerTarget(displaced), p.carriesTraffic(displaced)
			p.protect(&change, table)
		}
		p.add(change)
	}
}

// widerRoute returns the working route that carries the traffic for a range without a route of its own, or nil.
func widerRoute(table *ManagedTable, cidr netip.Prefix) *Route {
	for bits := cidr.Bits() - 1; bits >= 0 && len(table.working) > 0; bits-- {
		if route := table.working[widen(cidr, bits)]; route != nil {
			return route
		}
	}
	return nil
}

func (p *planner) add(change Change) {
	if change.Deferral != 0 {
		p.out.Deferred = append(p.out.Deferred, change)
		return
	}
	if n := len(p.out.Changes); n == cap(p.out.Changes) {
		// A first install has tens of thousands, and append's smaller steps would take half of the planning time.
		p.out.Changes = slices.Grow(p.out.Changes, 3*n)
	}
	p.out.Changes = append(p.out.Changes, change)
}

// moveMustWait reports whether a route reaches the Node by another of its interfaces, while the right one has its
// source/destination check on, or may have it on since the instance was last read. Moving it now would cut the pods off.
func (p *planner) moveMustWait(route *Route, node *NodeStatus) bool {
	mayDrop := node.Interface.SourceDestCheck || p.Instances[node.Instance].Outdated
	return mayDrop && !route.Blackhole && p.instanceBehind(route) == node.Instance
}

func (p *planner) formerTarget(r *Route) string { return cmp.Or(p.instanceBehind(r), r.Target()) }
