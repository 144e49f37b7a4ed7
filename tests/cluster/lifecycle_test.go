//go:build linux

package cluster

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/cluster/network"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// TestLifecycle takes a cluster through an upgrade, a lost leader and a change of Nodes, without losing a packet.
func TestLifecycle(t *testing.T) {
	build(t, "cluster-images")
	Sandboxed(t, func(t *testing.T) {
		// The cluster CIDR has four pod CIDRs, so a fifth Node must reuse that of one that has left.
		c := Start(t, Options{ClusterCIDRs: []string{"100.96.0.0/22"}, Images: []Image{Multiroute}})
		nodes := []*Node{
			c.Join(NodeOptions{Subnet: ec2sim.SubnetA, ControlPlane: true}),
			c.Join(NodeOptions{Subnet: ec2sim.SubnetB, ControlPlane: true}),
			c.Join(NodeOptions{Subnet: ec2sim.SubnetC}),
		}
		tables := []string{ec2sim.TableA, ec2sim.TableB, ec2sim.TableC}
		c.Install(Multiroute)
		pods := c.RunPods(nodes...)
		c.Eventually(func() error { return c.AllReach(pods, pods) })
		for _, node := range nodes {
			node.Await(schedulable)
		}

		stopTraffic := keepBusy(t, pods)
		watch, err := harness.WatchNetwork(t.Context(), c.Kube)
		require.NoError(t, err)

		t.Log("An upgrade replaces the controller's pods")
		upgrade := time.Now()
		c.Install(Multiroute, "--set", "routes.routeQuota=100")

		t.Log("Killing the leader")
		killed := c.Leader()
		c.KillLeader()
		c.Eventually(func() error {
			if c.Leader() == killed {
				return fmt.Errorf("%s still holds the lease", killed)
			}
			return nil
		})
		require.Empty(t, c.Sim.Calls(ec2sim.Since(upgrade), ec2sim.Call.Write), "there was nothing to change")

		t.Log("A Node joins, and leaves")
		visitor := c.Join(NodeOptions{Subnet: ec2sim.SubnetA})
		withVisitor := append(c.RunPods(visitor), pods...)
		c.Eventually(func() error { return c.AllReach(withVisitor, withVisitor) })
		departed := visitor.Machine()
		// Its instance keeps running, so its routes stay in the way of the next Node's.
		visitor.Leave()

		t.Log("A Node in another zone gets its pod CIDR, and its traffic")
		heir := c.Join(NodeOptions{Subnet: ec2sim.SubnetC})
		require.Equal(t, departed.CIDRs, heir.Machine().CIDRs)
		withHeir := append(c.RunPods(heir), pods...)
		require.Equal(t, withVisitor[0].IPv4, withHeir[0].IPv4)
		c.Eventually(func() error { return c.AllReach(withHeir, withHeir) })

		t.Log("That Node is terminated")
		terminated := heir.Machine()
		heir.Terminate()
		c.Eventually(func() error { return terminated.GoneFrom(c.Sim.World(), tables...) })

		stopTraffic()

		t.Log("A table is wiped")
		// The repair is delayed until the outage has been seen.
		c.Sim.Configure(func(s *ec2sim.Settings) { s.Deny = ec2sim.ToTable(ec2sim.TableB) })
		c.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).Wipe() })
		require.NoError(t, c.NoneReach(pods[1:2], pods))
		c.Sim.Configure(func(s *ec2sim.Settings) { s.Deny = nil })
		c.Eventually(func() error { return c.AllReach(pods, pods) })
		for _, node := range nodes {
			unavailable, err := watch.First(node.Name, harness.Unavailable)
			require.NoError(t, err)
			require.Zero(t, unavailable, "%s was marked unavailable", node.Name)
		}
	})
}

// TestNodeRegistersAgain deletes a Node and restarts its kubelet. The Node gets a new pod CIDR, and its pod keeps running in the old one.
func TestNodeRegistersAgain(t *testing.T) {
	build(t, "cluster-images")
	Sandboxed(t, func(t *testing.T) {
		c := Start(t, Options{Images: []Image{Multiroute}})
		first, node := c.Join(NodeOptions{Subnet: ec2sim.SubnetA, ControlPlane: true}), c.Join(NodeOptions{Subnet: ec2sim.SubnetB})
		c.Install(Multiroute, "--set", "routes.removalDelay=1s")
		pods := c.RunPods(first, node)
		c.Eventually(func() error { return c.AllReach(pods, pods) })
		old := node.Machine()

		stopTraffic := keepBusy(t, pods)
		c.Kubectl("delete", "node", node.Name)
		node.RestartKubelet()
		require.NotEqual(t, old.CIDRs, node.Machine().CIDRs)
		awaitRemovalPaused(c, pods[1])
		stopTraffic()

		t.Log("The old routes go once the pod has")
		c.Kubectl("delete", "pod", pods[1].Name)
		c.Eventually(func() error { return old.GoneFrom(c.Sim.World(), ec2sim.TableA, ec2sim.TableB, ec2sim.TableC) })
	})
}

// awaitRemovalPaused waits until an event names the pod, and then for two more syncs. No route may have been deleted or replaced by then.
func awaitRemovalPaused(c *Cluster, pod *Endpoint) {
	c.Eventually(func() error {
		if events := c.Kubectl("get", "events", "--all-namespaces", "--field-selector=reason=RemovalPaused"); !strings.Contains(events, "default/"+pod.Name) {
			return fmt.Errorf("no RemovalPaused names %s: %s", pod.Name, events)
		}
		return nil
	})
	time.Sleep(2*scenario.DefaultPeriod + time.Second)
	require.Empty(c.T, c.Sim.Calls(ec2sim.Action("DeleteRoute", "ReplaceRoute")))
}

// keepBusy exchanges messages between each pod and the next, over TCP and UDP. Its result ends that, and fails the test if one was lost.
func keepBusy(t *testing.T, pods []*Endpoint) (stop func()) {
	began := time.Now()
	var connections []func() (int, error)
	for i, from := range pods {
		for _, protocol := range []string{"tcp4", "udp4"} {
			end, err := network.KeepBusy(t.Context(), from, pods[(i+1)%len(pods)], protocol, Port)
			require.NoError(t, err)
			connections = append(connections, end)
		}
	}
	return func() {
		for _, end := range connections {
			messages, err := end()
			require.NoError(t, err)
			require.Positive(t, messages)
			t.Logf("A connection exchanged %d messages in %s, and lost none", messages, time.Since(began).Round(time.Second))
		}
	}
}
