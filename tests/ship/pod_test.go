package ship

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
	"github.com/multiroute-ccm/multiroute/tests/upstream"
)

// This file installs the chart on a real API server, and runs its pods without a kubelet.

const (
	namespace = "kube-system"
	// The names of the two forms' releases, which are also those of their workloads.
	complete   = "aws-cloud-controller-manager"
	routesOnly = "multiroute"

	ownTokens     = "--use-service-account-credentials"
	withOwnTokens = "--set=args={" + ownTokens + "}"
)

var (
	chart     = inRepo("manifests", "chart")
	required  = []string{"--set=image.repository=example.invalid/multiroute,image.tag=test", "--set=clusterCIDR=" + ec2sim.ClusterCIDR}
	workloads = map[string]string{complete: "daemonset/" + complete, routesOnly: "deployment/" + routesOnly}
)

func upstreamChart(t *testing.T) string {
	return filepath.Join(upstream.Source(t), "charts", complete)
}

func helm(l *scenario.Live, args ...string) string {
	return l.Must(l.Tool("helm"), append([]string{"--namespace=" + namespace}, args...)...)
}

func kubectl(l *scenario.Live, args ...string) string {
	return l.Must(l.Tool("kubectl"), append([]string{"--cache-dir=" + l.Cluster.Dir, "--namespace=" + namespace}, args...)...)
}

// install installs or upgrades one of the two forms.
func install(l *scenario.Live, release string, values ...string) {
	form := fmt.Sprint("--set=routesOnly=", release == routesOnly)
	helm(l, slices.Concat([]string{"upgrade", "--install", release, chart, form}, required, values)...)
}

// field returns a part of a release's workload.
func field(l *scenario.Live, release, path string) string {
	return kubectl(l, "get", workloads[release], "-o=jsonpath={"+path+"}")
}

func podOf(l *scenario.Live, release string) (pod v1.PodSpec) {
	require.NoError(l, json.Unmarshal([]byte(field(l, release, ".spec.template.spec")), &pod))
	return pod
}

func tokenOf(l *scenario.Live, namespace, account string) string {
	request, err := l.Kube.CoreV1().ServiceAccounts(namespace).CreateToken(l.Context(), account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(l, err)
	return request.Status.Token
}

// runPod does the kubelet's part: it runs the binary with an installed workload's
// arguments, ConfigMap and ServiceAccount, and probes it.
func runPod(l *scenario.Live, release string, extra ...string) (process *harness.Process, port string) {
	pod := podOf(l, release)
	container := pod.Containers[0]
	var substitutions []string
	for _, env := range container.Env {
		substitutions = append(substitutions, "$("+env.Name+")", env.Value)
	}
	for i, mount := range container.VolumeMounts {
		require.Equal(l, mount.Name, pod.Volumes[i].Name)
		configMap, err := l.Kube.CoreV1().ConfigMaps(namespace).Get(l.Context(), pod.Volumes[i].ConfigMap.Name, metav1.GetOptions{})
		require.NoError(l, err)
		for name, text := range configMap.Data {
			substitutions = append(substitutions, mount.MountPath+"/"+name, l.File(name, text))
		}
	}
	var args []string
	for _, arg := range container.Args {
		args = append(args, strings.NewReplacer(substitutions...).Replace(arg))
	}

	text, err := clientcmd.Write(api.Config{
		Clusters:  map[string]*api.Cluster{"c": {Server: l.Cluster.REST.Host, CertificateAuthorityData: l.Cluster.REST.CAData}},
		AuthInfos: map[string]*api.AuthInfo{"c": {Token: tokenOf(l, namespace, pod.ServiceAccountName)}},
		Contexts:  map[string]*api.Context{"c": {Cluster: "c", AuthInfo: "c"}}, CurrentContext: "c",
	})
	require.NoError(l, err)
	kubeconfig := l.File("kubeconfig", string(text))
	port, err = harness.FreePort(l.Context())
	require.NoError(l, err)
	// A pod that was killed still has its lease, and the test need not wait for that to expire.
	kubectl(l, "delete", "--ignore-not-found", "leases", "cloud-controller-manager", routesOnly)
	process = l.Spawn(harness.CCM, slices.Concat(args, extra, []string{
		"--kubeconfig=" + kubeconfig, "--authentication-kubeconfig=" + kubeconfig, "--authorization-kubeconfig=" + kubeconfig,
		"--bind-address=127.0.0.1", "--secure-port=" + port, "--route-reconciliation-period=1s",
	}))
	if probe := container.StartupProbe; probe != nil {
		l.Within(time.Minute, func() error {
			_, err := harness.Get(l.Context(), port, probe.HTTPGet.Path, "")
			return err
		})
	}
	return process, port
}

// join registers a Node with taints. Its instance is new, so each Node gets a pod CIDR that no earlier one had.
func join(l *scenario.Live, taints ...string) harness.Machine {
	m := harness.LaunchNth(l.Sim, len(l.Sim.World().Instances))
	l.RegisterAs(scenario.Tainted(taints...), m)
	return m
}

func awaitUntainted(l *scenario.Live, m harness.Machine, taint string) {
	l.Within(time.Minute, func() error {
		if l.HasTaint(m, taint) {
			return fmt.Errorf("%s still has the taint %s", m.Name, taint)
		}
		return nil
	})
}

// checkRoutes runs a release's pod until it has routed a new Node, removed its startup taint, and sent an event.
func checkRoutes(l *scenario.Live, release string, extra ...string) {
	l.Helper()
	process, _ := runPod(l, release, extra...)
	defer process.Kill()
	m := join(l, scenario.StartupTaint)
	l.Routed(m)
	awaitUntainted(l, m, scenario.StartupTaint)
	outside := l.Join("outside-"+m.Name, ec2sim.SubnetA, "203.0.113.0/24")
	l.Event(plan.NodeNotRoutable, outside.Name)
	l.Delete(outside)
}
