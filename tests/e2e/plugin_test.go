package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// plugin is a routed cluster with no controller. Most of the plugin's cases are in
// pkg/podroutes; those here need the built binary, kubectl or a real API server.
type plugin struct {
	*scenario.Live
	nodes []harness.Machine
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
	return p
}

func (p *plugin) run(args ...string) scenario.Output {
	return p.Exec("", nil, harness.Plugin, append([]string{"--cluster-cidr", ec2sim.ClusterCIDR}, args...)...)
}

// expect checks a command's exit code, and that it prints the phrases, however they are wrapped.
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
	p.expect(p.Exec("", path, p.Tool("kubectl"), "podroutes", "status", "-v"), 0,
		"ConfigMap kube-system/cloud", "100.96.0.0/11 (DaemonSet kube-system/ccm)", "eu-west-1 (the Nodes)", "demo (the Nodes' instances)",
		"T1 rtb-0000000b private-b eu-west-1b; subnet-0000000b; default route: nat-0000000b 5 of 500 routes (IPv6: 1); selected by: TableTag")
	require.Empty(t, p.Sim.Calls(ec2sim.Action("AssumeRole")))

	link := filepath.Join(t.TempDir(), "kubectl_complete-podroutes")
	require.NoError(t, os.Symlink(harness.Plugin, link))
	require.Equal(t, "node-0\nnode-1\nnode-2\n:4\n", p.Must(link, "trace", "no"))

	// The controller's lease shows that it runs, and that cleanup would be undone.
	p.expect(p.run("doctor"), 0, "NoController", "no pod of DaemonSet kube-system/ccm holds lease")
	p.Spawn(harness.CCM, p.Args("--leader-elect"))
	p.expect(p.run("status", "--wait"), 0, "3 of 3 Nodes routed")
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

	// What it cannot run with, it can do without for a cluster that is gone.
	config := p.CloudConfig("[Global]\nZone = eu-west-1a\nKubernetesClusterID = demo\n")
	p.expect(p.run("cleanup", "--yes", "--kubeconfig", os.DevNull, config), 0, "Deleted 3 of 3")
}

func TestPluginReadsPodsAndWhatTheControllerReports(t *testing.T) {
	p := newPlugin(t, 2)
	p.startPod("web", "node-1", "100.96.1.200", v1.PodRunning)
	p.startPod("done", "node-1", "100.97.56.9", v1.PodSucceeded)
	p.expect(p.run("trace", "node/node-0", "pod/web", "--port", "80"), 0, "pod/web (100.96.1.200)", "Verdict: allowed")
	p.expect(p.run("trace", "node/node-0", "pod/web", "-n", "kube-public"), 2, "cannot read pod kube-public/web")
	p.expect(p.run("doctor"), 0, "NoController", "0 errors, 1 warning, 0 checks skipped")
	p.startPod("stray", "node-1", "100.97.56.1", v1.PodRunning)
	p.expect(p.run("doctor"), 1, "running pod default/stray (100.97.56.1")

	// EC2's quota for one table is below RouteQuota, so a tainted Node waits. Then the controller is gone.
	p.Sim.Configure(func(s *ec2sim.Settings) { s.Quotas = map[string]int{ec2sim.TableB: 3} })
	ccm := p.Spawn(harness.CCM, p.Args("--controllers=route", "--leader-elect"))
	p.Reported(harness.Routed, p.nodes...)
	late := harness.Launch(p.Sim, "late", ec2sim.SubnetC, "100.96.9.0/24")
	node := late.Node()
	node.Spec.Taints = []v1.Taint{{Key: "readiness.k8s.io/pod-routes", Effect: v1.TaintEffectNoSchedule}}
	_, err := p.Kube.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
	require.NoError(t, err)
	p.Event(plan.RouteTableFull)
	p.expect(p.run("status", "--wait", "--timeout=1s"), 1, "full, with", "Timed out after 1s. 2 of 3 Nodes routed. Waiting for the error RouteTableFull")
	ccm.Kill()

	p.expect(p.Exec("y\n", nil, harness.Plugin, "release"), 0, "Released 1 of 1")
	node, err = p.Kube.CoreV1().Nodes().Get(t.Context(), "late", metav1.GetOptions{})
	require.NoError(t, err)
	require.Empty(t, harness.Network(node))
	require.NotContains(t, fmt.Sprint(node.Spec.Taints), "pod-routes")
}

func (p *plugin) startPod(name, node, address string, phase v1.PodPhase) {
	pods := p.Kube.CoreV1().Pods("default")
	pod, err := pods.Create(p.Context(), &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.PodSpec{NodeName: node, Containers: []v1.Container{{Name: name, Image: "example.com/" + name}}},
	}, metav1.CreateOptions{})
	require.NoError(p, err)
	pod.Status = v1.PodStatus{Phase: phase, PodIP: address, PodIPs: []v1.PodIP{{IP: address}}, QOSClass: pod.Status.QOSClass}
	_, err = pods.UpdateStatus(p.Context(), pod, metav1.UpdateOptions{})
	require.NoError(p, err)
}

func TestGraphvizReadsTheGraph(t *testing.T) {
	p := newPlugin(t, 3)
	p.Sim.Update(func(w *ec2sim.World) {
		w.Table(ec2sim.TableA).Tags["Name"] = "a\u009b31m\u202e\"\\N&amp;\n"
		w.Table(ec2sim.TableA).Remove("100.96.0.0/24")
	})
	// The graph comes from a dump, read with no kubeconfig and no credentials.
	graph := p.Exec(p.run("dump").Stdout, []string{"KUBECONFIG=" + os.DevNull, "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY="}, harness.Plugin, "graph", "--from", "-")
	require.Equal(t, 1, graph.Code, graph.Stderr)
	require.Equal(t, p.run("graph").Stdout, graph.Stdout)
	svg := p.Exec(graph.Stdout, nil, p.Tool("dot"), "-Tsvg")
	require.Empty(t, svg.Stderr)
	for _, text := range []string{`a\u009b31m\u202e&quot;\N&amp;amp;\n`, "RouteMissing", "1 pod route missing", "1 Node", "nat&#45;0000000b", "eu&#45;west&#45;1c"} {
		require.Contains(t, svg.Stdout, ">"+text+"<")
	}
	require.Empty(t, p.Writes())
}
