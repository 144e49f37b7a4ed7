package reach

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/internal/network"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

var prefix = netip.MustParsePrefix

const (
	pods     = "100.96.0.0/11"
	anywhere = "0.0.0.0/0"
)

// world is a connection from the pods of Node a to those of Node b. Each Node has
// a subnet, a table, an ACL and a security group of its own, and all is allowed.
type world struct {
	Connection
	tables []plan.Table
	vpc    network.VPC
}

func newWorld() *world {
	w := &world{Connection: Connection{From: podsOf("a", "100.96.0.0/24"), To: podsOf("b", "100.96.1.0/24"), Protocol: network.TCP, Ports: Port(80)}}
	w.vpc.Groups = map[string]network.Group{}
	for _, name := range []string{"a", "b", "t"} {
		subnets := []string{"subnet-" + name}
		w.tables = append(w.tables, plan.Table{ID: "rtb-" + name, Subnets: subnets, Routes: []plan.Route{
			{Destination: prefix("10.0.0.0/16"), Origin: plan.Local, Gateway: "local"}, viaGateway(anywhere, "nat-1"),
			viaNode("100.96.0.0/24", "a"), viaNode("100.96.1.0/24", "b"),
		}})
		open := []network.ACLRule{allow(network.AllTraffic, anywhere)}
		w.vpc.ACLs = append(w.vpc.ACLs, network.ACL{ID: "acl-" + name, Subnets: subnets, Inbound: open, Outbound: open})
		w.vpc.Groups["sg-"+name] = network.Group{Inbound: admit(network.AllTraffic, anywhere), Outbound: admit(network.AllTraffic, anywhere)}
	}
	w.vpc.Subnets = []network.Subnet{{ID: "subnet-a", Zone: "1"}, {ID: "subnet-b", Zone: "2"}, {ID: "subnet-t", Zone: "2"}}
	return w
}

func podsOf(node, cidr string) Endpoint {
	return Endpoint{
		Range: prefix(cidr), Pod: true, Node: node, Instance: plan.Instance{ID: "i-" + node, State: plan.Running},
		Interface: plan.Interface{ID: "eni-" + node, Subnet: "subnet-" + node, SecurityGroups: []string{"sg-" + node}},
	}
}

func viaNode(destination, node string) plan.Route {
	return plan.Route{Destination: prefix(destination), Origin: plan.Static, Instance: "i-" + node, Interface: "eni-" + node}
}

func viaGateway(destination, gateway string) plan.Route {
	return plan.Route{Destination: prefix(destination), Origin: plan.Static, Gateway: gateway}
}

func tcp(from, to int) network.Traffic {
	return network.Traffic{Protocol: network.TCP, From: from, To: to}
}

func allow(traffic network.Traffic, cidr string) network.ACLRule {
	return network.ACLRule{Traffic: traffic, Number: 100, CIDR: prefix(cidr), Allow: true}
}

func deny(number int, traffic network.Traffic, cidr string) network.ACLRule {
	return network.ACLRule{Traffic: traffic, Number: number, CIDR: prefix(cidr)}
}

func admit(traffic network.Traffic, cidrs ...string) (rules []network.GroupRule) {
	for _, cidr := range cidrs {
		rules = append(rules, network.GroupRule{Traffic: traffic, CIDR: prefix(cidr)})
	}
	return rules
}

func (w *world) addRoute(table int, route plan.Route) {
	w.tables[table].Routes = append(w.tables[table].Routes, route)
}

func (w *world) inbound(rules ...network.GroupRule) {
	w.vpc.Groups["sg-b"] = network.Group{Inbound: rules}
}

func (w *world) outbound(rules ...network.GroupRule) {
	w.vpc.Groups["sg-a"] = network.Group{Outbound: rules}
}

func (w *world) fromHost() { w.From.Range, w.From.Pod = prefix("10.0.1.5/32"), false }

// fromGateway makes the connection come from beyond a gateway. A transit gateway is attached by subnet t.
func (w *world) fromGateway(gateway string) {
	w.From = Endpoint{Range: prefix("192.168.0.5/32")}
	w.addRoute(1, viaGateway("192.168.0.0/16", gateway))
	w.vpc.Attachments = []network.Attachment{{Gateway: "tgw-1", Subnets: []string{"subnet-t"}}}
}

func TestCheck(t *testing.T) {
	memberOf := func(group string) network.GroupRule {
		return network.GroupRule{Traffic: network.AllTraffic, Group: group}
	}
	denyFirst := func(traffic network.Traffic, cidr string) []network.ACLRule {
		return []network.ACLRule{deny(50, traffic, cidr), allow(network.AllTraffic, anywhere)}
	}
	for _, test := range []struct {
		name   string
		change func(*world)
		want   Verdict
		// phrase is in a hop that the packet travels.
		phrase string
	}{
		{"everything is open", func(*world) {}, Allowed, "Reaches Node a by eni-a"},
		{"one Node", func(w *world) { w.To, w.vpc = w.From, network.VPC{} }, Allowed, "Both ends are on Node a"},
		{"a stopped instance", func(w *world) { w.From.Instance.State = "stopped" }, Denied, "Instance i-a of Node a is stopped"},
		{"the receiver's source/destination check", func(w *world) { w.To.Interface.SourceDestCheck = true }, Denied, "check of eni-b"},
		{"a host's source/destination check", func(w *world) { w.fromHost(); w.From.Interface.SourceDestCheck = true }, Allowed, ""},

		{"no route back", func(w *world) { w.tables[1].Routes = w.tables[1].Routes[:2] }, Denied, "0.0.0.0/0 -> nat-1, not to eni-a"},
		{"an empty main table", func(w *world) { w.tables[0] = plan.Table{ID: "rtb-main", Main: true} }, Denied, "rtb-main has no route"},
		{"a blackhole", func(w *world) { w.tables[0].Routes[3].Blackhole = true }, Denied, "a blackhole"},
		{"another instance", func(w *world) { w.tables[0].Routes[3] = viaNode("100.96.1.0/24", "c") }, Denied, "happens to forward it"},
		{"a wider route", func(w *world) { w.addRoute(0, viaGateway("100.96.0.0/16", "pcx-1")) }, Allowed, ""},
		{"a narrower route", func(w *world) { w.addRoute(0, viaGateway("100.96.1.128/25", "pcx-1")) }, Denied, "100.96.1.128/25 -> pcx-1"},
		{"a narrower route beside the pod", func(w *world) {
			w.addRoute(0, viaGateway("100.96.1.128/25", "pcx-1"))
			w.To.Range = prefix("100.96.1.9/32")
		}, Allowed, ""},
		{"a propagated route of the same length", func(w *world) {
			w.tables[0].Routes = slices.Insert(w.tables[0].Routes, 0, plan.Route{Destination: w.To.Range, Gateway: "vgw-1"})
		}, Allowed, ""},
		{"a propagated route inside the VPC", func(w *world) {
			w.fromHost()
			w.addRoute(1, plan.Route{Destination: prefix("10.0.1.0/24"), Gateway: "vgw-1"})
		}, Allowed, "10.0.0.0/16 -> local"},
		{"a prefix list with a narrower entry", func(w *world) {
			w.vpc.PrefixLists = map[string][]netip.Prefix{"pl-1": {w.To.Range, prefix("100.96.1.0/28")}}
			w.addRoute(0, plan.Route{PrefixList: "pl-1", Origin: plan.Static, Gateway: "tgw-1"})
		}, Denied, "100.96.1.0/28 of pl-1 -> tgw-1"},
		{"a firewall between subnets", func(w *world) { w.fromHost(); w.addRoute(1, viaGateway("10.0.1.0/24", "vpce-1")) }, Unknown, "The trace ends there"},
		{"a firewall is not met within a subnet", func(w *world) {
			w.fromHost()
			w.To.Interface.Subnet = "subnet-a"
			w.addRoute(0, viaGateway("10.0.1.0/24", "vpce-1"))
		}, Allowed, "needs no route"},
		{"a pod CIDR inside the VPC", func(w *world) { w.To.Range = prefix("10.0.200.0/24") }, Denied, "-> local, not to eni-b"},
		{"a delegated prefix", func(w *world) {
			w.To.Range, w.To.Interface.SourceDestCheck = prefix("10.0.2.16/28"), true
			w.To.Instance.Prefixes = []netip.Prefix{w.To.Range}
		}, Allowed, ""},

		{"a group with only SSH", func(w *world) { w.inbound(admit(tcp(22, 22), anywhere)...) }, Denied, "sg-b, inbound: no rule allows TCP 80 for 100.96.0.0/24"},
		{"a group for another protocol", func(w *world) { w.inbound(admit(tcp(80, 80), anywhere)...); w.Protocol = network.UDP }, Denied, "UDP 80"},
		{"a group for the other family", func(w *world) { w.inbound(admit(network.AllTraffic, "::/0")...) }, Denied, ""},
		{"a group for half the range", func(w *world) { w.inbound(admit(network.AllTraffic, "100.96.0.0/25")...) }, Denied, ""},
		{"a group for both halves", func(w *world) { w.inbound(admit(network.AllTraffic, "100.96.0.0/25", "100.96.0.128/25")...) }, Allowed, ""},
		{"the second of two groups", func(w *world) { w.inbound(); w.To.Interface.SecurityGroups = []string{"sg-b", "sg-t"} }, Allowed, "sg-t's rule"},
		{"replies are tracked", func(w *world) { w.inbound(admit(tcp(80, 80), pods)...); w.outbound(admit(tcp(80, 80), pods)...) }, Allowed, ""},
		{"no outbound rule", func(w *world) { w.outbound() }, Denied, "sg-a, outbound"},
		{"the sender's group", func(w *world) { w.inbound(memberOf("sg-a")) }, ProbablyAllowed, "members of sg-a"},
		{"the sender's group and its range", func(w *world) { w.inbound(memberOf("sg-a"), admit(tcp(80, 80), pods)[0]) }, Allowed, ""},
		{"the group of a host", func(w *world) { w.fromHost(); w.inbound(memberOf("sg-a")) }, Allowed, ""},
		{"another group", func(w *world) { w.inbound(memberOf("sg-b")) }, Denied, ""},
		{"the receiver's group, outbound", func(w *world) { w.outbound(memberOf("sg-b")) }, Denied, "outbound"},
		{"a prefix list", func(w *world) {
			w.vpc.PrefixLists = map[string][]netip.Prefix{"pl-1": {prefix(pods)}}
			w.inbound(network.GroupRule{Traffic: network.AllTraffic, PrefixList: "pl-1"})
		}, Allowed, "rule for pl-1"},
		{"an unread prefix list", func(w *world) { w.inbound(network.GroupRule{Traffic: network.AllTraffic, PrefixList: "pl-1"}) }, Unknown, "cannot be examined"},
		{"an unread list that is not needed", func(w *world) {
			w.inbound(network.GroupRule{Traffic: network.AllTraffic, PrefixList: "pl-1"}, admit(tcp(80, 80), pods)[0])
		}, Allowed, ""},
		{"unread groups", func(w *world) { w.vpc.Groups, w.vpc.GroupsErr = nil, errors.New("denied") }, Unknown, ""},

		{"an ACL for the VPC only", func(w *world) {
			w.vpc.ACLs[1].Inbound = []network.ACLRule{allow(network.AllTraffic, "10.0.0.0/16")}
		}, Denied, "acl-b"},
		{"an earlier deny", func(w *world) { w.vpc.ACLs[0].Outbound = denyFirst(tcp(80, 80), pods) }, Denied, "denied by rule 50"},
		{"a later deny", func(w *world) { w.vpc.ACLs[0].Outbound = append(w.vpc.ACLs[0].Outbound, deny(200, tcp(80, 80), pods)) }, Allowed, ""},
		{"a deny of one address", func(w *world) { w.vpc.ACLs[1].Inbound = denyFirst(network.AllTraffic, "100.96.0.77/32") }, Denied, "100.96.0.77/32"},
		{"an ACL that forgets replies", func(w *world) { w.vpc.ACLs[0].Inbound = []network.ACLRule{allow(tcp(80, 80), pods)} }, Denied, "TCP 32768-60999"},
		{"an ACL with Windows' client ports", func(w *world) { w.vpc.ACLs[0].Inbound = []network.ACLRule{allow(tcp(49152, 65535), pods)} }, Denied, "TCP 32768-49151"},
		{"an ACL that denies one client port", func(w *world) { w.vpc.ACLs[0].Inbound = denyFirst(tcp(33060, 33060), anywhere) }, Allowed, "TCP 33060 denied"},
		{"an ACL within one subnet", func(w *world) { w.To.Interface.Subnet, w.vpc.ACLs[0].Outbound = "subnet-a", nil }, Allowed, ""},
		{"unread ACLs", func(w *world) { w.vpc.ACLs = nil }, Unknown, "cannot be read"},
		{"unread ACLs and no route", func(w *world) { w.vpc.ACLs, w.tables[0].Routes = nil, nil }, Denied, ""},

		{"a ping", func(w *world) {
			w.Protocol = network.ICMP
			w.inbound(admit(network.Traffic{Protocol: network.ICMP, From: 8, To: 8}, pods)...)
		}, Allowed, "ping allowed"},
		{"a ping's reply", func(w *world) {
			w.Protocol, w.vpc.ACLs[0].Inbound = network.ICMP, denyFirst(network.Traffic{Protocol: network.ICMP}, pods)
		}, Denied, "ping denied"},

		{"all ports but a few", func(w *world) { w.Ports, w.vpc.ACLs[1].Inbound = AllPorts, denyFirst(tcp(2379, 2381), pods) }, Allowed, "TCP 2379-2381 denied"},
		{"only the NodePorts", func(w *world) { w.Ports = AllPorts; w.inbound(admit(tcp(30000, 32767), anywhere)...) }, Denied, ""},
		{"all ports but the well-known", func(w *world) { w.Ports, w.vpc.ACLs[1].Inbound = AllPorts, denyFirst(tcp(0, 1023), pods) }, Denied, "TCP 1-1023 denied"},
		{"two filters that close a third each", func(w *world) {
			w.Ports, w.vpc.ACLs[0].Outbound, w.vpc.ACLs[1].Inbound = AllPorts, denyFirst(tcp(2000, 22000), pods), denyFirst(tcp(23000, 43000), pods)
		}, Denied, "The other filters on the way close more"},

		{"to the internet", func(w *world) { w.To = Endpoint{Range: prefix("198.51.100.1/32")} }, Unknown, "nat-1. The trace ends there"},
		{"from a transit gateway", func(w *world) { w.fromGateway("tgw-1") }, Unknown, "It enters transit gateway tgw-1"},
		{"its subnet has no pod routes", func(w *world) { w.fromGateway("tgw-1"); w.tables[2].Routes = nil }, Denied, "rtb-t has no route"},
		{"its subnet's ACL is closed", func(w *world) { w.fromGateway("tgw-1"); w.vpc.ACLs[2].Outbound = nil }, Denied, "acl-t of subnet-t, outbound"},
		{"it is in the Node's own subnet, whose ACL does not admit its pods", func(w *world) {
			w.fromGateway("tgw-1")
			w.vpc.Attachments[0].Subnets = []string{w.To.subnet()}
			w.vpc.ACLs[1].Inbound = []network.ACLRule{allow(network.AllTraffic, "10.0.0.0/8"), allow(network.AllTraffic, "192.168.0.0/16")}
		}, Denied, "inbound: no rule allows"},
		{"it has no subnet in the zone", func(w *world) { w.fromGateway("tgw-1"); w.vpc.Subnets[2].Zone = "3" }, Denied, "has no subnet in 2"},
		{"its attachment is unread", func(w *world) {
			w.fromGateway("tgw-1")
			w.vpc.Attachments, w.vpc.AttachmentsErr = nil, errors.New("denied")
		}, Unknown, "whose subnets cannot be read"},
		{"from a peering", func(w *world) { w.fromGateway("pcx-1") }, Denied, "delivers only to the VPC's own addresses"},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld()
			test.change(w)
			result := New(w.tables, w.vpc).Check(w.Connection)
			hops := fmt.Sprint(result.There.Travelled(), result.Back.Travelled())
			require.Equal(t, test.want, result.Verdict, hops)
			require.Contains(t, hops, test.phrase)
		})
	}
}

// evaluate works on ranges of addresses and ports. It has to agree with trying each address and port in turn.
func TestEvaluateAgreesWithSinglePackets(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	randomPrefix := func() netip.Prefix {
		return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(random.IntN(16))}), 28+random.IntN(5)).Masked()
	}
	for range 2000 {
		var rules []rule
		for range random.IntN(6) {
			from := random.IntN(12)
			rules = append(rules, rule{cidr: randomPrefix(), ports: Ports{{from, from + random.IntN(8)}}, allow: random.IntN(3) > 0})
		}
		peer := randomPrefix()
		var want Ports
		for address := peer.Addr(); peer.Contains(address); address = address.Next() {
			for port := 1; port <= 10; port++ {
				i := slices.IndexFunc(rules, func(r rule) bool { return r.cidr.Contains(address) && r.ports[0].From <= port && port <= r.ports[0].To })
				if i < 0 || !rules[i].allow {
					want = want.Union(Port(port))
				}
			}
		}
		closed, _ := evaluate(rules, peer, Ports{{1, 10}})
		require.Equal(t, want, closed, "%v for %s", rules, peer)
	}
}

func TestClassesSeparateOnlyWhatAFilterCan(t *testing.T) {
	w := newWorld()
	w.inbound(admit(network.AllTraffic, "100.96.4.0/23", "100.96.6.9/32")...)
	var endpoints []Endpoint
	for i := range 10 {
		e, own := podsOf(fmt.Sprint(i), fmt.Sprintf("100.96.%d.0/24", i)), fmt.Sprint("sg-", i)
		e.Interface.Subnet, e.Interface.SecurityGroups = "subnet-b", []string{"sg-b", own}
		// None of these rules can apply to another of the endpoints.
		w.vpc.Groups[own] = network.Group{Inbound: append(admit(tcp(22, 22), fmt.Sprintf("192.0.2.%d/32", i), e.Range.String()), network.GroupRule{Group: own})}
		endpoints = append(endpoints, e)
	}
	w.vpc.Groups["sg-2"] = network.Group{Outbound: []network.GroupRule{{Group: "sg-3"}}}
	endpoints[7].Interface.Subnet = "subnet-a"
	endpoints[8].Interface.SecurityGroups = []string{"sg-a"}
	endpoints[9].Pod = false

	var classes []string
	for _, class := range New(w.tables, w.vpc).Classes(endpoints) {
		var names string
		for _, e := range class {
			names += e.Node
		}
		classes = append(classes, names)
	}
	require.Equal(t, []string{"01", "2", "3", "45", "6", "7", "8", "9"}, classes)
}
