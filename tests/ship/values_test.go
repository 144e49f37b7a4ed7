package ship

import (
	"maps"
	"math"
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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/multiroute-ccm/multiroute/pkg/config"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// The tests in this file need only "helm template".

func render(t *testing.T, values ...string) string {
	t.Helper()
	return must(t, tool(t, "helm"), slices.Concat([]string{"template", chart}, required, values)...)
}

// objects returns those of a kind among rendered manifests, or all of them if the kind is empty.
func objects[T any](t *testing.T, manifests, kind string) (found []*T) {
	t.Helper()
	for document := range strings.SplitSeq(manifests, "\n---\n") {
		var header metav1.TypeMeta
		require.NoError(t, yaml.Unmarshal([]byte(document), &header))
		if header.Kind == kind || kind == "" {
			found = append(found, new(T))
			require.NoError(t, yaml.UnmarshalStrict([]byte(document), found[len(found)-1]))
		}
	}
	return found
}

// object returns the first of those, or nil.
func object[T any](t *testing.T, manifests, kind string) *T {
	t.Helper()
	return append(objects[T](t, manifests, kind), nil)[0]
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
		"image.repository=":       "make image",
		"image.tag=":              "image.digest",
		"image.digest=latest":     "digest",
		"image.pullPolicy=always": "pullPolicy",
		"clusterCIDR=":            "set clusterCIDR",
		`clusterCIDR=,args={--controllers=*\,tagging}`:   "set clusterCIDR",
		"clusterCIDR={100.96.0.0/11,x}":                  `"x" cannot be the clusterCIDR`,
		"clusterCIDR=,args={--cluster-cidr=10.0.0.0/33}": "cannot be the clusterCIDR",
		"cloudConfig=[Routes]\nClusterCIDR=10.0.0.0/8":   "keep one of them",
		"pause=true":          "set paused instead",
		"routes.paused=true":  "set paused instead",
		"listPods=false":      "set rbac.listPods instead",
		"rbac.listpods=false": "set rbac.listPods instead",
		"alerts.enabled=true,alerts.disabled.Throttled=true": "MultirouteThrottled",
		"routesOnly=maybe":                                 "routesOnly",
		"doctor.enable=true":                               "enable",
		"doctor.schedule=":                                 "schedule",
		"extraTokenAccounts={*}":                           "extraTokenAccounts",
		"podMonitor.enable=true":                           "enable",
		"routesOnly=true,args={--controllers=*}":           "remove --controllers",
		"cloudConfig=x,args={--cloud-config,/a.conf}":      "use one of them",
		"routes.dryRun=true,args={--cloud-config=/a}":      "use one of them",
		"dry-run=true":                                     "set routes.dryRun instead",
		"HoldNodes=false":                                  "set routes.holdNodes instead",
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
	require.Equal(t, render(t), render(t, "--set=global.team=a,hostNetwork=true,dryRun=false,rbac.create=true"), "harmless unknown values are accepted")
}

func TestChartRefusesTheClusterCIDRsThatTheControllerRefuses(t *testing.T) {
	t.Parallel()
	for _, cidr := range strings.Fields(`100.96.0.0/32 010.96.0.0/11 fd00:100::/128 fd00:1:2:3:4:5:6:0/112
		100.96.0.0/33 100.96.0.0 100.96.0/11 100.256.0.0/16 0.0.0.0/0 fd00::/129 ::/0 fd00:100/56 fd00::1::/56 fd000::/56`) {
		_, _, want := config.ParseClusterCIDRs(cidr)
		_, err := try(t, nil, tool(t, "helm"), "template", chart, required[0], "--set=clusterCIDR="+cidr)
		require.Equal(t, want != nil, err != nil, "%s: %v", cidr, err)
	}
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

	for _, values := range []string{"--set=nameOverride=ccm", "--set=routesOnly=true,podMonitor.enabled=true,alerts.enabled=true,doctor.enabled=true,dashboard.enabled=true"} {
		reusing := t.TempDir()
		require.NoError(t, os.CopyFS(reusing, os.DirFS(chart)))
		require.NoError(t, os.WriteFile(filepath.Join(reusing, "values.yaml"), text, 0o600))
		args := slices.Concat(required, []string{values, "--values=" + file, "--set=securityContext=null,podSecurityContext=null"})
		require.Equal(t, must(t, tool(t, "helm"), append([]string{"template", chart}, args...)...), must(t, tool(t, "helm"), append([]string{"template", reusing}, args...)...))
	}
}

// Argo CD shows no notes, so the manifests have the warnings too.
func TestWarnings(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"image.repository=registry.k8s.io/provider-aws/cloud-controller-manager":     "image.repository is upstream's image",
		"clusterRoleRules[0].resources={serviceaccounts/token}":                      "a token for any service account",
		"clusterCIDR=,args={--configure-cloud-routes=False}":                         "Routes are off, because the arguments have --configure-cloud-routes=false",
		`args={--controllers=*\,-route}`:                                             "Routes are off, because --controllers=*,-route",
		"args={--controllers,cloud-node}":                                            "Routes are off, because --controllers=cloud-node",
		"args={--controllers=cloud-node,--controllers=node-route-controller}":        "",
		"args={--configure-cloud-routes=false},extraArgs={--configure-cloud-routes}": "",
		"clusterCIDR=,cloudConfig=[Routes]\nClusterCIDR=100.96.0.0/11":               "",
	} {
		warning := regexp.MustCompile(`WARNING.*`).FindString(render(t, "--set="+values))
		require.Contains(t, warning, want, values)
		require.Equal(t, want == "", warning == "", values)
	}
}

func TestEveryObjectHasTheCommonLabels(t *testing.T) {
	t.Parallel()
	for _, form := range []string{"routesOnly=true", "args={" + ownTokens + `,--controllers=*\,tagging}`} {
		manifests := render(t, "--set="+form, "--set=commonLabels.cost=7,commonLabels.k8s-app=other,routes.dryRun=true",
			"--set=podMonitor.enabled=true,alerts.enabled=true,dashboard.enabled=true,doctor.enabled=true")
		for _, rendered := range objects[unstructured.Unstructured](t, manifests, "") {
			require.Equal(t, "7", rendered.GetLabels()["cost"], "%s %s", rendered.GetKind(), rendered.GetName())
			require.NotEqual(t, "other", rendered.GetLabels()["k8s-app"])
			selector, _, _ := unstructured.NestedStringMap(rendered.Object, "spec", "selector", "matchLabels")
			require.NotContains(t, selector, "cost", "a workload's selector cannot be changed")
		}
	}
}

func TestUpdateStrategy(t *testing.T) {
	t.Parallel()
	daemonSet := func(values string) appsv1.DaemonSetUpdateStrategyType {
		return object[appsv1.DaemonSet](t, render(t, "--set="+values), "DaemonSet").Spec.UpdateStrategy.Type
	}
	require.EqualValues(t, "OnDelete", daemonSet("updateStrategy.type=OnDelete"))
	require.EqualValues(t, "RollingUpdate", daemonSet("updateStrategy.type=OnDelete,paused=true"), "a pause must restart the pods")
	deployment := object[appsv1.Deployment](t, render(t, "--set=routesOnly=true,updateStrategy.type=Recreate"), "Deployment")
	require.Equal(t, appsv1.DeploymentStrategy{Type: "Recreate"}, deployment.Spec.Strategy)
}

func TestPodValues(t *testing.T) {
	t.Parallel()
	digest := "sha256:" + strings.Repeat("a", 64)
	pod := renderPod(t, "--values="+tempFile(t, "values.yaml", `
image: {digest: "`+digest+`", pullPolicy: Always}
priorityClassName: platform
commonLabels: {team: platform, billed: true}
podLabels: {team: network, k8s-app: other}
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
	require.EqualValues(t, math.MaxInt32, container.StartupProbe.FailureThreshold, "a pod that waits for EC2 is never killed")
	require.Equal(t, "pool", pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchExpressions[0].Key)

	require.Equal(t, "example.invalid/multiroute@"+digest, renderPod(t, "--set=image.tag=,image.digest="+digest).Spec.Containers[0].Image)
	for _, ranges := range []string{`{100.96.0.0/11,172.24.0.0/16,fd00::/48}`, `100.96.0.0/11\, 172.24.0.0/16 fd00::/48`} {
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
clusterCIDR: 100.96.0.0/11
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
		require.Regexp(t, "(?i)\n *"+key[1]+":", values, "every key of [Routes] is a value")
	}
	loaded := renderConfig(t, "--values="+tempFile(t, "values.yaml", values))
	require.Equal(t, []string{"rtb-1", "rtb-2", "rtb-4"}, loaded.Policy.TableIDs)
	require.Equal(t, []plan.Tag{{Key: "note", Value: `a "b"; #c\d`}, {Key: "shared", AnyValue: true}}, loaded.Policy.TableTags)
	require.True(t, loaded.Policy.FollowNodeSubnets)
	require.Equal(t, []string{"rtb-3"}, loaded.Policy.ExcludeTableIDs)
	require.Equal(t, 90*time.Minute, loaded.Policy.RemovalDelay)
	require.Equal(t, 1000, loaded.Policy.RouteQuota)
	require.True(t, loaded.DryRun)
	require.EqualValues(t, "cilium", loaded.PodCIDRSource)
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
		"routes.routeQuota=100":                                                       scenario.StartupTaint,
		"routes.startupTaint=" + custom:                                               custom,
		"cloudConfig=[Routes]\nStartupTaint=" + custom:                                custom,
		"cloudConfig=\ufeff[ routes ]\r\n\tstartuptaint = \"" + custom + "\" # x\r\n": custom,
		"cloudConfig=[Routes]\nStartupTaint = old\nStartupTaint = '" + custom + "'":   custom,
		"cloudConfig=[Routes]\n; StartupTaint = " + custom:                            scenario.StartupTaint,
		"cloudConfig=[Routes]\n[Global]\nStartupTaint = " + custom:                    scenario.StartupTaint,
	} {
		require.Equal(t, want, renderConfig(t, "--set="+value).StartupTaint, value)
		require.Contains(t, renderPod(t, "--set="+value).Spec.Tolerations, v1.Toleration{Key: want, Operator: v1.TolerationOpExists}, value)
	}
}
