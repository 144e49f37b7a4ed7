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
	"github.com/multiroute-ccm/multiroute/tests/upstream"
)

const providerPackage = "./pkg/providers/v1"

// tests/cluster sends packets through the routes that the result writes.
func TestPullRequest(t *testing.T) {
	t.Parallel()
	checkout := upstream.NewCheckout(t)
	patches := checkout.PullRequest()
	require.Len(t, patches, 2)
	require.Empty(t, checkout.Run("git", "status", "--porcelain"), "the checkout is only read")

	// The first commit is tests alone, and they pass on today's code.
	checkout.Apply(patches[0])
	require.Zero(t, productLines(t, checkout))
	require.Contains(t, checkout.Run("go", "test", "-ldflags=-s -w", "-v", "-run=Route", providerPackage), "--- PASS: TestCreateRoute ")

	// The second changes none of them.
	checkout.Apply(patches[1])
	require.Equal(t, []string{"mkdocs.yml", "pkg/providers/v1/aws.go", "pkg/providers/v1/aws_routes.go"},
		strings.Fields(checkout.Run("git", "diff", "--name-only", "--diff-filter=M", "HEAD^")))
	require.Contains(t, checkout.Run("go", "test", "-ldflags=-s -w", "-v", providerPackage), "--- PASS: TestCallsForOneCIDRTakeTurns ")
	size := productLines(t, checkout)
	require.LessOrEqual(t, size, 250)
	require.True(t, strings.Contains(scenario.Read(t, "docs/contributing/upstream.md"), fmt.Sprintf("| %d |", size)), "docs/contributing/upstream.md must give the size, %d", size)
}

// productLines counts the lines of Go that the last commit adds or removes outside tests.
func productLines(t *testing.T, checkout upstream.Checkout) (lines int) {
	for line := range strings.Lines(checkout.Run("git", "diff", "--numstat", "HEAD^", "--", "*.go", ":!*_test.go")) {
		var added, removed int
		_, err := fmt.Sscan(line, &added, &removed)
		require.NoError(t, err)
		lines += added + removed
	}
	return lines
}

func TestUnsupportedCheckoutIsRefused(t *testing.T) {
	t.Parallel()
	checkout := upstream.NewCheckout(t)
	require.NoError(t, os.WriteFile(filepath.Join(checkout.Dir, providerPackage, "aws.go"), []byte("package aws\n"), 0o600))
	require.ErrorContains(t, harness.Make(t.Context(), "upstream-pr", "DIST="+t.TempDir()), "usage: make upstream-pr")
	require.ErrorContains(t, harness.Make(t.Context(), "upstream-pr", "DIST="+t.TempDir(), "UPSTREAM="+checkout.Dir), "not supported")
}
