package ship

import (
	"go/version"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

func TestWorkflowsAndScripts(t *testing.T) {
	t.Parallel()
	workflows, err := filepath.Glob(inRepo(".github", "workflows", "*"))
	require.NoError(t, err)
	require.NotEmpty(t, workflows)
	must(t, tool(t, "actionlint"), append([]string{"-shellcheck=" + tool(t, "shellcheck")}, workflows...)...)
	// It reads Dependabot's configuration too.
	must(t, tool(t, "zizmor"), "--offline", "--strict-collection", "--config="+inRepo(".github", "zizmor.yml"), inRepo(".github"))

	scripts := strings.Fields(must(t, "git", "-C", harness.Root(), "ls-files", "manifests/*.sh", "tests/tool.sh", ".ci/run"))
	for i, script := range scripts {
		scripts[i] = inRepo(script)
	}
	must(t, tool(t, "shellcheck"), append([]string{"--external-sources", "--source-path=SCRIPTDIR"}, scripts...)...)
}

// setup-go installs go.mod's toolchain. Without one, or under GOTOOLCHAIN=local, it installs
// the version of the "go" line, which has none of the later security fixes.
func TestWorkflowsBuildWithTheNamedToolchain(t *testing.T) {
	t.Parallel()
	lines := regexp.MustCompile(`(?ms)^go (\S+)$.*^toolchain (\S+)$`).FindStringSubmatch(scenario.Read(t, "go.mod"))
	require.NotNil(t, lines, "go.mod names no toolchain")
	require.Positive(t, version.Compare(lines[2], "go"+lines[1]))

	workflows, err := os.ReadDir(inRepo(".github", "workflows"))
	require.NoError(t, err)
	for _, workflow := range workflows {
		text := scenario.Read(t, ".github/workflows/"+workflow.Name())
		require.Equal(t, strings.Count(text, "actions/setup-go@"), strings.Count(text, "go-version-file: go.mod"), workflow.Name())
		require.NotContains(t, text, "GOTOOLCHAIN", workflow.Name())
	}
}

// "go install URL@VERSION" refuses a module that has either directive.
func TestTheModuleCanBeInstalledByURL(t *testing.T) {
	t.Parallel()
	require.NotRegexp(t, `(?m)^(replace|exclude)\b`, scenario.Read(t, "go.mod"))
}
