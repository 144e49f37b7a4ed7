package podroutes

import (
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	v1 "k8s.io/api/core/v1"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// requireReplay checks that a command prints the same from a dump as it did live, and contacts nothing.
func (r *rig) requireReplay(live output, args ...string) {
	r.Helper()
	file := r.file(r.run("dump").stdout)
	calls := len(r.sim.Calls())
	r.clusterGone = true
	defer func() { r.clusterGone = false }()
	replayed := r.run(append(args, "--from", file)...)
	require.Equal(r, live.stdout, replayed.stdout, replayed.stderr)
	require.Equal(r, live.code, replayed.code)
	require.Contains(r, replayed.stderr, live.stderr)
	require.Len(r, r.sim.Calls(), calls)
}

func TestADumpKeepsWhatCouldNotBeReadAndNoSecret(t *testing.T) {
	r := newRig(t, 3)
	set, web := daemonSet("kube-system", v1.VolumeSource{}), pod("default", "web", "node-0", "100.96.0.7")
	set.Annotations, set.Spec.Template.Spec.Containers[0].Env = map[string]string{"a": "hunter2"}, []v1.EnvVar{{Name: "A", Value: "hunter2"}}
	web.Annotations, web.Spec.Containers = set.Annotations, set.Spec.Template.Spec.Containers
	cilium := ciliumConfig("kube-system", ec2sim.ClusterCIDR)
	cilium.Data["kvstore-opt"] = "hunter2"
	r.add(set, web, cilium)
	t.Setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
	r.forbid("list", "events", "leases")
	r.deny(ec2sim.Action("DescribeNetworkAcls"))

	require.NotContains(t, r.run("dump", "--token", "hunter2").stdout, "hunter2")
	r.requireReplay(r.run("doctor").expect(0, "ec2:DescribeNetworkAcls", "the role does not grant it"), "doctor")
}

func TestABadDumpIsRefused(t *testing.T) {
	r := newInstalledRig(t, 1, "")
	good := r.run("dump").stdout
	for text, why := range map[string]string{
		"":                     "it is empty",
		good[:len(good)/2]:     "it is cut short",
		good + good:            "more text after",
		"Warning: " + good:     "it is not JSON",
		`{"tables": []}`:       "not the output of kubectl podroutes dump",
		`{"formatVersion": 1}`: "describes no cluster",
		`{"formatVersion": 2, "pluginVersion": "v9", "snapshot": []}`: "format version 2, and this plugin reads version 1; use plugin v9",
		strings.Replace(good, `"Tables"`, `"Tablets"`, 1):             `unknown field "Tablets"`,
	} {
		r.run("doctor", "--from", r.file(text)).expect(2, why)
	}
	r.stdin = io.MultiReader(strings.NewReader(good), rand.NewChaCha8([32]byte{}))
	r.run("doctor", "--from", "-").expect(2, "larger than the limit of 128 MiB")

	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(good)
	require.NoError(t, err)
	file := r.file(utf16)
	r.run("doctor", "--from", file).expect(0, "0 errors")
	r.run("plan", "--from", file, "--vpc", "vpc-1").expect(2, "--vpc cannot be used with --from")
	r.run("trace", "--from", file, "pod/web", "node-0").expect(2, "the dump has no pod default/web")
	r.run("trace", "--from", file, "i-0dead", "node-0").expect(2, "the dump has no instance i-0dead")
}
