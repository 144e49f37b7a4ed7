package diagnose

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/internal/network"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/reach"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// This file builds the commands that open a closed filter. They name only the
// directions, protocols and peers that were found closed.

// etcdPorts are those that kubeadm's etcd listens on, and kops's four: main, events, Cilium's and leases.
var etcdPorts = reach.Ports{{From: 2379, To: 2383}, {From: 4001, To: 4004}}

var (
	protocolNames  = map[network.Protocol]string{network.TCP: "tcp", network.UDP: "udp"}
	directionNames = map[reach.Direction]string{reach.Inbound: "ingress", reach.Outbound: "egress"}
)

// toOpen returns the closed ports as one span, since those between are open already.
// In front of the control plane, it leaves out etcd's.
func (c *closedFilter) toOpen(kind ruleKind, controlPlane bool) reach.Ports {
	closed := c.closed[kind]
	if len(closed) == 0 {
		return nil
	}
	ports := reach.Ports{{From: closed[0].From, To: closed[len(closed)-1].To}}
	if controlPlane && kind == (ruleKind{reach.Inbound, network.TCP}) {
		return ports.Without(etcdPorts)
	}
	return ports
}

// nodesGroup chooses, of a Node's groups, the one that machines outside the cluster are least
// likely to share. Installers give the Nodes a group with a rule for its own members.
func nodesGroup(s *snapshot.Snapshot, groups []string) string {
	for _, id := range groups {
		if slices.ContainsFunc(s.Network.Groups[id].Inbound, func(rule network.GroupRule) bool { return rule.Group == id }) {
			return id
		}
	}
	return slices.Min(groups)
}

func (c *closedFilter) groupFix(s *snapshot.Snapshot) string {
	group := nodesGroup(s, c.groups)
	controlPlane := slices.ContainsFunc(s.Plan.Nodes, func(node *plan.NodeStatus) bool {
		return slices.Contains(node.Interface.SecurityGroups, group) && s.Details[node.Name].ControlPlane
	})
	sourceGroups := c.hostGroups(s)
	var commands []string
	for _, kind := range ruleKinds {
		for _, span := range c.toOpen(kind, controlPlane) {
			start := fmt.Sprintf("aws ec2 authorize-security-group-%s --group-id %s ", directionNames[kind.direction], group)
			short := fmt.Sprintf("%s--protocol %s --port %s ", start, protocolNames[kind.protocol], span)
			for _, source := range sourceGroups {
				commands = append(commands, short+"--source-group "+source)
			}
			if len(sourceGroups) > 0 {
				continue
			}
			for _, peer := range c.peerCIDRs(s) {
				if peer.Addr().Is4() {
					commands = append(commands, short+"--cidr "+peer.String())
				} else {
					// The CLI's short form has no flag for an IPv6 range.
					commands = append(commands, fmt.Sprintf("%s--ip-permissions 'IpProtocol=%s,FromPort=%d,ToPort=%d,Ipv6Ranges=[{CidrIpv6=%s}]'",
						start, protocolNames[kind.protocol], span.From, span.To, peer))
				}
			}
		}
	}
	advice := "A rule opens its ports on the Nodes as well as on their pods, so narrow these if you know which ports the pods use"
	if controlPlane {
		advice += ". The group is on the control plane, so etcd's ports are left out"
	}
	return advice + ": " + quoteCommands(commands)
}

// hostGroups returns a few groups, such that every Node whose own address is shut out is in one of
// them. It returns nil if that takes too many, because a security group may have only 60 rules.
func (c *closedFilter) hostGroups(s *snapshot.Snapshot) []string {
	const most = 5
	var groups []string
	for _, first := range slices.SortedFunc(maps.Keys(c.hosts), netip.Prefix.Compare) {
		for _, host := range c.hosts[first] {
			own := host.Interface.SecurityGroups
			if len(own) > 0 && !slices.ContainsFunc(own, func(id string) bool { return slices.Contains(groups, id) }) {
				groups = append(groups, nodesGroup(s, own))
			}
			if len(groups) > most {
				return nil
			}
		}
	}
	return groups
}

func (c *closedFilter) aclFix(s *snapshot.Snapshot) string {
	acl := s.Network.ACLs[slices.IndexFunc(s.Network.ACLs, func(acl network.ACL) bool { return acl.ID == c.filter })]
	controlPlane := slices.ContainsFunc(s.Plan.Nodes, func(node *plan.NodeStatus) bool {
		return s.Details[node.Name].ControlPlane && slices.Contains(acl.Subnets, node.Interface.Subnet)
	})
	free := map[reach.Direction][]int{
		reach.Inbound:  freeNumbers(acl.Inbound, c.firstDeny[reach.Inbound]),
		reach.Outbound: freeNumbers(acl.Outbound, c.firstDeny[reach.Outbound]),
	}
	var commands []string
	for _, kind := range ruleKinds {
		for _, span := range c.toOpen(kind, controlPlane) {
			for _, peer := range c.peerCIDRs(s) {
				if len(free[kind.direction]) == 0 {
					return fmt.Sprintf("Renumber the ACL's %s rules, and allow that traffic before the rule that denies it.", kind.direction)
				}
				flag := "--cidr-block"
				if peer.Addr().Is6() {
					flag = "--ipv6-cidr-block"
				}
				commands = append(commands, fmt.Sprintf(
					"aws ec2 create-network-acl-entry --network-acl-id %s --%s --rule-number %d --rule-action allow --protocol %s --port-range From=%d,To=%d %s %s",
					acl.ID, directionNames[kind.direction], free[kind.direction][0], protocolNames[kind.protocol], span.From, span.To, flag, peer))
				free[kind.direction] = free[kind.direction][1:]
			}
		}
	}
	advice := "An ACL sees the pods' own addresses, and replies need rules too"
	if controlPlane {
		advice += ". The ACL is in front of the control plane, so etcd's ports are left out"
	}
	return advice + ": " + quoteCommands(commands)
}

// peerCIDRs returns the cluster CIDR, or the CIDRs of the subnets of the Nodes that are shut out.
func (c *closedFilter) peerCIDRs(s *snapshot.Snapshot) []netip.Prefix {
	if c.pods.IsValid() {
		return []netip.Prefix{c.pods}
	}
	var known []netip.Prefix
	for _, subnet := range s.Network.Subnets {
		known = append(known, subnet.CIDRs...)
	}
	// The VPC's own range stands in for a subnet that could not be read.
	known = append(known, plan.VPCCIDRs(s.Tables)...)
	var peers []netip.Prefix
	for address := range c.hosts {
		if i := slices.IndexFunc(known, address.Overlaps); i >= 0 {
			peers = append(peers, known[i])
		}
	}
	slices.SortFunc(peers, netip.Prefix.Compare)
	return slices.Compact(peers)
}

// freeNumbers returns unused rule numbers, best first: just before the rule that
// denies, or else after the last rule. Either way, earlier denials stay in force.
func freeNumbers(rules []network.ACLRule, deny int) []int {
	const enough = 100
	used := map[int]bool{}
	last := 0
	for _, rule := range rules {
		if rule.Number <= network.LastACLRule {
			used[rule.Number], last = true, rule.Number
		}
	}
	next, step := last+1, 1
	if deny != 0 {
		next, step = deny-1, -1
	}
	var free []int
	for ; next >= 1 && next <= network.LastACLRule && len(free) < enough; next += step {
		if !used[next] {
			free = append(free, next)
		}
	}
	return free
}

func quoteCommands(commands []string) string { return "`" + strings.Join(commands, "` `") + "`" }
