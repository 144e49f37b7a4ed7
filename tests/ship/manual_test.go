package ship

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
	"github.com/multiroute-ccm/multiroute/tests/upstream"
)

// The tests in this file run the manual's Helm commands, taken from its text.

const image = "registry.example.com/multiroute"

var (
	heading     = regexp.MustCompile(`(?m)^##+ `)
	helmCommand = regexp.MustCompile(`(?m)^helm (.*\\\n)*.*`)
	shownOutput = regexp.MustCompile("(?s)```text\n(.*?)```")
)

// runHelmCommands runs those in a text, and compares their output with any that the text shows.
// It leaves out --wait, because no kubelet is there to start the pods.
func runHelmCommands(l *scenario.Live, release, text string) {
	l.Helper()
	env := []string{"PATH=" + filepath.Dir(l.Tool("helm")) + ":" + os.Getenv("PATH"), "REPO=" + image, "RELEASE=" + release, "REVISION=1"}
	commands, output := helmCommand.FindAllString(text, -1), ""
	require.NotEmpty(l, commands, text)
	for _, command := range commands {
		require.Contains(l, command, " -n kube-system")
		output += l.MustWith(env, "sh", "-c", `cd "$0" && `+strings.Replace(command, " --wait", "", 1), harness.Root())
	}
	for _, shown := range shownOutput.FindAllStringSubmatch(text, -1) {
		for part := range strings.SplitSeq(shown[1], "...\n") {
			require.Contains(l, output, part)
		}
	}
}

// section returns the text under one of a page's headings.
func section(t *testing.T, page, title string) string {
	sections := heading.Split(scenario.Read(t, "docs/"+page+".md"), -1)
	i := slices.IndexFunc(sections, func(text string) bool { return strings.HasPrefix(text, title+"\n") })
	require.NotEqual(t, -1, i, "%s has no heading %q", page, title)
	return sections[i]
}

func follow(l *scenario.Live, release, page, title string) {
	l.Helper()
	runHelmCommands(l, release, section(l.T, page, title))
}

// pauseAndResume calls checkPaused after an upgrade that knows nothing of the pause.
func pauseAndResume(l *scenario.Live, release string, checkPaused func()) {
	before := field(l, release, ".spec")
	values := l.File("values.yaml", helm(l, "get", "values", release, "--output=yaml"))
	pause, resume, _ := strings.Cut(section(l.T, "operations", "Turn the controller off in a hurry"), "resumes it:")
	runHelmCommands(l, release, pause)
	require.Contains(l, helm(l, "upgrade", release, chart, "--values="+values), "Multiroute is paused")
	checkPaused()
	runHelmCommands(l, release, resume)
	require.Equal(l, before, field(l, release, ".spec"))
}

func changeAndUninstall(l *scenario.Live, release string) {
	follow(l, release, "operations", "Make room in a full table")
	follow(l, release, "operations", "Grow the cluster CIDR")
	follow(l, release, "operations", "Upgrade")
	require.Equal(l, image+":v2", podOf(l, release).Containers[0].Image)
	follow(l, release, "operations", "Roll back")
	require.Equal(l, image+":v1", podOf(l, release).Containers[0].Image)
	checkRoutes(l, release)
	follow(l, release, "operations", "Uninstall")
	require.Empty(l, kubectl(l, "get", "daemonsets,deployments,clusterroles", "--selector=k8s-app="+release, "--output=name"))
}

func TestInstallAndOperate(t *testing.T) {
	l := scenario.NewLive(t)
	runHelmCommands(l, complete, scenario.Read(t, "README.md"))
	follow(l, complete, "operations", "Uninstall")

	follow(l, complete, "install", "The complete cloud-controller-manager")
	pauseAndResume(l, complete, func() {
		require.Equal(t, "100%", field(l, complete, ".spec.updateStrategy.rollingUpdate.maxUnavailable"), "all pods restart at once")
		process, _ := runPod(l, complete)
		defer process.Kill()
		m := join(l, cloudapi.TaintExternalCloudProvider)
		awaitUntainted(l, m, cloudapi.TaintExternalCloudProvider)
		require.NoError(t, m.GoneFrom(l.Sim.World(), scenario.Zones...), "the Node is initialised, but not routed")
	})
	changeAndUninstall(l, complete)

	follow(l, routesOnly, "install", "Routes only")
	pauseAndResume(l, routesOnly, func() { require.Equal(t, "0", field(l, routesOnly, ".spec.replicas")) })
	// Routes-only may not remove the startup taint, and says so, until a value lets it.
	process, _ := runPod(l, routesOnly)
	m := join(l, scenario.StartupTaint)
	l.Event(plan.NodeUpdateFailed)
	follow(l, routesOnly, "install", "5. Add the startup taint")
	awaitUntainted(l, m, scenario.StartupTaint)
	require.Contains(t, l.Must(harness.Plugin, "status", "--wait"), "Nodes routed.", "the plugin finds the settings and the controller by itself")
	process.Kill()
	changeAndUninstall(l, routesOnly)
}

func TestMigrate(t *testing.T) {
	l := scenario.NewLive(t)
	// A null removes a default. Under --reuse-values the default is gone already, so the null reaches our chart.
	helm(l, "install", complete, upstreamChart(t), "--values="+l.File("values.yaml", `
args: [--cloud-provider=aws, --cluster-name=demo, --configure-cloud-routes=false]
nodeSelector: {node-role.kubernetes.io/control-plane: null, pool: system}
resources: null
env:
podLabels:
`))
	uid := field(l, complete, ".metadata.uid")
	refused := l.Exec("", nil, l.Tool("helm"), append([]string{"upgrade", complete, chart, "-n", namespace, "--set=routesOnly=true"}, required...)...)
	require.Contains(t, refused.Stderr, "would delete the cluster's cloud-controller-manager")

	notes := helm(l, "upgrade", complete, chart, "--reuse-values")
	require.Contains(t, notes, "WARNING: image.repository is upstream's image")
	require.Contains(t, notes, "WARNING: clusterRoleRules lets the controller make a token for any service account")
	require.Contains(t, notes, "WARNING: Routes are off, because the arguments have --configure-cloud-routes=false")
	require.Equal(t, map[string]string{"pool": "system"}, podOf(l, complete).NodeSelector)
	require.True(t, may(l, "cloud-controller-manager", "list", "pods", "--all-namespaces"), "a value that upstream lacks has its default")

	for _, text := range []string{scenario.Read(t, "README.md"), section(t, "migration", "If you use upstream's chart")} {
		follow(l, complete, "migration", "Back to upstream")
		require.Contains(t, podOf(l, complete).Containers[0].Image, "provider-aws/cloud-controller-manager")
		runHelmCommands(l, complete, text)
		pod := podOf(l, complete)
		require.Contains(t, pod.Containers[0].Args, "--cluster-name=demo")
		require.True(t, pod.HostNetwork)
		require.EqualValues(t, 65532, *pod.SecurityContext.RunAsUser)
		require.True(t, *pod.Containers[0].SecurityContext.ReadOnlyRootFilesystem)
		require.Contains(t, pod.Tolerations, v1.Toleration{Key: v1.TaintNodeNetworkUnavailable, Operator: v1.TolerationOpExists})
		require.False(t, may(l, "cloud-controller-manager", "create", "serviceaccounts/default", "--subresource=token"))
		checkRoutes(l, complete)
	}
	require.Equal(t, uid, field(l, complete, ".metadata.uid"), "the DaemonSet is never replaced")
	helm(l, "uninstall", complete)

	createUpstreamsManifests(l)
	follow(l, complete, "migration", "If you use upstream's manifests")
	require.Equal(t, image+":v1", podOf(l, complete).Containers[0].Image)
	checkRoutes(l, complete)
}

// createUpstreamsManifests makes the objects that Cluster API's default template makes too.
func createUpstreamsManifests(l *scenario.Live) {
	kubectl(l, "create", "--kustomize="+filepath.Join(upstream.Source(l.T), "examples", "existing-cluster", "base"))
}

func TestKustomize(t *testing.T) {
	l := scenario.NewLive(t)
	dir := t.TempDir()
	base := filepath.Join(dir, "multiroute", "manifests", "kustomize")
	require.NoError(t, os.CopyFS(base, os.DirFS(inRepo("manifests", "kustomize"))))
	require.NoError(t, harness.Make(t.Context(), "kustomize", "KUSTOMIZE_DIR="+base))
	require.Empty(t, l.Exec("", nil, "diff", "-r", base, inRepo("manifests", "kustomize")).Stdout, "run make kustomize")

	overlay := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(section(t, "install", "With kustomize"))[1]
	require.NoError(t, os.WriteFile(filepath.Join(dir, "cloud.conf"), []byte("[Routes]\nTableID = rtb-0000000a, rtb-0000000b, rtb-0000000c, rtb-0000dead\n"), 0o600))
	for _, component := range []bool{false, true} {
		if component {
			overlay = strings.Replace(overlay, "# components:", "components:", 1)
		}
		require.NoError(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(overlay), 0o600))
		kubectl(l, "apply", "-k", dir)
		require.Equal(t, image+":v1", podOf(l, complete).Containers[0].Image)
		require.Equal(t, component, slices.Contains(podOf(l, complete).Containers[0].Args, ownTokens+"=true"))
		require.Equal(t, component, may(l, "cloud-controller-manager", "create", "serviceaccounts/node-controller", "--subresource=token"))
		checkRoutes(l, complete)
	}
	l.Event(plan.NoRouteTable, "rtb-0000dead")
}
