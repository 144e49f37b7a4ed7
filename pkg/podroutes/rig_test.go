package podroutes

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/discover"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/render"
	"github.com/multiroute-ccm/multiroute/tests/cni"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

var zoneTables = []string{ec2sim.TableA, ec2sim.TableB, ec2sim.TableC}

// rig runs the plugin in this process, against the simulator and a fake API server.
type rig struct {
	testing.TB
	sim  *ec2sim.Sim
	kube *fake.Clientset
	cni  *cni.Fake
	// calico serves the resources that hold Calico's settings.
	calico *calicoSettings
	nodes  []harness.Machine
	// stdin is the user's answer. clusterGone makes the API server unreachable.
	stdin       io.Reader
	clusterGone bool
}

// newRig returns a routed cluster with no controller.
func newRig(t testing.TB, nodes int) *rig {
	r := &rig{TB: t, sim: ec2sim.New(ec2sim.ThreeZones()), kube: fake.NewSimpleClientset(), cni: cni.NewFake(), calico: newCalicoSettings(), stdin: strings.NewReader("")}
	server := httptest.NewServer(r.sim)
	t.Cleanup(server.Close)
	harness.Setenv(t, server.URL)
	for n := range nodes {
		r.nodes = append(r.nodes, harness.LaunchNth(r.sim, n))
		r.add(r.nodes[n].Node())
	}
	r.sim.Update(func(w *ec2sim.World) {
		for _, m := range r.nodes {
			w.Instance(m.Instance).Primary().SourceDestCheck = false
			route(w, m.CIDRs[0], m.Interface)
		}
	})
	return r
}

// newInstalledRig returns a routed cluster whose controller runs.
func newInstalledRig(t testing.TB, nodes int, cloudConfig string) *rig {
	r := newRig(t, nodes)
	r.add(controller("kube-system", cloudConfig)...)
	r.add(lease("cloud-controller-manager", "node-0_1"))
	return r
}

func route(w *ec2sim.World, destination, target string) {
	for _, table := range zoneTables {
		w.Table(table).Put(destination, target)
	}
}

func (r *rig) add(objects ...runtime.Object) {
	for _, object := range objects {
		require.NoError(r, r.kube.Tracker().Add(object))
	}
}

func (r *rig) node(name string) *v1.Node {
	node, err := r.kube.CoreV1().Nodes().Get(r.Context(), name, metav1.GetOptions{})
	require.NoError(r, err)
	return node
}

func (r *rig) changeNode(name string, change func(*v1.Node)) {
	node := r.node(name)
	change(node)
	_, err := r.kube.CoreV1().Nodes().Update(r.Context(), node, metav1.UpdateOptions{})
	require.NoError(r, err)
}

func (r *rig) deleteNodes(machines ...harness.Machine) {
	for _, m := range machines {
		require.NoError(r, r.kube.CoreV1().Nodes().Delete(r.Context(), m.Name, metav1.DeleteOptions{}))
	}
}

// forbid makes the API server refuse a verb on some resources.
func (r *rig) forbid(verb string, resources ...string) {
	for _, resource := range resources {
		r.kube.PrependReactor(verb, resource, func(action k8stesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("the role does not grant it"))
		})
	}
}

// afterLook makes a change once, when a command has read the Nodes and tables, and asks for the events.
func (r *rig) afterLook(change func()) {
	once := sync.OnceFunc(change)
	r.kube.PrependReactor("list", "events", func(k8stesting.Action) (bool, runtime.Object, error) {
		once()
		return false, nil, nil
	})
}

func (r *rig) deny(policy func(ec2sim.Call) bool) {
	r.sim.Configure(func(s *ec2sim.Settings) { s.Deny = policy })
}

func (r *rig) writes() []ec2sim.Call { return r.sim.Calls(ec2sim.Call.Write) }

func (r *rig) file(text string) string {
	path := filepath.Join(r.TempDir(), "cloud.conf")
	require.NoError(r, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// controller returns a DaemonSet, and the ConfigMap that it mounts its cloud config from.
func controller(namespace, cloudConfig string, args ...string) []runtime.Object {
	volume := v1.VolumeSource{ConfigMap: &v1.ConfigMapVolumeSource{LocalObjectReference: v1.LocalObjectReference{Name: "ccm"}}}
	return []runtime.Object{
		daemonSet(namespace, volume, args...),
		&v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "ccm"}, Data: map[string]string{"cloud.conf": cloudConfig}},
	}
}

func daemonSet(namespace string, config v1.VolumeSource, args ...string) *appsv1.DaemonSet {
	set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "ccm"}}
	set.Spec.Template.Spec = v1.PodSpec{
		Containers: []v1.Container{{
			Name:         "aws-cloud-controller-manager",
			Image:        "example.com/multiroute:v1.2.3",
			Args:         append([]string{"--cluster-cidr=" + ec2sim.ClusterCIDR, "--cloud-config=/etc/ccm/cloud.conf"}, args...),
			VolumeMounts: []v1.VolumeMount{{Name: "config", MountPath: "/etc/ccm"}},
		}},
		Volumes: []v1.Volume{{Name: "config", VolumeSource: config}},
	}
	return set
}

func lease(name, holder string) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: name},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &holder, RenewTime: &metav1.MicroTime{Time: time.Now()}, LeaseDurationSeconds: new(int32(3600))},
	}
}

func pod(namespace, name, node, address string) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       v1.PodSpec{NodeName: node},
		Status:     v1.PodStatus{Phase: v1.PodRunning, PodIPs: []v1.PodIP{{IP: address}}},
	}
}

// hold marks a Node as the controller does one that is joining, and gives it the startup taint and another.
func hold(node *v1.Node) {
	node.Spec.Taints = []v1.Taint{{Key: "dedicated", Effect: v1.TaintEffectNoSchedule}, {Key: "readiness.k8s.io/pod-routes", Effect: v1.TaintEffectNoSchedule}}
	node.Status.Conditions = append(node.Status.Conditions, v1.NodeCondition{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionTrue, Reason: "NoRouteCreated"})
}

// output is what a command left. Both has the two streams as a terminal shows them.
type output struct {
	testing.TB
	stdout, stderr, both string
	code                 int
}

func (r *rig) run(args ...string) output {
	var stdout, stderr, both strings.Builder
	streams := genericiooptions.IOStreams{In: r.stdin, Out: io.MultiWriter(&stdout, &both), ErrOut: io.MultiWriter(&stderr, &both)}
	code := run(r.Context(), args, streams, func(context.Context, *genericclioptions.ConfigFlags) (*discover.Kube, error) {
		if r.clusterGone {
			return nil, errors.New("connection refused")
		}
		return &discover.Kube{Interface: r.kube, Dynamic: cniClient{r}, CNI: r.cni.Client(), Namespace: "default"}, nil
	})
	return output{r.TB, stdout.String(), stderr.String(), both.String(), code}
}

// flat returns all that was printed, with the wrapping undone.
func (o output) flat() string {
	return strings.Join(strings.Fields(strings.ReplaceAll(o.both, "\\\n", "")), " ")
}

// expect checks the exit code and the width, and that the phrases were printed.
func (o output) expect(code int, phrases ...string) output {
	o.Helper()
	require.Equal(o, code, o.code, o.both)
	require.NotContains(o, o.both, "\x1b")
	for _, phrase := range phrases {
		require.Contains(o, o.flat(), phrase)
	}
	if code == exitCannotRun {
		require.Regexp(o, `error: [^\n]+\n$`, o.stderr)
	}
	for line := range strings.Lines(o.stdout) {
		// A flag's value cannot be broken, and a temporary file's name is long.
		if !strings.Contains(line, "--cloud-config=") {
			require.LessOrEqual(o, utf8.RuneCountInString(line), render.Width+1, line)
		}
	}
	return o
}

// findings returns the severities and reasons in a JSON report, each once.
func (o output) findings() []string {
	o.Helper()
	var report struct{ Findings []plan.Finding }
	require.NoError(o, json.Unmarshal([]byte(o.stdout), &report), o.stderr)
	var found []string
	for _, f := range report.Findings {
		found = append(found, string(f.Severity)+" "+string(f.Reason))
	}
	return slices.Compact(found)
}
