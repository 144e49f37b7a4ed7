package version

import (
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/require"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/component-base/metrics/legacyregistry"
)

func TestVersionLabelIsSemantic(t *testing.T) {
	for ours, want := range map[string]string{
		"v0.2.0":        "v1.37.1+multiroute.v0.2.0",
		"0add8f2-dirty": "v1.37.1+multiroute.0add8f2-dirty",
		"v0.0.0-20260102030405-0add8f2aaaaa+dirty": "v1.37.1+multiroute.v0.0.0-20260102030405-0add8f2aaaaa.dirty",
	} {
		labels := buildLabels("v1.37.1", ours, []debug.BuildSetting{{Key: "vcs.revision", Value: "0add8f2"}, {Key: "vcs.modified", Value: "false"}})
		require.Subset(t, labels, map[string]string{"git_version": want, "major": "1", "minor": "37", "git_commit": "0add8f2", "git_tree_state": "clean"})
		_, err := utilversion.ParseSemantic(labels["git_version"])
		require.NoError(t, err)
	}
}

func TestRegisteringTwiceLeavesOneSeries(t *testing.T) {
	RegisterBuildInfo()
	RegisterBuildInfo()
	families, err := legacyregistry.DefaultGatherer.Gather()
	require.NoError(t, err)
	var values []float64
	for _, family := range families {
		if family.GetName() == "kubernetes_build_info" {
			for _, series := range family.GetMetric() {
				values = append(values, series.GetGauge().GetValue())
			}
		}
	}
	require.Equal(t, []float64{1}, values)
}
