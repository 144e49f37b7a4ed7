package moto

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// The plugin judges the rules here. That it judges as packets go is tested in tests/cluster.
func TestTheExampleKeepsWorkersAndTheirPodsFromEtcd(t *testing.T) {
	m := start(t)
	controlPlane := m.outputs.ControlPlaneGroup.Value
	member, peer := m.joinIn(controlPlane, "member", 0, "100.96.0.0/24"), m.joinIn(controlPlane, "peer", 1, "100.96.1.0/24")
	worker := m.join("worker", 2, "100.96.2.0/24")
	config := m.CloudConfig(fmt.Sprintf("[Global]\nZone=eu-west-1a\nKubernetesClusterID=demo\nVPC=%s\nSubnetID=%s\n", m.outputs.VPC.Value, m.outputs.Subnets.Value[0]))
	m.Spawn(harness.CCM, m.Args(config), "AWS_EC2_METADATA_DISABLED=true")
	m.awaitRoutes(member, peer, worker)

	// A Node's name stands for its pods, and its instance for the host.
	expect := func(verdict, from, to string, flags ...string) {
		t.Helper()
		out := m.Exec("", nil, harness.Plugin, append([]string{"trace", from, to, "--cluster-cidr", ec2sim.ClusterCIDR}, flags...)...)
		require.Contains(t, out.Stdout, "Verdict: "+verdict, "%s to %s %s: %s", from, to, flags, out.Stderr)
	}
	for _, from := range []string{worker.Name, worker.Instance} {
		for _, port := range []string{"2379", "2383", "4001", "4002", "4004"} {
			expect("denied", from, member.Instance, "--port="+port)
		}
		expect("allowed", from, member.Instance, "--port=6443")
		expect("allowed", from, member.Name, "--port=53", "--protocol=udp")
	}
	expect("allowed", peer.Instance, member.Instance, "--port=2380")
	expect("allowed", member.Instance, worker.Instance)
	expect("allowed", member.Instance, worker.Name)
	require.Contains(t, m.Must(harness.Plugin, "doctor", "--cluster-cidr", ec2sim.ClusterCIDR), "0 errors")
}
