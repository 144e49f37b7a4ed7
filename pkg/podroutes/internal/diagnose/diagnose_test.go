package diagnose

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/internal/network"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// testCase changes a healthy cluster of three Nodes in three zones. want lists
// the severity and reason of each kind of finding, in order, and then "skipped" if
// a check was. A phrase must be somewhere in the diagnosis, or nowhere if it starts with "!".
type testCase struct {
	name    string
	change  func(cluster)
	want    string
	phrases []string
}

func runCases(t *testing.T, cases []testCase) {
	for _, test := range cases {
		t.Run(test.name, func(t *testing.T) {
			c := newCluster(3, 3)
			test.change(c)
			d := c.doctor()
			var got []string
			for _, f := range d.Findings {
				require.NotEmpty(t, f.Fix)
				require.Contains(t, CausalOrder, f.Reason)
				got = append(got, string(f.Severity)+" "+string(f.Reason))
			}
			if len(d.Skipped) > 0 {
				got = append(got, "skipped")
			}
			require.Equal(t, test.want, strings.Join(slices.Compact(got), ", "), d)
			for _, phrase := range test.phrases {
				text, forbidden := strings.CutPrefix(phrase, "!")
				require.Equal(t, !forbidden, strings.Contains(fmt.Sprint(d), text), "%s in %v", phrase, d)
			}
		})
	}
}

func TestRoutes(t *testing.T) {
	keptForPod := func(c cluster, destination, pod string) {
		for table := range 3 {
			c.put(table, toNode(destination, 1))
		}
		c.runPod("n-1", pod)
	}
	noChangeAdvised := []string{"!aws ec2", "!cleanup", "!Remove"}
	runCases(t, []testCase{
		{"healthy", func(cluster) {}, "", nil},
		{"missing", func(c cluster) { c.remove(1, "100.96.2.0/24") }, "error RouteMissing",
			[]string{"aws ec2 create-route --route-table-id rtb-1 --destination-cidr-block 100.96.2.0/24 --network-interface-id eni-2"}},
		{"wrong", func(c cluster) { c.put(1, toNode("100.96.2.0/24", 0)) }, "error RouteWrongTarget", []string{"now to i-0", "replace-route"}},
		{"dead", func(c cluster) { c.put(1, dead(toNode("100.96.2.0/24", 9))) }, "error RouteBlackhole", []string{"replace-route"}},
		{"stopped", func(c cluster) {
			c.changeInstance("i-0", func(i *plan.Instance) { i.State = "stopped" })
			c.put(1, dead(toNode("100.96.0.0/24", 0)))
		}, "error RouteBlackhole", []string{"instance i-0 is stopped", "start-instances --instance-ids i-0"}},
		{"the source/destination check", func(c cluster) { c.eni(1).SourceDestCheck = true }, "error SourceDestCheckOn", []string{"eni-1 --no-source-dest-check"}},
		{"stale", func(c cluster) { c.put(0, dead(toNode("100.97.0.0/24", 9))) }, "warning RouteStale", []string{"cleanup --stale"}},
		{"an instance outlives its Node", func(c cluster) { c.Nodes = c.Nodes[:2] }, "info RouteStale", []string{"!cleanup"}},
		{"an untagged one does", func(c cluster) {
			c.Nodes = c.Nodes[:2]
			c.changeInstance("i-2", func(i *plan.Instance) { i.Clusters = nil })
		}, "info RouteInClusterCIDR", nil},
		{"a Node's former range", func(c cluster) { c.put(0, toNode("100.97.0.0/24", 1)) }, "info RouteStale", nil},
		{"with a pod in it", func(c cluster) { keptForPod(c, "100.97.0.0/24", "100.97.0.5") }, "warning RemovalPaused", noChangeAdvised},
		{"which another Node has now", func(c cluster) { keptForPod(c, "100.96.2.0/24", "100.96.2.5") }, "error RouteWrongTarget, warning RemovalPaused", noChangeAdvised},
		{"inside another Node's", func(c cluster) { keptForPod(c, "100.96.2.0/25", "100.96.2.5") }, "error RouteDiverted, warning RemovalPaused", noChangeAdvised},
		{"around another Node's", func(c cluster) { c.remove(0, "100.96.2.0/24"); keptForPod(c, "100.96.2.0/23", "100.96.2.5") },
			"error PodAddressNotRouted, error RouteMissing, warning RemovalPaused", noChangeAdvised},
		{"with pods that the user may not list", func(c cluster) {
			c.put(0, toNode("100.96.2.0/24", 1))
			c.Input.Pods["n-1"] = plan.NodePods{Forbidden: true}
		}, "error RouteWrongTarget", noChangeAdvised},
		{"a stranger's, on a pod CIDR", func(c cluster) { c.put(0, toGateway("100.96.1.0/24", "tgw-1")) }, "error RouteConflict", nil},
		{"a stranger's, inside a pod CIDR", func(c cluster) { c.put(0, toGateway("100.96.1.64/26", "pcx-1")) }, "error RouteConflict", nil},
		{"a stranger's, where no Node is", func(c cluster) { c.put(0, toGateway("100.96.8.0/21", "pcx-1")) }, "warning RouteInClusterCIDR",
			[]string{"100.96.8.0/21 (to pcx-1)"}},
		{"a stranger's, around the cluster CIDR", func(c cluster) { c.put(0, toGateway("100.64.0.0/10", "tgw-1")) }, "", nil},
		{"a gateway's, for a Node outside EC2", func(c cluster) {
			c.Nodes = append(c.Nodes, plan.Node{Name: "edge", PodCIDRs: []netip.Prefix{prefix("100.96.8.0/24")}})
			c.put(0, toGateway("100.96.8.0/21", "vgw-1"))
		}, "", nil},
		{"ours, inside a pod CIDR", func(c cluster) { c.put(0, dead(toNode("100.96.1.0/25", 9))) }, "error RouteDiverted, warning RouteStale",
			[]string{"100.96.1.0/25 -> eni-9, a blackhole", "trace n-0 n-1"}},
		{"a prefix list, inside a pod CIDR", func(c cluster) {
			c.Network.PrefixLists = map[string][]netip.Prefix{"pl-1": {prefix("100.96.1.0/28")}}
			c.Tables[0].Routes = append(c.Tables[0].Routes, plan.Route{PrefixList: "pl-1", Origin: plan.Static, Gateway: "tgw-1"})
		}, "error RouteDiverted", []string{"of pl-1"}},
		{"an unread prefix list", func(c cluster) {
			c.Network.PrefixListsErr = errors.New("denied")
			c.Tables[0].Routes = append(c.Tables[0].Routes, plan.Route{PrefixList: "pl-1", Origin: plan.Static, Gateway: "tgw-1"})
		}, "skipped", []string{"routes to prefix lists"}},
		{"a firewall between subnets", func(c cluster) { c.put(0, toGateway("10.0.4.0/22", "vpce-1")) }, "skipped", []string{"passes an appliance"}},
		{"a deleted firewall", func(c cluster) { c.put(0, dead(toGateway("10.0.4.0/22", "vpce-1"))) }, "error RouteDiverted, warning GatewayGone", nil},
		{"a deleted NAT gateway", func(c cluster) { c.put(0, dead(toGateway(anywhere, "nat-0"))) }, "warning GatewayGone", []string{"nat-0 is deleted"}},
		{"a dead NAT instance", func(c cluster) { c.put(0, dead(toNode(anywhere, 9))) }, "warning GatewayGone", []string{"eni-9"}},
		{"a deleted gateway in a table of others", func(c cluster) { c.put(3, dead(toGateway(anywhere, "nat-9"))) }, "", nil},
	})
}

func TestTables(t *testing.T) {
	balancer := func(c cluster) { c.Network.Subnets[3].Tags = map[string]string{"kubernetes.io/role/internal-elb": "1"} }
	runCases(t, []testCase{
		{"a Node on the main table", func(c cluster) { c.Tables[2].Subnets = []string{"subnet-spare"} }, "error SubnetNotCovered", nil},
		{"an excluded table", func(c cluster) { c.Policy.ExcludeTableIDs = []string{"rtb-2"} }, "warning SubnetNotCovered", nil},
		{"an excluded table with a narrower route", func(c cluster) {
			c.Policy.ExcludeTableIDs = []string{"rtb-2"}
			c.put(2, toGateway("100.96.1.0/25", "pcx-1"))
		}, "error RouteDiverted, warning SubnetNotCovered", nil},
		{"unused", func(c cluster) { c.Tables[1].Subnets, c.Tables[2].Subnets = []string{"subnet-1", "subnet-2"}, nil }, "warning RouteTableUnused", nil},
		{"at the quota", func(c cluster) { c.Policy.RouteQuota = 5 }, "error RouteTableFull", []string{"L-93826ACB"}},
		{"past it", func(c cluster) { c.Policy.RouteQuota = 3 }, "warning RouteTableNearlyFull", nil},
		{"near the quota", func(c cluster) {
			c.Policy.RouteQuota = 10
			for i := range 4 {
				c.put(0, toGateway(fmt.Sprintf("192.168.%d.0/24", i), "tgw-1"))
			}
		}, "warning RouteTableNearlyFull", nil},
		{"another account's", func(c cluster) {
			for i := range c.Tables {
				c.Tables[i].Owner, c.Tables[i].Tags = "999", nil
			}
		}, "error RouteTableNotOwned, error NoRouteTable, warning SubnetNotCovered", []string{"Account 999 owns", "does not support", "no tag or setting helps"}},
		{"a load balancer's subnet", balancer, "info SubnetWithoutPodRoutes", []string{"subnet-spare", "--resources rtb-main --tags Key=kubernetes.io/cluster/demo,Value=shared`"}},
		{"the same, under kops", func(c cluster) { balancer(c); c.Tables[1].Tags["KubernetesCluster"] = "demo" }, "info SubnetWithoutPodRoutes",
			[]string{"Value=shared Key=KubernetesCluster,Value=demo`"}},
		{"the same, with tables named by ID", func(c cluster) { balancer(c); c.Policy.TableIDs = []string{"rtb-0", "rtb-1", "rtb-2"} },
			"info SubnetWithoutPodRoutes", []string{"[Routes]: `TableID = rtb-main`"}},
		{"another cluster's load balancers", func(c cluster) { balancer(c); c.Network.Subnets[3].Tags["kubernetes.io/cluster/other"] = "owned" }, "", nil},
		{"a transit gateway's subnets", func(c cluster) {
			c.Network.Attachments = []network.Attachment{{Gateway: "tgw-1", Subnets: []string{"subnet-0", "subnet-spare"}}}
		}, "info SubnetWithoutPodRoutes", []string{"subnet subnet-spare (for transit gateway tgw-1)."}},
	})
}

func TestFilters(t *testing.T) {
	traffic := func(protocol network.Protocol, from, to int) network.Traffic {
		return network.Traffic{Protocol: protocol, From: from, To: to}
	}
	members := func(t network.Traffic) network.GroupRule { return network.GroupRule{Traffic: t, Group: "sg-nodes"} }
	denyFirst := func(c cluster, rules ...network.ACLRule) {
		c.Network.ACLs[1].Inbound = append(rules, c.Network.ACLs[1].Inbound...)
	}
	runCases(t, []testCase{
		{"only SSH", func(c cluster) { c.inbound(admit(traffic(network.TCP, 22, 22), anywhere)...) }, "error SecurityGroupClosed",
			[]string{"--group-id sg-nodes --protocol tcp --port 1-65535 --cidr " + podRange, "--protocol udp --port 1-65535 --source-group sg-nodes"}},
		{"only the group itself, as under Gardener", func(c cluster) { c.inbound(members(network.AllTraffic)) }, "", nil},
		{"all but etcd, as under kops", func(c cluster) {
			c.inbound(members(traffic(network.UDP, 1, 65535)), members(traffic(network.TCP, 1, 2379)), members(traffic(network.TCP, 2382, 65535)))
		}, "info PortsClosed", []string{"inbound TCP 2380-2381"}},
		{"only pods", func(c cluster) { c.inbound(admit(network.AllTraffic, podRange)...) }, "error SecurityGroupClosed", []string{"from other Nodes' own addresses"}},
		{"only some Nodes' pods", func(c cluster) { c.inbound(admit(network.AllTraffic, vpcRange, "100.96.0.0/23")...) }, "error SecurityGroupClosed",
			[]string{"In front of Nodes n-0, n-1,"}},
		{"only TCP", func(c cluster) { c.inbound(admit(traffic(network.TCP, 0, 65535), anywhere)...) }, "error SecurityGroupClosed",
			[]string{"do not allow inbound UDP from pods", "use: `aws ec2 authorize-security-group-ingress --group-id sg-nodes --protocol udp --port 1-65535 --cidr " + podRange + "`}"}},
		{"on the control plane", func(c cluster) {
			c.Details["n-0"] = snapshot.NodeDetails{ControlPlane: true}
			c.inbound(admit(network.AllTraffic, vpcRange)...)
		}, "error SecurityGroupClosed", []string{"tcp --port 1-2378 ", "tcp --port 2384-4000 ", "tcp --port 4005-65535 "}},
		{"an ACL in front of the control plane", func(c cluster) {
			c.Details["n-1"] = snapshot.NodeDetails{ControlPlane: true}
			c.Network.ACLs[1].Inbound = []network.ACLRule{{Traffic: network.AllTraffic, Number: 100, CIDR: prefix(vpcRange), Allow: true}}
		}, "error NetworkACLClosed", []string{"tcp --port-range From=1,To=2378 ", "From=2384,To=4000 ", "From=4005,To=65535 ", "udp --port-range From=1,To=65535 "}},
		{"one Node's group has no outbound rule", func(c cluster) {
			c.Network.Groups["sg-own"] = network.Group{Inbound: admit(network.AllTraffic, anywhere)}
			c.eni(2).SecurityGroups = []string{"sg-own"}
		}, "error SecurityGroupClosed", []string{"In front of Node n-2,", "authorize-security-group-egress --group-id sg-own"}},
		{"beside a group that others may share", func(c cluster) {
			c.Network.Groups["sg-admin"] = network.Group{Inbound: admit(traffic(network.TCP, 22, 22), anywhere)}
			c.inbound(members(traffic(network.TCP, 10250, 10250)))
			for i := range c.Nodes {
				c.eni(i).SecurityGroups = []string{"sg-admin", "sg-nodes"}
			}
		}, "error SecurityGroupClosed", []string{"--group-id sg-nodes --protocol udp --port 1-65535 --source-group sg-nodes"}},
		{"IPv6", func(c cluster) {
			c.Cluster.CIDRs = append(c.Cluster.CIDRs, prefix("fd00::/56"))
			for i := range c.Nodes {
				cidr := fmt.Sprintf("fd00:0:0:%d::/64", i)
				c.Nodes[i].PodCIDRs = append(c.Nodes[i].PodCIDRs, prefix(cidr))
				for table := range 3 {
					c.put(table, toNode(cidr, i))
				}
			}
		}, "error SecurityGroupClosed, error NetworkACLClosed", []string{"Ipv6Ranges=[{CidrIpv6=fd00::/56}]", "--ipv6-cidr-block fd00::/56"}},
		{"beside lesser failures", func(c cluster) {
			c.inbound()
			c.remove(0, "100.96.1.0/24")
			c.event(plan.RouteWriteDenied, "rtb-0", 0)
			c.changeInstance("i-2", func(i *plan.Instance) { i.State = "stopped" })
			c.put(1, dead(toNode("100.96.2.0/24", 2)))
		}, "error SecurityGroupClosed, error RouteWriteDenied, error RouteMissing, error RouteBlackhole", nil},

		{"an ACL for the VPC only", func(c cluster) {
			c.Network.ACLs[1].Inbound = []network.ACLRule{{Traffic: network.AllTraffic, Number: 100, CIDR: prefix(vpcRange), Allow: true}}
		}, "error NetworkACLClosed", []string{"network ACL acl-1", "--ingress --rule-number 101 --rule-action allow --protocol tcp"}},
		{"an ACL that denies SSH, and then the pods", func(c cluster) {
			denyFirst(c, network.ACLRule{Traffic: traffic(network.TCP, 22, 22), Number: 10, CIDR: prefix(anywhere)},
				network.ACLRule{Traffic: network.AllTraffic, Number: 20, CIDR: prefix("100.64.0.0/10")})
		}, "error NetworkACLClosed, info PortsClosed", []string{"--rule-number 19 ", "--rule-number 18 "}},
		{"an ACL with no number to spare", func(c cluster) {
			denyFirst(c, network.ACLRule{Traffic: network.AllTraffic, Number: 1, CIDR: prefix(podRange)})
		}, "error NetworkACLClosed", []string{"Renumber"}},
		{"an ACL that denies one subnet", func(c cluster) {
			denyFirst(c, network.ACLRule{Traffic: network.AllTraffic, Number: 50, CIDR: prefix("10.0.0.0/22")})
		}, "error NetworkACLClosed", []string{"--cidr-block 10.0.0.0/22"}},
		{"an ACL that denies many ports", func(c cluster) {
			denyFirst(c, network.ACLRule{Traffic: traffic(network.TCP, 8000, 9000), Number: 50, CIDR: prefix(podRange)})
		}, "warning PortsClosed", []string{"TCP 8000-9000"}},
		{"unread filters", func(c cluster) {
			c.Network.Groups, c.Network.ACLs = nil, nil
			c.Network.GroupsErr, c.Network.ACLsErr = errors.New("no groups"), errors.New("no ACLs")
		}, "skipped", []string{"{security groups no groups}", "{network ACLs no ACLs}"}},
	})
}

func TestTwoNodesOfOneClassAreChecked(t *testing.T) {
	alone, two := newCluster(1, 1), newCluster(2, 1)
	alone.inbound()
	two.inbound()
	require.Empty(t, alone.doctor().Findings)
	require.Equal(t, SecurityGroupClosed, two.doctor().Findings[0].Reason)
}

func TestEachNodesOwnGroupGetsAFixOfItsOwn(t *testing.T) {
	c := newCluster(8, 1)
	c.inbound(admit(network.AllTraffic, podRange)...)
	c.giveEachNodeAGroup()
	findings := c.doctor().Findings
	require.Len(t, findings, 8)
	require.Contains(t, findings[7].Fix, "--group-id sg-7 --protocol tcp --port 1-65535 --cidr 10.0.0.0/22`")
}

func (c cluster) giveEachNodeAGroup() {
	for i := range c.Nodes {
		id, group := fmt.Sprint("sg-", i), c.Network.Groups["sg-nodes"]
		group.Inbound = append(slices.Clone(group.Inbound), network.GroupRule{Traffic: network.AllTraffic, Group: id})
		c.Network.Groups[id], c.eni(i).SecurityGroups = group, []string{id}
	}
}

func TestNodes(t *testing.T) {
	uninitialized := func(c cluster, nodes ...int) {
		for _, i := range nodes {
			c.dropRange(i)
			c.Nodes[i].Instance, c.Details[c.Nodes[i].Name] = "", snapshot.NodeDetails{Uninitialized: true}
		}
	}
	inVPC := func(c cluster, providerID string, age time.Duration) {
		c.Nodes = append(c.Nodes, plan.Node{Name: "n3", Created: c.Now.Add(-age)})
		c.Details["n3"] = snapshot.NodeDetails{ProviderID: providerID, InternalIPs: []netip.Addr{address("10.0.0.99")}}
	}
	elsewhere := func(c cluster, source podcidr.Source, node, cidr string) {
		c.Ranges.Elsewhere = map[podcidr.Source]map[string][]netip.Prefix{source: {node: {prefix(cidr)}}}
	}
	fargate := func(c cluster) {
		inVPC(c, "", time.Hour)
		c.Details["n3"] = snapshot.NodeDetails{ProviderID: "aws:///eu-west-1a/0abc/fargate-ip-10-0-200-9", InternalIPs: []netip.Addr{address("10.0.200.9")}}
	}
	terminated := func(c cluster, heartbeat time.Duration) {
		c.changeInstance("i-1", func(i *plan.Instance) { i.State = plan.Terminated })
		c.Heartbeats = map[string]time.Duration{"n-0": time.Second, "n-1": heartbeat}
	}
	noRanges := func(c cluster) {
		for i := range c.Nodes {
			c.dropRange(i)
			c.Nodes[i].Created = c.Now
		}
	}
	runCases(t, []testCase{
		{"RKE2's providerID", func(c cluster) { inVPC(c, "rke2://n3", 0) }, "error ProviderIDNotEC2", []string{`"rke2://n3"`}},
		{"no providerID yet", func(c cluster) { inVPC(c, "", time.Second) }, "", nil},
		{"no providerID for long", func(c cluster) { inVPC(c, "", time.Hour) }, "error ProviderIDNotEC2", nil},
		{"a name that EC2 does not know", func(c cluster) { uninitialized(c, 2) }, "error ProviderIDNotEC2", []string{"Node n-2", "--provider-id", "DHCP"}},
		{"only such names", func(c cluster) { uninitialized(c, 0, 1, 2) }, "error ProviderIDNotEC2, error NoEC2Node, skipped", nil},
		{"Fargate", func(c cluster) { inVPC(c, "aws:///eu-west-1a/0abc/fargate-ip-10-0-0-99", time.Hour) }, "", nil},
		{"Fargate, in a subnet of its own", fargate, "error SubnetNotCovered", []string{"subnet-spare has Node n3", "route table rtb-main", "--resources rtb-main"}},
		{"the same, where something else keeps the routes", func(c cluster) { fargate(c); c.Tables[3].Routes = c.Tables[0].Routes }, "", nil},
		{"a terminated instance", func(c cluster) { terminated(c, 40*time.Second) }, "warning NodeNotRoutable", nil},
		{"the same, whose kubelet runs", func(c cluster) { terminated(c, 9*time.Second) }, "error NodeNameReused, warning NodeNotRoutable",
			[]string{"A new instance uses the Node's name", "`kubectl delete node n-1`"}},
		{"an unread instance", func(c cluster) { delete(c.Instances, "i-1"); c.InstancesErr = errors.New("impaired") }, "error ReadFailed, skipped", []string{"Node n-1", "impaired"}},
		{"no interface yet", func(c cluster) {
			c.changeInstance("i-1", func(i *plan.Instance) { i.State, i.Interfaces = plan.Pending, nil })
		}, "error NodeNotRoutable", nil},
		{"no Node", func(c cluster) { noRanges(c); c.Nodes = nil }, "error NoEC2Node, skipped", []string{"pod traffic"}},

		{"no pod CIDR at all", noRanges, "error NoPodCIDR, skipped", []string{"Nodes n-0, n-1, n-2", "--allocate-node-cidrs"}},
		{"the same under Cilium", func(c cluster) { noRanges(c); elsewhere(c, "cilium", "n-0", "100.97.0.0/24") }, "error NoPodCIDR, skipped",
			[]string{"`PodCIDRSource = cilium`"}},
		{"a new Node has none", func(c cluster) { c.dropRange(2); c.Nodes[2].Created = c.Now }, "warning NoPodCIDR", nil},
		{"an old Node has none", func(c cluster) { c.dropRange(2) }, "error NoPodCIDR", nil},
		{"a Node has lost its range", func(c cluster) { c.Nodes[2].PodCIDRs, c.Nodes[2].OnDemand = nil, true }, "warning NodeHasNoRange",
			[]string{"no pod CIDR for Node n-2 [100.96.2.0/24]", "cleanup --stale"}},
		{"a range that is too wide", func(c cluster) { c.dropRange(2); c.Nodes[2].PodCIDRs = []netip.Prefix{prefix("100.98.0.0/15")} },
			"error NodeNotRoutable", []string{"wider than /16"}},
		{"a Node that needs none yet", func(c cluster) { c.dropRange(2); c.Nodes[2].OnDemand = true }, "", nil},
		{"the cluster CIDR is used up", func(c cluster) { c.dropRange(2); c.Cluster.CIDRs[0] = prefix("100.96.0.0/23") }, "error ClusterCIDRFull, warning ClusterCIDRNearlyFull", []string{"for Node n-2"}},
		{"two are used up, and nobody waits", func(c cluster) { c.Cluster.CIDRs = []netip.Prefix{prefix("100.96.0.0/23"), prefix("100.96.2.0/24")} },
			"warning ClusterCIDRNearlyFull", []string{"100%"}},
		{"one of two is used up", func(c cluster) { c.Cluster.CIDRs = []netip.Prefix{prefix("100.96.0.0/23"), prefix("100.96.2.0/23")} }, "", nil},
		{"it overlaps the VPC", func(c cluster) { c.Cluster.CIDRs = append(c.Cluster.CIDRs, prefix("10.0.128.0/17")) }, "warning ClusterCIDROverlapsVPC", nil},

		{"a pod in its range", func(c cluster) { c.runPod("n-1", "100.96.1.5") }, "", nil},
		{"a pod in another Node's", func(c cluster) { c.runPod("n-1", "100.96.2.5") }, "error PodAddressNotRouted", []string{"Cilium or Calico"}},
		{"a pod in a block of Calico's", func(c cluster) { c.runPod("n-1", "100.97.56.1"); elsewhere(c, "calico", "n-1", "100.97.56.0/26") },
			"error PodAddressNotRouted", []string{"100.97.56.1", "`PodCIDRSource = calico`"}},
		{"a pod with an address of the VPC", func(c cluster) { c.runPod("n-1", c.eni(1).Addresses[0].String()) }, "", nil},
		{"a pod of a family that is not routed", func(c cluster) {
			c.Nodes[1].PodCIDRs = append(c.Nodes[1].PodCIDRs, prefix("fd00::/64"))
			c.runPod("n-1", "fd00::5")
		}, "warning PodAddressNotRouted", nil},
		{"unknown ranges", func(c cluster) {
			c.RangesUnknown = true
			c.runPod("n-1", "100.96.1.5")
			for i := range c.Nodes {
				c.Nodes[i].PodCIDRs = nil
			}
		}, "skipped", nil},
	})
}

func TestClusterCIDRWarnsAtNinetyPercent(t *testing.T) {
	for nodes, findings := range map[int]int{28: 0, 29: 1} {
		c := newCluster(nodes, 1)
		c.Cluster.CIDRs[0] = prefix("100.96.0.0/19")
		require.Len(t, c.doctor().Findings, findings)
	}
}

func TestOnlyPresentFindingsOfTheControllerAreShown(t *testing.T) {
	const denied = plan.RouteWriteDenied
	behind := func(c cluster) { c.remove(1, "100.96.2.0/24") }
	runCases(t, []testCase{
		{"denied", func(c cluster) { behind(c); c.event(denied, "rtb-1", 29*time.Minute) }, "error RouteWriteDenied, error RouteMissing",
			[]string{`reported 29m0s ago: "EC2 said no."`}},
		{"ended", func(c cluster) { c.event(denied, "rtb-0", 0).Ended = true; c.event(denied, "rtb-0", time.Minute) }, "", nil},
		{"ended for another table", func(c cluster) { c.event(denied, "rtb-0", 0).Ended = true; c.event(denied, "rtb-1", time.Minute) }, "error RouteWriteDenied", nil},
		{"back within a second", func(c cluster) { c.event(denied, "rtb-0", 0); c.event(denied, "rtb-0", 0).Ended = true }, "error RouteWriteDenied", nil},
		{"not repeated", func(c cluster) { c.event(denied, "rtb-0", 50*time.Minute) }, "", nil},
		{"an earlier leader's", func(c cluster) { c.event(denied, "rtb-0", 2*time.Second); c.lead(time.Second) }, "", nil},
		{"in a leader's first second", func(c cluster) { c.event(denied, "rtb-0", time.Second); c.lead(time.Second / 2) }, "error RouteWriteDenied", nil},
		{"an earlier leader's repair", func(c cluster) { c.event(plan.RouteRepaired, "rtb-0", time.Minute).Severity = plan.Warning; c.lead(0) }, "warning RouteRepaired", nil},
		{"with no leader", func(c cluster) { behind(c); c.event(plan.Throttled, "vpc-1", 0); c.Controllers.Leases = nil }, "error NoController, error RouteMissing", nil},
		{"one that the plugin can check", func(c cluster) { c.event(plan.RouteConflict, "n-1", 0) }, "", nil},
		{"a lower quota", func(c cluster) { behind(c); c.event(plan.RouteTableFull, "rtb-1 ipv4", 0) }, "error RouteTableFull, error RouteMissing", []string{"!create-route"}},
		{"throttled", func(c cluster) { behind(c); c.event(plan.Throttled, "vpc-1", 0) }, "error Throttled, error RouteMissing", nil},
		{"a Node that waits", func(c cluster) { c.Details["n-1"] = snapshot.NodeDetails{Unavailable: true, NotReady: "why"} }, "warning NodeWaiting", []string{`says "why"`}},
	})
}

func TestController(t *testing.T) {
	run := func(c cluster, holders map[string]string, workloads ...snapshot.Workload) {
		c.Controllers = snapshot.Controllers{Workloads: workloads, Leases: map[string]snapshot.Lease{}}
		for name, holder := range holders {
			c.Controllers.Leases[name] = snapshot.Lease{Holder: holder}
		}
	}
	ccm := snapshot.Workload{Name: "ccm", Routes: true, Lease: snapshot.DefaultLease}
	lapsed := func(c cluster, ago time.Duration, w snapshot.Workload) {
		run(c, nil, w)
		c.Controllers.Leases[snapshot.DefaultLease] = snapshot.Lease{Renewed: c.Now.Add(-ago)}
	}
	held := map[string]string{snapshot.DefaultLease: "a"}
	runCases(t, []testCase{
		{"none", func(c cluster) { run(c, nil) }, "warning NoController", []string{"no cloud-controller-manager was found"}},
		{"one", func(c cluster) { run(c, held, ccm) }, "", nil},
		{"two static pods with one lease", func(c cluster) { run(c, held, ccm, ccm) }, "", nil},
		{"between two leaders", func(c cluster) { lapsed(c, 50*time.Second, ccm) }, "warning NoController", []string{"no pod of ccm holds lease"}},
		{"no leader for long", func(c cluster) { lapsed(c, 10*time.Minute, ccm) }, "error NoController", []string{"last renewed 10m0s ago"}},
		{"a dry run with no leader", func(c cluster) {
			lapsed(c, 10*time.Minute, snapshot.Workload{Routes: true, DryRun: true, Lease: snapshot.DefaultLease})
		}, "warning NoController", nil},
		{"the lease of one that is uninstalled", func(c cluster) { lapsed(c, time.Hour, ccm); c.Controllers.Workloads = nil }, "warning NoController", nil},
		{"just installed", func(c cluster) { run(c, nil, ccm); c.Controllers.Workloads[0].Created = c.Now }, "warning NoController", nil},
		{"it has never started", func(c cluster) { run(c, nil, ccm); c.Controllers.Workloads[0].Created = c.Now.Add(-time.Hour) }, "error NoController",
			[]string{"never acquired its lease"}},
		{"no election, and no ready pod", func(c cluster) { run(c, nil, snapshot.Workload{Routes: true, Created: c.Now.Add(-time.Hour)}) }, "error NoController", []string{"no ready pod"}},
		{"routes off", func(c cluster) { run(c, held, snapshot.Workload{Name: "ccm", Lease: snapshot.DefaultLease}) }, "warning NoController", []string{"routes off"}},
		{"a leader that cannot be seen", func(c cluster) { run(c, held) }, "skipped", []string{"cannot be seen"}},
		{"beside Gardener's", func(c cluster) {
			run(c, map[string]string{snapshot.DefaultLease: "a", "kube-system/aws-custom-route-controller-leader-election": "b"}, ccm)
		}, "warning SeveralControllers", []string{`"a" holds lease`, `"b" holds lease`}},
		{"beside a dry run", func(c cluster) {
			run(c, map[string]string{snapshot.DefaultLease: "a", "kube-system/multiroute": "b"}, ccm,
				snapshot.Workload{Routes: true, DryRun: true, Lease: "kube-system/multiroute"})
		}, "", nil},
		{"two pods with no election", func(c cluster) { run(c, nil, snapshot.Workload{Routes: true, ReadyPods: 2}) }, "warning SeveralControllers", nil},
	})
}

func TestPermissions(t *testing.T) {
	refuse := func(c cluster, cause string) {
		c.Permissions = &snapshot.Permissions{Trials: []snapshot.Trial{{Action: "CreateRoute", Table: "rtb-1", Denial: "UnauthorizedOperation: " + cause}}}
	}
	runCases(t, []testCase{
		{"no grant", func(c cluster) { refuse(c, "no identity-based policy allows it") }, "error RouteWriteDenied", []string{"allow ec2:CreateRoute on rtb-1 in its IAM policy."}},
		{"a table that has lost kops's tag", func(c cluster) { refuse(c, ""); c.Tables[0].Tags["KubernetesCluster"] = "demo" }, "error RouteWriteDenied",
			[]string{"--resources rtb-1 --tags Key=kubernetes.io/cluster/demo,Value=owned Key=KubernetesCluster,Value=demo`"}},
		{"a service control policy", func(c cluster) { refuse(c, "with an explicit deny in a service control policy") }, "error RouteWriteDenied",
			[]string{"on rtb-1. No grant to the role can help: a service control policy"}},
	})
}

func TestJoiningNodesAreWorkUnderWay(t *testing.T) {
	// join makes n-2 a Node for which nothing has been done yet.
	join := func(c cluster, age time.Duration) {
		c.Nodes[2].Created, c.Details["n-2"] = c.Now.Add(-age), snapshot.NodeDetails{Tainted: true}
		c.eni(2).SourceDestCheck = true
		for table := range 3 {
			c.remove(table, "100.96.2.0/24")
		}
	}
	throttled := func(c cluster, age time.Duration) { join(c, age); c.event(plan.Throttled, "vpc-1", time.Minute) }
	const underWay = "info RouteMissing, info SourceDestCheckOn, info NodeWaiting"
	const broken = "error RouteMissing, error SourceDestCheckOn"
	runCases(t, []testCase{
		{"tainted", func(c cluster) { join(c, 2*time.Second) }, underWay, []string{"Nothing needs doing yet", "4 changes left"}},
		{"marked NetworkUnavailable", func(c cluster) { join(c, 0); c.Details["n-2"] = snapshot.NodeDetails{Unavailable: true} }, underWay, nil},
		{"not marked yet, in a burst", func(c cluster) {
			join(c, 0)
			c.Nodes[1].Created, c.Details = c.Now, map[string]snapshot.NodeDetails{"n-1": {Unavailable: true}}
		}, underWay, nil},
		{"throttled", func(c cluster) { throttled(c, 10*time.Minute) }, "info Throttled, " + underWay, nil},
		{"until a moment ago", func(c cluster) { throttled(c, 10*time.Minute); c.event(plan.Throttled, "vpc-1", 0).Ended = true }, underWay, nil},
		{"for very long", func(c cluster) { throttled(c, 20*time.Minute) }, "warning Throttled, " + underWay, nil},
		{"under a controller that has just started", func(c cluster) { join(c, time.Hour); c.lead(time.Second) }, underWay, nil},
		{"in a zone whose table is new", func(c cluster) { join(c, 0); c.remove(2, "100.96.0.0/24") }, underWay, nil},
		{"with no range yet", func(c cluster) { join(c, 0); c.dropRange(2) }, "info NoPodCIDR, info NodeWaiting", nil},
		{"unknown to EC2 yet", func(c cluster) { join(c, 0); c.Instances["i-2"] = plan.Instance{ID: "i-2", State: plan.NotFound} }, "info NodeNotRoutable, info NodeWaiting", nil},

		{"for too long", func(c cluster) { join(c, 2*time.Minute) }, broken + ", warning NodeWaiting", nil},
		{"with no range for long, beside throttling", func(c cluster) { throttled(c, 5*time.Minute); c.dropRange(2) }, "error NoPodCIDR, warning NodeWaiting, info Throttled", nil},
		{"denied", func(c cluster) { join(c, 0); c.event(plan.RouteWriteDenied, "rtb-0", time.Minute) }, "error RouteWriteDenied, " + broken + ", warning NodeWaiting", nil},
		{"open to pods", func(c cluster) { join(c, 0); delete(c.Details, "n-2") }, broken, nil},
		{"with no controller", func(c cluster) { join(c, 0); c.Controllers.Leases = nil }, "error NoController, " + broken + ", warning NodeWaiting", nil},
		{"beside a lost route", func(c cluster) { join(c, 0); c.remove(1, "100.96.0.0/24") },
			"error RouteMissing, " + underWay, []string{"no route for 100.96.0.0/24 (Node n-0)"}},
		{"refused", func(c cluster) { join(c, 0); c.Nodes[2].PodCIDRs[0] = prefix("192.168.0.0/24") }, "error NodeNotRoutable, warning NodeWaiting", nil},
	})
}

// BenchmarkDoctor plans and judges Nodes in ten zones, each with 30 pods and a security group of its own.
func BenchmarkDoctor(b *testing.B) {
	for _, nodes := range []int{100, 1000} {
		c := newCluster(nodes, 10)
		c.Policy.RouteQuota = 2000
		c.giveEachNodeAGroup()
		for _, node := range c.Nodes {
			for ip := node.PodCIDRs[0].Addr().Next(); ip.As4()[3] <= 30; ip = ip.Next() {
				c.runPod(node.Name, ip.String())
			}
		}
		b.Run(fmt.Sprint(nodes), func(b *testing.B) {
			for b.Loop() {
				require.Equal(b, Diagnosis{}, c.doctor())
			}
		})
	}
}
