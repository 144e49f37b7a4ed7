// Package e2e runs the built binaries against a real kube-apiserver and the simulator.
package e2e

import (
	"testing"

	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

func TestMain(m *testing.M) { scenario.Main(m, "build", "upstream") }

func TestScenarios(t *testing.T) {
	t.Parallel()
	for _, s := range scenario.All() {
		t.Run(s.Name, func(t *testing.T) { s.Run(scenario.NewLive(t).Env) })
	}
}
