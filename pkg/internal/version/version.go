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
	if info, ok := debug.ReadBuildInfo(); ok && release == "" && info.Main.Version != "(devel)" {
		return cmp.Or(info.Main.Version, "devel")
	}
	return cmp.Or(release, "devel")
}

// String names this project's version and upstream's.
func String() string {
	upstream := "unknown"
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, dep := range info.Deps {
			if dep.Path == "k8s.io/cloud-provider-aws" {
				upstream = dep.Version
			}
		}
	}
	return fmt.Sprintf("Multiroute %s (cloud-provider-aws %s)", Multiroute(), upstream)
}
