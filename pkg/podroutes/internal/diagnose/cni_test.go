package diagnose

import (
	"maps"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// calico installs a Calico that is set up as the manual says.
func (c cluster) calico() *snapshot.Calico {
	c.Calico = &snapshot.Calico{
		Group: "crd.projectcalico.org", Blocks: map[netip.Prefix]string{prefix("100.96.0.0/26"): "n-0"}, ClusterRoutes: map[string]string{"default": ""},
		Pools: []snapshot.IPPool{{Name: "default", CIDR: prefix(podRange), IPIPMode: "Never", NATOutgoing: true}},
	}
	return c.Calico
}

// cilium installs a Cilium that is set up as the manual says, but for some keys.
func (c cluster) cilium(keys map[string]string) {
	c.Cilium = &snapshot.Cilium{Name: "kube-system/cilium-config", Keys: map[string]string{
		"routing-mode": "native", "tunnel-protocol": "vxlan", "ipv4-native-routing-cidr": podRange, "cluster-pool-ipv4-cidr": podRange,
	}}
	maps.Copy(c.Cilium.Keys, keys)
}

func TestCalico(t *testing.T) {
	felix := func(name, value string) func(cluster) {
		return func(c cluster) { c.calico().ClusterRoutes[name] = value }
	}
	addPool := func(c cluster, pool snapshot.IPPool) {
		pool.Name, pool.NATOutgoing = "second", true
		calico := c.calico()
		calico.Pools = append(calico.Pools, pool)
	}
	outside := snapshot.IPPool{CIDR: prefix("192.168.0.0/16")}
	runCases(t, []testCase{
		{"as the manual says", func(c cluster) { c.calico() }, "", nil},
		{"an overlay", func(c cluster) { c.calico().Pools[0].VXLANMode = "CrossSubnet" }, "info OverlayOn", []string{"vxlanMode: CrossSubnet"}},

		{"Felix programs routes", felix("default", "Enabled"), "error DirectNodeRoutes", []string{"programClusterRoutes: Enabled"}},
		{"on one Node, for unencapsulated pools", felix("node.n-1", "EnabledNoEncapOnly"), "error DirectNodeRoutes", []string{"FelixConfiguration node.n-1"}},
		{"for IP-in-IP only", felix("default", "EnabledIPIPOnly"), "", nil},
		{"under an overlay", func(c cluster) { felix("default", "Enabled")(c); c.Calico.Pools[0].IPIPMode = "Always" },
			"warning DirectNodeRoutes, info OverlayOn", []string{"once the overlay is off"}},

		{"a pool outside", func(c cluster) { addPool(c, outside) }, "error PoolOutsideClusterCIDR",
			[]string{"IPPool second has the range 192.168.0.0/16", "disableNewAllocations: true", "`kubectl patch ippools.crd.projectcalico.org second --type=merge --patch='{\"spec\":{\"disabled\":true}}'`"}},
		{"a pool around", func(c cluster) { addPool(c, snapshot.IPPool{CIDR: prefix("100.64.0.0/10")}) }, "error PoolOutsideClusterCIDR", nil},
		{"before the first block", func(c cluster) { addPool(c, outside); c.Calico.Blocks, c.Ranges.Source = nil, podcidr.Calico }, "error PoolOutsideClusterCIDR", nil},
		{"perhaps with host-local", func(c cluster) { addPool(c, outside); c.Calico.Blocks = nil }, "warning PoolOutsideClusterCIDR", nil},
		{"of another family", func(c cluster) { addPool(c, snapshot.IPPool{CIDR: prefix("fd00::/48")}) }, "warning PoolOutsideClusterCIDR", nil},
		{"disabled", func(c cluster) { addPool(c, snapshot.IPPool{CIDR: outside.CIDR, Disabled: true}) }, "", nil},
		{"for load balancers", func(c cluster) {
			addPool(c, snapshot.IPPool{CIDR: outside.CIDR, AllowedUses: []string{"LoadBalancer"}})
		}, "", nil},

		{"no natOutgoing", func(c cluster) { c.calico().Pools[0].NATOutgoing = false }, "warning NATOutgoingOff", []string{"IPPool default", "natOutgoing"}},
		{"no strictAffinity", func(c cluster) { c.calico().MayBorrow = true }, "warning StrictAffinityOff", nil},
		{"another name for a Node", func(c cluster) {
			c.calico().Blocks[prefix("100.97.0.0/26")] = "n-1.corp.example"
			c.runPod("n-1", "100.97.0.5")
		},
			"error PodAddressNotRouted", []string{`belongs to "n-1.corp.example", which is no Node, but its pods run on Node "n-1"`}},
		{"a borrowed address", func(c cluster) { c.calico(); c.Ranges.Source = podcidr.Calico; c.runPod("n-1", "100.96.0.5") },
			"error PodAddressNotRouted", []string{"--strictaffinity=true"}},
		{"blocks that the controller may not be reading", func(c cluster) { c.Ranges.Source, c.Ranges.Auto = podcidr.Calico, true; c.remove(0, "100.96.1.0/24") },
			"error RouteMissing", []string{"may list and watch the objects of calico"}},
		{"no strictAffinity, and no block", func(c cluster) { c.calico().MayBorrow = true; c.Calico.Blocks = nil }, "", nil},
	})
}

func TestCilium(t *testing.T) {
	type keys = map[string]string
	with := func(k keys) func(cluster) { return func(c cluster) { c.cilium(k) } }
	const native, pool = "ipv4-native-routing-cidr", "cluster-pool-ipv4-cidr"
	// oldRange leaves n-1 with a pod in its old range, which spec.podCIDRs happens to have too.
	oldRange := func(c cluster, now ...netip.Prefix) {
		c.cilium(nil)
		c.Ranges.Source, c.Ranges.Elsewhere = podcidr.Cilium, map[podcidr.Source]map[string][]netip.Prefix{podcidr.Node: {"n-1": c.Nodes[1].PodCIDRs}}
		c.runPod("n-1", "100.96.1.5")
		c.Nodes[1].PodCIDRs = now
	}
	restart := []string{"`kubectl -n kube-system delete pod -l k8s-app=cilium --field-selector spec.nodeName=n-1`", "!cleanup", "!PodCIDRSource"}
	allTainted := func(c cluster) {
		c.cilium(nil)
		for i, node := range c.Nodes {
			c.dropRange(i)
			c.Details[node.Name] = snapshot.NodeDetails{Tainted: true}
		}
	}
	runCases(t, []testCase{
		{"as the manual says", with(nil), "", nil},
		{"an old one's native routing", with(keys{"routing-mode": "", "tunnel": "disabled"}), "", nil},
		{"hybrid routing", with(keys{"routing-mode": "hybrid", native: vpcRange}), "error PodTrafficMasqueraded", nil},
		{"an overlay", with(keys{"routing-mode": "tunnel"}), "info OverlayOn", nil},
		{"an overlay that is not ready to go", with(keys{"routing-mode": "", native: ""}), "warning PodTrafficMasqueraded, info OverlayOn", []string{"has no " + native}},

		{"the VPC's CIDR", with(keys{native: vpcRange}), "error PodTrafficMasqueraded", []string{native + ": " + vpcRange, "contains " + podRange}},
		{"half of the pods", with(keys{native: "100.96.0.0/12"}), "error PodTrafficMasqueraded", nil},
		{"a wider range", with(keys{native: " 100.64.0.0/10\n"}), "", nil},
		{"no CIDR at all", with(keys{native: "`pods`"}), "error PodTrafficMasqueraded", []string{`\x60pods\x60`}},
		{"no masquerading", with(keys{native: "", "enable-ipv4-masquerade": "False"}), "", nil},
		{"the masquerade agent", with(keys{native: "", "enable-ip-masq-agent": "true"}), "", nil},
		{"addresses of the VPC", with(keys{native: "", "ipam": "eni"}), "", nil},
		{"IPv6", func(c cluster) { c.cilium(nil); c.Cluster.CIDRs = append(c.Cluster.CIDRs, prefix("fd00::/56")) },
			"error PodTrafficMasqueraded", []string{"ipv6NativeRoutingCIDR"}},

		{"direct routes", with(keys{"auto-direct-node-routes": "true"}), "warning DirectNodeRoutes", []string{"auto-direct-node-routes: true"}},
		{"which skip other subnets", with(keys{"auto-direct-node-routes": "true", "direct-routing-skip-unreachable": "true"}), "", nil},

		{"multi-pool", with(keys{"ipam": "multi-pool"}), "error PodTrafficMasqueraded", []string{"egressMasqueradeInterfaces"}},
		{"with the interfaces named", with(keys{"ipam": "multi-pool", "egress-masquerade-interfaces": "ens+"}), "", nil},
		{"with BPF masquerading", with(keys{"ipam": "multi-pool", "enable-bpf-masquerade": "true"}), "", nil},

		{"a pool outside", with(keys{pool: podRange + " 172.24.0.0/16", "cni-chaining-mode": "portmap"}), "error PoolOutsideClusterCIDR", []string{"172.24.0.0/16"}},
		{"which is not used", with(keys{pool: "10.0.0.0/8", "ipam": "kubernetes"}), "", nil},
		{"behind another plugin", with(keys{pool: "10.0.0.0/8", "cni-chaining-mode": "generic-veth"}), "", nil},
		{"a pool around the cluster CIDR", with(keys{pool: "100.0.0.0/8", "routing-mode": "tunnel"}), "info OverlayOn, info PoolOutsideClusterCIDR", nil},
		{"with a Node outside the cluster CIDR", func(c cluster) {
			c.cilium(keys{pool: "100.0.0.0/8"})
			c.dropRange(2)
			c.Ranges.Source, c.Nodes[2].PodCIDRs = podcidr.Cilium, []netip.Prefix{prefix("100.128.0.0/24")}
		}, "error PoolOutsideClusterCIDR, error NodeNotRoutable", []string{"Do not edit the pool"}},

		{"a deleted CiliumNode", func(c cluster) { oldRange(c) }, "warning RemovalPaused", restart},
		{"a Node that has registered again", func(c cluster) { oldRange(c, prefix("100.96.9.0/24")) }, "error RouteMissing, warning RemovalPaused", restart},
		{"whose old route is gone", func(c cluster) { oldRange(c, prefix("100.96.9.0/24")); c.remove(0, "100.96.1.0/24") },
			"error PodAddressNotRouted, error RouteMissing, warning RemovalPaused", restart},
		{"the operator cannot start", allTainted, "error NoPodCIDR, warning NodeWaiting, skipped", []string{"operator.tolerations[0].operator=Exists"}},
		{"nor install its CRDs", func(c cluster) {
			allTainted(c)
			c.RangesUnknown, c.Ranges.Findings = true, []plan.Finding{{Reason: plan.ReadFailed, Severity: plan.Error, Fix: "Install the CNI."}}
		}, "error ReadFailed, warning NodeWaiting, skipped", []string{"operator.tolerations[0].operator=Exists", "!Install the CNI"}},
	})
}

func TestDirectRoutesWorkInOneSubnet(t *testing.T) {
	c := newCluster(3, 1)
	c.calico().ClusterRoutes["default"] = "Enabled"
	c.cilium(map[string]string{"auto-direct-node-routes": "true"})
	require.Empty(t, c.doctor().Findings)
}

func TestServiceCIDRs(t *testing.T) {
	with := func(cidr string) func(cluster) {
		return func(c cluster) { c.ServiceCIDRs = map[netip.Prefix]string{prefix(cidr): "kubernetes"} }
	}
	runCases(t, []testCase{
		{"apart", with("100.64.0.0/13"), "", nil},
		{"where no Node is yet", with("100.100.0.0/16"), "warning ServiceCIDROverlap", []string{"100.100.0.0/16 of ServiceCIDR kubernetes"}},
		{"over a Node's range", with("100.96.2.0/23"), "error ServiceCIDROverlap", []string{"pods of Node n-2"}},
	})
}
