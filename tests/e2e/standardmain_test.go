package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

func TestStandardMainWithUpstreamsRole(t *testing.T) {
	l := scenario.NewLive(t)
	nodes := runStandardMain(l, upstreamsRole(l))

	t.Log("A Node is initialised")
	fresh := harness.Launch(l.Sim, "fresh", ec2sim.SubnetC, "100.96.8.0/24", "fd00:100:0:8::/64")
	l.RegisterAs(scenario.Tainted(cloudapi.TaintExternalCloudProvider), fresh)
	l.Routed(fresh)
	l.Within(time.Minute, func() error {
		if node := l.Node(fresh); node.Labels[v1.LabelTopologyZone] == "" || l.HasTaint(fresh, cloudapi.TaintExternalCloudProvider) {
			return fmt.Errorf("%s is not initialised", node.Name)
		}
		return nil
	})

	t.Log("A Node leaves, and a wiped table is filled again. Somebody else's route in the cluster CIDR stays")
	l.Put("100.97.0.0/24", ec2sim.NATA, ec2sim.TableA)
	l.SetState(fresh, "terminated")
	l.Delete(fresh)
	l.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).Wipe() })
	l.Gone(time.Minute, fresh)
	l.InTables(time.Minute, nodes...)

	t.Log("A new table that denies writes makes no running Node unavailable")
	l.Deny(ec2sim.ToTable(ec2sim.PublicTable))
	l.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.PublicTable).Tags = ec2sim.ClusterTags(ec2sim.ClusterID) })
	l.Within(time.Minute, func() error {
		if tries := len(l.Writes(ec2sim.ToTable(ec2sim.PublicTable), ec2sim.ToDestination(nodes[0].CIDRs[0]))); tries < 2 {
			return fmt.Errorf("the new table has been tried %d times", tries)
		}
		return nil
	})

	t.Log("A joining Node is not ready while a table that it needs denies writes")
	l.Deny(ec2sim.ToTable(ec2sim.TableA))
	late := l.Join("late", ec2sim.SubnetB, "100.96.9.0/24")
	l.Reported(harness.Unavailable, late)
	l.NeverReady(late)
	l.Deny(nil)
	l.Routed(late)
	l.NeverUnavailable(nodes...)
	require.Equal(t, ec2sim.NATA, l.Sim.World().Table(ec2sim.TableA).Target("100.97.0.0/24"))
}

func TestStandardMainWithKopsRoleKeepsAPodsRoute(t *testing.T) {
	l := scenario.NewLive(t)
	old := runStandardMain(l, kopsRole(l))[0]
	l.RunPod(old, old.CIDRs[0])
	l.Routed(l.RegisterAgain(old, "100.96.9.0/24"))
	l.Reported(harness.Unavailable, l.Join("heir", ec2sim.SubnetB, old.CIDRs[0]))
	l.Event("FailedToCreateRoute", "default/on-"+old.Name)
	l.NeverCut(old)
}

// runStandardMain starts the example on a dual-stack cluster, and returns its Nodes once they are routed.
func runStandardMain(l *scenario.Live, role []string) (nodes []harness.Machine) {
	const cidrs = ec2sim.ClusterCIDR + "," + ec2sim.ClusterIPv6CIDR
	l.Sim.Update(func(w *ec2sim.World) { w.DualStack() })
	for i, subnet := range []string{ec2sim.SubnetA, ec2sim.SubnetB, ec2sim.SubnetC} {
		nodes = append(nodes, l.Join(fmt.Sprint("node-", i), subnet, fmt.Sprintf("100.96.%d.0/24", i), fmt.Sprintf("fd00:100:0:%d::/64", i+1)))
	}
	l.Spawn(harness.StandardMain, l.Args(append(role,
		"--cloud-provider=aws-multiroute", "--cluster-cidr="+cidrs, l.CloudConfig("[Routes]\nClusterCIDR = "+cidrs),
		// If the provider left this gate on, nothing would repair a wiped table.
		"--feature-gates=CloudControllerManagerWatchBasedRoutesReconciliation=true")...))
	l.Routed(nodes...)
	return nodes
}
