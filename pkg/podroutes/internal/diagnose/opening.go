package diagnose

import (
	"fmt"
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

// peer is what a new rule would name: a security group, or else a CIDR.
type peer struct {
	group string
	cidr  netip.Prefix
}

// peerOf returns the narrowest peer that covers a class of endpoints and their like: the cluster
// CIDR for pods, and for Nodes' own addresses a group that they share, or else their subnet.
func peerOf(s *snapshot.Snapshot, class []reach.Endpoint, mayBeGroup bool) peer {
	first, candidates := class[0], s.Cluster.CIDRs
	if !first.Pod && mayBeGroup && len(first.Interface.SecurityGroups) > 0 {
		group := nodesGroup(s, first.Interface.SecurityGroups)
		if !slices.ContainsFunc(class, func(e reach.Endpoint) bool { return !slices.Contains(e.Interface.SecurityGroups, group) }) {
			return peer{group: group}
		}
	}
	if !first.Pod {
		// The VPC's own range stands in for a subnet that could not be read.
		candidates = plan.VPCCIDRs(s.Tables)
		for _, subnet := range s.Network.Subnets {
			candidates = slices.Concat(subnet.CIDRs, candidates)
		}
	}
	if i := slices.IndexFunc(candidates, first.Range.Overlaps); i >= 0 {
		return peer{cidr: candidates[i]}
	}
	return peer{cidr: first.Range}
}

// newRule is a rule that would open a filter.
type newRule struct {
	ruleKind
	reach.Span
	peer
}

// newRules returns the rules that open what is closed. If the filter also guards
// the control plane, they leave etcd's ports closed, and the note says so.
func (c *closedFilter) newRules(s *snapshot.Snapshot, guards func(plan.Interface) bool) (rules []newRule, note string) {
	controlPlane := slices.ContainsFunc(s.Plan.Nodes, func(node *plan.NodeStatus) bool { return guards(node.Interface) && s.Details[node.Name].ControlPlane })
	for _, kind := range ruleKinds {
		closed := c.closed[kind]
		if len(closed) == 0 {
			continue
		}
		// One span is enough, since the ports between the closed ones are open already.
		ports := reach.Ports{{From: closed[0].From, To: closed[len(closed)-1].To}}
		if controlPlane && kind == (ruleKind{reach.Inbound, network.TCP}) {
			ports, note = ports.Without(etcdPorts), ". These rules also cover the control plane, so etcd's ports are left out"
		}
		for _, span := range ports {
			for _, peer := range c.peers {
				rules = append(rules, newRule{kind, span, peer})
			}
		}
	}
	return rules, note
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
	rules, note := c.newRules(s, func(eni plan.Interface) bool { return slices.Contains(eni.SecurityGroups, group) })
	var commands []string
	for _, r := range rules {
		flags := fmt.Sprintf("--protocol %s --port %s --cidr %s", protocolNames[r.protocol], r.Span, r.cidr)
		if r.group != "" {
			flags = fmt.Sprintf("--protocol %s --port %s --source-group %s", protocolNames[r.protocol], r.Span, r.group)
		} else if r.cidr.Addr().Is6() {
			// The CLI's short form has no flag for an IPv6 range.
			flags = fmt.Sprintf("--ip-permissions 'IpProtocol=%s,FromPort=%d,ToPort=%d,Ipv6Ranges=[{CidrIpv6=%s}]'", protocolNames[r.protocol], r.From, r.To, r.cidr)
		}
		commands = append(commands, fmt.Sprintf("aws ec2 authorize-security-group-%s --group-id %s %s", directionNames[r.direction], group, flags))
	}
	return "A rule opens its ports on the Nodes as well as on their pods, so narrow these if you know which ports the pods use" + note + ": " + quoteCommands(commands)
}

func (c *closedFilter) aclFix(s *snapshot.Snapshot) string {
	acl := s.Network.ACLs[slices.IndexFunc(s.Network.ACLs, func(acl network.ACL) bool { return acl.ID == c.filter })]
	rules, note := c.newRules(s, func(eni plan.Interface) bool { return slices.Contains(acl.Subnets, eni.Subnet) })
	free := map[reach.Direction][]int{
		reach.Inbound:  freeNumbers(acl.Inbound, c.denying[reach.Inbound]),
		reach.Outbound: freeNumbers(acl.Outbound, c.denying[reach.Outbound]),
	}
	var commands []string
	for _, r := range rules {
		if len(free[r.direction]) == 0 {
			return fmt.Sprintf("Renumber the ACL's %s rules, and allow that traffic before the rule that denies it.", r.direction)
		}
		flag := "--cidr-block"
		if r.cidr.Addr().Is6() {
			flag = "--ipv6-cidr-block"
		}
		commands = append(commands, fmt.Sprintf(
			"aws ec2 create-network-acl-entry --network-acl-id %s --%s --rule-number %d --rule-action allow --protocol %s --port-range From=%d,To=%d %s %s",
			acl.ID, directionNames[r.direction], free[r.direction][0], protocolNames[r.protocol], r.From, r.To, flag, r.cidr))
		free[r.direction] = free[r.direction][1:]
	}
	return "An ACL sees the pods' own addresses, and replies need rules too" + note + ": " + quoteCommands(commands)
}

// freeNumbers returns unused rule numbers, best first: just before the first rule that
// denies, or else after the last rule. Either way, earlier denials stay in force.
func freeNumbers(rules []network.ACLRule, denying []int) []int {
	const enough = 100
	used := map[int]bool{}
	last := 0
	for _, rule := range rules {
		if rule.Number <= network.LastACLRule {
			used[rule.Number], last = true, rule.Number
		}
	}
	next, step := last+1, 1
	if len(denying) > 0 {
		next, step = slices.Min(denying)-1, -1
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
