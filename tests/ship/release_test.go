package ship

import (
	"debug/elf"
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

func TestArchivesAndImage(t *testing.T) {
	l := scenario.NewLive(t)
	dist, unpacked := t.TempDir(), t.TempDir()
	// The images are kept apart from the user's own.
	storage := []string{"--root=" + t.TempDir(), "--runroot=" + t.TempDir(), "--storage-driver=vfs"}
	buildah := func(args ...string) string {
		return strings.TrimSpace(l.Must(l.Tool("buildah"), append(storage, args...)...))
	}
	const image = "localhost/multiroute:v9.9.9"
	require.NoError(t, harness.Make(t.Context(), "image", "VERSION=v9.9.9", "DIST="+dist, "BUILDAH=buildah "+strings.Join(storage, " ")))

	require.Equal(t, 2, strings.Count(l.Must("sh", "-c", `cd "$0" && shasum -a 256 -c SHA256SUMS`, dist), "OK"))
	l.Must("tar", "-xzf", filepath.Join(dist, "multiroute_v9.9.9_linux_"+runtime.GOARCH+".tar.gz"), "-C", unpacked)
	require.Contains(t, l.Must(filepath.Join(unpacked, "kubectl-podroutes"), "--version"), "v9.9.9")

	var index struct {
		Manifests []struct {
			Digest   string
			Platform struct{ Architecture string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(buildah("manifest", "inspect", image)), &index))
	require.Len(t, index.Manifests, 2)
	var native string
	for _, manifest := range index.Manifests {
		arch := manifest.Platform.Architecture
		container := buildah("from", "--pull-never", "--arch="+arch, image)
		if arch == runtime.GOARCH {
			native = container
		}
		require.Equal(t, "[/bin/aws-cloud-controller-manager]", buildah("inspect", "--format={{.OCIv1.Config.Entrypoint}}", container))
		root := buildah("mount", container)
		require.Contains(t, l.Must("head", "-c", "4000", filepath.Join(root, "etc/ssl/certs/ca-certificates.crt")), "BEGIN CERTIFICATE")

		binary, err := elf.Open(filepath.Join(root, "bin/aws-cloud-controller-manager"))
		require.NoError(t, err)
		require.Equal(t, map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[arch], binary.Machine)
		require.Nil(t, binary.Section(".interp"), "it is static")
		require.Nil(t, binary.Section(".symtab"), "it is stripped")
		require.NoError(t, binary.Close())
	}

	// The binary routes from inside the image, as the chart's user.
	l.Must("chmod", "644", l.Cluster.Kubeconfig)
	run := slices.Concat(storage, []string{"run", "--isolation=chroot", "--user=65532", "--volume=" + l.Cluster.Kubeconfig + ":/kubeconfig:ro"})
	for _, variable := range harness.AWSEnv(l.Cluster.Endpoint) {
		run = append(run, "--env="+variable)
	}
	run = append(run, native, "--", "/bin/aws-cloud-controller-manager")
	require.Equal(t, "Multiroute v9.9.9 (cloud-provider-aws v1.37.1)\n", l.Must(l.Tool("buildah"), append(run, "--version")...))
	inImage := l.Spawn(l.Tool("buildah"), append(run, l.Args("--kubeconfig=/kubeconfig")...))
	first := l.Join("first", ec2sim.SubnetA, "100.97.0.0/24")
	l.Routed(first)
	inImage.Kill()
	l.Delete(first)

	doTheirJob(l, unpacked)
}

// TestGoInstall installs the checkout's last commit as a user would, from a git URL.
func TestGoInstall(t *testing.T) {
	l := scenario.NewLive(t)
	const module = "github.com/multiroute-ccm/multiroute"
	dir := t.TempDir()
	commit := strings.TrimSpace(l.Must("git", "-C", harness.Root(), "rev-parse", "HEAD"))
	l.MustWith([]string{
		"GOBIN=" + dir, "GOPRIVATE=" + module, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + harness.Root() + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}, "go", "install", module+"/cmd/...@"+commit)
	require.Regexp(t, `^Multiroute v\S+ \(cloud-provider-aws`, l.Must(filepath.Join(dir, "aws-cloud-controller-manager"), "--version"))
	doTheirJob(l, dir)
}

func TestUpstreamPatch(t *testing.T) {
	l := scenario.NewLive(t)
	dist, checkout := t.TempDir(), t.TempDir()
	require.NoError(t, os.CopyFS(checkout, os.DirFS(upstreamSource(t))))
	require.NoError(t, harness.Make(t.Context(), "upstream-patch", "UPSTREAM="+checkout, "DIST="+dist))
	l.Must("git", "-C", checkout, "apply", filepath.Join(dist, "upstream.patch"))

	require.Empty(t, l.Must("gofmt", "-l", filepath.Join(checkout, "pkg", "routing"), filepath.Join(checkout, "pkg", "providers", "v1", "aws_routes.go")))
	// A workspace gives the copy our versions of the dependencies, and so our build cache.
	l.Must("go", "-C", checkout, "mod", "edit", "-dropreplace=github.com/google/cel-go")
	l.Must("go", "-C", checkout, "work", "init", ".", harness.Root())
	l.Must("go", "-C", checkout, "build", "-o", dist, "./cmd/aws-cloud-controller-manager")
	require.Contains(t, l.Must("go", "-C", checkout, "test", "./pkg/providers/v1"), "ok")

	l.Deny(ec2sim.UpstreamPolicy)
	nodes := l.Populate(3)
	l.Spawn(filepath.Join(dist, "aws-cloud-controller-manager"), l.Args())
	l.Routed(nodes...)
	l.SetState(nodes[0], "terminated")
	l.Delete(nodes[0])
	l.Gone(time.Minute, nodes[0])
}
