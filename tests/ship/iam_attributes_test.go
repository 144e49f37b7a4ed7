package ship

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// These two actions can also change an instance's user data and an interface's security groups.
func TestPoliciesCanOnlyTurnTheCheckOff(t *testing.T) {
	targets := map[string]string{"ec2:ModifyInstanceAttribute": ":instance/*", "ec2:ModifyNetworkInterfaceAttribute": ":network-interface/*"}
	for _, policy := range []string{"routes-by-vpc", "routes-by-tag"} {
		var document struct {
			Statement []struct {
				Action    []string
				Resource  string
				Condition map[string]map[string]string
			}
		}
		require.NoError(t, json.Unmarshal([]byte(scenario.Read(t, "manifests/iam/"+policy+".json")), &document))
		for action, target := range targets {
			var limits []string
			for _, statement := range document.Statement {
				if slices.Contains(statement.Action, action) && (statement.Resource == "*" || strings.HasSuffix(statement.Resource, target)) {
					limits = append(limits, statement.Condition["StringEqualsIgnoreCase"]["ec2:Attribute/SourceDestCheck"])
				}
			}
			require.Equal(t, []string{"false"}, limits, "%s in %s", action, policy)
		}
	}
}
