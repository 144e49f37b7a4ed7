//go:build linux

package cluster

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/cluster/network"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// TestForwarding checks the VPC itself, with routes written by hand: the other tests mean nothing unless it blocks what AWS blocks.
func TestForwarding(t *testing.T) {
	Sandboxed(t, func(t *testing.T) {
		v := NewVPC(t, ec2sim.ThreeZones().DualStack())
		a := harness.Launch(v.Sim, "a", ec2sim.SubnetA, "100.96.0.0/24", "fd00:100::/64")
		b := harness.Launch(v.Sim, "b", ec2sim.SubnetB, "100.96.1.0/24", "fd00:100:0:1::/64")
		neighbour := harness.Launch(v.Sim, "neighbour", ec2sim.SubnetA, "100.96.2.0/24")
		v.Update(func(w *ec2sim.World) {
			for _, m := range []harness.Machine{a, b, neighbour} {
				w.Instance(m.Instance).Primary().SourceDestCheck = false
				for _, cidr := range m.CIDRs {
					w.Table(ec2sim.TableA).Put(cidr, m.Interface)
					w.Table(ec2sim.TableB).Put(cidr, m.Interface)
				}
			}
		})
		podA, podB, podNeighbour := v.BarePod(a), v.BarePod(b), v.BarePod(neighbour)
		hostA, hostB := v.Host(a.Instance), v.Host(b.Instance)

		type connection struct {
			from, to *Endpoint
			protocol string
			port     uint16
		}
		var (
			aToB, bToA   = connection{podA, podB, "tcp4", 80}, connection{podB, podA, "tcp4", 80}
			otherPort    = connection{podA, podB, "tcp4", 81}
			udp, ipv6    = connection{podA, podB, "udp4", 80}, connection{podA, podB, "tcp6", 80}
			inSubnet     = connection{podA, podNeighbour, "tcp4", 80}
			hostToHost   = connection{hostA, hostB, "tcp4", 80}
			hostToPod    = connection{hostA, podB, "tcp4", 80}
			toInternet   = connection{hostA, v.Network.Internet, "tcp4", 80}
			fromInternet = connection{v.Network.Internet, hostA, "tcp4", 80}
		)
		type list = []connection
		group := func(w *ec2sim.World) *ec2sim.Group { return w.Group(ec2sim.NodeGroup) }
		aclOfA := func(w *ec2sim.World, ingress, egress []ec2sim.ACLEntry) {
			w.ACLs = append(w.ACLs, ec2sim.ACL{ID: "acl-2", VPC: ec2sim.VPCID, Ingress: ingress, Egress: egress})
			w.Subnet(ec2sim.SubnetA).ACL = "acl-2"
		}
		port80 := ec2sim.ACLEntry{Number: 50, Protocol: ec2sim.TCP, From: 80, To: 80, CIDR: ec2sim.ClusterCIDR}

		healthy := v.Sim.World()
		for _, test := range []struct {
			name          string
			change        func(*ec2sim.World)
			quirks        ec2sim.Quirks
			work, blocked list
		}{
			{name: "healthy", change: func(*ec2sim.World) {},
				work: list{aToB, bToA, udp, ipv6, inSubnet, hostToHost, hostToPod, toInternet}, blocked: list{fromInternet}},
			{name: "no route", change: func(w *ec2sim.World) { w.Table(ec2sim.TableB).Remove(a.CIDRs[0]) },
				work: list{ipv6, inSubnet, hostToPod}, blocked: list{aToB, bToA, udp}},
			{name: "a longer prefix", change: func(w *ec2sim.World) { w.Table(ec2sim.TableA).Put("100.96.1.0/25", "pcx-1") },
				work: list{inSubnet}, blocked: list{aToB, hostToPod}},
			{name: "a shorter prefix", change: func(w *ec2sim.World) { w.Table(ec2sim.TableA).Put("100.96.0.0/16", "pcx-1") }, work: list{aToB}},
			{name: "the main table", change: func(w *ec2sim.World) { w.Subnet(ec2sim.SubnetA).Table = "" },
				work: list{hostToHost}, blocked: list{aToB, inSubnet, toInternet}},
			{name: "a stopped instance", change: func(w *ec2sim.World) { w.Instance(b.Instance).State = "stopped" },
				work: list{inSubnet}, blocked: list{aToB, bToA, hostToHost}},
			{name: "a deleted NAT gateway", change: func(w *ec2sim.World) { w.NATGateway(ec2sim.NATA).State = "deleted" },
				work: list{aToB}, blocked: list{toInternet}},
			{name: "the source and destination check", change: func(w *ec2sim.World) { w.Instance(a.Instance).Primary().SourceDestCheck = true },
				work: list{hostToPod, toInternet}, blocked: list{aToB, bToA, ipv6, inSubnet}},
			{name: "a group that admits one port", change: func(w *ec2sim.World) {
				group(w).Ingress = []ec2sim.Rule{{Protocol: ec2sim.TCP, From: 80, To: 80, Peer: ec2sim.ClusterCIDR}}
			}, work: list{aToB, toInternet}, blocked: list{otherPort, udp, ipv6, hostToPod}},
			{name: "a group that admits a prefix list", change: func(w *ec2sim.World) {
				w.PrefixLists = map[string][]string{"pl-1": {a.CIDRs[0]}}
				group(w).Ingress = ec2sim.AllTraffic("pl-1")
			}, work: list{aToB}, blocked: list{bToA}},
			{name: "a group that admits itself", change: func(w *ec2sim.World) { group(w).Ingress = ec2sim.AllTraffic(ec2sim.NodeGroup) },
				work: list{aToB, ipv6, hostToPod}},
			{name: "the same if that misses pods", change: func(w *ec2sim.World) { group(w).Ingress = ec2sim.AllTraffic(ec2sim.NodeGroup) },
				quirks: ec2sim.Quirks{GroupRulesMissPods: true}, work: list{hostToPod}, blocked: list{aToB, ipv6}},
			{name: "egress to the group only", change: func(w *ec2sim.World) { group(w).Egress = ec2sim.AllTraffic(ec2sim.NodeGroup) },
				work: list{hostToHost}, blocked: list{aToB, hostToPod, toInternet}},
			{name: "egress to one pod CIDR only", change: func(w *ec2sim.World) { group(w).Egress = ec2sim.AllTraffic(b.CIDRs[0]) },
				work: list{aToB, udp}, blocked: list{bToA}},
			{name: "an ACL that denies first", change: func(w *ec2sim.World) { aclOfA(w, ec2sim.AllowAll(), append(ec2sim.AllowAll(), port80)) },
				work: list{otherPort, udp, bToA, inSubnet, ipv6}, blocked: list{aToB, hostToPod}},
			{name: "an ACL that forgets replies", change: func(w *ec2sim.World) {
				allow := port80
				allow.Allow = true
				aclOfA(w, []ec2sim.ACLEntry{allow}, ec2sim.AllowAll())
			}, work: list{bToA, inSubnet}, blocked: list{aToB, hostToHost, toInternet}},
		} {
			t.Run(test.name, func(t *testing.T) {
				v.Sim.Configure(func(s *ec2sim.Settings) { s.Quirks = test.quirks })
				v.Update(func(w *ec2sim.World) {
					*w = *ec2sim.New(healthy).World()
					test.change(w)
				})
				var probes sync.WaitGroup
				for want, connections := range map[bool]list{true: test.work, false: test.blocked} {
					for _, c := range connections {
						probes.Go(func() {
							assert.Equal(t, want, v.Reaches(c.from, c.to, c.protocol, c.port), "%s from %s to %s:%d", c.protocol, c.from.Name, c.to.Name, c.port)
						})
					}
				}
				probes.Wait()
			})
		}

		_, err := network.New(v.Sim)
		require.ErrorContains(t, err, "empty network namespace")
	})
}
