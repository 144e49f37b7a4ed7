//go:build linux

package cluster

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// InSandbox reports whether sandbox.sh has started this process.
func InSandbox() bool { return os.Getenv("MULTIROUTE_SANDBOX") != "" }

func script(name string) string { return filepath.Join(harness.Root(), "tests", "cluster", name) }

// Sandboxed makes a test parallel, and runs its body in a sandbox of its own, which
// has room for one VPC. It does so by starting the test binary again, so whatever the
// test does before this call happens twice: first outside, and then in the sandbox.
func Sandboxed(t *testing.T, body func(t *testing.T)) {
	t.Helper()
	if InSandbox() {
		body(t)
		return
	}
	t.Parallel()

	// Select this test, and the subtests of it that the user has selected.
	var pattern []string
	for name := range strings.SplitSeq(t.Name(), "/") {
		pattern = append(pattern, "^"+regexp.QuoteMeta(name)+"$")
	}
	selected := strings.Split(flag.Lookup("test.run").Value.String(), "/")
	pattern = append(pattern, selected[min(len(pattern), len(selected)):]...)
	args := slices.DeleteFunc(slices.Clone(os.Args), func(arg string) bool { return strings.HasPrefix(arg, "-test.") })
	args = slices.Insert(args, 1, "-test.v", "-test.run="+strings.Join(pattern, "/"))

	cmd := exec.CommandContext(t.Context(), script("sandbox.sh"), args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	require.NoError(t, cmd.Run())
}
