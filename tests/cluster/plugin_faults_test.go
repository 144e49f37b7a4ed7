//go:build linux

package cluster

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// saboteur makes random changes to a VPC, around a victim's Node and one of its peers.
// Many of them cut no traffic, so that the plugin cannot pass by always saying no.
type saboteur struct {
	random       *rand.Rand
	world        *ec2sim.World
	victim, peer harness.Machine
	// bystander is no Node, and has its source/destination check on.
	bystander harness.Machine
	// family is 0 for IPv4 and 1 for IPv6.
	family int
}

// change makes one change, and describes it.
func (s saboteur) change() string {
	return pick(s.random, s.route, s.route, s.table, s.instance, s.group, s.group, s.group, s.acl, s.acl, s.acl)()
}

func (s saboteur) subnetOf(m harness.Machine) *ec2sim.Subnet {
	return s.world.Subnet(s.world.Instance(m.Instance).Subnet)
}

// cidrAround returns a range that has all, some or none of the addresses of a machine and its pods.
func (s saboteur) cidrAround(m harness.Machine) string {
	pods := netip.MustParsePrefix(m.CIDRs[s.family])
	subnet := s.subnetOf(m)
	return pick(s.random,
		[]string{"0.0.0.0/0", "::/0"}[s.family], []string{ec2sim.ClusterCIDR, ec2sim.ClusterIPv6CIDR}[s.family],
		s.world.VPCs[0].CIDRs[s.family], []string{subnet.CIDR, subnet.IPv6CIDR}[s.family], pods.String(), s.halfOf(pods))
}

func (s saboteur) halfOf(cidr netip.Prefix) string {
	bytes := cidr.Addr().AsSlice()
	bytes[cidr.Bits()/8] |= pick[byte](s.random, 0, 0x80>>(cidr.Bits()%8))
	address, _ := netip.AddrFromSlice(bytes)
	return netip.PrefixFrom(address, cidr.Bits()+1).String()
}

// traffic returns a protocol and ports. The ports cover the clients' range wholly
// or not at all, as the fate of a real connection would otherwise be chance.
func (s saboteur) traffic() (protocol string, from, to int) {
	ports := pick(s.random, [2]int{0, 65535}, [2]int{0, 1023}, [2]int{1024, 65535}, [2]int{53, 53}, [2]int{443, 443}, [2]int{5000, 9000}, [2]int{32768, 61000})
	return pick(s.random, ec2sim.AnyProtocol, ec2sim.TCP, ec2sim.UDP), ports[0], ports[1]
}

func (s saboteur) prefixList(cidr string) string {
	id := fmt.Sprintf("pl-%08x", len(s.world.PrefixLists)+1)
	s.world.PrefixLists[id] = []string{cidr}
	return id
}

// route changes how the peer's table leads to the victim. No route is pointed at
// another Node, which might forward the packet: the plugin calls that broken all the same.
func (s saboteur) route() string {
	table, pods := s.world.TableOf(s.subnetOf(s.peer)), netip.MustParsePrefix(s.victim.CIDRs[s.family])
	if s.random.IntN(4) == 0 {
		table.Remove(pods.String())
		return fmt.Sprintf("%s loses %s", table.ID, pods)
	}
	route := ec2sim.Route{
		Destination: pick(s.random, pods.String(), s.halfOf(pods), []string{ec2sim.ClusterCIDR, ec2sim.ClusterIPv6CIDR}[s.family]),
		Target:      pick(s.random, "pcx-00000001", "eni-0000dead", s.bystander.Interface, s.victim.Interface),
	}
	switch kind := s.random.IntN(4); {
	case route.Target == s.victim.Interface:
		route.Destination = s.halfOf(pods)
	case kind == 0:
		route.Target, route.Origin = "vgw-00000001", "EnableVgwRoutePropagation"
	case kind == 1:
		route.Destination = s.prefixList(route.Destination)
	}
	if route.Static() {
		table.Remove(route.Destination)
	}
	table.Routes = append(table.Routes, route)
	return fmt.Sprintf("%s gains %v", table.ID, route)
}

func (s saboteur) table() string {
	subnet := s.subnetOf(s.victim)
	subnet.Table = pick(s.random, "", ec2sim.PublicTable, ec2sim.TableA, ec2sim.TableB)
	return fmt.Sprintf("%s uses table %q", subnet.ID, subnet.Table)
}

func (s saboteur) instance() string {
	instance := s.world.Instance(s.victim.Instance)
	if s.random.IntN(3) == 0 {
		instance.State = "stopped"
		return instance.ID + " stops"
	}
	instance.Primary().SourceDestCheck = true
	return instance.ID + " has its check on"
}

// group gives the victim a group with random rules, in place of its groups or beside them.
func (s saboteur) group() string {
	rules := func() []ec2sim.Rule {
		var rules []ec2sim.Rule
		for range s.random.IntN(4) {
			protocol, from, to := s.traffic()
			cidr := s.cidrAround(s.peer)
			rules = append(rules, ec2sim.Rule{Protocol: protocol, From: from, To: to, Peer: pick(s.random, cidr, cidr, ec2sim.NodeGroup, s.prefixList(cidr))})
		}
		return rules
	}
	open := ec2sim.AllTraffic("0.0.0.0/0", "::/0")
	group := ec2sim.Group{
		ID: fmt.Sprintf("sg-%08x", len(s.world.Groups)+1), VPC: ec2sim.VPCID,
		Ingress: pick(s.random, rules(), rules(), ec2sim.AllTraffic(ec2sim.NodeGroup), open), Egress: pick(s.random, rules(), open, open),
	}
	s.world.Groups = append(s.world.Groups, group)
	eni := s.world.Instance(s.victim.Instance).Primary()
	eni.Groups = append(slices.Clone(pick(s.random, nil, nil, nil, eni.Groups)), group.ID)
	return fmt.Sprintf("%s has the groups %v, with %v", eni.ID, eni.Groups, group)
}

// acl gives the victim's subnet an ACL with random entries, mostly before ones that allow the rest.
func (s saboteur) acl() string {
	entries := func() []ec2sim.ACLEntry {
		entries := pick(s.random, nil, ec2sim.AllowAll(), ec2sim.AllowAll(), ec2sim.AllowAll(), ec2sim.AllowAll())
		for _, number := range s.random.Perm(4)[:s.random.IntN(4)] {
			protocol, from, to := s.traffic()
			entries = append(entries, ec2sim.ACLEntry{
				Number: 10 + 40*number, Allow: s.random.IntN(2) == 0, Protocol: protocol, From: from, To: to, CIDR: s.cidrAround(s.peer),
			})
		}
		return entries
	}
	acl := ec2sim.ACL{ID: fmt.Sprintf("acl-%08x", len(s.world.ACLs)+1), VPC: ec2sim.VPCID, Ingress: entries(), Egress: entries()}
	s.world.ACLs = append(s.world.ACLs, acl)
	s.subnetOf(s.victim).ACL = acl.ID
	return fmt.Sprintf("%s has %v", s.subnetOf(s.victim).ID, acl)
}
