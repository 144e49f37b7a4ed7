package plan_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

// Package routes and what it imports can be moved into upstream, or a fork, as they are.
func TestPortablePackagesImportNoUpstream(t *testing.T) {
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "../routes").Output()
	require.NoError(t, err)
	require.Contains(t, string(deps), "multiroute/pkg/vpc")
	require.NotContains(t, string(deps), "k8s.io/cloud-provider-aws")
	require.NotContains(t, string(deps), "multiroute/pkg/config")

	deps, err = exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.NotContains(t, string(deps), "aws")
	require.NotContains(t, string(deps), "k8s.io")
}
