package podroutes

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/multiroute-ccm/multiroute/tests/cni"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

func TestExitCodeComesFromWhatIsPrinted(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*rig)
		code   int
		reason string
	}{
		"a stopped instance": {func(r *rig) {
			r.sim.Update(func(w *ec2sim.World) { w.Instance(r.nodes[0].Instance).State = "stopped" })
		}, 1, "RouteBlackhole"},
		"an unread instance": {func(r *rig) { r.sim.Configure(func(s *ec2sim.Settings) { s.ImpairedZone = ec2sim.Region + "b" }) }, 1, "ReadFailed"},
		"a VPC in the cluster CIDR": {func(r *rig) {
			r.sim.Update(func(w *ec2sim.World) { w.VPCs[0].CIDRs = []string{"10.0.0.0/16", "100.120.0.0/16"} })
		}, 0, "ClusterCIDROverlapsVPC"},
		"no pod CIDR": {func(r *rig) {
			for _, m := range r.nodes {
				r.changeNode(m.Name, func(node *v1.Node) { node.Spec.PodCIDRs = nil })
			}
		}, 1, "NoPodCIDR"},
		"a deleted NAT gateway": {func(r *rig) { r.sim.Update(func(w *ec2sim.World) { w.NATGateway(ec2sim.NATB).State = "deleted" }) }, 0, "GatewayGone"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newInstalledRig(t, 3, "")
			test.change(r)
			// Each command spends seconds on retries of a read that fails, so they run side by side.
			var commands sync.WaitGroup
			for _, command := range []string{"status", "plan", "doctor", "graph"} {
				commands.Go(func() {
					out := r.run(command)
					assert.Equal(t, test.code, out.code, out.both)
					assert.Contains(t, out.stdout, test.reason, command)
				})
			}
			commands.Wait()
		})
	}
}

func TestARouteThatAPrefixListDivertsIsNotOK(t *testing.T) {
	r := newInstalledRig(t, 3, "")
	r.sim.Update(func(w *ec2sim.World) {
		w.PrefixLists = map[string][]string{"pl-00000001": {"100.96.1.0/28"}}
		w.Table(ec2sim.TableA).Put("pl-00000001", "pcx-00000001")
	})
	r.run("status").expect(1, "RouteDiverted", "100.96.1.0/24 conflict ok ok")
}

func TestAMistypedClusterCIDRIsOneError(t *testing.T) {
	r := newRig(t, 13)
	r.add(controller("kube-system", "", "--cluster-cidr=100.69.0.0/16")...)
	out := r.run("doctor").expect(1, "their pod CIDRs lie in 100.96.0.0/20", "1 error,", "no Node has a pod CIDR in it")
	require.NotContains(t, out.both, "delete node")
	r.run("status").expect(1, "and 10 more (--all shows them)")
}

func TestCommandsUseTheNodesOwnInterface(t *testing.T) {
	r := newInstalledRig(t, 3, "")
	var second ec2sim.Interface
	r.sim.Update(func(w *ec2sim.World) {
		instance := w.Instance(r.nodes[0].Instance)
		_, eni := w.Attached(w.AttachIn(instance, ec2sim.SubnetC))
		eni.SourceDestCheck, second = false, *eni
		route(w, r.nodes[0].CIDRs[0], eni.ID)
		// Nothing about the primary interface counts any more.
		w.Groups = append(w.Groups, ec2sim.Group{ID: "sg-0000dead", VPC: ec2sim.VPCID})
		instance.Primary().SourceDestCheck, instance.Primary().Groups = true, []string{"sg-0000dead"}
	})
	r.changeNode("node-0", func(node *v1.Node) {
		node.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: second.Address}}
	})
	r.run("doctor", "--strict").expect(0)
	r.run("plan").expect(0, "0 changes due now")
	r.run("trace", "node-0", "node-1").expect(0, "Leaves Node node-0 by "+second.ID, "Subnet subnet-0000000c uses", "Verdict: allowed")
	require.Contains(t, r.run("graph").stdout, `10.0.96.0/19\n2 Nodes`)

	r.sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).Remove(r.nodes[0].CIDRs[0]) })
	r.run("doctor").expect(1, "--network-interface-id "+second.ID)
}

func TestWorkingRoutesToASecondNetworkCardAreAccepted(t *testing.T) {
	r := newInstalledRig(t, 3, "")
	var second ec2sim.Interface
	r.sim.Update(func(w *ec2sim.World) {
		_, eni := w.Attached(w.AttachCard(w.Instance(r.nodes[0].Instance), 1))
		eni.SourceDestCheck, second = false, *eni
		w.Table(ec2sim.TableB).Put(r.nodes[0].CIDRs[0], eni.ID)
	})
	r.changeNode("node-0", func(node *v1.Node) {
		node.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: second.Address}}
	})
	r.run("plan").expect(0, "0 changes due now")
	r.run("doctor", "--strict").expect(0)
	r.run("trace", "node-1", "node-0").expect(0, "Verdict: allowed")
}

func TestCommandsUseTheCNIsRanges(t *testing.T) {
	r := newInstalledRig(t, 3, "[Routes]\nPodCIDRSource = calico")
	// Without the CNI's objects, no route may look stale.
	require.Equal(t, []string{"error ReadFailed"}, r.run("status", "-o", "json").findings())
	r.run("plan").expect(1, "0 changes due now and 0 deferred")

	r.cni = cni.NewFake(cni.CalicoV1)
	for node, block := range map[string]string{"node-0": "100.97.0.0/26", "node-1": "100.97.0.64/26"} {
		require.NoError(t, cni.Put(t.Context(), r.cni, cni.CalicoV1.Claim(node, block)...))
	}
	r.run("status").expect(1, "node-1 100.97.0.64/26 missing missing missing")
	r.sim.Update(func(w *ec2sim.World) {
		for _, table := range zoneTables {
			w.Table(table).Wipe()
		}
		route(w, "100.97.0.0/26", r.nodes[0].Interface)
		route(w, "100.97.0.64/26", r.nodes[1].Interface)
	})
	r.run("doctor", "--strict").expect(0)
	r.run("trace", "node-0", "node-1").expect(0, "node-0 (100.97.0.0/26) -> node-1 (100.97.0.64/26)")

	r.cni.Fail(cni.CalicoV1, cni.ErrForbidden)
	r.run("status").expect(2, "cannot read the Nodes' ranges")
}

func TestAWindowsNodeBesideCiliumIsIgnored(t *testing.T) {
	r := newInstalledRig(t, 2, "[Routes]\nPodCIDRSource = cilium")
	r.cni = cni.NewFake(cni.Cilium)
	for _, m := range r.nodes {
		require.NoError(t, cni.Put(t.Context(), r.cni, cni.CiliumNode(m.Name, "", m.CIDRs...)))
	}
	windows := harness.LaunchNth(r.sim, 2).Node()
	windows.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "10.0.96.7"}}
	r.add(windows, pod("default", "iis", windows.Name, "192.0.2.7"))
	r.run("doctor").expect(1, "NoPodCIDR")

	r.changeNode(windows.Name, func(node *v1.Node) { node.Labels = map[string]string{v1.LabelOSStable: "windows"} })
	r.run("doctor", "--strict").expect(0, "Checked 2 Nodes")
	r.run("status").expect(0, "not on EC2: node-2.", "2 of 2 Nodes routed")
}

func TestStatusFitsALargeCluster(t *testing.T) {
	r := newInstalledRig(t, 60, "")
	r.add(harness.Launch(r.sim, "ip-10-0-100-200.eu-central-1.compute.internal", ec2sim.SubnetA, "100.127.255.0/24").Node())
	out := r.run("status").expect(1, "60 pod CIDRs ok in every table", "100.127.255.0/24 T1 missing, T2 missing, T3 missing")
	require.Less(t, strings.Count(out.stdout, "\n"), 25)
	r.run("status", "--all").expect(1, "node-59 100.96.59.0/24 ok in every table")

	r.sim.Update(func(w *ec2sim.World) {
		for i := range 8 {
			w.Tables = append(w.Tables, &ec2sim.Table{ID: fmt.Sprintf("rtb-1%016x", i), VPC: ec2sim.VPCID, Tags: ec2sim.ClusterTags(ec2sim.ClusterID)})
		}
	})
	out = r.run("status").expect(1, "and 57 more like these", "T11")
	require.Less(t, strings.Count(out.stdout, "\n"), 60)
	require.Less(t, strings.Count(r.run("doctor").stdout, "\n"), 200)
}

func TestATablesNameStaysText(t *testing.T) {
	r := newInstalledRig(t, 3, "")
	r.sim.Update(func(w *ec2sim.World) {
		w.Table(ec2sim.TableA).Tags["Name"] = "a\u009b31m\u202e`b`\n"
		w.Table(ec2sim.TableA).Remove("100.96.1.0/24")
	})
	for _, command := range []string{"status", "plan", "doctor", "trace node-0 node-1"} {
		out := r.run(strings.Fields(command)...).expect(1)
		require.Contains(t, out.stdout, "a\\u009b31m\\u202e`b`\\n", command)
	}
}

func TestPodsKeepTheirRoutesHoweverManyNodesAreInQuestion(t *testing.T) {
	r := newInstalledRig(t, 12, "")
	for n, m := range r.nodes {
		r.changeNode(m.Name, func(node *v1.Node) { node.Spec.PodCIDRs = r.nodes[(n+1)%12].CIDRs })
		r.add(pod("default", m.Name, m.Name, fmt.Sprintf("100.96.%d.7", max(n, 1)))) // node-0 has no pod behind its route.
	}
	r.requireReplay(r.run("plan").expect(1, "3 changes due now and 33 deferred", "pod default/node-1 on", "and 8 more"), "plan")
	r.forbid("list", "pods")
	r.run("plan").expect(1, "You may not list pods")
}

func TestStatusOfSomeNodes(t *testing.T) {
	r := newInstalledRig(t, 3, "")
	r.changeNode("node-1", func(node *v1.Node) { node.Labels = map[string]string{"pool": "gpu"} })
	r.sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).Remove("100.96.0.0/24") })
	require.NotContains(t, r.run("status", "-l", "pool=gpu").expect(0, "node-1", "1 of 1 Node routed").stdout, "node-0")
	r.run("status", "node/node-0", "node-2").expect(1, "1 of 2 Nodes routed", "RouteMissing")
	r.run("status", "node-2", "--wait").expect(0)
	r.run("status", "node-9").expect(2, `cannot find Node "node-9"`)
	r.run("status", "-l", "pool=cpu").expect(2, "cannot find a Node that matches pool=cpu")
}

func TestWaitSaysWhyItTimedOut(t *testing.T) {
	r := newRig(t, 2)
	wait := func(more ...string) output {
		return r.run(append([]string{"status", "--wait", "--timeout=0"}, more...)...)
	}
	wait().expect(1, "Timed out", "cannot find the cluster CIDR")
	wait("--cloud-config", "missing.conf").expect(2, "missing.conf")
	r.add(kubeadmConfig(), lease("cloud-controller-manager", ""))
	wait().expect(1, "2 of 2 Nodes routed. Waiting for a controller")
	r.add(append(controller("kube-system", "", "--leader-elect-resource-name=ours"), lease("ours", "node-0_1"))...)
	wait("--cloud-config", r.file("[Routes]\nRouteQuota = 4")).expect(0, "full, with 4 routes")
	r.changeNode("node-1", hold)
	wait().expect(1, "1 of 2 Nodes routed. Waiting for Node node-1")
	r.sim.Update(func(w *ec2sim.World) { w.Instance(r.nodes[0].Instance).State = "stopped" })
	wait().expect(1, "0 of 2 Nodes routed. Waiting for the error", "aws ec2 start-instances")
	r.deleteNodes(r.nodes...)
	wait("--region", ec2sim.Region, "--cluster-id", "demo").expect(1, "0 of 0 Nodes routed")
}

func TestHelpFits(t *testing.T) {
	r := newRig(t, 0)
	for _, command := range []string{"status", "doctor", "plan", "graph", "dump", "cleanup", "release", "version", "completion"} {
		r.run(command, "--help").expect(0, "--cluster-id string")
	}
}
