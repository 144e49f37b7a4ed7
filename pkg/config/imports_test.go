package config_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

// Reading a config must not pull in the controller.
func TestConfigDoesNotImportRoutes(t *testing.T) {
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(deps), "multiroute/pkg/plan")
	require.NotContains(t, string(deps), "multiroute/pkg/controller")
}
