package ship

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/multiroute-ccm/multiroute/tests/cni"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

func example(t *testing.T, name string) string { return scenario.Read(t, "manifests/examples/"+name) }

func TestExamplesAreYAMLAndSayWhatWasNotRun(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob(inRepo("manifests", "examples", "*"))
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		text := example(t, filepath.Base(file))
		require.Contains(t, text, "itself was not run", file)
		for document := range strings.SplitSeq(text, "\n---\n") {
			require.NoError(t, yaml.UnmarshalStrict([]byte(document), new(map[string]any)), file)
		}
	}
}

// Each values file is installed by the command in its comment, and its pod runs under the RBAC that results.
func TestExamplesRouteANode(t *testing.T) {
	l := scenario.NewLive(t)
	client := dynamic.NewForConfigOrDie(l.Cluster.REST)
	for _, test := range []struct {
		installer, release, podCIDR, taint string
		// cni gives the Node its pod CIDR. Calico's older group comes first, because it is not read once the newer one has blocks.
		cni cni.API
	}{
		{installer: "kubeadm", release: complete, podCIDR: "100.97.0.0/24", taint: scenario.StartupTaint},
		{installer: "rke2", release: complete, podCIDR: "10.42.0.0/24", taint: scenario.StartupTaint},
		{"kops", routesOnly, "100.97.1.0/26", "startup-taint.cluster-autoscaler.kubernetes.io/pod-routes", cni.CalicoV1},
		// These values name no source, so the controller has to find Calico.
		{"cluster-api", complete, "192.168.0.0/26", scenario.StartupTaint, cni.CalicoV3},
		{"eks-cilium", routesOnly, "100.97.2.0/24", scenario.StartupTaint, cni.Cilium},
	} {
		t.Log(test.installer)
		if test.installer == "cluster-api" {
			createUpstreamsManifests(l)
		}
		runHelmCommands(l, test.release, regexp.MustCompile(`(?m)^#   `).ReplaceAllString(example(t, test.installer+"-values.yaml"), ""))

		m := harness.Launch(l.Sim, test.installer, ec2sim.SubnetA)
		if test.cni == (cni.API{}) {
			m.CIDRs = []string{test.podCIDR}
		} else {
			require.NoError(t, test.cni.Install(t.Context(), client))
		}
		l.RegisterAs(scenario.Tainted(test.taint), m)
		m.CIDRs = []string{test.podCIDR}
		switch test.cni {
		case cni.Cilium:
			require.NoError(t, cni.Put(t.Context(), client, cni.CiliumNode(m.Name, l.Node(m).UID, test.podCIDR)))
		case cni.CalicoV1, cni.CalicoV3:
			require.NoError(t, cni.Put(t.Context(), client, test.cni.Claim(m.Name, test.podCIDR)...))
		}

		process, _ := runPod(l, test.release)
		l.Routed(m)
		awaitUntainted(l, m, test.taint)
		require.NotContains(t, process.Log(), "is forbidden")
		process.Kill()
		l.Delete(m)
		helm(l, "uninstall", test.release)
	}

	// Argo CD renders the chart and applies the result.
	var application map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(example(t, "argocd-application.yaml")), &application))
	path, _, _ := unstructured.NestedString(application, "spec", "source", "path")
	values, _, _ := unstructured.NestedMap(application, "spec", "source", "helm", "valuesObject")
	text, err := yaml.Marshal(values)
	require.NoError(t, err)
	kubectl(l, "apply", "-f", l.File("all.yaml", helm(l, "template", complete, inRepo(path), "--values="+l.File("values.yaml", string(text)))))
	require.Equal(t, "Prune=confirm", field(l, complete, `.metadata.annotations.argocd\.argoproj\.io/sync-options`))
	checkRoutes(l, complete)
}

// Beside each file is a record of the flags and the cloud config that the chart of its time made of it.
func TestValuesFilesOfEarlierFormatsMeanTheSame(t *testing.T) {
	l := scenario.NewLive(t)
	for i, release := range []string{complete, routesOnly, complete} {
		name := fmt.Sprint("tests/ship/testdata/values/format-", i+1)
		helm(l, "install", release, chart, "--values="+inRepo(name+".yaml"))
		config := kubectl(l, "get", "configmap", release, `-o=jsonpath={.data.cloud\.conf}`)
		require.Equal(t, scenario.Read(t, name+".want"), strings.Join(podOf(l, release).Containers[0].Args, "\n")+"\n\n"+config)
		require.True(t, may(l, podOf(l, release).ServiceAccountName, "list", "pods", "--all-namespaces"))
		helm(l, "uninstall", release)
	}
}
