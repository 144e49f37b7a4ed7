//go:build linux

package cluster

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// Image is one of those that images.sh builds.
type Image string

// The images.
const (
	Busybox    Image = "busybox"
	Multiroute Image = "multiroute"
	Upstream   Image = "upstream"
)

const release = "aws-cloud-controller-manager"

func (i Image) repository() string { return "localhost/" + string(i) }
func (i Image) name() string       { return i.repository() + ":test" }
func (i Image) archive() string {
	return filepath.Join(harness.Root(), "bin", "tests", "images", string(i)+".tar")
}

// Install runs the README's "helm upgrade --install" with an image and further arguments,
// and waits until all of the chart's pods run that version. It adds only the variables
// that point the AWS SDK at the simulator.
func (c *Cluster) Install(image Image, args ...string) {
	c.T.Helper()
	c.install("daemonset", release, image, args)
}

// InstallRoutesOnly is Install for routes-only, with one replica, which runs where the images are.
func (c *Cluster) InstallRoutesOnly(args ...string) {
	c.T.Helper()
	c.install("deployment", "multiroute", Multiroute, append(args,
		"--set", "routesOnly=true,replicas=1", "--set", `nodeSelector.kubernetes\.io/hostname=`+c.nodes[0].Name))
}

func (c *Cluster) install(kind, name string, image Image, args []string) {
	c.T.Helper()
	var env []map[string]string
	for _, variable := range harness.AWSEnv(c.Endpoint) {
		name, value, _ := strings.Cut(variable, "=")
		env = append(env, map[string]string{"name": name, "value": value})
	}
	envJSON, err := json.Marshal(env)
	require.NoError(c.T, err)

	c.Must(c.tool("helm"), append([]string{
		"upgrade", "--install", name, filepath.Join(harness.Root(), "manifests", "chart"), "-n", "kube-system",
		"--set", "image.repository=" + image.repository() + ",image.tag=test",
		"--set", "clusterCIDR=" + strings.ReplaceAll(c.ClusterCIDR(), ",", `\,`),
		"--set-json", "env=" + string(envJSON),
	}, args...)...)
	c.Kubectl("--namespace=kube-system", "rollout", "status", kind+"/"+name, "--timeout="+timeout.String())
}

// Uninstall removes the chart, and waits until its pods have gone.
func (c *Cluster) Uninstall() {
	c.T.Helper()
	c.Must(c.tool("helm"), "uninstall", "-n", "kube-system", release)
	c.Kubectl("--namespace=kube-system", "wait", "--for=delete", "pods", "--selector=k8s-app="+release, "--timeout="+timeout.String())
}

// UpstreamRefusal is what upstream's route controller says of a cluster with several tables.
const UpstreamRefusal = "found multiple matching AWS route tables"

// AwaitLog waits until one of the chart's pods has printed a text.
func (c *Cluster) AwaitLog(text string) {
	c.T.Helper()
	c.Eventually(func() error {
		for _, node := range c.nodes {
			for _, file := range node.podLogs(metav1.NamespaceSystem) {
				log, _ := os.ReadFile(file) // The kubelet may have just removed it.
				if strings.Contains(string(log), text) {
					return nil
				}
			}
		}
		return fmt.Errorf("no pod has printed %q", text)
	})
}

// Leader waits until the chart's lease is held, and returns its holder, whose name starts with its Node's.
func (c *Cluster) Leader() (holder string) {
	c.T.Helper()
	c.Eventually(func() error {
		lease, err := c.Kube.CoordinationV1().Leases(metav1.NamespaceSystem).Get(c.T.Context(), "cloud-controller-manager", metav1.GetOptions{})
		if err != nil {
			return err
		}
		holder = ptr.Deref(lease.Spec.HolderIdentity, "")
		if holder == "" {
			return fmt.Errorf("nobody holds the lease %s", lease.Name)
		}
		return nil
	})
	return holder
}

// KillLeader ends the leading pod's process with SIGKILL.
func (c *Cluster) KillLeader() {
	c.T.Helper()
	// A pod on the host's network has its Node's name as its host name.
	node, _, _ := strings.Cut(c.Leader(), "_")
	require.NoError(c.T, syscall.Kill(c.processWith("HOSTNAME="+node), syscall.SIGKILL))
}
