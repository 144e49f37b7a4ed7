package ship

import (
	"cmp"
	"debug/elf"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// platforms returns those that the release is built for. Each further one takes minutes
// to compile, so TEST_PLATFORMS has to ask for it.
func platforms() []string {
	return strings.Fields(cmp.Or(os.Getenv("TEST_PLATFORMS"), "linux/"+runtime.GOARCH))
}

func TestRelease(t *testing.T) {
	l := scenario.NewLive(t)
	dist, unpacked := t.TempDir(), t.TempDir()
	var arches []string
	for _, platform := range platforms() {
		if arch, ok := strings.CutPrefix(platform, "linux/"); ok {
			arches = append(arches, arch)
		}
	}
	require.ErrorContains(t, harness.Make(t.Context(), "release", "VERSION=1.2", "DIST="+dist), "make release VERSION=v1.2.3")
	require.NoError(t, harness.Make(t.Context(), "release", "VERSION=v9.9.9", "DIST="+dist, "IMAGE_REPOSITORY=example.invalid/released",
		"PLATFORMS="+strings.Join(platforms(), " "), "ARCHES="+strings.Join(arches, " "), "BUILDAH=buildah "+strings.Join(imageStorage(t), " ")))

	// There are the archives, an SBOM for each plugin and each controller, the image, the chart and the krew manifest.
	require.Equal(t, 2*len(platforms())+len(arches)+3, strings.Count(l.Must("sh", "-c", `cd "$0" && shasum -a 256 -c SHA256SUMS`, dist), "OK"))
	archive := filepath.Join(dist, "multiroute_v9.9.9_linux_"+runtime.GOARCH+".tar.gz")
	checkPackagedChart(t, filepath.Join(dist, "aws-cloud-controller-manager-9.9.9.tgz"))
	checkKrew(t, filepath.Join(dist, "podroutes.yaml"), archive)
	require.Contains(t, arches, runtime.GOARCH)
	for _, arch := range arches {
		checkImage(t, filepath.Join(dist, "multiroute_v9.9.9_image.tar"), arch)
	}

	l.Must("tar", "-xzf", archive, "-C", unpacked)
	for _, name := range []string{"aws-cloud-controller-manager", "kubectl-podroutes"} {
		sbom := l.Must("cat", strings.TrimSuffix(archive, ".tar.gz")+"_"+name+".spdx.json")
		require.Regexp(t, `"name": ?"`+name+`",[^}]*"versionInfo": ?"v9.9.9"`, sbom)
		require.Contains(t, sbom, "k8s.io/client-go")
	}
	require.Contains(t, doTheirJob(l, unpacked), `git_version="v1.37.1+multiroute.v9.9.9"`)
}

func checkPackagedChart(t *testing.T, file string) {
	require.Contains(t, must(t, tool(t, "helm"), "show", "chart", file), "appVersion: v9.9.9\n")
	require.Contains(t, must(t, tool(t, "helm"), "template", file, "--set=clusterCIDR="+ec2sim.ClusterCIDR), `image: "example.invalid/released:v9.9.9"`)
}

func checkKrew(t *testing.T, manifest, archive string) {
	root := t.TempDir()
	// With a manifest and an archive, and without the check for a newer krew, it downloads nothing.
	env := []string{"KREW_ROOT=" + root, "KREW_NO_UPGRADE_CHECK=1", "PATH=" + filepath.Join(root, "bin") + ":" + os.Getenv("PATH")}
	_, err := try(t, env, tool(t, "krew"), "install", "--manifest="+manifest, "--archive="+archive)
	require.NoError(t, err)
	version, err := try(t, env, tool(t, "kubectl"), "podroutes", "--version")
	require.NoError(t, err)
	require.Contains(t, version, "v9.9.9")

	text, err := os.ReadFile(manifest)
	require.NoError(t, err)
	for _, platform := range platforms() {
		require.Contains(t, string(text), "/releases/download/v9.9.9/multiroute_v9.9.9_"+strings.ReplaceAll(platform, "/", "_")+".tar.gz\n")
	}
}

// imageStorage returns the flags that keep buildah's images apart from the user's own.
func imageStorage(t *testing.T) []string {
	return []string{"--root=" + t.TempDir(), "--runroot=" + t.TempDir(), "--storage-driver=vfs"}
}

// checkImage reads one architecture's image from the archive. tests/cluster runs the image.
func checkImage(t *testing.T, archive, arch string) {
	// buildah gives every architecture of an archive the same ID, so each needs its own storage.
	storage := imageStorage(t)
	buildah := func(args ...string) string {
		return strings.TrimSpace(must(t, tool(t, "buildah"), append(storage, args...)...))
	}
	container := buildah("from", "--quiet", "--arch="+arch, "oci-archive:"+archive)
	require.Equal(t, "[/bin/aws-cloud-controller-manager]", buildah("inspect", "--format={{.OCIv1.Config.Entrypoint}}", container))
	root := buildah("mount", container)
	require.Contains(t, must(t, "head", "-c", "4000", filepath.Join(root, "etc/ssl/certs/ca-certificates.crt")), "BEGIN CERTIFICATE")

	binary, err := elf.Open(filepath.Join(root, "bin/aws-cloud-controller-manager"))
	require.NoError(t, err)
	defer binary.Close()
	require.Equal(t, map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[arch], binary.Machine)
	require.Nil(t, binary.Section(".interp"), "it is static")
	require.Nil(t, binary.Section(".symtab"), "it is stripped")
}

// doTheirJob runs the two binaries that are in a directory, and returns the
// controller's kubernetes_build_info.
func doTheirJob(l *scenario.Live, dir string) string {
	nodes := l.Populate(3)
	port, err := harness.FreePort(l.Context())
	require.NoError(l, err)
	l.Spawn(filepath.Join(dir, "aws-cloud-controller-manager"), l.Args("--secure-port="+port, "--authorization-always-allow-paths=/metrics"))
	l.Routed(nodes...)
	require.Contains(l, l.Must(filepath.Join(dir, "kubectl-podroutes"), "doctor", "--cluster-cidr", ec2sim.ClusterCIDR), "3 Nodes in 3 tables: 0 errors")

	metrics, err := harness.Get(l.Context(), port, "/metrics", "")
	require.NoError(l, err)
	return regexp.MustCompile(`(?m)^kubernetes_build_info.*`).FindString(metrics)
}
