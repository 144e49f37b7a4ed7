package diagnose

import (
	"maps"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// calico installs a Calico that is set up as the manual says.
func (c cluster) calico() *snapshot.Calico {
	c.Calico = &snapshot.Calico{
		Group: "crd.projectcalico.org", HasBlocks: true, ClusterRoutes: map[string]string{"default": ""},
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
			[]string{"IPPool second has the range 192.168.0.0/16", "`kubectl patch ippools.crd.projectcalico.org second --type=merge --patch='{\"spec\":{\"disabled\":true}}'`"}},
		{"a pool around", func(c cluster) { addPool(c, snapshot.IPPool{CIDR: prefix("100.64.0.0/10")}) }, "error PoolOutsideClusterCIDR", nil},
		{"before the first block", func(c cluster) { addPool(c, outside); c.Calico.HasBlocks, c.Ranges.Source = false, podcidr.Calico }, "error PoolOutsideClusterCIDR", nil},
		{"perhaps with host-local", func(c cluster) { addPool(c, outside); c.Calico.HasBlocks = false }, "warning PoolOutsideClusterCIDR", nil},
		{"of another family", func(c cluster) { addPool(c, snapshot.IPPool{CIDR: prefix("fd00::/48")}) }, "warning PoolOutsideClusterCIDR", nil},
		{"disabled", func(c cluster) { addPool(c, snapshot.IPPool{CIDR: outside.CIDR, Disabled: true}) }, "", nil},
		{"for load balancers", func(c cluster) {
			addPool(c, snapshot.IPPool{CIDR: outside.CIDR, AllowedUses: []string{"LoadBalancer"}})
		}, "", nil},

		{"no natOutgoing", func(c cluster) { c.calico().Pools[0].NATOutgoing = false }, "warning NATOutgoingOff", []string{"IPPool default", "natOutgoing"}},
		{"no strictAffinity", func(c cluster) { c.calico().MayBorrow = true }, "warning StrictAffinityOff", nil},
		{"nor any block", func(c cluster) { c.calico().MayBorrow = true; c.Calico.HasBlocks = false }, "", nil},
	})
}

func TestCilium(t *testing.T) {
	type keys = map[string]string
	with := func(k keys) func(cluster) { return func(c cluster) { c.cilium(k) } }
	const native = "ipv4-native-routing-cidr"
	runCases(t, []testCase{
		{"as the manual says", with(nil), "", nil},
		{"an old one's native routing", with(keys{"routing-mode": "", "tunnel": "disabled"}), "", nil},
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

		{"a pool outside", with(keys{"cluster-pool-ipv4-cidr": podRange + " 172.24.0.0/16"}), "error PoolOutsideClusterCIDR", []string{"172.24.0.0/16"}},
		{"which is not used", with(keys{"cluster-pool-ipv4-cidr": "10.0.0.0/8", "ipam": "kubernetes"}), "", nil},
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
