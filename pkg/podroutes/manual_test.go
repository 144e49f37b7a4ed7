package podroutes

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
)

// sample matches a block of the manual that follows a comment which names its golden file.
var sample = regexp.MustCompile("(?s)<!-- (pkg/podroutes/testdata/\\S+) -->\n```console\n.*?```")

func TestManualShowsTheGoldenFiles(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	require.NoError(t, err)
	samples := 0
	for _, page := range pages {
		text := sample.ReplaceAllStringFunc(read(t, page), func(block string) string {
			file := sample.FindStringSubmatch(block)[1]
			samples++
			return fmt.Sprintf("<!-- %s -->\n```console\n%s```", file, read(t, "../../"+file))
		})
		equalsFile(t, page, text)
		require.Len(t, sample.FindAllString(text, -1), strings.Count(text, "```console"), "every sample in %s comes from a golden file", page)
	}
	require.NotZero(t, samples)
}

func TestManualHasEveryCommand(t *testing.T) {
	for _, command := range newRoot(newOptions(genericiooptions.NewTestIOStreamsDiscard(), nil)).Commands() {
		if !command.Hidden {
			require.True(t, strings.Contains(read(t, "../../docs/plugin.md"), "\n## "+command.Name()+"\n"), "docs/plugin.md lacks %s", command.Name())
		}
	}
}

// A finding has a section if an alert links to it, and otherwise a row of a table.
func TestManualHasEveryFindingOnce(t *testing.T) {
	var documented []plan.Reason
	for _, match := range regexp.MustCompile("(?m)^(?:### |\\| `)(\\w+)(?:$|` \\|)").FindAllStringSubmatch(read(t, "../../docs/troubleshooting.md"), -1) {
		documented = append(documented, plan.Reason(match[1]))
	}
	require.Subset(t, diagnose.CausalOrder, plan.Reasons())
	// DoctorFailing is an alert's section, and no finding.
	require.ElementsMatch(t, slices.Concat(diagnose.CausalOrder, []plan.Reason{"DoctorFailing"}), documented)
}
