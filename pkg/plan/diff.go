package plan

import (
	"cmp"
	"slices"
)

// compare sorts the routes of the i-th managed table into the claims' cells and
// conflicts. It returns the rest of our routes there, which no Node claims.
func (p *planner) compare(i int) (unclaimed []*Route) {
	table := p.out.Tables[i]
	table.Used = map[Family]int{IPv4: 0, IPv6: 0}

	for r := range table.Routes {
		route := &table.Routes[r]
		if route.Origin != Propagated {
			table.Used[FamilyOf(route.Destination)]++
		}
		owner := p.ownerOf(route)
		claims := p.winners.exact[route.Destination]
		switch {
		case len(claims) > 0:
			for _, claim := range claims {
				p.fill(claim, i, route, owner)
			}
		case owner == theirs:
			// The longest prefix wins, so a narrower route takes part of a Node's traffic.
			if claim := p.winners.around(route.Destination, granted); claim != nil {
				p.obstruct(claim, table, route)
			}
		case p.RangesUnknown:
		case !p.spared[route.Destination] || !p.carriesTraffic(route):
			p.orphans[p.orphan(route)] = true
			// One that cannot be read counts too, or an impaired zone could end a pause.
			if p.carriesTraffic(route) {
				p.runningUnclaimed[p.instanceBehind(route)] = true
			}
			if owner == ours && !p.Instances[p.instanceBehind(route)].Outdated {
				unclaimed = append(unclaimed, route)
			}
		}
	}
	p.checkQuota(table)
	return unclaimed
}

// fill records a route whose destination is exactly the claim's CIDR.
func (p *planner) fill(claim *Claim, table int, route *Route, owner owner) {
	if claim.Verdict != Granted {
		return
	}
	cell := &claim.Cells[table]
	switch {
	case leadsTo(route, claim.node) && (route.Origin == Static || cell.State == Missing):
		*cell = Cell{Correct, route}
	case route.Origin != Static:
		// A static route can be created beside it, and wins.
	case owner == ours:
		*cell = Cell{Wrong, route}
	case owner == unread:
		*cell = Cell{Unknown, route}
	default:
		*cell = Cell{Conflict, route}
		p.obstruct(claim, p.out.Tables[table], route)
		if p.consulted[route.Instance] && !route.OtherAccount {
			p.doubted[route.Instance] = true // The cluster's tag would make the route ours.
		}
	}
}

// routedClaim reports whether a claim is the one that its CIDR is routed for. Two
// Nodes of one instance, as after a rename, may both be granted a CIDR.
func (p *planner) routedClaim(claim *Claim) bool {
	return first(p.winners.exact[claim.CIDR], granted) == claim
}

// needsRoutes reports whether pods with addresses from outside the VPC run on the Node, or will.
func (n *NodeStatus) needsRoutes() bool {
	return slices.ContainsFunc(n.Claims, granted) || n.OnDemand && n.Admitted && len(n.Claims) == 0
}

// route plans the writes that take each Node's traffic to it. They are kept
// together by Node, so that a burst finishes Nodes rather than tables.
func (p *planner) route() {
	if len(p.out.Tables) == 0 {
		return
	}
	checked := map[string]bool{}
	for _, node := range p.out.Nodes {
		base := Change{Node: node.Name, Instance: node.Instance, Interface: node.Interface.ID, Priority: Joining}
		if node.Routed {
			base.Priority, base.Repair = InUse, true
		}
		for _, claim := range node.Claims {
			if p.routedClaim(claim) {
				p.routeClaim(claim, base)
			}
		}
		if node.Interface.SourceDestCheck && !checked[node.Interface.ID] && node.needsRoutes() {
			checked[node.Interface.ID] = true
			base.Op, base.Reason = DisableCheck, "the source/destination check drops pod traffic"
			p.out.Changes = append(p.out.Changes, base)
		}
	}
}

func (p *planner) routeClaim(claim *Claim, base Change) {
	for i, cell := range claim.Cells {
		if cell.State == Correct {
			continue
		}
		table, change := p.out.Tables[i], base
		table.Missing++
		change.Table, change.Destination = table.ID, claim.CIDR
		change.Repair = base.Repair && table.servesRoutedNode
		if claim.node.Routed && !table.servesNode {
			change.Priority = Backfill
		}
		switch {
		case cell.State == Missing:
			change.Op, change.Reason = Create, "the table has no route to the Node"
		case cell.State == Wrong && !p.RangesUnknown && !p.moveMustWait(cell.Route, claim.node):
			change.Op, change.From, change.Live = Replace, p.formerTarget(cell.Route), p.carriesTraffic(cell.Route)
			change.Reason = "the route does not lead to the Node's interface"
			if cell.Route.Blackhole {
				change.Reason = "the route is a blackhole"
			}
		default:
			continue
		}
		p.out.Changes = append(p.out.Changes, change)
	}
}

// moveMustWait reports whether a route reaches the Node by another of its interfaces,
// while the check of the right one is still on. Moving it now would cut the pods off.
func (p *planner) moveMustWait(route *Route, node *NodeStatus) bool {
	return node.Interface.SourceDestCheck && !route.Blackhole && p.instanceBehind(route) == node.Instance
}

func (p *planner) formerTarget(r *Route) string { return cmp.Or(p.instanceBehind(r), r.Interface) }
