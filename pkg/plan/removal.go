package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// unassignedRoute is a route of ours that no Node needs. At most one of its other fields is set.
type unassignedRoute struct {
	*Route
	// inside is the pod CIDR of another Node that the route takes a part of.
	inside *CIDRStatus
	// lingering is a Node that still has the destination as its pod CIDR, though its instance is gone.
	lingering *NodeStatus
}

// removeFrom plans the deletes from the i-th managed table.
func (p *planner) removeFrom(i int) {
	table := p.out.Tables[i]
	if len(table.unassigned) == 0 {
		return
	}
	// A full table gives up its routes in this order, the least loss first.
	slices.SortFunc(table.unassigned, func(a, b unassignedRoute) int {
		return cmp.Or(
			trueFirst(a.inside != nil, b.inside != nil),
			trueFirst(!p.carriesTraffic(a.Route), !p.carriesTraffic(b.Route)),
			trueFirst(a.lingering == nil, b.lingering == nil),
			trueFirst(p.delayApplies(a.Route), p.delayApplies(b.Route)),
			cmp.Compare(p.ageOf(b.Route), p.ageOf(a.Route)),
			a.Destination.Compare(b.Destination),
		)
	})

	missing := p.missingByFamily(i)
	for _, route := range table.unassigned {
		change := p.removal(table.ID, route.Route, "it is assigned to no Node")
		quota, nodes := change.Quota(), p.onInstance[change.From]
		needed := p.Memory.Full[quota] && missing[quota.Family] > 0
		if route.lingering != nil && !needed {
			continue
		}
		if route.inside != nil {
			change.Obstructs = route.inside.node.Instance
		} else if change.Live && len(nodes) > 0 && !slices.ContainsFunc(nodes, hasPodCIDRs) {
			nodes[0].KeptRoutes = append(nodes[0].KeptRoutes, route.Destination)
		}

		if change.Live && len(nodes) == 0 && route.inside == nil && !needed && !p.AskAboutAll {
			// Nothing needs the route gone, so there is no call to ask about any pods.
			change.postpone(MayBeInUse, "its instance runs")
		} else {
			p.protect(&change, table)
		}
		if change.Deferral == 0 {
			if needed {
				missing[quota.Family]--
				change.Priority = FreeEntry
			}
			p.decideRemoval(&change, route)
		}
		p.add(change)
	}
}

// decideRemoval says whether a route goes now that no pod is known to use.
func (p *planner) decideRemoval(change *Change, route unassignedRoute) {
	delay := p.Policy.RemovalDelay
	switch {
	case route.lingering != nil:
		change.Reason = fmt.Sprintf("the instance of Node %s is gone, and the table is full", route.lingering.Name)
	case !change.Live:
		change.Reason += ", and no instance runs behind it"
	case route.inside != nil:
		change.Reason += fmt.Sprintf(", and it takes part of pod CIDR %s of Node %s", route.inside.CIDR, route.inside.node.Name)
	case change.Priority == FreeEntry:
		change.Reason += ", and the table is full"
	case !p.delayApplies(route.Route):
		change.postpone(MayBeInUse, "its instance runs, and pods may still use it")
	case p.ageOf(route.Route) < delay:
		change.postpone(DelayRunning, "its instance runs, so it stays until the RemovalDelay is over")
	default:
		change.Reason += fmt.Sprintf(", no pod uses it, and the RemovalDelay of %s is over", delay)
	}
}

// delayApplies reports whether a working route goes by itself in the end. That takes evidence that it
// is left over: its Node has other pod CIDRs, and we may list that Node's pods.
func (p *planner) delayApplies(route *Route) bool {
	nodes := p.onInstance[p.instanceBehind(route)]
	forbidden := func(n *NodeStatus) bool { return p.Pods[n.Name].Forbidden }
	return slices.ContainsFunc(nodes, hasPodCIDRs) && !slices.ContainsFunc(nodes, forbidden)
}

func (p *planner) timerOf(route *Route) timer {
	id := p.instanceBehind(route)
	return timer{Assignment{route.Destination, id}, slices.ContainsFunc(p.onInstance[id], hasPodCIDRs)}
}

// ageOf returns how long a route's timer has been running.
func (p *planner) ageOf(route *Route) time.Duration {
	age, _ := p.Memory.age(p.timerOf(route))
	return age
}

// missingByFamily counts the routes that the i-th managed table needs a free entry for.
func (p *planner) missingByFamily(i int) map[Family]int {
	missing := map[Family]int{}
	for cidr, podCIDRs := range p.winners.exact {
		if podCIDR := first(podCIDRs, granted); podCIDR != nil && podCIDR.Cells[i].State == Missing {
			missing[FamilyOf(cidr)]++
		}
	}
	return missing
}

func (p *planner) removal(table string, route *Route, reason string) Change {
	return Change{
		Op: Delete, Table: table, Destination: route.Destination, From: p.formerTarget(route), Reason: reason,
		Priority: Cleanup, Live: p.carriesTraffic(route), FormerNode: p.Memory.podCIDRs[route.Destination].node,
	}
}
