package e2e

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

func TestDoctor(t *testing.T) {
	p := newPlugin(t, 3)
	n := p.nodes
	config := func(routes string) []string { return []string{"--cloud-config", p.File("c", "[Routes]\n"+routes)} }
	tests := []struct {
		want    string
		change  func(*ec2sim.World)
		args    []string
		deny    func(ec2sim.Call) bool
		phrases []string
	}{
		{phrases: []string{"NoController", "0 errors, 1 warning, 0 checks skipped"}},
		{want: "error RouteMissing", change: func(w *ec2sim.World) { w.Table(ec2sim.TableB).Remove("100.96.2.0/24") },
			phrases: []string{"aws ec2 create-route --route-table-id rtb-0000000b --destination-cidr-block 100.96.2.0/24 --network-interface-id " + n[2].Interface}},
		{want: "error RouteWrongTarget", change: func(w *ec2sim.World) { w.Table(ec2sim.TableB).Put("100.96.2.0/24", n[0].Interface) },
			phrases: []string{"now to " + n[0].Instance, "aws ec2 replace-route"}},
		{want: "error RouteBlackhole", change: func(w *ec2sim.World) { w.Table(ec2sim.TableB).Put("100.96.2.0/24", "eni-dead") }},
		{want: "error RouteBlackhole", change: func(w *ec2sim.World) { w.Instance(n[0].Instance).State = "stopped" }, phrases: []string{"start-instances"}},
		{want: "error SubnetNotCovered", change: func(w *ec2sim.World) {
			w.Subnet(ec2sim.SubnetC).Table, w.Subnet(ec2sim.PublicSubnet).Table = "", ec2sim.TableC
		},
			phrases: []string{ec2sim.SubnetC, ec2sim.MainTable}},
		{want: "warning SubnetNotCovered", args: config("ExcludeTableID = " + ec2sim.TableC)},
		{want: "error SourceDestCheckOn", change: func(w *ec2sim.World) { w.Instance(n[1].Instance).Primary().SourceDestCheck = true },
			phrases: []string{n[1].Interface + " --no-source-dest-check"}},
		{want: "error RouteConflict", change: func(w *ec2sim.World) { w.Table(ec2sim.TableA).Put("100.96.1.0/24", "tgw-00000001") }, phrases: []string{"tgw-00000001"}},
		{want: "error RouteConflict", change: func(w *ec2sim.World) { w.Table(ec2sim.TableA).Put("100.96.1.64/26", "pcx-00000001") }, phrases: []string{"pcx-00000001"}},
		{want: "error ClusterCIDROverlapsVPC", change: func(w *ec2sim.World) { w.VPCs[0].CIDRs = []string{"10.0.0.0/16", "100.120.0.0/16"} }},
		{want: "error NodeNotRoutable", change: func(w *ec2sim.World) { w.Instance(n[1].Instance).Tags = ec2sim.ClusterTags("other") }},
		{want: "warning NoRouteTable", args: config("TableID = rtb-0000dead\nFollowNodeSubnets")},
		{want: "error RouteTableFull", args: config("RouteQuota = 5"), phrases: []string{"L-93826ACB"}},
		{want: "warning RouteTableNearlyFull", args: config("RouteQuota = 10"), change: func(w *ec2sim.World) {
			for _, list := range []string{"pl-1", "pl-2", "pl-3", "pl-4"} {
				w.Table(ec2sim.TableA).Put(list, "vpce-00000001")
			}
		}},
		{want: "warning RouteStale", change: func(w *ec2sim.World) { w.Table(ec2sim.TableA).Put("100.97.0.0/24", "eni-dead") }, phrases: []string{"aws ec2 delete-route"}},
		{want: "warning RouteTableUnused", change: func(w *ec2sim.World) { w.Subnet(ec2sim.SubnetC).Table = ec2sim.TableB }},
		{want: "warning SecurityGroupClosed", change: func(w *ec2sim.World) { w.Groups[0].Admits = []string{"10.0.0.0/16", "100.96.0.0/16"} },
			phrases: []string{"--group-id sg-00000001"}},
		{deny: ec2sim.Action("DescribeSecurityGroups", "DescribeSubnets"), change: func(w *ec2sim.World) { w.Groups[0].Admits = nil },
			phrases: []string{"SKIPPED security groups: ec2:DescribeSecurityGroups: UnauthorizedOperation", "1 check skipped"}},
		{args: []string{"--check-permissions"}, phrases: []string{"tried as arn:aws:iam::111122223333:user/dummy"}},
		{want: "warning RouteWriteDenied", args: []string{"--check-permissions"}, deny: ec2sim.UpstreamPolicy, phrases: []string{"ec2:ReplaceRoute", "optional"}},
		{want: "error RouteWriteDenied", args: []string{"--check-permissions"},
			deny: func(c ec2sim.Call) bool { return c.Table() == ec2sim.TableB && c.Action == "CreateRoute" }, phrases: []string{"ec2:CreateRoute on " + ec2sim.TableB}},
	}
	for _, test := range tests {
		p.with(test.change, func() {
			p.Deny(test.deny)
			var report struct{ Findings []plan.Finding }
			out := p.run(append([]string{"doctor", "-o", "json"}, test.args...)...)
			require.NoError(t, json.Unmarshal([]byte(out.Stdout), &report), out.Stderr)
			got, code := []string{""}, 0
			for _, f := range report.Findings {
				require.NotEmpty(t, f.Remedy)
				require.Contains(t, scenario.Read(t, "docs/troubleshooting.md"), "`"+string(f.Reason)+"`")
				if f.Reason != "NoController" {
					got = append(got, string(f.Severity)+" "+string(f.Reason))
				}
				if f.Severity == plan.Error {
					code = 1
				}
			}
			require.Equal(t, slices.Compact([]string{"", test.want}), slices.Compact(got))
			p.expect(p.run(append([]string{"doctor"}, test.args...)...), code, test.phrases...)
		})
	}

	p.Sim.Configure(func(s *ec2sim.Settings) { s.ImpairedZone = ec2sim.Region + "b" })
	p.expect(p.run("doctor"), 0, "SKIPPED routes to some instances", "0 errors")
	require.Empty(t, p.Writes())
}

func TestTrace(t *testing.T) {
	p := newPlugin(t, 3)
	n := p.nodes
	pod, err := p.Kube.CoreV1().Pods("default").Create(t.Context(), &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec:       v1.PodSpec{NodeName: "node-1", Containers: []v1.Container{{Name: "web", Image: "example.com/web"}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	pod.Status.PodIP, pod.Status.PodIPs = "100.96.1.200", []v1.PodIP{{IP: "100.96.1.200"}}
	_, err = p.Kube.CoreV1().Pods("default").UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
	require.NoError(t, err)

	narrower := func(w *ec2sim.World) { w.Table(ec2sim.TableA).Put("100.96.1.128/25", "pcx-00000001") }
	for _, test := range []struct {
		from, to string
		change   func(*ec2sim.World)
		code     int
		phrase   string
	}{
		{"node-0", "default/web", nil, 0, "Security groups and network ACLs are not examined"},
		{"100.96.1.9", "default/web", nil, 0, "Both ends are on Node node-1"},
		{"node-0", "node-1", func(w *ec2sim.World) { w.Table(ec2sim.TableB).Remove("100.96.0.0/24") }, 1,
			"fails The longest match in rtb-0000000b is 0.0.0.0/0 -> nat-0000000b, not to " + n[0].Interface},
		{"node-0", "node-1", func(w *ec2sim.World) { w.Subnet(ec2sim.SubnetB).Table = "" }, 1, "uses the main route table rtb-00000001. fails rtb-00000001 has no route"},
		{"node-0", "node-1", func(w *ec2sim.World) { w.Table(ec2sim.TableA).Put("100.96.1.0/24", "eni-dead") }, 1, "a blackhole"},
		{"node-0", "node-1", func(w *ec2sim.World) { w.Instance(n[1].Instance).Primary().SourceDestCheck = true }, 1, "fails The source/destination check of " + n[1].Interface},
		{"node-0", "node-1", narrower, 1, "100.96.1.128/25 -> pcx-00000001"},
		{"node-0", "default/web", narrower, 1, "100.96.1.128/25 -> pcx-00000001"},
		{"node-0", "100.96.1.9", narrower, 0, "100.96.1.0/24 -> " + n[1].Instance},
		{"node-0", "node-1", func(w *ec2sim.World) {
			table := w.Table(ec2sim.TableA)
			table.Routes = slices.Insert(table.Routes, 0, ec2sim.Route{Destination: "100.96.1.0/24", Target: "vgw-00000001", Origin: "EnableVgwRoutePropagation"})
		}, 0, "100.96.1.0/24 -> " + n[1].Instance},
		{"node-0", "10.0.0.9", nil, 1, "uses route table rtb-0000000f. fails The longest match in rtb-0000000f is 0.0.0.0/0 -> igw-00000001"},
		{"node-0", "198.51.100.1", nil, 0, "not followed The longest match in rtb-0000000a is 0.0.0.0/0 -> nat-0000000a"},
		{"node-0", "100.100.0.1", nil, 1, "no Node has that pod address"},
		{"node-0", "node-9", nil, 2, `no Node "node-9"`},
		{"node-0", "default/none", nil, 2, "cannot read pod default/none"},
		{"node-0", "fd00::1", nil, 2, "no address family in common"},
	} {
		p.with(test.change, func() { p.expect(p.run("trace", test.from, test.to), test.code, test.phrase) })
	}
	require.Contains(t, p.run("trace", "node-0", "node-2", "-o", "json").Stdout, `"result": "ok"`)
	require.Empty(t, p.Writes())
}

func TestCleanup(t *testing.T) {
	p := newPlugin(t, 20)
	p.Sim.Update(func(w *ec2sim.World) {
		w.Table(ec2sim.TableA).Put("100.110.0.0/24", w.Launch(ec2sim.SubnetA, ec2sim.ClusterTags("other")).Primary().ID)
		w.Table(ec2sim.TableA).Put("100.64.0.0/10", "eni-dead")
		w.Table(ec2sim.MainTable).Put("100.96.0.0/24", "eni-dead")
	})
	p.world = p.Sim.World()
	cleanup := func(stdin string, args ...string) func(...string) {
		return func(phrases ...string) {
			p.expect(p.Exec(stdin, nil, harness.Plugin, append([]string{"cleanup", "--cluster-cidr", ec2sim.ClusterCIDR}, args...)...), 0, phrases...)
		}
	}
	p.expect(p.run("cleanup"), 2, "- 100.96.19.0/24", "pass --yes")
	p.expect(p.run("cleanup", "--yes", "--table", "rtb-0000dead"), 2, "no route table rtb-0000dead")
	cleanup("no\n")("Deleted 0 of 60")
	require.Empty(t, p.Writes())

	p.with(func(w *ec2sim.World) { w.Table(ec2sim.TableC).Tags = nil }, func() {
		cleanup("y\n", "--table", ec2sim.TableC)("[20/20] Deleted", "Deleted 20 of 20")
		require.Len(t, p.Writes(), len(p.Writes(ec2sim.ToTable(ec2sim.TableC))))
	})
	p.with(nil, func() {
		p.Deny(ec2sim.ToTable(ec2sim.TableA))
		p.expect(p.run("cleanup", "--yes"), 2, "Deleted 40 of 60", "from rtb-0000000a: ec2:DeleteRoute: UnauthorizedOperation")
	})

	// The cluster is gone, and so are most of its instances.
	for _, routes := range []string{"", "FollowNodeSubnets = true\nTableID = " + ec2sim.TableA} {
		p.with(func(w *ec2sim.World) {
			for _, m := range p.nodes[1:] {
				w.Instance(m.Instance).State = "terminated"
			}
		}, func() {
			p.Sim.Configure(func(s *ec2sim.Settings) { s.Throttle, s.Lag = true, time.Second })
			config := p.File("c", "[Global]\nZone = eu-west-1a\nKubernetesClusterID = demo\n[Routes]\n"+routes)
			cleanup("", "--yes", "--server", "https://127.0.0.1:9", "--cloud-config", config)("Deleted 60 of 60")
			w := p.Sim.World()
			require.Len(t, w.Table(ec2sim.TableA).Routes, 3)
			require.Len(t, w.Table(ec2sim.TableB).Routes, 1)
			require.Len(t, w.Table(ec2sim.MainTable).Routes, 1)
		})
	}
}
