package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// plugin is a routed cluster with no controller.
type plugin struct {
	*scenario.Live
	nodes []harness.Machine
	world *ec2sim.World
}

func newPlugin(t *testing.T, nodes int) *plugin {
	p := &plugin{Live: scenario.NewLive(t)}
	p.nodes = p.Populate(nodes)
	p.Sim.Update(func(w *ec2sim.World) {
		for _, m := range p.nodes {
			w.Instance(m.Instance).Primary().SourceDestCheck = false
			for _, table := range scenario.Zones {
				w.Table(table).Put(m.CIDRs[0], m.Interface)
			}
		}
	})
	p.world = p.Sim.World()
	return p
}

// with runs a test on a changed VPC, and then puts the VPC and EC2's settings back.
func (p *plugin) with(change func(*ec2sim.World), test func()) {
	if change != nil {
		p.Sim.Update(change)
	}
	test()
	p.Sim.Update(func(w *ec2sim.World) { *w = *ec2sim.New(p.world).World() })
	p.Sim.Configure(func(s *ec2sim.Settings) { *s = ec2sim.Settings{} })
}

func (p *plugin) run(args ...string) scenario.Output {
	return p.Exec("", nil, harness.Plugin, append([]string{"--cluster-cidr", ec2sim.ClusterCIDR}, args...)...)
}

// expect checks a command's exit code, its width, and that it prints the phrases, however they are wrapped.
func (p *plugin) expect(out scenario.Output, code int, phrases ...string) {
	p.Helper()
	text := out.Stdout + out.Stderr
	require.Equal(p, code, out.Code, text)
	require.NotContains(p, text, "\x1b")
	flat := strings.Join(strings.Fields(strings.ReplaceAll(text, "\\\n", "")), " ")
	for _, phrase := range phrases {
		require.Contains(p, flat, phrase)
	}
	if code == 2 {
		require.Regexp(p, `(^|\n)error: [^\n]+\n$`, out.Stderr)
		return
	}
	for line := range strings.Lines(out.Stdout) {
		require.LessOrEqual(p, utf8.RuneCountInString(line), 81, line)
	}
}

func TestPluginFindsItsSettingsThroughKubectl(t *testing.T) {
	p := newPlugin(t, 3)
	p.expect(p.Exec("", nil, harness.Plugin, "status"), 2, "set --cluster-cidr")

	_, err := p.Kube.CoreV1().ConfigMaps("kube-system").Create(t.Context(), &v1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "cloud"},
		Data:       map[string]string{"key": "[Global]\nRoleARN = arn:aws:iam::111122223333:role/ccm\n[Routes]\nTableTag = Name=private-b\n"},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	labels := map[string]string{"app": "ccm"}
	_, err = p.Kube.AppsV1().DaemonSets("kube-system").Create(t.Context(), &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: "ccm"},
		Spec: appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: v1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec: v1.PodSpec{
				Containers: []v1.Container{{
					Name: "aws-cloud-controller-manager", Image: "example.com/ccm", Env: []v1.EnvVar{{Name: "PODS", Value: ec2sim.ClusterCIDR}},
					Args:         []string{"--v=2", "--use-service-account-credentials", "--cluster-cidr", "$(PODS)", "--cloud-config=/etc/cloud/aws.conf"},
					VolumeMounts: []v1.VolumeMount{{Name: "config", MountPath: "/etc/cloud"}},
				}},
				Volumes: []v1.Volume{{Name: "config", VolumeSource: v1.VolumeSource{ConfigMap: &v1.ConfigMapVolumeSource{
					LocalObjectReference: v1.LocalObjectReference{Name: "cloud"}, Items: []v1.KeyToPath{{Key: "key", Path: "aws.conf"}},
				}}}},
			},
		}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)

	path := []string{"PATH=" + filepath.Dir(harness.Plugin), "HOME=" + t.TempDir()}
	p.expect(p.Exec("", path, p.Tool("kubectl"), "podroutes", "status"), 0,
		"ConfigMap kube-system/cloud", "100.96.0.0/11 (DaemonSet kube-system/ccm)", "eu-west-1 (the Nodes)", "demo (the Nodes' instances)",
		"T1 rtb-0000000b private-b eu-west-1b; subnet-0000000b; way out: nat-0000000b 5 of 500 routes (IPv6: 1); selected by: TableTag")
	require.Empty(t, p.Sim.Calls(ec2sim.Action("AssumeRole")))

	link := filepath.Join(t.TempDir(), "kubectl_complete-podroutes")
	require.NoError(t, os.Symlink(harness.Plugin, link))
	require.Equal(t, "node-0\nnode-1\nnode-2\n:4\n", p.Must(link, "trace", "no"))

	// The controller's lease shows that it runs, and that cleanup would be undone.
	p.expect(p.run("doctor"), 0, "NoController", "no pod of DaemonSet kube-system/ccm holds lease")
	p.Spawn(harness.CCM, p.Args("--leader-elect"))
	holder(p.Live, "cloud-controller-manager")
	require.NotContains(t, p.run("doctor").Stdout, "NoController")
	p.expect(p.Exec("n\n", nil, harness.Plugin, "cleanup"), 0, "will put the Nodes' routes back", "Deleted 0 of 3")
	require.Empty(t, p.Writes())
}

func TestPluginCannotRun(t *testing.T) {
	p := newPlugin(t, 1)
	status := []string{"status", "--cluster-cidr", ec2sim.ClusterCIDR}
	p.expect(p.run("status", "--server", "https://127.0.0.1:9"), 2, "cannot list the Nodes of the cluster at https://127.0.0.1:9")
	p.expect(p.Exec("", []string{"KUBECONFIG=" + os.DevNull}, harness.Plugin, status...), 2, "no cluster is configured")
	p.expect(p.Exec("", []string{"AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY="}, harness.Plugin, status...), 2, "no usable AWS credentials")
	p.expect(p.Exec("", harness.AWSEnv(harness.Nowhere), harness.Plugin, status...), 2, "connection refused")
	p.expect(p.run("status", "--vpc", "vpc-0000dead"), 2, "see no vpc-0000dead")
	p.expect(p.run("status", "-o", "xml"), 2, "json or yaml")
	p.expect(p.run("trace", "node-0"), 2, "accepts 2 arg")
	p.expect(p.run("status", "--cloud-config", p.File("c", "[Routes]\nDryRn = on")), 2, "did you mean DryRun")
	p.with(func(w *ec2sim.World) { w.Instance(p.nodes[0].Instance).Tags = nil }, func() {
		p.expect(p.run("status"), 2, "set --cluster-id")
		p.expect(p.run("status", "--cluster-id", "demo"), 0)
	})
	p.Deny(ec2sim.Action("DescribeRouteTables"))
	p.expect(p.run("status"), 2, "ec2:DescribeRouteTables: UnauthorizedOperation")
}

func TestStatusAndPlan(t *testing.T) {
	p := newPlugin(t, 4)
	p.expect(p.run("plan"), 0, "0 changes due now")
	p.expect(p.run("plan", "--cloud-config", p.File("c", "[Routes]\nTableID = "+ec2sim.PublicTable+"\nFollowNodeSubnets")), 1,
		"rtb-0000000f # the table has no route to the Node + 100.96.0.0/24 -> "+p.nodes[0].Instance+" (node-0)", "4 changes due now")

	p.Delete(p.nodes[3])
	p.Sim.Update(func(w *ec2sim.World) {
		w.Table(ec2sim.TableA).Tags["Name"] = "a\u009b31m\u202e\"\\N&amp;\n"
		w.Table(ec2sim.TableA).Remove("100.96.0.0/24")
		w.Table(ec2sim.TableB).Put("100.96.0.0/24", p.nodes[1].Interface)
		w.Table(ec2sim.TableB).Put("100.96.1.0/24", "eni-dead")
		w.Table(ec2sim.TableC).Put("100.96.1.0/24", "pcx-00000001")
	})
	p.expect(p.run("status"), 1, `a\u009b31m\u202e"\N&amp;\n`,
		"node-0 100.96.0.0/24 missing wrong target ok", "node-1 100.96.1.0/24 ok blackhole conflict", "node-2 100.96.2.0/24 ok ok ok")
	p.expect(p.run("plan"), 1, "- 100.96.1.0/24 -> eni-dead + 100.96.1.0/24 -> "+p.nodes[1].Instance, "RouteConflict", "3 changes due now, 3 removals held")
	require.Contains(t, p.run("plan", "-o", "yaml").Stdout, "op: replace")

	var report struct {
		Routes []struct{ States map[string]string }
	}
	require.NoError(t, json.Unmarshal([]byte(p.run("status", "-o", "json").Stdout), &report))
	require.Equal(t, map[string]string{ec2sim.TableA: "missing", ec2sim.TableB: "wrong target", ec2sim.TableC: "ok"}, report.Routes[0].States)

	graph := p.run("graph")
	require.Equal(t, 1, graph.Code)
	svg := p.Exec(graph.Stdout, nil, p.Tool("dot"), "-Tsvg")
	require.Empty(t, svg.Stderr)
	for _, text := range []string{`a\u009b31m\u202e&quot;\N&amp;amp;\n`, "RouteMissing", "RouteConflict", "1 pod route missing", "nat&#45;0000000b", "eu&#45;west&#45;1c"} {
		require.Contains(t, svg.Stdout, ">"+text+"<")
	}
	require.Empty(t, p.Writes())
}

func TestStatusFitsALargeCluster(t *testing.T) {
	p := newPlugin(t, 440)
	p.Join("ip-10-0-100-200.eu-central-1.compute.internal", ec2sim.SubnetA, "100.127.255.0/24")
	out := p.run("status")
	p.expect(out, 1, "440 pod CIDRs ok in every table", "100.127.255.0/24 M M M", "M missing")
	require.Less(t, strings.Count(out.Stdout, "\n"), 25)

	p.Sim.Update(func(w *ec2sim.World) {
		for i := range 8 {
			w.Tables = append(w.Tables, &ec2sim.Table{ID: fmt.Sprintf("rtb-1%016x", i), VPC: ec2sim.VPCID, Tags: ec2sim.ClusterTags(ec2sim.ClusterID)})
		}
	})
	out = p.run("status")
	p.expect(out, 1, "and 437 more like these", "T11")
	require.Less(t, strings.Count(out.Stdout, "\n"), 60)
	require.Less(t, strings.Count(p.run("doctor").Stdout, "\n"), 200)
}
