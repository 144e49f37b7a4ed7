package podroutes

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/cni"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// The judgements themselves are tested in package diagnose. These cases check
// that what they rest on is read from EC2 and from the cluster.
func TestDoctorReadsWhatItJudges(t *testing.T) {
	world := func(change func(*ec2sim.World)) func(*rig) { return func(r *rig) { r.sim.Update(change) } }
	for _, test := range []struct {
		name, config string
		change       func(*rig)
		args         []string
		want         []string
		phrase       string
	}{
		{name: "a healthy cluster, in short pages", phrase: "Checked 3 Nodes in 3 tables: 0 errors, 0 warnings, 0 checks skipped.",
			change: func(r *rig) { r.sim.Configure(func(s *ec2sim.Settings) { s.PageSize, s.EmptyPages = 1, true }) }},
		{name: "a group that admits a prefix list", change: world(func(w *ec2sim.World) {
			w.PrefixLists = map[string][]string{"pl-00000001": {"10.0.0.0/16", ec2sim.ClusterCIDR}}
			w.Group(ec2sim.NodeGroup).Ingress = ec2sim.AllTraffic("pl-00000001")
		})},
		{name: "an ACL whose lower number is listed last", want: []string{"error NetworkACLClosed"}, phrase: "--egress --rule-number 49 ",
			change: world(func(w *ec2sim.World) {
				w.ACL(ec2sim.DefaultACL).Egress = append(ec2sim.AllowAll(), ec2sim.ACLEntry{Number: 50, Protocol: ec2sim.AnyProtocol, CIDR: "100.64.0.0/10"})
			})},
		{name: "tables of another account", want: []string{"error RouteTableNotOwned", "error NoRouteTable", "warning SubnetNotCovered"}, phrase: "Account 444455556666 owns",
			change: world(func(w *ec2sim.World) {
				for _, table := range w.Tables {
					table.Owner, table.Tags = "444455556666", nil
				}
			})},
		{name: "a transit gateway's subnet", want: []string{"info SubnetWithoutPodRoutes"}, phrase: "subnet-0000000f (for transit gateway tgw-00000001)", change: world(attachGateway)},
		{name: "a pod with an address of Cilium's", config: "[Routes]\nPodCIDRSource = node", want: []string{"error PodAddressNotRouted"}, phrase: "under [Routes]: PodCIDRSource = cilium", change: func(r *rig) {
			r.add(pod("default", "web", "node-1", "100.97.56.1"))
			r.cni = cni.NewFake(cni.Cilium)
			require.NoError(r, cni.Put(r.Context(), r.cni, cni.CiliumNode("node-1", r.node("node-1").UID, "100.97.56.0/24")))
		}},
		{name: "a pod on its Node's network", change: func(r *rig) {
			host := pod("default", "agent", "node-1", "192.0.2.1")
			host.Spec.HostNetwork = true
			r.add(host)
		}},
		{name: "a Node of RKE2", want: []string{"error ProviderIDNotEC2", "info RouteStale"}, phrase: `"rke2://n3"`, change: func(r *rig) {
			r.deleteNodes(r.nodes[2])
			r.add(&v1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: "n3"}, Spec: v1.NodeSpec{ProviderID: "rke2://n3"},
				Status: v1.NodeStatus{Addresses: []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "10.0.96.7"}}},
			})
		}},
		{name: "a denied controller", want: []string{"error RouteWriteDenied", "error RouteMissing", "warning NodeWaiting"},
			phrase: `node-2 (marked NetworkUnavailable; has the startup taint; the controller says "rtb-0000000a (private-a) refuses")`, change: func(r *rig) {
				r.sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableA).Remove("100.96.2.0/24") })
				r.add(findingEvent(v1.EventTypeWarning, plan.RouteWriteDenied, ec2sim.TableA, 0))
				r.changeNode("node-2", func(node *v1.Node) {
					hold(node)
					node.Status.Conditions = append(node.Status.Conditions, v1.NodeCondition{Type: "PodRoutesReady", Status: v1.ConditionFalse, Message: "rtb-0000000a refuses"})
				})
			}},
		{name: "a second controller", want: []string{"warning SeveralControllers"}, phrase: `"other" holds lease kube-system/multiroute`,
			change: func(r *rig) { r.add(lease("multiroute", "other")) }},
		{name: "the controller's lease has run out", want: []string{"error NoController"}, phrase: "was last renewed 10m", change: func(r *rig) {
			old := lease("cloud-controller-manager", "node-0_1")
			old.Spec.RenewTime.Time, old.Spec.LeaseDurationSeconds = time.Now().Add(-10*time.Minute-time.Second), new(int32(15))
			_, err := r.kube.CoordinationV1().Leases(old.Namespace).Update(r.Context(), old, metav1.UpdateOptions{})
			require.NoError(r, err)
		}},
		{name: "a pod that runs this plugin from the controller's image", change: func(r *rig) {
			monitor := pod("kube-system", "monitor", "node-0", "100.96.0.9")
			monitor.Spec.Containers = []v1.Container{{Image: "multiroute:1", Command: []string{"/bin/kubectl-podroutes"}, Args: []string{"doctor"}}}
			r.add(monitor)
		}},
		{name: "a kubelet on a terminated instance", want: []string{"error NodeNameReused", "warning NodeNotRoutable"}, change: func(r *rig) {
			r.sim.Update(func(w *ec2sim.World) { w.Instance(r.nodes[1].Instance).State = "terminated" })
			heartbeat := lease("node-1", "node-1")
			heartbeat.Namespace = v1.NamespaceNodeLease
			r.add(heartbeat)
		}},
		{name: "a dry run", config: "[Routes]\nDryRun = true", want: []string{"warning NoController"}, phrase: "has DryRun = true"},
		{name: "instances with an installer's ID", config: "[Global]\nKubernetesClusterID = demo\n[Routes]\nClusterAlias = c-abc", change: world(func(w *ec2sim.World) {
			for _, instance := range w.Instances {
				instance.Tags = ec2sim.ClusterTags("c-abc")
			}
		})},
		{name: "permissions", args: []string{"--check-permissions"}, phrase: "tried as arn:aws:iam::111122223333:user/dummy"},
		{name: "upstream's policy", args: []string{"--check-permissions"}, want: []string{"warning RouteWriteDenied"}, phrase: "It is optional",
			change: func(r *rig) { r.deny(ec2sim.Action("ReplaceRoute")) }},
		{name: "a table that may not be written", args: []string{"--check-permissions"}, want: []string{"error RouteWriteDenied"}, phrase: "ec2:CreateRoute on rtb-0000000b",
			change: func(r *rig) {
				r.deny(func(c ec2sim.Call) bool { return c.Table() == ec2sim.TableB && c.Action == "CreateRoute" })
			}},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := newInstalledRig(t, 3, test.config)
			if test.change != nil {
				test.change(r)
			}
			doctor := append([]string{"doctor"}, test.args...)
			require.Equal(t, test.want, r.run(append(doctor, "-o", "json")...).findings())
			codeFor := func(severities ...string) int {
				if len(test.want) > 0 && slices.Contains(severities, strings.Fields(test.want[0])[0]) {
					return exitBroken
				}
				return 0
			}
			r.run(doctor...).expect(codeFor("error"), test.phrase)
			r.run(append(doctor, "--strict")...).expect(codeFor("error", "warning"))
			require.Empty(t, r.writes())
		})
	}
}

func findingEvent(eventType string, reason plan.Reason, subject string, age time.Duration) *v1.Event {
	annotations := map[string]string{plan.SubjectAnnotation: subject, plan.SeverityAnnotation: string(plan.Error)}
	return &v1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: eventType + string(reason), Annotations: annotations},
		Type:       eventType, Reason: string(reason), LastTimestamp: metav1.NewTime(time.Now().Add(-age)),
	}
}

func TestCommandsAgreeAboutAThrottledScaleUp(t *testing.T) {
	r := newInstalledRig(t, 3, "")
	for n := range 197 {
		node := harness.LaunchNth(r.sim, 3+n).Node()
		node.CreationTimestamp = metav1.NewTime(time.Now().Add(-5 * time.Minute))
		hold(node)
		r.add(node)
	}
	expectOfAll := func(code int) {
		for _, command := range []string{"status", "plan", "doctor --strict"} {
			r.run(strings.Fields(command)...).expect(code, "NodeWaiting")
		}
	}
	expectOfAll(exitBroken)
	r.add(findingEvent(v1.EventTypeWarning, plan.Throttled, ec2sim.VPCID, 4*time.Minute))
	expectOfAll(0)
	r.add(findingEvent(v1.EventTypeWarning, plan.RouteTableFull, ec2sim.TableB+" ipv4", 0))
	expectOfAll(exitBroken)
}

// attachGateway joins a transit gateway by the public subnet, and leads 192.168.0.0/16 to it.
func attachGateway(w *ec2sim.World) {
	w.TransitAttachments = []ec2sim.TransitAttachment{
		{ID: "tgw-attach-1", Gateway: "tgw-00000001", VPC: ec2sim.VPCID, State: "available", Subnets: []string{ec2sim.PublicSubnet}},
		{ID: "tgw-attach-2", Gateway: "tgw-00000002", VPC: ec2sim.VPCID, State: "deleted", Subnets: []string{ec2sim.PublicSubnet}},
	}
	route(w, "192.168.0.0/16", "tgw-00000001")
}

func TestDoctorSkipsWhatItMayNotRead(t *testing.T) {
	r := newInstalledRig(t, 3, "")
	r.sim.Update(func(w *ec2sim.World) {
		w.ACL(ec2sim.DefaultACL).Ingress = nil
		w.PrefixLists = map[string][]string{"pl-00000001": {"192.0.2.0/24"}}
		w.Group(ec2sim.NodeGroup).Ingress = ec2sim.AllTraffic("pl-00000001")
	})
	oldPolicy := ec2sim.Action("DescribeInstances", "DescribeRouteTables", "DescribeSecurityGroups", "DescribeSubnets")
	r.deny(func(c ec2sim.Call) bool { return !oldPolicy(c) })
	r.forbid("list", "pods", "events", "leases")

	r.run("doctor").expect(0, "0 errors, 0 warnings, 6 checks skipped",
		"SKIPPED network ACLs: ec2:DescribeNetworkAcls: UnauthorizedOperation", "SKIPPED security groups: ec2:GetManagedPrefixListEntries",
		"SKIPPED the subnets of transit gateways", "SKIPPED the addresses of running pods", "SKIPPED the controller's events", "SKIPPED whether a controller is running")
	r.run("doctor", "--strict").expect(1)
	r.run("trace", "node-0", "node-1").expect(0, "not checked The network ACL", "Verdict: unknown")
}

func TestOneFailureAtTwoThousandNodesFitsTwoScreens(t *testing.T) {
	r := newInstalledRig(t, 2000, "[Routes]\nRouteQuota = 5000")
	for _, test := range []struct {
		name   string
		change func(*ec2sim.Table)
		// listed is what JSON has once for each Node.
		listed string
	}{
		{"a table is wiped", (*ec2sim.Table).Wipe, `"node-`},
		{"it then leads to a gateway", func(table *ec2sim.Table) {
			for _, m := range r.nodes {
				table.Put(m.CIDRs[0], "tgw-00000001")
			}
		}, `"RouteConflict"`},
	} {
		r.sim.Update(func(w *ec2sim.World) { test.change(w.Table(ec2sim.TableB)) })
		for _, command := range []string{"doctor", "plan", "status"} {
			require.Less(t, strings.Count(r.run(command).expect(1, "1997 more").stdout, "\n"), 50, "%s: %s", test.name, command)
		}
		require.Equal(t, 2000, strings.Count(r.run("doctor", "-o", "json").stdout, test.listed), test.name)
		r.run("plan", "--all").expect(1, "node-1999")
	}
}

func TestSuggestedCommandsCarryTheUsersFlags(t *testing.T) {
	r := newInstalledRig(t, 4, "")
	r.deleteNodes(r.nodes[3])
	r.sim.Update(func(w *ec2sim.World) {
		w.Instance(r.nodes[0].Instance).State, w.Instance(r.nodes[3].Instance).State = "terminated", "terminated"
		w.Instance(r.nodes[1].Instance).Primary().SourceDestCheck = true
	})
	flags := []string{"--cloud-config", os.DevNull, "--context", "my prod", "--token", "s3cret", "--as-group", "a", "--as-group", "b"}
	const kubectl = " --as-group=a --as-group=b --context='my prod'"
	r.run(append(flags, "status", "--all")...).expect(1, "kubectl podroutes doctor --cloud-config="+os.DevNull+kubectl)
	out := r.run(append(flags, "doctor")...).expect(1,
		"kubectl podroutes cleanup --stale --cloud-config="+os.DevNull+kubectl, "kubectl delete node node-0"+kubectl, "--no-source-dest-check --region=eu-west-1")
	require.NotContains(t, out.both, "s3cret")
}
