//go:build linux

package cluster

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

const startupTaint = "readiness.k8s.io/pod-routes"

// TestJoining has Nodes join while their pods are pending already. Each pod
// makes one connection as soon as it starts, and succeeds or fails with it.
func TestJoining(t *testing.T) {
	build(t, "cluster-images")
	Sandboxed(t, func(t *testing.T) {
		c := Start(t, Options{Images: []Image{Multiroute}})
		first := c.Join(NodeOptions{Subnet: ec2sim.SubnetA, ControlPlane: true, Taint: startupTaint})
		first.Await(func(node *v1.Node) error {
			require.Subset(t, taints(node), []string{startupTaint, "node.cloudprovider.kubernetes.io/uninitialized"})
			return nil
		})
		c.Install(Multiroute)
		server := c.RunPods(first)[0]
		require.NoError(t, server.Serve("tcp4", Port))

		join := func(options NodeOptions) (node *Node, pods []string) {
			node = c.Launch(options)
			for range 3 {
				pods = append(pods, c.CreatePod(node, fmt.Sprintf("echo | busybox nc -w 5 %s %d | busybox grep :", server.IPv4, Port)))
			}
			node.Boot()
			return node, pods
		}
		allEnd := func(pods []string, want v1.PodPhase) {
			t.Helper()
			for _, name := range pods {
				c.Eventually(func() error {
					phase := c.Pod(name).Status.Phase
					if phase != v1.PodSucceeded && phase != v1.PodFailed {
						return fmt.Errorf("%s is %s", name, phase)
					}
					require.Equal(t, want, phase, name)
					return nil
				})
			}
		}

		t.Log("A Node with the taint joins while its routes cannot be made")
		c.Sim.Configure(func(s *ec2sim.Settings) { s.Deny = ec2sim.Action("CreateRoute") })
		denied, pods := join(NodeOptions{Subnet: ec2sim.SubnetB, Taint: startupTaint})
		denied.Await(kubeletReady)
		denied.Await(onlyTaint(startupTaint))
		// This is long enough for a pod to start and give up, if the scheduler were to place it.
		time.Sleep(10 * time.Second)
		waitingNode := denied.Await(onlyTaint(startupTaint))
		require.NotEqual(t, harness.Unavailable, harness.Network(waitingNode), "an autoscaler would consider an unavailable Node broken, and launch another")
		c.Sim.Configure(func(s *ec2sim.Settings) { s.Deny = nil })
		allEnd(pods, v1.PodSucceeded)

		t.Log("Two Nodes join while no route controller runs, one with the taint and one without")
		// With routes off, the cloud-controller-manager still initialises Nodes, as an installer's does beside routes-only.
		c.Install(Multiroute, "--set", "extraArgs={--configure-cloud-routes=false}")
		tainted, waiting := join(NodeOptions{Subnet: ec2sim.SubnetC, Taint: startupTaint})
		_, unprotected := join(NodeOptions{Subnet: ec2sim.SubnetC})
		allEnd(unprotected, v1.PodFailed)
		tainted.Await(onlyTaint(startupTaint))
		for _, name := range waiting {
			require.Empty(t, c.Pod(name).Spec.NodeName)
		}

		t.Log("A route controller starts")
		c.Kubectl("taint", "node", tainted.Name, "example.com/other:PreferNoSchedule")
		c.InstallRoutesOnly("--set", "removeStartupTaint=true")
		allEnd(waiting, v1.PodSucceeded)
		tainted.Await(onlyTaint("example.com/other"))
	})
}
