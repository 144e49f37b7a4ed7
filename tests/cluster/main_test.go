//go:build linux

package cluster

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

func TestMain(m *testing.M) {
	if InSandbox() {
		os.Exit(m.Run())
	}
	scenario.Main(m, "cluster-programs")
}

// build runs make before a test enters its sandbox. Tests start one at a time, so no two build at once.
func build(t *testing.T, targets ...string) {
	t.Helper()
	if !InSandbox() {
		require.NoError(t, harness.Make(t.Context(), targets...))
	}
}
