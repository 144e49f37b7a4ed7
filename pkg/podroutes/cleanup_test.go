package podroutes

import (
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/tests/cni"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// answerAfter is a user who answers yes, once something has happened in the meantime.
type answerAfter func()

func (meanwhile answerAfter) Read(p []byte) (int, error) {
	meanwhile()
	return copy(p, "y\n"), io.EOF
}

// addNeighbours adds three routes that are not the cluster's, or not in its tables.
func addNeighbours(w *ec2sim.World) {
	w.Table(ec2sim.TableA).Put("100.110.0.0/24", w.Launch(ec2sim.SubnetA, ec2sim.ClusterTags("other")).Primary().ID)
	w.Table(ec2sim.TableA).Put("100.64.0.0/10", "eni-dead")
	w.Table(ec2sim.MainTable).Put("100.96.0.0/24", "eni-dead")
}

func TestCleanupAsksFirst(t *testing.T) {
	r := newInstalledRig(t, 11, "")
	r.run("cleanup").expect(2, "- 100.96.9.0/24", "will put the Nodes' routes back", "pass --yes")
	r.run("cleanup", "--yes", "--dry-run").expect(0, "and 8 more", "would delete 33 pod routes in 3 tables")
	r.run("cleanup", "--dry-run", "--all").expect(0, "- 100.96.9.0/24")
	r.run("cleanup", "--yes", "--table", "rtb-0000dead").expect(2, "no route table rtb-0000dead")
	r.stdin = strings.NewReader("no\n")
	r.run("cleanup").expect(0, "Deleted 0 of 33")
	require.Empty(t, r.writes())
}

func TestCleanupOfANamedTable(t *testing.T) {
	r := newInstalledRig(t, 4, "[Routes]\nExcludeTableID = "+ec2sim.TableC)
	r.stdin = answerAfter(func() {
		r.sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableC).Put("100.96.0.0/24", "pcx-00000001") })
	})
	out := r.run("cleanup", "--table", ec2sim.TableC).expect(0, "[3/4] Deleted", "Deleted 3 of 4")
	require.NotContains(t, out.both, "Warning")
	require.Len(t, r.writes(), 3)
	require.Equal(t, "pcx-00000001", r.sim.World().Table(ec2sim.TableC).Target("100.96.0.0/24"))
}

func TestCleanupGoesOnAfterATableRefuses(t *testing.T) {
	r := newInstalledRig(t, 4, "")
	r.deny(ec2sim.ToTable(ec2sim.TableA))
	r.run("cleanup", "--yes").expect(2, "Deleted 8 of 12", "from route table rtb-0000000a: ec2:DeleteRoute: UnauthorizedOperation")
}

func TestCleanupOnceTheClusterIsGone(t *testing.T) {
	for name, routes := range map[string]string{"tagged": "", "followed": "FollowNodeSubnets = true\nTableID = " + ec2sim.TableA, "calico": "PodCIDRSource = calico"} {
		t.Run(name, func(t *testing.T) {
			// 54 deletes are just more than EC2's bucket holds.
			r := newRig(t, 18)
			r.clusterGone = true
			r.sim.Update(addNeighbours)
			r.sim.Update(func(w *ec2sim.World) {
				for _, m := range r.nodes[1:] {
					w.Instance(m.Instance).State = "terminated"
				}
			})
			if name == "tagged" {
				r.sim.Configure(func(s *ec2sim.Settings) { s.Throttle, s.Lag = true, time.Second })
			}
			r.run("cleanup", "--yes").expect(2, "to go on without it, set --cloud-config and --cluster-cidr")
			args := []string{"cleanup", "--yes", "--cluster-cidr", ec2sim.ClusterCIDR, "--cloud-config", r.file("[Global]\nZone = eu-west-1a\nKubernetesClusterID = demo\n[Routes]\n" + routes)}
			r.run(append(args, "--stale")...).expect(2, "connection refused")
			r.run(args...).expect(0, "Deleted 54 of 54")
			w := r.sim.World()
			require.Len(t, w.Table(ec2sim.TableA).Routes, 3)
			require.Len(t, w.Table(ec2sim.TableB).Routes, 1)
			require.Len(t, w.Table(ec2sim.MainTable).Routes, 1)
		})
	}
}

func TestCleanupRefusesUncertainSettings(t *testing.T) {
	const tenant = "[Global]\nKubernetesClusterID = tenant\n"
	untag := func(r *rig) {
		r.sim.Update(func(w *ec2sim.World) {
			for _, m := range r.nodes {
				w.Instance(m.Instance).Tags = nil
			}
		})
	}
	for name, test := range map[string]struct {
		change func(*rig)
		phrase string
	}{
		"a tenant's controller": {func(r *rig) { r.add(controller("tenant", tenant)...) },
			"the cluster ID is tenant (from the cloud config), but the Nodes' instances are tagged for demo"},
		"a tenant's, with its kubeconfig": {func(r *rig) { r.add(controller("tenant", tenant, "--kubeconfig=/tenant")...) },
			"serving another cluster: DaemonSet tenant/ccm"},
		"a tenant's, beside untagged Nodes": {func(r *rig) { untag(r); r.add(controller("tenant", tenant)...) },
			"DaemonSet tenant/ccm may serve another cluster"},
		"a tenant's, on Nodes outside EC2": {func(r *rig) {
			r.deleteNodes(r.nodes...)
			r.add(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "kind"}, Spec: v1.NodeSpec{ProviderID: "kind://docker/kind"}})
			r.add(controller("tenant", tenant+"Zone = eu-west-1a")...)
		}, `kind has the providerID "kind://docker/kind"`},
		"several candidates": {func(r *rig) {
			r.add(controller("a", "")...)
			r.add(controller("b", tenant)...)
		}, "several controllers have different settings (DaemonSet a/ccm, DaemonSet b/ccm)"},
		"another region": {func(r *rig) { r.add(controller("kube-system", "[Global]\nZone = us-east-1a")...) }, "but the Nodes are in eu-west-1"},
		"another cluster CIDR": {func(r *rig) { r.add(controller("kube-system", "", "--cluster-cidr=172.24.0.0/16")...) },
			"no Node has a pod CIDR in it; set --cluster-cidr"},
		"a config in a Secret": {func(r *rig) {
			r.add(daemonSet("kube-system", v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: "cloud"}}))
		},
			"is in Secret cloud, and the plugin reads no Secret); set --cloud-config"},
		"a config on the host": {func(r *rig) { r.add(daemonSet("kube-system", v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{}})) },
			"a file on the controller's host); set --cloud-config"},
		"a forbidden ConfigMap": {func(r *rig) {
			r.add(controller("kube-system", "")...)
			r.forbid("get", "configmaps")
		}, "set --cloud-config"},
		"forbidden workloads": {func(r *rig) {
			r.add(kubeadmConfig())
			r.forbid("list", "daemonsets")
		}, "cannot be looked for"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 3)
			r.sim.Update(func(w *ec2sim.World) {
				w.Table(ec2sim.PublicTable).Tags = ec2sim.ClusterTags("tenant")
				w.Table(ec2sim.PublicTable).Put("100.96.0.0/24", w.Launch(ec2sim.PublicSubnet, ec2sim.ClusterTags("tenant")).Primary().ID)
			})
			test.change(r)
			r.run("cleanup", "--yes").expect(2, test.phrase)
			r.run("cleanup", "--yes", "--stale").expect(2, test.phrase)
			require.Empty(t, r.writes())
		})
	}
}

func TestFlagsSettleUncertainSettings(t *testing.T) {
	r := newRig(t, 3)
	r.add(daemonSet("kube-system", v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{}}))
	r.run("doctor").expect(0, "SKIPPED whether the settings are the controller's")
	r.run("cleanup", "--yes", "--cloud-config", r.file("[Routes]\nExcludeTableID = "+ec2sim.TableC)).expect(0, "Deleted 6 of 6")
	r.run("cleanup", "--yes", "--cloud-config", os.DevNull).expect(0, "Deleted 3 of 3")
}

func TestCleanupStale(t *testing.T) {
	r := newInstalledRig(t, 6, "")
	r.sim.Update(addNeighbours)
	r.sim.Update(func(w *ec2sim.World) { w.Instance(r.nodes[5].Instance).State = "terminated" })
	r.deleteNodes(r.nodes[1:]...)

	// One Node comes back while the user reads the list.
	r.stdin = answerAfter(func() { r.add(r.nodes[1].Node()) })
	r.run("cleanup", "--stale").expect(0, "# it is assigned to no Node, but its instance runs - 100.96.1.0/24", "# it is assigned to no Node - 100.96.5.0/24", "Deleted 12 of 15")
	w := r.sim.World()
	for _, m := range r.nodes[:2] {
		require.NoError(t, m.RoutedIn(w, zoneTables...))
	}
	for _, m := range r.nodes[2:] {
		require.NoError(t, m.GoneFrom(w, zoneTables...))
	}
	require.Len(t, r.writes(), 12)
}

func TestCleanupStaleSparesARangeThatANodeGetsMeanwhile(t *testing.T) {
	r := newInstalledRig(t, 3, "")
	r.deleteNodes(r.nodes[1:]...)
	heir := harness.Launch(r.sim, "heir", ec2sim.SubnetA, r.nodes[2].CIDRs...)
	join := sync.OnceFunc(func() { r.add(heir.Node()) })
	r.sim.Configure(func(s *ec2sim.Settings) {
		s.BeforeWrite = func(*ec2sim.World, *ec2sim.Table, ec2sim.Route, ec2sim.Call) { join() }
	})
	r.run("cleanup", "--stale", "--yes").expect(0, "Left 100.96.2.0/24 in "+ec2sim.TableA, "Deleted 3 of 6")
	require.Empty(t, r.sim.Calls(ec2sim.ToDestination(heir.CIDRs[0])))
}

func TestCleanupStaleLeavesARouteThatAPodUses(t *testing.T) {
	for _, initialized := range []bool{true, false} {
		r := newInstalledRig(t, 3, "")
		r.deleteNodes(r.nodes[2])
		r.changeNode("node-1", func(node *v1.Node) {
			if node.Spec.PodCIDRs = []string{"100.96.9.0/24"}; !initialized {
				node.Spec.ProviderID = ""
			}
		})
		r.add(pod("default", "web", "node-1", "100.96.1.7"))
		r.run("cleanup", "--stale", "--yes").expect(0, "Pod default/web on Node node-1", "Deleted 3 of 3")
		require.NoError(t, r.nodes[1].RoutedIn(r.sim.World(), zoneTables...))
	}
}

func TestCleanupStaleBesideAnInstanceThatEC2Omits(t *testing.T) {
	r := newInstalledRig(t, 5, "")
	r.sim.Update(func(w *ec2sim.World) {
		ended := w.Instance(r.nodes[3].Instance)
		ended.State, ended.Omitted = "terminated", true
	})
	r.deleteNodes(r.nodes[4])
	r.run("cleanup", "--stale", "--yes").expect(0, "Deleted 3 of 3")
	require.NoError(t, r.nodes[4].GoneFrom(r.sim.World(), zoneTables...))
}

func TestCleanupStaleWithNoNode(t *testing.T) {
	r := newInstalledRig(t, 3, "[Global]\nZone = eu-west-1a\nKubernetesClusterID = demo")
	r.deleteNodes(r.nodes...)
	r.run("cleanup", "--stale", "--yes", "--table", ec2sim.TableB).expect(0, "Deleted 3 of 3 pod routes in 1 table")
	r.run("cleanup", "--stale", "--yes").expect(0, "Deleted 6 of 6")
}

func TestCleanupStaleNeedsToKnowWhatIsInUse(t *testing.T) {
	const cilium = "[Routes]\nPodCIDRSource = cilium"
	cniRoute := func(r *rig, m harness.Machine) {
		r.sim.Update(func(w *ec2sim.World) { route(w, "100.97.56.0/24", m.Interface) })
	}
	for name, test := range map[string]struct {
		config string
		change func(*rig)
		phrase string
	}{
		"no CRD": {cilium, func(*rig) {}, "does not have the objects that PodCIDRSource = cilium reads"},
		"a forbidden source": {cilium, func(r *rig) {
			r.cni = cni.NewFake(cni.Cilium)
			r.cni.Fail(cni.Cilium, cni.ErrForbidden)
		}, "cannot read the Nodes' ranges"},
		"a source that fails after the list": {cilium, func(r *rig) {
			r.cni = cni.NewFake(cni.Cilium)
			r.stdin = answerAfter(func() { r.cni.Fail(cni.Cilium, cni.ErrNotInstalled) })
		}, "Deleted 0 of 9"},
		"forbidden pods": {"", func(r *rig) {
			cniRoute(r, r.nodes[1])
			r.forbid("list", "pods")
		}, "you may not list pods"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newInstalledRig(t, 3, test.config)
			r.stdin = strings.NewReader("y\n")
			test.change(r)
			r.run("cleanup", "--stale").expect(2, test.phrase)
			require.Empty(t, r.writes())
		})
	}
}
