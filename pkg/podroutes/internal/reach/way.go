package reach

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/internal/network"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// packet is the traffic of one direction of a connection.
type packet struct {
	from, to Endpoint
	protocol network.Protocol
	// ports are the destination ports, or for ICMP the message's type.
	ports Ports
	reply bool
}

// deniedBy reports whether closing some of the packet's ports denies the connection: most of them, or
// most of the well-known ones. A client cannot choose its port, so a reply needs nearly all of them.
func (p packet) deniedBy(closed Ports) bool {
	mostWellKnown := 2*closed.intersect(wellKnownPorts).Len() > p.ports.intersect(wellKnownPorts).Len()
	return 2*closed.Len() > p.ports.Len() || mostWellKnown || p.reply && closed.Len() > FewPorts
}

// follow lists a packet's hops in the order in which the VPC applies them.
// Security groups track connections, so a reply does not meet them.
func (n *Network) follow(p packet) Way {
	if p.from.Instance.ID != "" && p.from.Instance.ID == p.to.Instance.ID {
		if p.from.Instance.State != plan.Running {
			return Way{n.crossInterface(p.from, "Leaves")}
		}
		return Way{hop(OK, "Both ends are on %s, so the VPC is not used.", p.from.owner())}
	}

	var way Way
	if p.from.Instance.ID != "" {
		way = append(way, n.crossInterface(p.from, "Leaves"))
	}
	if p.from.subnet() != "" && !p.reply {
		way = append(way, n.crossGroups(p, Outbound))
	}
	starts := []string{p.from.subnet()}
	if p.from.subnet() == "" {
		var entry Hop
		starts, entry = n.enter(p)
		way = append(way, entry)
	}
	for _, subnet := range starts {
		if subnet != p.to.subnet() {
			way = append(way, n.crossACL(p, subnet, Outbound))
		}
		way = append(way, n.crossTable(subnet, p.to)...)
	}
	if p.to.subnet() == "" {
		return append(way, n.leave(p)...)
	}

	if slices.ContainsFunc(starts, func(subnet string) bool { return subnet != p.to.subnet() }) {
		way = append(way, n.crossACL(p, p.to.subnet(), Inbound))
	}
	if !p.reply {
		way = append(way, n.crossGroups(p, Inbound))
	}
	if p.to.Instance.ID == "" {
		return append(way, hop(OK, "Reaches subnet %s.", p.to.subnet()))
	}
	return append(way, n.crossInterface(p.to, "Reaches"))
}

// crossInterface is the hop out of or into an instance.
func (n *Network) crossInterface(e Endpoint, verb string) Hop {
	switch {
	case e.Instance.State != plan.Running && e.Node != "":
		return hop(Fails, "Instance %s of Node %s is %s.", e.Instance.ID, e.Node, e.Instance.State)
	case e.Instance.State != plan.Running:
		return hop(Fails, "Instance %s is %s.", e.Instance.ID, e.Instance.State)
	case e.Interface.SourceDestCheck && e.Pod && !delegated(e):
		return hop(Fails, "The source/destination check of %s (%s) is on, and drops it.", e.Interface.ID, e.owner())
	}
	return hop(OK, "%s %s by %s.", verb, e.owner(), e.Interface.ID)
}

// delegated reports whether EC2 has assigned a pod's addresses to its instance,
// so that they need no route and pass the source/destination check.
func delegated(e Endpoint) bool {
	return slices.ContainsFunc(e.Instance.Prefixes, func(prefix netip.Prefix) bool { return covers(prefix, e.Range) })
}

// gatewayTo returns the gateway by which a subnet reaches an endpoint outside the VPC, if there is one.
func (n *Network) gatewayTo(subnet string, outside Endpoint) string {
	t := n.tableOf(subnet)
	if t == nil || outside.Pod {
		return ""
	}
	route := t.longestMatch(outside.Range)
	if route == nil || route.Blackhole {
		return ""
	}
	return route.Gateway
}

// enter returns the subnets in which a packet from outside the VPC may appear.
// The packet is assumed to arrive through the gateway that its reply would leave by.
func (n *Network) enter(p packet) ([]string, Hop) {
	gateway := n.gatewayTo(p.to.subnet(), p.from)
	kind, _, _ := strings.Cut(gateway, "-")
	subnets, attached := n.attachments[gateway]
	switch {
	case attached:
		return subnets, hop(OK, "Comes from transit gateway %s, in any of its subnets: %s.", gateway, strings.Join(subnets, ", "))
	case kind == "tgw" && n.vpc.AttachmentsErr != nil:
		return nil, hop(NotFollowed, "It comes from transit gateway %s, whose subnets cannot be read: %v.", gateway, n.vpc.AttachmentsErr)
	case (kind == "pcx" || kind == "vgw") && p.to.Pod && !delegated(p.to) && !p.reply:
		return nil, hop(Fails, "It would come by %s, which delivers only to the VPC's own addresses.", gateway)
	}
	return nil, hop(NotFollowed, "It starts outside the VPC's subnets.")
}

// leave follows a packet into a transit gateway, which receives it in its subnet of the sender's zone.
func (n *Network) leave(p packet) Way {
	gateway, zone := n.gatewayTo(p.from.subnet(), p.to), n.zones[p.from.subnet()]
	subnets, attached := n.attachments[gateway]
	if !attached || zone == "" {
		return nil
	}
	i := slices.IndexFunc(subnets, func(subnet string) bool { return n.zones[subnet] == zone })
	if i < 0 {
		return Way{hop(Fails, "Transit gateway %s has no subnet in %s, so nothing in that zone reaches it.", gateway, zone)}
	}
	// The inbound rules apply even if the gateway's subnet is the sender's own.
	return Way{n.crossACL(p, subnets[i], Inbound), hop(NotFollowed, "It enters transit gateway %s. The trace ends there.", gateway)}
}

func (n *Network) tableOf(subnet string) *table {
	if subnet == "" {
		return nil
	}
	return cmp.Or(n.tables[subnet], n.main)
}

func covers(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}
