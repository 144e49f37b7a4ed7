package ship

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
)

func TestDashboard(t *testing.T) {
	t.Parallel()
	var dashboard struct {
		Templating struct{ List []struct{ Name string } }
		Panels     []struct {
			Title, Description string
			Targets            []struct{ Expr string }
			FieldConfig        struct {
				Defaults struct {
					Thresholds struct{ Steps []struct{ Color string } }
				}
			}
		}
	}
	configMap := object[v1.ConfigMap](t, render(t, "--set=dashboard.enabled=true"), "ConfigMap")
	require.Equal(t, "1", configMap.Labels["grafana_dashboard"])
	require.NoError(t, json.Unmarshal([]byte(configMap.Data["multiroute.json"]), &dashboard))
	require.Contains(t, dashboard.Templating.List, struct{ Name string }{"cluster"})
	require.Contains(t, dashboard.Templating.List, struct{ Name string }{"dry_run"})

	var rules []map[string]string
	queries := map[string]string{}
	for _, panel := range dashboard.Panels {
		require.NotEmpty(t, panel.Description, panel.Title)
		require.NotEmpty(t, panel.Targets, panel.Title)
		if steps := panel.FieldConfig.Defaults.Thresholds.Steps; len(steps) > 0 && panel.Title != "Dry run" {
			require.Equal(t, "red", steps[0].Color, "%s has the colour of its lowest step when there is no data", panel.Title)
		}
		for _, target := range panel.Targets {
			require.Equal(t, strings.Count(target.Expr, "multiroute_"), strings.Count(target.Expr, `cluster="$cluster"`), "%s mixes clusters", panel.Title)
			if panel.Title != "Dry run" {
				require.Equal(t, strings.Count(target.Expr, "multiroute_"), 2*strings.Count(target.Expr, "$dry_run"), "%s mixes a dry run with the real controller", panel.Title)
			}
			rules = append(rules, map[string]string{"record": fmt.Sprint("query_", len(rules)), "expr": strings.ReplaceAll(target.Expr, "$dry_run", "0")})
			queries[panel.Title] = target.Expr
		}
	}
	must(t, tool(t, "promtool"), "check", "rules", tempFile(t, "rules.yaml", string(ruleFile(t, rules))))

	// The variable is empty where the series have no cluster label. In cluster c, only the dry run is left.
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
      - {series: 'multiroute_dry_run{cluster="a"}', values: 0x5}
      - {series: 'multiroute_dry_run{cluster="a",pod="dry"}', values: 1x5}
      - {series: 'multiroute_last_sync_timestamp_seconds{cluster="a",pod="dry"}', values: 0+60x5}
      - {series: 'multiroute_nodes{cluster="a",pod="dry",state="waiting"}', values: 42x5}
      - {series: 'multiroute_dry_run{cluster="c"}', values: 1x5}
      - {series: 'multiroute_last_sync_timestamp_seconds{cluster="c"}', values: 0+60x5}
    promql_expr_test:
`
	for _, test := range []struct {
		panel, cluster, dryRun string
		want                   int
	}{
		{"Leader", "a", "0", 1}, {"Leader", "b", "0", 0}, {"Leader", "c", "0", 0}, {"Leader", "c", "1", 1}, {"Leader", "", "0", 1},
		{"Dry run", "a", "0", 1}, {"Dry run", "", "0", 0},
		{"Nodes waiting", "a", "0", 2}, {"Nodes waiting", "a", "1", 42}, {"Nodes waiting", "", "0", 7},
	} {
		query := strings.NewReplacer("$cluster", test.cluster, "$dry_run", test.dryRun).Replace(queries[test.panel])
		cases += fmt.Sprintf("      - {eval_time: 3m, expr: %q, exp_samples: [{labels: '{}', value: %d}]}\n", query, test.want)
	}
	must(t, tool(t, "promtool"), "test", "rules", tempFile(t, "dashboard_test.yaml", cases))
}
