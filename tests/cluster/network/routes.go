//go:build linux

package network

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// slot is a destination in one of the router's tables.
type slot struct {
	table       int
	destination netip.Prefix
}

// nowhere stands in place of a link's name for a route that drops its packets.
const nowhere = ""

// syncRoutes changes only the routes that differ, so that no other is missing for a moment.
func (n *Network) syncRoutes(w *ec2sim.World, ports []port) error {
	want := map[slot]string{}
	for subnet, table := range n.tables {
		for destination, link := range routesOf(w, w.Subnet(subnet), ports) {
			want[slot{table, destination}] = link
		}
	}
	var commands []string
	for s, link := range want {
		switch have, exists := n.routes[s]; {
		case exists && have == link:
		case link == nowhere:
			commands = append(commands, fmt.Sprintf("route replace blackhole %s table %d", s.destination, s.table))
		default:
			commands = append(commands, fmt.Sprintf("route replace %s dev %s table %d", s.destination, link, s.table))
		}
	}
	for s := range n.routes {
		if _, wanted := want[s]; !wanted {
			commands = append(commands, fmt.Sprintf("route delete %s table %d", s.destination, s.table))
		}
	}
	if len(commands) == 0 {
		return nil
	}
	n.routes = want
	return n.router.ip(commands...)
}

// routesOf returns the link that each destination leads to, for the packets that leave a subnet.
// The kernel then chooses the longest prefix.
func routesOf(w *ec2sim.World, subnet *ec2sim.Subnet, ports []port) map[netip.Prefix]string {
	routes := map[netip.Prefix]string{netip.MustParsePrefix("0.0.0.0/0"): nowhere, netip.MustParsePrefix("::/0"): nowhere}
	var explicit []netip.Prefix
	for _, route := range slices.SortedStableFunc(slices.Values(w.TableOf(subnet).Routes), byPriority) {
		for _, destination := range expand(w, route.Destination) {
			routes[destination] = linkOf(route, ports)
			explicit = append(explicit, destination)
		}
	}

	// The local route leads to whichever port owns the address.
	vpc := w.VPCs[slices.IndexFunc(w.VPCs, func(v ec2sim.VPC) bool { return v.ID == subnet.VPC })]
	for _, cidr := range vpc.CIDRs {
		local := netip.MustParsePrefix(cidr)
		routes[local] = nowhere
		for _, p := range ports {
			for _, owned := range p.owned() {
				diverted := slices.ContainsFunc(explicit, func(d netip.Prefix) bool { return d.Bits() > local.Bits() && d.Contains(owned.Addr()) })
				if p.up && p.subnet.VPC == vpc.ID && local.Contains(owned.Addr()) && (!diverted || p.subnet.ID == subnet.ID) {
					routes[owned] = p.link
				}
			}
		}
	}
	return routes
}

// byPriority puts last the route that wins when several have one destination: a static
// route to a CIDR wins over one to a prefix list, and both win over a propagated one.
func byPriority(a, b ec2sim.Route) int {
	priority := func(r ec2sim.Route) int {
		switch {
		case !r.Static():
			return 0
		case strings.HasPrefix(r.Destination, "pl-"):
			return 1
		}
		return 2
	}
	return priority(a) - priority(b)
}

// expand returns a CIDR, or the CIDRs of a prefix list.
func expand(w *ec2sim.World, cidrOrList string) []netip.Prefix {
	if !strings.HasPrefix(cidrOrList, "pl-") {
		return []netip.Prefix{netip.MustParsePrefix(cidrOrList)}
	}
	var prefixes []netip.Prefix
	for _, cidr := range w.PrefixLists[cidrOrList] {
		prefixes = append(prefixes, netip.MustParsePrefix(cidr))
	}
	return prefixes
}

func linkOf(route ec2sim.Route, ports []port) string {
	if route.State == "blackhole" {
		return nowhere
	}
	if strings.HasPrefix(route.Target, "igw-") {
		return internetLink
	}
	if i := slices.IndexFunc(ports, func(p port) bool { return p.target == route.Target && p.up }); i >= 0 {
		return ports[i].link
	}
	return nowhere
}
