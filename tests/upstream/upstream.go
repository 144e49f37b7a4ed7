// Package upstream makes copies of the cloud-provider-aws module that we depend on,
// for the tests of what we propose to it.
package upstream

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// Source returns the read-only directory of the module.
func Source(t *testing.T) string {
	t.Helper()
	return strings.TrimSpace(run(t, harness.Root(), "go", "list", "-m", "-f", "{{.Dir}}", "k8s.io/cloud-provider-aws"))
}

// Checkout is a git repository whose first commit is the module.
type Checkout struct {
	Dir string
	t   *testing.T
}

// NewCheckout returns a checkout that lasts as long as the test.
func NewCheckout(t *testing.T) Checkout {
	t.Helper()
	c := Checkout{Dir: t.TempDir(), t: t}
	require.NoError(t, os.CopyFS(c.Dir, os.DirFS(Source(t))))
	// A workspace gives the copy our versions of the dependencies, and so our build cache.
	c.Run("go", "mod", "edit", "-dropreplace=github.com/google/cel-go")
	c.Run("go", "work", "init", ".", harness.Root())

	c.Run("git", "init", "--quiet")
	c.Run("git", "config", "user.name", "Test")
	c.Run("git", "config", "user.email", "test@example.invalid")
	c.Run("git", "config", "commit.gpgSign", "false")
	c.Run("git", "add", "--all")
	c.Run("git", "commit", "--quiet", "--message=Upstream")
	return c
}

// Run runs a program in the checkout, and returns its standard output. It has to succeed.
func (c Checkout) Run(program string, args ...string) string {
	c.t.Helper()
	return run(c.t, c.Dir, program, args...)
}

// PullRequest returns the patches that "make upstream-pr" writes for the checkout, in order.
func (c Checkout) PullRequest() []string {
	c.t.Helper()
	dist := c.t.TempDir()
	require.NoError(c.t, harness.Make(c.t.Context(), "upstream-pr", "UPSTREAM="+c.Dir, "DIST="+dist))
	patches, err := filepath.Glob(filepath.Join(dist, "upstream-pr", "*.patch"))
	require.NoError(c.t, err)
	return patches
}

// Apply commits patches.
func (c Checkout) Apply(patches ...string) {
	c.t.Helper()
	c.Run("git", append([]string{"am", "--whitespace=error"}, patches...)...)
}

// Build writes the checkout's cloud-controller-manager to an absolute path.
func (c Checkout) Build(binary string) {
	c.t.Helper()
	c.Run("go", "build", "-ldflags=-s -w", "-o", binary, "./cmd/aws-cloud-controller-manager")
}

func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := harness.Command(t.Context(), harness.Nowhere, program, args...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	stdout, err := cmd.Output()
	require.NoError(t, err, "%s %s\n%s%s", program, args, stdout, &stderr)
	return string(stdout)
}
