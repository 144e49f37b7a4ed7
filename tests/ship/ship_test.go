// Package ship proves what is shipped, each piece with its real tool.
package ship

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

func TestMain(m *testing.M) { scenario.Main(m, "build") }

func inRepo(path ...string) string {
	return filepath.Join(append([]string{harness.Root()}, path...)...)
}

// try runs a program with no cluster and no AWS. The error has its standard error.
func try(t *testing.T, env []string, program string, args ...string) (string, error) {
	cmd := harness.Command(t.Context(), harness.Nowhere, program, args...)
	var stderr strings.Builder
	cmd.Env, cmd.Stderr = append(cmd.Env, env...), &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", filepath.Base(program), err, stdout, stderr.String())
	}
	return string(stdout), err
}

// must is try for a program that has to succeed.
func must(t *testing.T, program string, args ...string) string {
	t.Helper()
	stdout, err := try(t, nil, program, args...)
	require.NoError(t, err, args)
	return stdout
}

func tool(t *testing.T, name string) string {
	t.Helper()
	path, err := harness.Tool(t.Context(), name)
	require.NoError(t, err)
	return path
}

func tempFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
