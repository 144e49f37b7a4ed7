package loop

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// ofUnmanagedTable is for a Node whose own table may be one that we do not write to. Something else
// may keep pod routes there, or send the pods' traffic to a router that has them. So the Node waits
// only if the table plainly leads the pods of a Node in service out of the VPC, or nowhere.
//
// A table that a Node in service uses passes, and so does one that the operator has left out on
// purpose, since pods on an overlay need nothing of their table.
func (j *Judge) ofUnmanagedTable(node *plan.NodeStatus) nodes.Verdict {
	if j.plan.Table(node.Table) != nil || j.required[node.Table] || j.input.Policy.OthersLeftOut || slices.Contains(j.input.Policy.ExcludeTableIDs, node.Table) {
		return nodes.Verdict{}
	}
	table := plan.TableOf(j.input.Tables, node.Interface.Subnet)
	if table == nil {
		return nodes.Verdict{}
	}
	for _, other := range j.inService {
		for _, podCIDR := range other.CIDRs {
			if podCIDR.Verdict == plan.Granted && !mayDeliver(longestMatch(table, podCIDR.CIDR), other.Instance) {
				// The message names no range, so that it does not change whenever a Node leaves.
				return blocked("the Node's own route table %s is not managed, and does not lead to the other Nodes' pods", table.ID)
			}
		}
	}
	return nodes.Verdict{}
}

// longestMatch returns the route that a table uses for a range, or nil.
func longestMatch(table *plan.Table, cidr netip.Prefix) (best *plan.Route) {
	for i := range table.Routes {
		route := &table.Routes[i]
		if route.Destination.Bits() > cidr.Bits() || !route.Destination.Contains(cidr.Addr()) {
			continue
		}
		// Of two routes for one destination, the static one wins.
		if best == nil || route.Destination.Bits() > best.Destination.Bits() || route.Destination == best.Destination && route.Origin == plan.Static {
			best = route
		}
	}
	return best
}

// mayDeliver reports whether a route, which may be nil, could take packets to the pods on an instance.
func mayDeliver(route *plan.Route, instance string) bool {
	if route == nil || route.Blackhole && route.Instance != instance {
		return false
	}
	kind, _, _ := strings.Cut(route.Gateway, "-")
	return kind != "nat" && kind != "igw" && kind != "eigw"
}
