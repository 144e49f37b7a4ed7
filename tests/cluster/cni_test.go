//go:build linux

package cluster

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/dynamic"

	"github.com/multiroute-ccm/multiroute/tests/cni"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// Neither CNI runs here. The tests stand in for each one's agent: they write its
// objects, and make the Node's pods take their addresses from the ranges in them.

// cniCluster is a cluster whose Nodes have the startup taint, and get no pod addresses from their spec.
type cniCluster struct {
	*Cluster
	dynamic dynamic.Interface
	nodes   []*Node
}

func startWithCNI(t *testing.T, api cni.API, source, clusterCIDR string) cniCluster {
	c := cniCluster{Cluster: Start(t, Options{ClusterCIDRs: []string{clusterCIDR}, Images: []Image{Multiroute}})}
	c.dynamic = dynamic.NewForConfigOrDie(c.REST)
	require.NoError(t, api.Install(t.Context(), c.dynamic))
	c.nodes = c.JoinZones(NodeOptions{ControlPlane: true, Taint: startupTaint, OwnRanges: true})
	c.Install(Multiroute, "--set", "routes.podCIDRSource="+source)
	return c
}

// runPodIn starts a pod that has its address from one of a Node's ranges.
func (c cniCluster) runPodIn(node *Node, cidr string) *Endpoint {
	c.T.Helper()
	node.UseRange(cidr)
	pod := c.RunPods(node)[0]
	require.True(c.T, netip.MustParsePrefix(cidr).Contains(pod.IPv4), "%s is not in %s", pod.IPv4, cidr)
	return pod
}

// verify checks the traffic, that the ranges which kube-controller-manager has allocated are not routed, and the plugin's verdict.
func (c cniCluster) verify(pods []*Endpoint) {
	c.T.Helper()
	c.Eventually(func() error { return c.AllReach(pods, pods) })
	for _, node := range c.nodes {
		require.NoError(c.T, node.Machine().GoneFrom(c.Sim.World(), ec2sim.TableA, ec2sim.TableB, ec2sim.TableC))
	}
	require.Contains(c.T, c.Must(harness.Plugin, "doctor", "--strict"), "0 errors")
}

func TestCiliumRanges(t *testing.T) {
	build(t, "build", "cluster-images")
	Sandboxed(t, func(t *testing.T) {
		c := startWithCNI(t, cni.Cilium, "cilium", "172.20.0.0/16")
		ranges := []string{"172.20.100.0/24", "172.20.101.0/24", "172.20.102.0/24"}
		var objects []cni.Object
		for i, node := range c.nodes {
			registered := node.Await(initialised)
			require.Contains(t, taints(registered), startupTaint, "a Node is not ready before its first range")
			objects = append(objects, cni.CiliumNode(node.Name, registered.UID, ranges[i]))
			node.UseRange(ranges[i])
		}
		require.NoError(t, cni.Put(t.Context(), c.dynamic, objects...))
		pods := c.RunPods(c.nodes...)
		require.NoError(t, c.AllReach(pods, pods), "the taint kept the pods back until their routes were there")

		t.Log("A Node gets a range from a second pool")
		require.NoError(t, cni.Put(t.Context(), c.dynamic, cni.WithPool(objects[1], "batch", 1, "172.20.200.0/27")))
		c.verify(append(pods, c.runPodIn(c.nodes[1], "172.20.200.0/27")))
	})
}

func TestCalicoBlocks(t *testing.T) {
	build(t, "build", "cluster-images")
	Sandboxed(t, func(t *testing.T) {
		c := startWithCNI(t, cni.CalicoV1, "calico", "192.168.0.0/16")
		blocks := []string{"192.168.100.0/26", "192.168.100.64/26", "192.168.200.128/26"}
		for i, node := range c.nodes {
			// Calico assigns a block only for a pod, so a Node that waited for its block would wait for ever.
			node.Await(podRoutesReady)
			require.NoError(t, cni.Put(t.Context(), c.dynamic, cni.CalicoV1.Claim(node.Name, blocks[i], node.Name)...))
			node.UseRange(blocks[i])
		}
		pods := c.RunPods(c.nodes...)

		t.Log("A Node gets a second block, which lies inside another Node's unused spec.podCIDRs")
		nested := strings.Replace(c.nodes[1].Machine().CIDRs[0], ".0/24", ".64/26", 1)
		require.NoError(t, cni.Put(t.Context(), c.dynamic, cni.CalicoV1.Claim(c.nodes[2].Name, nested, c.nodes[2].Name)...))
		pods = append(pods, c.runPodIn(c.nodes[2], nested))
		c.verify(pods)

		t.Log("An upgrade names the wrong source. With no delay, only the pods keep the blocks' routes")
		stopTraffic := keepBusy(t, pods)
		c.Install(Multiroute, "--set", "routes.podCIDRSource=node,routes.removalDelay=0s")
		awaitRemovalPaused(c.Cluster, pods[0])

		t.Log("Without the key, the controller finds Calico, and the routes that were made for spec.podCIDRs go")
		c.Install(Multiroute, "--set", "routes.removalDelay=0s")
		for _, node := range c.nodes {
			machine := node.Machine()
			c.Eventually(func() error { return machine.GoneFrom(c.Sim.World(), ec2sim.TableA, ec2sim.TableB, ec2sim.TableC) })
		}
		stopTraffic()
	})
}
