//go:build linux

package cluster

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/cluster/network"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// TestThreeZones is the project's reason to exist, on a dual-stack cluster.
func TestThreeZones(t *testing.T) {
	build(t, "build", "cluster-images")
	Sandboxed(t, func(t *testing.T) {
		c := Start(t, Options{ClusterCIDRs: []string{ec2sim.ClusterCIDR, ec2sim.ClusterIPv6CIDR}, Images: []Image{Upstream, Multiroute}})
		// The example's security group must work under the stricter reading of AWS's rules.
		c.Sim.Configure(func(s *ec2sim.Settings) { s.GroupRulesMissPods = true })
		nodes := c.JoinZones(NodeOptions{ControlPlane: true})
		hosts := []*Endpoint{nodes[0].Host, nodes[1].Host, nodes[2].Host}

		t.Log("With upstream's image, no pod reaches another")
		c.Install(Upstream)
		pods := c.RunPods(nodes...)
		c.AwaitLog(UpstreamRefusal)
		require.NoError(t, c.NoneReach(pods, pods))

		t.Log("With ours, every pair does, and so does every host")
		c.Install(Multiroute)
		c.Eventually(func() error { return c.AllReach(pods, pods) })
		require.Len(t, c.TryAll(pods, pods), 6*4, "six pairs, with TCP and UDP over IPv4 and IPv6")
		require.NoError(t, c.AllReach(hosts[:1], pods[1:]))
		require.NoError(t, c.AllReach(hosts[1:], pods[:1]))
		require.Contains(t, c.Must(harness.Plugin, "doctor", "--strict"), "0 errors")

		t.Log("Each zone leaves through its own NAT gateway, and needs no other")
		leavesThrough := func(pod *Endpoint, nat string) {
			for _, protocol := range []string{"tcp4", "udp4"} {
				seen, err := network.Connect(t.Context(), pod, c.Network.Internet, protocol, Port)
				require.NoError(t, err)
				require.Equal(t, c.Sim.World().NATGateway(nat).PublicAddress, seen.String())
			}
		}
		leavesThrough(pods[0], ec2sim.NATA)
		c.Update(func(w *ec2sim.World) { w.NATGateway(ec2sim.NATA).State = "deleted" })
		require.NoError(t, c.NoneReach(pods[:1], []*Endpoint{c.Network.Internet}))
		leavesThrough(pods[1], ec2sim.NATB)
		leavesThrough(pods[2], ec2sim.NATC)
		require.NoError(t, c.AllReach(pods, pods))

		t.Log("Uninstalling leaves the routes")
		c.Uninstall()
		require.NoError(t, c.AllReach(pods, pods))
	})
}
