package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// survey sorts the routes of the i-th managed table into the claims' cells,
// conflicts and removals.
func (p *planner) survey(i int) {
	table := p.out.Tables[i]
	table.Used = map[Family]int{IPv4: 0, IPv6: 0}
	var unclaimed []*Route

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
		case !p.spared[route.Destination] || !p.carriesTraffic(route):
			p.orphans[p.orphan(route)] = true
			if owner == ours && !p.Instances[p.instanceBehind(route)].Outdated {
				unclaimed = append(unclaimed, route)
			}
		}
	}

	needed := map[Family]int{}
	for cidr, claims := range p.winners.exact {
		if claim := first(claims, granted); claim != nil && claim.Cells[i].State != Correct {
			table.Missing++
			if claim.Cells[i].State == Missing {
				needed[FamilyOf(cidr)]++
			}
		}
	}
	p.remove(table, unclaimed, needed)
	p.checkQuota(table)
}

// fill records a route whose destination is exactly the claim's CIDR.
func (p *planner) fill(claim *Claim, table int, route *Route, owner owner) {
	if claim.Verdict != Granted {
		return
	}
	cell := &claim.Cells[table]
	switch {
	case p.leadsTo(route, claim.node.Instance) && (route.Origin == Static || cell.State == Missing):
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
	}
}

// route plans the writes that take each Node's traffic to it. They are kept
// together by Node, so that a burst finishes Nodes rather than tables.
func (p *planner) route() {
	if len(p.out.Tables) == 0 {
		return
	}
	checked := map[string]bool{}
	for _, node := range p.out.Nodes {
		instance := p.Instances[node.Instance]
		base := Change{Node: node.Name, Instance: instance.ID, Interface: instance.Primary, Priority: Joining}
		if node.Routed {
			base.Priority = InUse
		}
		for _, claim := range node.Claims {
			if first(p.winners.exact[claim.CIDR], granted) == claim {
				p.routeClaim(claim, base)
			}
		}
		if instance.SourceDestCheck && !checked[instance.ID] && slices.ContainsFunc(node.Claims, granted) {
			checked[instance.ID] = true
			base.Op, base.Reason = DisableCheck, "the source/destination check drops pod traffic"
			p.out.Changes = append(p.out.Changes, base)
		}
	}
}

func (p *planner) routeClaim(claim *Claim, base Change) {
	for i, cell := range claim.Cells {
		table, change := p.out.Tables[i], base
		change.Table, change.Destination = table.ID, claim.CIDR
		if claim.node.Routed && !table.servesNode {
			change.Priority = Backfill
		}
		switch cell.State {
		case Missing:
			change.Op, change.Reason = Create, "the table has no route to the Node"
		case Wrong:
			change.Op, change.From = Replace, p.formerTarget(cell.Route)
			change.Reason = "the route does not lead to the Node's primary interface"
			if cell.Route.Blackhole {
				change.Reason = "the route is a blackhole"
			}
		case Correct, Conflict, Unknown:
			continue
		}
		p.out.Changes = append(p.out.Changes, change)
	}
}

// remove plans the removal of a table's unclaimed routes. A route that may
// still carry traffic is held for the delay, unless its place is needed.
func (p *planner) remove(table *ManagedTable, unclaimed []*Route, needed map[Family]int) {
	age := func(r *Route) time.Duration {
		if t, ok := p.Memory.UnclaimedSince[p.orphan(r)]; ok {
			return p.Memory.Now.Sub(t)
		}
		return 0
	}
	slices.SortFunc(unclaimed, func(a, b *Route) int {
		return cmp.Or(
			trueFirst(!p.carriesTraffic(a), !p.carriesTraffic(b)),
			cmp.Compare(age(b), age(a)),
			a.Destination.Compare(b.Destination),
		)
	})

	for _, route := range unclaimed {
		change := p.removal(table.ID, route, "no Node claims it")
		quota := change.Quota()
		if p.Memory.Full[quota] && needed[quota.Family] > 0 {
			needed[quota.Family]--
			change.Priority = MakeRoom
		}
		switch {
		case !p.carriesTraffic(route):
			change.Reason += ", and no instance runs behind it"
		case age(route) >= p.Policy.RemovalDelay:
			change.Reason += fmt.Sprintf(", and the RemovalDelay of %s is over", p.Policy.RemovalDelay)
		case change.Priority == MakeRoom:
			change.Reason += ", and the table needs the room"
		default:
			change.Reason += fmt.Sprintf(", but its instance runs, so it stays for %s", p.Policy.RemovalDelay)
			p.out.Held = append(p.out.Held, change)
			continue
		}
		p.out.Changes = append(p.out.Changes, change)
	}
}

func (p *planner) removal(table string, route *Route, reason string) Change {
	return Change{Op: Delete, Table: table, Destination: route.Destination, From: p.formerTarget(route), Reason: reason, Priority: Cleanup}
}

func (p *planner) formerTarget(r *Route) string { return cmp.Or(p.instanceBehind(r), r.Interface) }

func (p *planner) orphan(r *Route) Orphan { return Orphan{r.Destination, p.instanceBehind(r)} }
