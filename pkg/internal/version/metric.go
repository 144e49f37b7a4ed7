package version

import (
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// RegisterBuildInfo exports kubernetes_build_info. Kubernetes' own package for it
// knows only what the linker was told, and "go install" tells it nothing.
func RegisterBuildInfo() {
	var settings []debug.BuildSetting
	if info, ok := debug.ReadBuildInfo(); ok {
		settings = info.Settings
	}
	gauge := metrics.NewGauge(&metrics.GaugeOpts{
		Name:           "kubernetes_build_info",
		Help:           "Always 1. The labels say what this binary was built from.",
		ConstLabels:    buildLabels(upstream(), Multiroute(), settings),
		StabilityLevel: metrics.BETA,
	})
	// This fails only if the metric is there already: on a second call, or in a fork
	// that imports Kubernetes' package.
	if legacyregistry.Register(gauge) == nil {
		gauge.Set(1)
	}
}

// notInBuildMetadata matches what semantic versions do not allow after the "+".
var notInBuildMetadata = regexp.MustCompile(`[^0-9A-Za-z.-]`)

// buildLabels gives the version as upstream's, with ours as build metadata. Common
// alerts compare the minor version of all of a cluster's components, and upstream's
// follows Kubernetes'.
func buildLabels(upstream, ours string, settings []debug.BuildSetting) map[string]string {
	major, rest, _ := strings.Cut(strings.TrimPrefix(upstream, "v"), ".")
	minor, _, _ := strings.Cut(rest, ".")
	vcs := map[string]string{}
	for _, setting := range settings {
		vcs[setting.Key] = setting.Value
	}
	return map[string]string{
		"major":          major,
		"minor":          minor,
		"git_version":    upstream + "+multiroute." + notInBuildMetadata.ReplaceAllString(ours, "."),
		"git_commit":     vcs["vcs.revision"],
		"git_tree_state": map[string]string{"false": "clean", "true": "dirty"}[vcs["vcs.modified"]],
		"build_date":     vcs["vcs.time"],
		"go_version":     runtime.Version(),
		"compiler":       runtime.Compiler,
		"platform":       runtime.GOOS + "/" + runtime.GOARCH,
	}
}
