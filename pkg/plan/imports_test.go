package plan_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// layers are the folders of pkg. Each may import only itself and those after it.
var layers = []string{"provider", "podroutes", "controller", "routes", "config", "podcidr", "vpc", "plan", "internal"}

func TestImportsRunOnlyDownwards(t *testing.T) {
	const prefix = "github.com/multiroute-ccm/multiroute/pkg/"
	layerOf := func(path string) int {
		folder, _, _ := strings.Cut(strings.TrimPrefix(path, prefix), "/")
		return slices.Index(layers, folder)
	}
	listing, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "../...").Output()
	require.NoError(t, err)
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		layer := layerOf(paths[0])
		require.NotEqual(t, -1, layer, paths[0])
		for _, dependency := range paths[1:] {
			if strings.HasPrefix(dependency, prefix) {
				require.GreaterOrEqual(t, layerOf(dependency), layer, "%s imports %s", paths[0], dependency)
			}
		}
		// These can be moved into upstream as they are.
		if slices.Contains([]string{"routes", "vpc", "plan"}, layers[layer]) {
			require.NotContains(t, line, "k8s.io/cloud-provider-aws")
		}
		if layers[layer] == "plan" {
			require.NotRegexp(t, "aws|k8s.io", line)
		}
	}
}
