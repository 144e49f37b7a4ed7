package plan

import (
	"fmt"
	"net/netip"
	"strings"
)

// conflict is somebody else's route on or inside a pod CIDR. Its obstacles in all
// tables make one finding.
type conflict struct {
	podCIDR     *CIDRStatus
	destination netip.Prefix
}

type obstacle struct{ table, target string }

func (p *planner) obstruct(podCIDR *CIDRStatus, table *ManagedTable, route *Route) {
	key := conflict{podCIDR, route.Destination}
	p.conflicts[key] = append(p.conflicts[key], obstacle{table.ID, route.Target()})
}

func (p *planner) reportConflicts() {
	for c, obstacles := range p.conflicts {
		var tables, targets []string
		for _, o := range obstacles {
			tables = append(tables, o.table)
			targets = append(targets, fmt.Sprintf("to %s in %s", o.target, o.table))
		}
		effect := "takes part of"
		if c.destination == c.podCIDR.CIDR {
			effect = "occupies"
		}
		node := c.podCIDR.node.Name
		p.report(Finding{
			Reason: RouteConflict, Severity: Error, Subject: node + " " + c.destination.String(),
			Tables: tables, Nodes: []string{node}, Destination: c.destination,
			Message: fmt.Sprintf("Route %s (%s) is not this cluster's, and %s pod CIDR %s of Node %s.",
				c.destination, strings.Join(targets, ", "), effect, c.podCIDR.CIDR, node),
			Fix: fmt.Sprintf("Replace the Node, or have the route's owner remove it from each table: `%s`",
				Change{Op: Delete, Table: tables[0], Destination: c.destination}.Command()),
		})
	}
}
