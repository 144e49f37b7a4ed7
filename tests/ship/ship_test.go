// Package ship proves what is shipped, each piece with its real tool.
package ship

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

func TestMain(m *testing.M) { scenario.Main(m, "build") }

func inRepo(path ...string) string {
	return filepath.Join(append([]string{harness.Root()}, path...)...)
}

// upstreamSource returns the read-only directory of the module that we depend on.
func upstreamSource(l *scenario.Live) string {
	return strings.TrimSpace(l.Must("go", "-C", harness.Root(), "list", "-m", "-f", "{{.Dir}}", "k8s.io/cloud-provider-aws"))
}

// doTheirJob runs the two binaries that are in a directory.
func doTheirJob(l *scenario.Live, dir string) {
	nodes := l.Populate(3)
	l.Spawn(filepath.Join(dir, "aws-cloud-controller-manager"), l.Args())
	l.Routed(nodes...)
	require.Contains(l, l.Must(filepath.Join(dir, "kubectl-podroutes"), "doctor", "--cluster-cidr", ec2sim.ClusterCIDR), "3 Nodes in 3 tables: 0 errors")
}
