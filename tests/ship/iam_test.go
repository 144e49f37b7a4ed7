package ship

import (
	"encoding/json"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

type statement struct {
	Action    []string
	Resource  string
	Condition map[string]map[string]string
}

func statements(t *testing.T, policy string) []statement {
	var document struct{ Statement []statement }
	require.NoError(t, json.Unmarshal([]byte(scenario.Read(t, "manifests/iam/"+policy+".json")), &document))
	return document.Statement
}

func granted(t *testing.T, policy string) (actions []string) {
	for _, statement := range statements(t, policy) {
		for _, action := range statement.Action {
			actions = append(actions, strings.TrimPrefix(action, "ec2:"))
		}
	}
	slices.Sort(actions)
	return slices.Compact(actions)
}

// called returns the EC2 actions whose input any matching file under pkg/ names.
func called(t *testing.T, match func(file string) bool) (actions []string) {
	require.NoError(t, filepath.WalkDir(inRepo("pkg"), func(path string, _ fs.DirEntry, err error) error {
		if file, _ := filepath.Rel(harness.Root(), path); err == nil && strings.HasSuffix(file, ".go") && !strings.HasSuffix(file, "_test.go") && match(file) {
			for _, use := range regexp.MustCompile(`\bec2\.(\w+)Input\b`).FindAllStringSubmatch(scenario.Read(t, file), -1) {
				actions = append(actions, use[1])
			}
		}
		return err
	}))
	slices.Sort(actions)
	return slices.Compact(actions)
}

func TestPoliciesGrantExactlyWhatTheCodeCalls(t *testing.T) {
	controller := called(t, func(file string) bool {
		return !strings.HasPrefix(file, "pkg/vpc/network") && !strings.HasPrefix(file, "pkg/podroutes")
	})
	require.Equal(t, controller, granted(t, "routes-by-vpc"))
	require.Equal(t, controller, granted(t, "routes-by-tag"))

	all := called(t, func(string) bool { return true })
	for _, action := range all {
		require.Contains(t, scenario.Read(t, "docs/iam.md"), action)
	}
	require.Equal(t, slices.DeleteFunc(all, func(a string) bool { return !strings.HasPrefix(a, "Describe") && !strings.HasPrefix(a, "Get") }), granted(t, "plugin"))
}

func TestPoliciesLimitEachWrite(t *testing.T) {
	// The two actions could also change an instance's user data, and an interface's security groups.
	modifies := map[string]string{"arn:*:ec2:*:*:instance/*": "ec2:ModifyInstanceAttribute", "arn:*:ec2:*:*:network-interface/*": "ec2:ModifyNetworkInterfaceAttribute"}
	for _, statement := range slices.Concat(statements(t, "routes-by-vpc"), statements(t, "routes-by-tag")) {
		for _, action := range statement.Action {
			switch {
			case strings.HasSuffix(action, "Route"):
				require.Equal(t, "arn:*:ec2:*:*:route-table/*", statement.Resource, "IAM has no other resource type for %s", action)
			case statement.Resource == "*":
				require.Contains(t, action, ":Describe")
			case action == modifies[statement.Resource]:
				require.Equal(t, "false", statement.Condition["StringEqualsIgnoreCase"]["ec2:Attribute/SourceDestCheck"], action)
			}
		}
	}
}

// Upstream's start-up makes calls of its own, which only a run shows.
func TestBinariesRunUnderThePolicies(t *testing.T) {
	l := scenario.NewLive(t)
	policies := map[string][]string{"dummy": granted(t, "routes-by-vpc"), "laptop": granted(t, "plugin")}
	denied := func(c ec2sim.Call) bool { return !slices.Contains(policies[c.AccessKey], c.Action) }
	l.Deny(denied)
	nodes := l.Running()
	l.Delete(nodes[0])
	heir := harness.Launch(l.Sim, "heir", ec2sim.SubnetA, nodes[0].CIDRs...)
	l.Sim.Update(func(w *ec2sim.World) { w.Attach(w.Instance(heir.Instance)) })
	l.Register(heir)
	l.Routed(heir)
	for _, command := range []string{"status", "doctor", "plan", "graph", "trace heir node-1"} {
		l.MustWith([]string{"AWS_ACCESS_KEY_ID=laptop"}, harness.Plugin, append(strings.Fields(command), "--cluster-cidr", ec2sim.ClusterCIDR)...)
	}
	require.Empty(t, l.Sim.Calls(denied))
}
