// Package e2e runs the built binaries against a real kube-apiserver and the simulator.
package e2e

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

func TestMain(m *testing.M) {
	if err := harness.Make(context.Background(), "build", "upstream"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func TestScenarios(t *testing.T) {
	t.Parallel()
	for _, s := range scenario.All() {
		t.Run(s.Name, func(t *testing.T) { s.Run(scenario.NewLive(t).Env) })
	}
}
