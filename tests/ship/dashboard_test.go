package ship

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

func TestDashboard(t *testing.T) {
	t.Parallel()
	var dashboard struct {
		Templating struct{ List []struct{ Name string } }
		Panels     []struct {
			Title, Description string
			Targets            []struct{ Expr string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(scenario.Read(t, "manifests/dashboard.json")), &dashboard))
	require.Contains(t, dashboard.Templating.List, struct{ Name string }{"cluster"})

	var rules []map[string]string
	queries := map[string]string{}
	for _, panel := range dashboard.Panels {
		require.NotEmpty(t, panel.Description, panel.Title)
		require.NotEmpty(t, panel.Targets, panel.Title)
		for _, target := range panel.Targets {
			require.Equal(t, strings.Count(target.Expr, "multiroute_"), strings.Count(target.Expr, `cluster="$cluster"`), "%s mixes clusters", panel.Title)
			rules = append(rules, map[string]string{"record": fmt.Sprint("query_", len(rules)), "expr": target.Expr})
			queries[panel.Title] = target.Expr
		}
	}
	must(t, tool(t, "promtool"), "check", "rules", tempFile(t, "rules.yaml", string(ruleFile(t, rules))))

	// The variable is empty where the series have no cluster label.
	cases := `
tests:
  - interval: 1m
    input_series:
      - {series: 'multiroute_last_sync_timestamp_seconds{cluster="a"}', values: 0+60x5}
      - {series: 'multiroute_last_sync_timestamp_seconds{cluster="b"}', values: 0 stale}
      - {series: 'multiroute_last_sync_timestamp_seconds', values: 0+60x5}
      - {series: 'multiroute_nodes{cluster="a",state="waiting"}', values: 2x5}
      - {series: 'multiroute_nodes{cluster="a",state="ready"}', values: 40x5}
      - {series: 'multiroute_nodes{state="waiting"}', values: 7x5}
    promql_expr_test:
`
	for _, test := range []struct {
		panel, cluster string
		want           int
	}{{"Leader", "a", 1}, {"Leader", "b", 0}, {"Leader", "", 1}, {"Nodes waiting", "a", 2}, {"Nodes waiting", "", 7}} {
		query := strings.ReplaceAll(queries[test.panel], "$cluster", test.cluster)
		cases += fmt.Sprintf("      - {eval_time: 3m, expr: %q, exp_samples: [{labels: '{}', value: %d}]}\n", query, test.want)
	}
	must(t, tool(t, "promtool"), "test", "rules", tempFile(t, "dashboard_test.yaml", cases))
}
