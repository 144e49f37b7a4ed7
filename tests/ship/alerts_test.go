package ship

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"text/template"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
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

// alertCase is a test in promtool's format.
type alertCase struct {
	Name     string   `json:"name"`
	Interval string   `json:"interval"`
	Input    []series `json:"input_series"`
	Checks   []struct {
		Time  string `json:"eval_time"`
		Alert string `json:"alertname"`
		Want  []struct {
			Labels      map[string]string `json:"exp_labels"`
			Annotations map[string]string `json:"exp_annotations"`
		} `json:"exp_alerts"`
	} `json:"alert_rule_test"`
}

type series struct {
	Series string `json:"series"`
	Values string `json:"values"`
}

// labelled returns the series with further labels.
func labelled(labels string, input ...series) (out []series) {
	for _, s := range input {
		name, own, _ := strings.Cut(strings.TrimSuffix(s.Series, "}"), "{")
		out = append(out, series{name + "{" + labels + "," + own + "}", s.Values})
	}
	return out
}

func parseCases(t *testing.T, text string) []alertCase {
	var file struct {
		Tests []alertCase `json:"tests"`
	}
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), &file))
	return file.Tests
}

// controllerCases returns cases that together make every alert fire. Each has the series of one controller.
func controllerCases(t *testing.T) []alertCase {
	rules := alerts(t)
	for _, reason := range plan.Reasons() {
		// The alerts for these two use other metrics.
		if reason != plan.RouteRepaired && reason != plan.RouteTableNearlyFull {
			require.True(t, slices.ContainsFunc(rules, func(rule alert) bool { return rule.Alert == "Multiroute"+string(reason) }), "%s has no alert", reason)
		}
	}

	text := scenario.Read(t, "tests/ship/testdata/alerts_test.yaml")
	for _, rule := range rules {
		require.NotEmpty(t, rule.Annotations["description"], rule.Alert)
		if strings.Contains(rule.Expr, "multiroute_findings") {
			text += findingCase(t, rule, "")
		}
		if strings.Contains(rule.Expr, "multiroute_table_findings") {
			text += findingCase(t, rule, "rtb-a")
		}
		require.Contains(t, text, "alertname: "+rule.Alert, "it has no case")
	}
	return parseCases(t, text)
}

// findingCase returns the case for a finding's alert. If the finding is about a table, the alert must name it.
func findingCase(t *testing.T, rule alert, table string) string {
	var summary strings.Builder
	labels, values := map[string]string{}, "_"
	if table != "" {
		labels["table"], values = table, "_ 1 stale _x17 1x15 stale"
	}
	require.NoError(t, template.Must(template.New("").Parse("{{ $labels := . }}"+rule.Annotations["summary"])).Execute(&summary, labels))
	require.Contains(t, summary.String(), table)
	labels["severity"] = rule.Labels["severity"]
	wantLabels, err := json.Marshal(labels)
	require.NoError(t, err)
	return fmt.Sprintf(`
  - name: %[1]s %[2]s fires when it lasts, and not for a moment or for another reason
    interval: 1m
    input_series:
      - {series: 'multiroute_findings{reason="%[1]s"}', values: 0 1 0x17 1x15 0x5}
      - {series: 'multiroute_table_findings{reason="%[1]s",severity="error",table="%[2]s"}', values: %[3]s}
      - {series: 'multiroute_findings{reason="Another"}', values: 1x45}
    alert_rule_test:
      - {eval_time: 1m, alertname: Multiroute%[1]s}
      - {eval_time: 15m, alertname: Multiroute%[1]s}
      - {eval_time: 32m, alertname: Multiroute%[1]s, exp_alerts: [{exp_labels: %[4]s, exp_annotations: {summary: %[5]q}}]}
      - {eval_time: 39m, alertname: Multiroute%[1]s}
`, strings.TrimPrefix(rule.Alert, "Multiroute"), table, values, wantLabels, summary.String())
}

// evaluate has promtool run cases against rules.
func evaluate(t *testing.T, rules []alert, cases any) {
	for i, rule := range rules {
		rules[i].Annotations = map[string]string{"summary": rule.Annotations["summary"]}
	}
	text, err := json.Marshal(map[string]any{
		"rule_files": []string{tempFile(t, "alerts.yaml", string(ruleFile(t, rules)))}, "evaluation_interval": "1m", "tests": cases,
	})
	require.NoError(t, err)
	must(t, tool(t, "promtool"), "test", "rules", tempFile(t, "alerts_test.yaml", string(text)))
}

var (
	realLeader = series{"multiroute_dry_run", "0x300"}
	dryLeader  = series{"multiroute_dry_run", "1x300"}
	// healthy would hide a problem if a rule mixed it with the series of the controller that has the problem.
	healthy = []series{{"multiroute_last_sync_timestamp_seconds", "0+60x300"}, {"multiroute_table_route_quota", "1000x300"}}
)

func TestAlertsFire(t *testing.T) {
	t.Parallel()
	evaluate(t, alerts(t), controllerCases(t))
}

func TestAMissingLeaderIsNoticed(t *testing.T) {
	t.Parallel()
	// One case lasts a day, over which the other rules would be slow.
	stalled := slices.DeleteFunc(alerts(t), func(rule alert) bool { return rule.Alert != "MultirouteSyncStalled" })
	evaluate(t, stalled, parseCases(t, scenario.Read(t, "tests/ship/testdata/stalled_test.yaml")))
}

// Clusters a and b have the problem, and a has a healthy dry run too. Cluster c is healthy,
// and so is d, but its dry run has the problem.
func TestAlertsTellClustersApart(t *testing.T) {
	t.Parallel()
	cases := controllerCases(t)
	for i, c := range cases {
		// A CronJob's series are the cluster's, and not a controller's.
		ofController := slices.DeleteFunc(slices.Clone(c.Input), func(s series) bool { return strings.HasPrefix(s.Series, "kube_") })
		cases[i].Input = slices.Concat(
			labelled(`cluster="a",pod="real"`, append(c.Input, realLeader)...),
			labelled(`cluster="a",pod="dry"`, append(healthy, dryLeader)...),
			labelled(`cluster="b",pod="real"`, append(c.Input, realLeader)...),
			labelled(`cluster="c",pod="real"`, append(healthy, realLeader, series{`kube_cronjob_status_last_successful_time{cronjob="multiroute-doctor"}`, "0+60x300"})...),
			labelled(`cluster="d",pod="real"`, append(healthy, realLeader)...),
			labelled(`cluster="d",pod="dry"`, append(ofController, dryLeader)...),
		)
		for j, check := range c.Checks {
			c.Checks[j].Want = nil
			for _, want := range check.Want {
				for _, cluster := range []string{"a", "b"} {
					want.Labels = maps.Clone(want.Labels)
					want.Labels["cluster"] = cluster
					c.Checks[j].Want = append(c.Checks[j].Want, want)
				}
			}
		}
	}
	evaluate(t, alerts(t), cases)
}

func TestADryRunRaisesNoAlert(t *testing.T) {
	t.Parallel()
	cases := controllerCases(t)
	for i, c := range cases {
		cases[i].Input = append(cases[i].Input, dryLeader)
		for j := range c.Checks {
			c.Checks[j].Want = nil
		}
	}
	evaluate(t, alerts(t), cases)
}

func TestAnAlertCanBeLeftOut(t *testing.T) {
	t.Parallel()
	manifest := render(t, "--show-only=templates/alerts.yaml", "--set=alerts.enabled=true,alerts.disabled.MultirouteThrottled=true,alerts.disabled.MultirouteReadFailed=false")
	var rendered struct {
		Spec struct{ Groups []struct{ Rules []alert } }
	}
	require.NoError(t, yaml.Unmarshal([]byte(manifest), &rendered))
	require.Equal(t, slices.DeleteFunc(alerts(t), func(rule alert) bool { return rule.Alert == "MultirouteThrottled" }), rendered.Spec.Groups[0].Rules)
}

// The rules are given the series of a running controller here, scraped as the PodMonitor and the example scrape them.
func TestOnlyLostTrafficIsCritical(t *testing.T) {
	l := scenario.NewLive(t)
	kubectl(l, "create", "-f", inRepo("tests", "ship", "testdata", "monitoring-crds.yaml"), "-f", inRepo("manifests", "examples", "prometheus-rbac.yaml"))
	kubectl(l, "wait", "--for=condition=Established", "--all", "crd")
	kubectl(l, "create", "namespace", "monitoring")
	kubectl(l, "create", "serviceaccount", "prometheus", "--namespace=monitoring")
	install(l, routesOnly, "--set=podMonitor.enabled=true,alerts.enabled=true,dashboard.enabled=true")
	secret := kubectl(l, "get", "podmonitors", "-o=jsonpath={..credentials.name}")
	account := kubectl(l, "get", "secret", secret, `-o=jsonpath={.metadata.annotations.kubernetes\.io/service-account\.name}`)
	_, port := runPod(l, routesOnly)
	_, err := harness.Get(t.Context(), port, "/metrics", "")
	require.ErrorContains(t, err, "Forbidden")

	scrapeOnce := func(token, pattern string) (scraped []series) {
		var text string
		l.Within(time.Minute, func() (err error) {
			if text, err = harness.Get(t.Context(), port, "/metrics", token); err == nil && !regexp.MustCompile(pattern).MatchString(text) {
				return fmt.Errorf("no series matches %s", pattern)
			}
			return err
		})
		for _, sample := range regexp.MustCompile(`(?m)^(multiroute_\S+) (\S+)$`).FindAllStringSubmatch(text, -1) {
			scraped = append(scraped, series{sample[1], sample[2] + "x30"})
		}
		return scraped
	}
	nodes := l.Populate(3)
	l.Routed(nodes...)
	l.Deny(func(c ec2sim.Call) bool { return c.Write() && c.Table() == ec2sim.TableA })
	join(l)
	waiting := scrapeOnce(tokenOf(l, namespace, account), `table_findings\S+RouteWriteDenied`)
	l.Put(nodes[1].CIDRs[0], nodes[2].Interface, ec2sim.TableA)
	broken := scrapeOnce(tokenOf(l, "monitoring", "prometheus"), `routes_broken\S+ 1`)
	dry := append(slices.DeleteFunc(slices.Clone(broken), func(s series) bool { return s.Series == dryLeader.Series }), dryLeader)

	expect := func(input []series, truth string) map[string]any {
		return map[string]any{"interval": "1m", "input_series": input, "promql_expr_test": []any{map[string]any{
			"eval_time": "20m", "expr": "count(" + truth + ")", "exp_samples": []any{map[string]any{"labels": "{}", "value": 1}},
		}}}
	}
	evaluate(t, alerts(t), []any{
		expect(waiting, `absent(ALERTS{severity="critical"})`),
		expect(waiting, `ALERTS{alertname="MultirouteRouteWriteDenied",table="rtb-0000000a"}`),
		expect(broken, `ALERTS{severity="critical",table="rtb-0000000a"}`),
		expect(dry, "absent(ALERTS)"),
	})
}
