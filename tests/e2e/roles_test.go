package e2e

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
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

func TestUpstreamsRoleIsEnoughAndQuiet(t *testing.T) {
	l := scenario.NewLive(t)
	require.NoError(t, cni.Cilium.Install(t.Context(), dynamic.NewForConfigOrDie(l.Cluster.REST)))
	nodes := l.Populate(3)
	process := l.Spawn(harness.CCM, l.Args(append(upstreamsRole(l),
		"--v=2", "--leader-elect", "--cluster-cidr=100.96.0.1/11", l.CloudConfig("[Routes]\nRemovalDelay = 0s"))...))
	l.Logged(process, "100.96.0.1/11 has host bits set")
	l.Routed(nodes...)
	l.Routed(l.RegisterAgain(nodes[0], "100.96.9.0/24"))

	// The start has been logged once two syncs add nothing.
	log := ""
	l.Within(time.Minute, func() error {
		log = process.Log()
		time.Sleep(2 * l.Period)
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
