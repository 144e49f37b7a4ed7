// Package e2e runs the built binaries against a real kube-apiserver and the simulator.
package e2e

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

func TestMain(m *testing.M) { scenario.Main(m, "build", "upstream", "standard-main") }

// wiring names the scenarios that run in real time too. pkg/controller runs all of them in virtual
// time, so each of these is here for a part of the binary that only a real run goes through.
var wiring = []string{
	"Nodes join and leave",                         // The Node informer, the conditions and the live read before a removal.
	"dual-stack Nodes are routed in both families", // The flags.
	"a named table that is missing stops no other", // The cloud config and the events.
}

func TestScenarios(t *testing.T) {
	t.Parallel()
	all := scenario.All()
	for _, name := range wiring {
		t.Run(name, func(t *testing.T) {
			i := slices.IndexFunc(all, func(s scenario.Scenario) bool { return s.Name == name })
			require.NotEqual(t, -1, i, "no scenario has this name")
			all[i].Run(scenario.NewLive(t).Env)
		})
	}
}

// The libraries ask for streaming lists, which this version refuses, so they must fall back to plain ones.
func TestOldestKubernetes(t *testing.T) {
	dir, err := harness.ToolDir(t.Context(), "kube-apiserver-1.31")
	require.NoError(t, err)
	l := scenario.NewLive(t, func(e *envtest.Environment) {
		// BinaryAssetsDirectory would give way to KUBEBUILDER_ASSETS.
		e.ControlPlane.GetAPIServer().Path = filepath.Join(dir, "kube-apiserver")
	})
	version, err := l.Kube.Discovery().ServerVersion()
	require.NoError(t, err)
	require.Equal(t, "31", version.Minor)

	nodes := l.Populate(3)
	l.Spawn(harness.CCM, l.Args("--leader-elect=true"))
	l.Routed(nodes...)
	l.Routed(l.Join("late", ec2sim.SubnetB, "100.96.9.0/24"))
	l.SetState(nodes[0], "terminated")
	l.Delete(nodes[0])
	l.Gone(time.Minute, nodes[0])
	require.Contains(t, l.Must(harness.Plugin, "doctor", "--cluster-cidr", ec2sim.ClusterCIDR), "0 errors")
}
