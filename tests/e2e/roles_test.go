package e2e

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/multiroute-ccm/multiroute/tests/cni"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// upstreamsRole returns the flags of a manager with the grants of upstream's chart, which has none for pods or a CNI's objects.
func upstreamsRole(l *scenario.Live) []string {
	allow(l, "*", "/nodes")
	allow(l, "patch", "/nodes/status")
	allow(l, "create patch update", "/events")
	allow(l, "list patch update watch", "/services")
	allow(l, "create get list watch update", "coordination.k8s.io/leases")
	kubeconfig, err := l.Cluster.KubeconfigFor("manager")
	require.NoError(l, err)
	return []string{"--kubeconfig=" + kubeconfig}
}

// kopsRole is upstreamsRole with a service account for each controller.
func kopsRole(l *scenario.Live) []string {
	allow(l, "create get", "/serviceaccounts")
	allow(l, "create", "/serviceaccounts/token", "node-controller", "service-controller", "route-controller")
	return append(upstreamsRole(l), "--use-service-account-credentials")
}

// runPod creates the pod default/web, with an address in the machine's first pod CIDR.
func runPod(l *scenario.Live, m harness.Machine) {
	pods := l.Kube.CoreV1().Pods("default")
	pod, err := pods.Create(l.Context(), &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec:       v1.PodSpec{NodeName: m.Name, Containers: []v1.Container{{Name: "web", Image: "web"}}},
	}, metav1.CreateOptions{})
	require.NoError(l, err)
	pod.Status = v1.PodStatus{Phase: v1.PodRunning, PodIPs: []v1.PodIP{{IP: netip.MustParsePrefix(m.CIDRs[0]).Addr().Next().String()}}}
	_, err = pods.UpdateStatus(l.Context(), pod, metav1.UpdateOptions{})
	require.NoError(l, err)
}

// registerAgain deletes a Node, and waits until it is back and routed with another pod CIDR.
func registerAgain(l *scenario.Live, m harness.Machine) {
	l.Delete(m)
	m.CIDRs = []string{"100.96.200.0/24"}
	l.Register(m)
	l.Routed(m)
}

func TestUpstreamsRoleIsEnoughAndQuiet(t *testing.T) {
	l := scenario.NewLive(t)
	require.NoError(t, cni.Cilium.Install(t.Context(), dynamic.NewForConfigOrDie(l.Cluster.REST)))
	nodes := l.Populate(3)
	process := l.Spawn(harness.CCM, l.Args(append(upstreamsRole(l),
		"--v=2", "--leader-elect", "--cluster-cidr=100.96.0.1/11", l.CloudConfig("[Routes]\nRemovalDelay = 0s"))...))
	l.Logged(process, "100.96.0.1/11 has host bits set")
	l.Routed(nodes...)
	registerAgain(l, nodes[0])

	// The start has been logged once two syncs add nothing.
	log := ""
	l.Within(time.Minute, func() error {
		log = process.Log()
		time.Sleep(2 * l.Pass)
		if process.Log() != log {
			return errors.New("it goes on logging")
		}
		return nil
	})
	// The leader keeps leading, though this makes its next renewal conflict.
	patchLease(l, `{"metadata": {"annotations": {"team": "net"}}}`)
	l.Quiet()
	require.False(t, process.Exited())
	for line := range strings.Lines(strings.TrimPrefix(process.Log(), log)) {
		require.Contains(t, line, "leaderelection.go", "an idle cluster logs nothing")
	}
	require.NotContains(t, strings.ToLower(log), "forbidden")
	warnings, err := l.Kube.CoreV1().Events("").List(t.Context(), metav1.ListOptions{FieldSelector: "type=Warning,source=multiroute"})
	require.NoError(t, err)
	require.Empty(t, warnings.Items)
	l.NeverCut(nodes...) // Nobody can tell whether a pod uses the old pod CIDR, so its routes stay.
}
