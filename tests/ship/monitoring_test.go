package ship

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// That each metric which they use exists is checked against the running binary, in tests/e2e.
func TestAlertsAndDashboard(t *testing.T) {
	l := scenario.NewLive(t)
	l.Must(l.Tool("promtool"), "test", "rules", inRepo("tests", "ship", "testdata", "alerts_test.yaml"))

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(scenario.Read(t, "manifests/dashboard.json")), &dashboard))
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			rules += fmt.Sprintf("  - {record: panel_%d_%d, expr: %q}\n", i, j, target.Expr)
		}
	}
	require.Contains(t, l.Must(l.Tool("promtool"), "check", "rules", l.File("rules.yaml", rules)), "12 rules found")
}
