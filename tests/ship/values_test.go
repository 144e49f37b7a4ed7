package ship

import (
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/multiroute-ccm/multiroute/pkg/config"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// The tests in this file need only "helm template".

func render(t *testing.T, values ...string) string {
	t.Helper()
	return must(t, tool(t, "helm"), slices.Concat([]string{"template", chart}, required, values)...)
}

// object returns the first object of a kind among rendered manifests, or nil.
func object[T any](t *testing.T, manifests, kind string) *T {
	t.Helper()
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifests))
	for {
		var next unstructured.Unstructured
		err := decoder.Decode(&next.Object)
		if errors.Is(err, io.EOF) {
			return nil
		}
		require.NoError(t, err)
		if next.GetKind() == kind {
			var typed T
			require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(next.Object, &typed, true))
			return &typed
		}
	}
}

func renderPod(t *testing.T, values ...string) v1.PodTemplateSpec {
	t.Helper()
	return object[appsv1.DaemonSet](t, render(t, values...), "DaemonSet").Spec.Template
}

// renderConfig returns what the controller makes of the chart's cloud config.
func renderConfig(t *testing.T, values ...string) *config.Config {
	t.Helper()
	loaded, err := config.Read(strings.NewReader(object[v1.ConfigMap](t, render(t, values...), "ConfigMap").Data["cloud.conf"]))
	require.NoError(t, err)
	return loaded
}

func TestChartRefusesMistakes(t *testing.T) {
	t.Parallel()
	helm := tool(t, "helm")
	must(t, helm, append([]string{"lint", "--strict", chart}, required...)...)
	for value, want := range map[string]string{
		"image.repository=":                                "make image",
		"image.tag=":                                       "image.digest",
		"image.digest=latest":                              "digest",
		"image.pullPolicy=always":                          "pullPolicy",
		"clusterCIDR=":                                     "set clusterCIDR",
		"clusterCIDR=100.96.0.0":                           "clusterCIDR",
		"clusterCIDR={100.96.0.0/11,x}":                    "clusterCIDR",
		"routesOnly=maybe":                                 "routesOnly",
		"doctor.enable=true":                               "enable",
		"doctor.schedule=":                                 "schedule",
		"Doctor.enabled=true":                              "set doctor instead",
		"extraTokenAccounts={*}":                           "extraTokenAccounts",
		"podMonitor.enable=true":                           "enable",
		"routesOnly=true,args={--controllers=*}":           "remove --controllers",
		"routesOnly=true,extraArgs={--controllers=*}":      "remove --controllers",
		"cloudConfig=x,args={--cloud-config,/a.conf}":      "use one of them",
		"routes.dryRun=true,args={--cloud-config=/a}":      "use one of them",
		"dryRun=true":                                      "set routes.dryRun instead",
		"dry-run=true":                                     "set routes.dryRun instead",
		"HoldNodes=false":                                  "set routes.holdNodes instead",
		"excludeTableID=rtb-1":                             "set routes.excludeTableID instead",
		"routesonly=true":                                  "set routesOnly instead",
		"Routes.dryRun=true":                               "set routes instead",
		"routes.DryRun=true":                               "set routes.dryRun instead",
		"routes.routesOnly=true":                           "set routesOnly instead",
		"routes.excludeTabelID=rtb-1":                      "excludeTableID",
		"routes.dryRun=maybe":                              "dryRun",
		"routes.tableID=subnet-1":                          "tableID",
		"routes.tableTag=a\nDryRun":                        "tableTag",
		"routes.removalDelay=300":                          "removalDelay",
		"routes.routeQuota=0":                              "routeQuota",
		"routes.podCIDRSource=flannel":                     "podCIDRSource",
		"routes.startupTaint=a:NoSchedule":                 "startupTaint",
		"routes.dryRun=false,cloudConfig=[routes]\ndryrun": "keep one of them",
		"routes.dryRun=true,image.repository=mirror.invalid/provider-aws/cloud-controller-manager":  "upstream's image",
		"doctor.enabled=true,image.repository=mirror.invalid/provider-aws/cloud-controller-manager": "needs the plugin",
	} {
		_, err := try(t, nil, helm, slices.Concat([]string{"template", chart}, required, []string{"--set=" + value})...)
		require.ErrorContains(t, err, want, value)
	}
	require.Equal(t, render(t), render(t, "--set=global.team=a,hostNetwork=true,dryRun=false"), "harmless unknown values are accepted")
}

func TestEveryValueIsGuardedAndHasASchema(t *testing.T) {
	t.Parallel()
	var values map[string]any
	var schema struct{ Properties map[string]any }
	require.NoError(t, yaml.Unmarshal([]byte(scenario.Read(t, "manifests/chart/values.yaml")), &values))
	require.NoError(t, yaml.Unmarshal([]byte(scenario.Read(t, "manifests/chart/values.schema.json")), &schema))
	require.ElementsMatch(t, slices.Collect(maps.Keys(values)), slices.Collect(maps.Keys(schema.Properties)))
	checks := scenario.Read(t, "manifests/chart/templates/_checks.tpl")
	for key := range values {
		require.Contains(t, checks, `"`+key+`"`, "a misspelling of it would be ignored")
	}
}

// Under --reuse-values, the installed chart's values.yaml takes the place of ours.
func TestMissingValuesHaveTheirDefaults(t *testing.T) {
	t.Parallel()
	file := filepath.Join(upstreamChart(t), "values.yaml")
	text, err := os.ReadFile(file)
	require.NoError(t, err)

	for _, values := range []string{"--set=nameOverride=ccm", "--set=routesOnly=true,podMonitor.enabled=true,alerts.enabled=true,doctor.enabled=true"} {
		reusing := t.TempDir()
		require.NoError(t, os.CopyFS(reusing, os.DirFS(chart)))
		require.NoError(t, os.WriteFile(filepath.Join(reusing, "values.yaml"), text, 0o600))
		args := slices.Concat(required, []string{values, "--values=" + file, "--set=securityContext=null,podSecurityContext=null"})
		require.Equal(t, must(t, tool(t, "helm"), append([]string{"template", chart}, args...)...), must(t, tool(t, "helm"), append([]string{"template", reusing}, args...)...))
	}
}

func TestUpstreamsImageIsPointedOut(t *testing.T) {
	t.Parallel()
	copied := must(t, tool(t, "helm"), "template", chart, required[1], "--values="+filepath.Join(upstreamChart(t), "values.yaml"))
	require.Contains(t, copied, "WARNING: image.repository is upstream's image")
	require.NotContains(t, render(t), "WARNING")
}

func TestPodValues(t *testing.T) {
	t.Parallel()
	digest := "sha256:" + strings.Repeat("a", 64)
	pod := renderPod(t, "--values="+tempFile(t, "values.yaml", `
image: {digest: "`+digest+`", pullPolicy: Always}
priorityClassName: platform
podLabels: {team: network, billed: true, k8s-app: other}
extraArgs: [--secure-port, 4443]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}]
`))
	container := pod.Spec.Containers[0]
	require.Equal(t, "example.invalid/multiroute:test@"+digest, container.Image)
	require.Equal(t, v1.PullAlways, container.ImagePullPolicy)
	require.Equal(t, "platform", pod.Spec.PriorityClassName)
	require.Equal(t, map[string]string{"team": "network", "billed": "true", "k8s-app": "aws-cloud-controller-manager"}, pod.Labels)
	require.Subset(t, container.Args, []string{"--v=2", "--cloud-provider=aws", "--secure-port", "4443"})
	require.EqualValues(t, 4443, container.Ports[0].ContainerPort)
	require.Equal(t, "pool", pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchExpressions[0].Key)

	require.Equal(t, "example.invalid/multiroute@"+digest, renderPod(t, "--set=image.tag=,image.digest="+digest).Spec.Containers[0].Image)
	require.NotContains(t, render(t, "--set=clusterCIDR=,args={--configure-cloud-routes=false}"), "--cluster-cidr")
	for _, ranges := range []string{`{100.96.0.0/11,172.24.0.0/16,fd00::/48}`, `100.96.0.0/11\, 172.24.0.0/16\,fd00::/48`} {
		require.Contains(t, renderPod(t, "--set=clusterCIDR="+ranges).Spec.Containers[0].Args, "--cluster-cidr=100.96.0.0/11,172.24.0.0/16,fd00::/48")
	}
}

func TestDisruptionBudget(t *testing.T) {
	t.Parallel()
	budget := func(values string) *policyv1.PodDisruptionBudget {
		return object[policyv1.PodDisruptionBudget](t, render(t, "--set="+values), "PodDisruptionBudget")
	}
	require.Nil(t, budget("routesOnly=false"))
	require.Nil(t, budget("routesOnly=true,podDisruptionBudget.enabled=false"))
	standard := budget("routesOnly=true").Spec
	require.Equal(t, "1", standard.MaxUnavailable.String())
	require.Equal(t, map[string]string{"k8s-app": "multiroute"}, standard.Selector.MatchLabels)
	half := budget("routesOnly=true,podDisruptionBudget.minAvailable=50%").Spec
	require.Equal(t, "50%", half.MinAvailable.String())
	require.Nil(t, half.MaxUnavailable)
}

func TestRoutesValuesReachTheController(t *testing.T) {
	t.Parallel()
	const values = `
cloudConfig: "\uFEFF[Global]\r\nRouteTableID = rtb-4\r\n[Routes]\r\n"
routes:
  tableID: [rtb-1, rtb-2]
  tableTag: ['note=a "b"; #c\d', shared]
  followNodeSubnets: true
  excludeTableID: rtb-3
  removalDelay: 1h30m
  routeQuota: 1000
  dryRun: true
  podCIDRSource: cilium
  holdNodes: false
  startupTaint: example.com/unrouted
  clusterAlias: [c-m-1, c-m-2]
`
	for _, key := range regexp.MustCompile("(?m)^\\| `([A-Z]\\w+)` \\|").FindAllStringSubmatch(scenario.Read(t, "docs/configuration.md"), -1) {
		require.Regexp(t, "(?i)\n  "+key[1]+":", values, "every key of [Routes] is a value")
	}
	loaded := renderConfig(t, "--values="+tempFile(t, "values.yaml", values))
	require.Equal(t, []string{"rtb-1", "rtb-2", "rtb-4"}, loaded.Policy.TableIDs)
	require.Equal(t, []plan.Tag{{Key: "note", Value: `a "b"; #c\d`}, {Key: "shared", AnyValue: true}}, loaded.Policy.TableTags)
	require.True(t, loaded.Policy.FollowNodeSubnets)
	require.Equal(t, []string{"rtb-3"}, loaded.Policy.ExcludeTableIDs)
	require.Equal(t, 90*time.Minute, loaded.Policy.RemovalDelay)
	require.Equal(t, 1000, loaded.Policy.RouteQuota)
	require.True(t, loaded.DryRun)
	require.Equal(t, "cilium", loaded.PodCIDRSource)
	require.False(t, loaded.HoldNodes)
	require.Equal(t, "example.com/unrouted", loaded.StartupTaint)
	require.Equal(t, []string{"c-m-1", "c-m-2"}, loaded.Policy.ClusterAliases)

	require.Zero(t, renderConfig(t, "--set=routes.removalDelay=0").Policy.RemovalDelay)
	require.NotEqual(t, renderPod(t, "--set=routes.dryRun=true").Annotations, renderPod(t, "--set=routes.dryRun=false").Annotations, "a change rolls the pods")
}

func TestPodsTolerateTheTaintThatTheControllerRemoves(t *testing.T) {
	t.Parallel()
	const custom = "example.com/unrouted"
	for value, want := range map[string]string{
		"routes.routeQuota=100":                                                       defaultTaint,
		"routes.startupTaint=" + custom:                                               custom,
		"cloudConfig=[Routes]\nStartupTaint=" + custom:                                custom,
		"cloudConfig=\ufeff[ routes ]\r\n\tstartuptaint = \"" + custom + "\" # x\r\n": custom,
		"cloudConfig=[Routes]\nStartupTaint = old\nStartupTaint = '" + custom + "'":   custom,
		"cloudConfig=[Routes]\n; StartupTaint = " + custom:                            defaultTaint,
		"cloudConfig=[Routes]\n[Global]\nStartupTaint = " + custom:                    defaultTaint,
	} {
		require.Equal(t, want, renderConfig(t, "--set="+value).StartupTaint, value)
		require.Contains(t, renderPod(t, "--set="+value).Spec.Tolerations, v1.Toleration{Key: want, Operator: v1.TolerationOpExists}, value)
	}
}

func TestExtraPermissionsAreOptIn(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		values                       string
		taint, token, cilium, calico bool
	}{
		{values: "routesOnly=true", cilium: true, calico: true},
		{values: "routesOnly=true,routes.podCIDRSource=node,extraArgs={" + ownTokens + "}"},
		{values: "routesOnly=true,routes.podCIDRSource=node,removeStartupTaint=true", taint: true},
		{values: "routesOnly=true,routes.podCIDRSource=node,removeStartupTaint=true,extraArgs={" + ownTokens + "}", taint: true, token: true},
		{values: "routesOnly=true,routes.podCIDRSource=cilium", cilium: true},
		{values: "cloudConfig=[Routes]\nPodCIDRSource = Calico", taint: true, calico: true},
	} {
		manifests := render(t, "--set="+test.values)
		grants := func(verb, resource string) bool {
			return slices.ContainsFunc(object[rbacv1.ClusterRole](t, manifests, "ClusterRole").Rules, func(rule rbacv1.PolicyRule) bool {
				return slices.Contains(rule.Verbs, verb) && slices.Contains(rule.Resources, resource)
			})
		}
		require.Equal(t, test.taint, grants("patch", "nodes"), test.values)
		require.Equal(t, test.token, strings.Contains(manifests, "node-controller"), test.values)
		require.Equal(t, test.cilium, grants("watch", "ciliumnodes"), test.values)
		require.Equal(t, test.calico, grants("watch", "ipamblocks"), test.values)
	}
}
