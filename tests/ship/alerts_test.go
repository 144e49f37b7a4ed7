package ship

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// That each metric of the alerts and the dashboard exists is checked against the
// running binary, in tests/e2e.

type alert struct {
	Alert       string            `json:"alert"`
	Expr        string            `json:"expr"`
	For         string            `json:"for,omitempty"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

func alerts(t *testing.T) []alert {
	var file struct{ Groups []struct{ Rules []alert } }
	require.NoError(t, yaml.Unmarshal([]byte(scenario.Read(t, "manifests/chart/files/alerts.yaml")), &file))
	require.Len(t, file.Groups, 1)
	return file.Groups[0].Rules
}

// ruleFile returns rules in Prometheus's format. JSON is YAML too.
func ruleFile(t *testing.T, rules any) []byte {
	text, err := json.Marshal(map[string]any{"groups": []any{map[string]any{"name": "test", "rules": rules}}})
	require.NoError(t, err)
	return text
}

func TestAlertsFire(t *testing.T) {
	t.Parallel()
	must(t, tool(t, "promtool"), "check", "rules", inRepo("manifests", "chart", "files", "alerts.yaml"))
	rules := alerts(t)
	for i, rule := range rules {
		rules[i].Annotations = map[string]string{"summary": rule.Annotations["summary"]}
	}

	cases := scenario.Read(t, "tests/ship/testdata/alerts_test.yaml")
	for _, reason := range plan.Reasons() {
		if reason == plan.RouteRepaired || reason == plan.RouteTableNearlyFull {
			continue // Their alerts use other metrics, and have cases in the file.
		}
		i := slices.IndexFunc(rules, func(rule alert) bool { return rule.Alert == "Multiroute"+string(reason) })
		require.NotEqual(t, -1, i, "%s has no alert", reason)
		cases += fmt.Sprintf(`
  - name: %[1]s fires when it lasts, and not for a moment or for another reason
    interval: 1m
    input_series:
      - {series: 'multiroute_findings{reason="%[1]s"}', values: 0 1 0x17 1x15 0x5}
      - {series: 'multiroute_findings{reason="Another"}', values: 1x45}
    alert_rule_test:
      - {eval_time: 1m, alertname: Multiroute%[1]s}
      - {eval_time: 15m, alertname: Multiroute%[1]s}
      - {eval_time: 32m, alertname: Multiroute%[1]s, exp_alerts: [{exp_labels: {severity: %[2]s}, exp_annotations: {summary: %[3]q}}]}
      - {eval_time: 38m, alertname: Multiroute%[1]s}
`, reason, rules[i].Labels["severity"], rules[i].Annotations["summary"])
	}
	file := tempFile(t, "alerts_test.yaml", cases)
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(file), "alerts.yaml"), ruleFile(t, rules), 0o600))
	must(t, tool(t, "promtool"), "test", "rules", file)
}

func TestAlertsAreDescribedAndLinked(t *testing.T) {
	t.Parallel()
	var sections []string
	for line := range strings.Lines(scenario.Read(t, "docs/troubleshooting.md")) {
		if strings.HasPrefix(line, "##") {
			sections = append(sections, strings.ToLower(strings.ReplaceAll(strings.Trim(line, "#` \n"), " ", "-")))
		}
	}
	for _, rule := range alerts(t) {
		require.NotEmpty(t, rule.Annotations["description"], rule.Alert)
		_, section, _ := strings.Cut(rule.Annotations["runbook_url"], "/docs/troubleshooting.md#")
		require.Contains(t, sections, section, "the link of %s is dead", rule.Alert)
		require.True(t, strings.Contains(scenario.Read(t, "docs/signals.md"), "`"+rule.Alert+"`"), "docs/signals.md lacks %s", rule.Alert)
	}
}
