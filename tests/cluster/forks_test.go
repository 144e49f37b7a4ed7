//go:build linux

package cluster

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/upstream"
)

// TestUpstreamPullRequest runs upstream's own command, with the small pull request applied.
func TestUpstreamPullRequest(t *testing.T) {
	binary := filepath.Join(harness.Root(), "bin", "tests", "upstream-pr")
	if !InSandbox() {
		checkout := upstream.NewCheckout(t)
		checkout.Apply(checkout.PullRequest()...)
		checkout.Build(binary)
	}
	testFork(t, binary, "aws")
}

// TestStandardMain runs the example for forks.
func TestStandardMain(t *testing.T) {
	build(t, "standard-main")
	testFork(t, harness.StandardMain, "aws-multiroute")
}

func testFork(t *testing.T, binary, provider string) {
	Sandboxed(t, func(t *testing.T) {
		c := StartControlPlane(t, ec2sim.ThreeZones())
		c.Sim.Configure(func(s *ec2sim.Settings) { s.Deny = ec2sim.UpstreamPolicy })
		var machines []harness.Machine
		var pods []*Endpoint
		for n := range 3 {
			machine := harness.LaunchNth(c.Sim, n)
			require.NoError(t, machine.Register(t.Context(), c.Kube))
			machines, pods = append(machines, machine), append(pods, c.BarePod(machine))
		}
		require.NoError(t, c.NoneReach(pods, pods))

		config, err := c.WriteFile("cloud.conf", "[Routes]\nClusterCIDR = "+ec2sim.ClusterCIDR)
		require.NoError(t, err)
		c.Spawn(binary, c.Args("--cloud-provider="+provider, "--cloud-config="+config, "--controllers=route", "--route-reconciliation-period=1s")...)
		c.Eventually(func() error { return c.AllReach(pods, pods) })

		t.Log("A route that one table loses comes back")
		c.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).Remove(machines[0].CIDRs[0]) })
		c.Eventually(func() error { return c.AllReach(pods, pods) })
	})
}
