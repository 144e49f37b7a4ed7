// Package version says which release the binaries are.
package version

import (
	"cmp"
	"fmt"
	"runtime/debug"
)

// release is set by the Makefile. A binary from "go install" has its module's version instead.
var release string

// Multiroute returns this project's version.
func Multiroute() string {
	info, ok := debug.ReadBuildInfo()
	if ok && release == "" && info.Main.Version != "(devel)" {
		return cmp.Or(info.Main.Version, "devel")
	}
	return cmp.Or(release, "devel")
}

// upstream returns the version of cloud-provider-aws that is built in.
func upstream() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, dep := range info.Deps {
			if dep.Path == "k8s.io/cloud-provider-aws" {
				return dep.Version
			}
		}
	}
	return "unknown"
}

// String names this project's version and upstream's.
func String() string {
	return fmt.Sprintf("Multiroute %s (cloud-provider-aws %s)", Multiroute(), upstream())
}
