//go:build linux

package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// Zones are the subnets of the three zones.
var Zones = []string{ec2sim.SubnetA, ec2sim.SubnetB, ec2sim.SubnetC}

// NodeOptions describes a Node.
type NodeOptions struct {
	Subnet string
	// ControlPlane gives it the label that the chart's pods look for, and the cluster's Images.
	ControlPlane bool
	// HasImages gives the cluster's Images to a Node that is not of the control plane.
	HasImages bool
	// Taint is the key of a NoSchedule taint that the kubelet registers it with.
	Taint string
	// OwnRanges makes the CNI wait for UseRange, and ignore the Node's pod CIDRs.
	OwnRanges bool
}

// Node is an instance that runs containerd and a kubelet.
type Node struct {
	// Name is the instance's ID too.
	Name      string
	Interface string
	Host      *Endpoint

	cluster *Cluster
	options NodeOptions
	dir     string
	process *harness.Process
}

const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %q
disable_apparmor = true
disable_cgroup = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = %q
conf_template = %q
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {BinaryName = "/var/lib/runc-rootless"}
`

// cniConfig takes the list of ranges. The plugin's own ipMasq would masquerade between Nodes too, so it is off.
const cniConfig = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
	"type": "ptp", "ipMasq": false,
	"ipam": {"type": "host-local", "ranges": [%s], "routes": [%s]}
}]}`

// containerd fills these in from the Node's pod CIDRs.
const (
	rangesTemplate = `{{range $i, $cidr := .PodCIDRRanges}}{{if $i}},{{end}}[{"subnet": "{{$cidr}}"}]{{end}}`
	routesTemplate = `{{range $i, $route := .Routes}}{{if $i}},{{end}}{"dst": "{{$route}}"}{{end}}`
)

const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
clusterDomain: cluster.local
clusterDNS: [198.18.0.10]
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
evictionHard: {memory.available: "0%"}
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
nodeStatusUpdateFrequency: 2s
resolvConf: ""
volumePluginDir: /var/lib/volume-plugins
`

// Join launches an instance and boots it. It does not wait for the Node to appear.
func (c *Cluster) Join(options NodeOptions) *Node {
	c.T.Helper()
	n := c.Launch(options)
	n.Boot()
	return n
}

// Launch adds an instance to the VPC, and starts nothing on it yet.
func (c *Cluster) Launch(options NodeOptions) *Node {
	c.T.Helper()
	n := &Node{cluster: c, options: options}
	c.Update(func(w *ec2sim.World) {
		// The first Node is the instance that the metadata service describes.
		instance := w.Instance(w.Self)
		if len(c.nodes) > 0 || instance.Subnet != options.Subnet {
			instance = w.Launch(options.Subnet, ec2sim.ClusterTags(ec2sim.ClusterID))
		}
		n.Name, n.Interface = instance.ID, instance.Primary().ID
	})
	n.Host, n.dir = c.Host(n.Name), filepath.Join(c.Dir, n.Name)
	c.nodes = append(c.nodes, n)
	if !c.Options.NoMasquerade {
		require.NoError(c.T, n.Host.Masquerade(c.Options.ClusterCIDRs[0], c.Options.ClusterCIDRs[0]))
	}
	return n
}

// Boot starts containerd and the kubelet.
func (n *Node) Boot() {
	c, options := n.cluster, n.options
	c.T.Helper()
	cniDir, template := filepath.Join(n.dir, "net.d"), ""
	require.NoError(c.T, os.MkdirAll(cniDir, 0o700))
	if !options.OwnRanges {
		template = n.write("cni.template", fmt.Sprintf(cniConfig, rangesTemplate, routesTemplate))
	}
	n.write("containerd.toml", fmt.Sprintf(containerdConfig, Busybox.name(), cniDir, template))
	kubeconfig, err := c.KubeconfigFor("system:node:"+n.Name, "system:nodes")
	require.NoError(c.T, err)

	images := []string{Busybox.archive()}
	kubelet := []string{
		c.kubernetes("kubelet"), "--cloud-provider=external", "--hostname-override=" + n.Name,
		"--kubeconfig=" + kubeconfig, "--config=" + n.write("kubelet.yaml", kubeletConfig),
	}
	if options.Taint != "" {
		kubelet = append(kubelet, "--register-with-taints="+options.Taint+":NoSchedule")
	}
	if options.ControlPlane || options.HasImages {
		for _, image := range c.Options.Images {
			images = append(images, image.archive())
		}
	}
	n.process = c.Spawn("nsenter", slices.Concat([]string{
		"--net=" + n.Host.Namespace, "unshare", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc",
		script("node.sh"), n.dir, strings.Join(images, ":"),
	}, kubelet)...)

	if options.ControlPlane {
		// A kubelet may not give itself this label, so installers add it afterwards.
		n.Await(func(*v1.Node) error { return nil })
		c.Kubectl("label", "node", n.Name, "node-role.kubernetes.io/control-plane=")
	}
}

// JoinZones joins a Node in each zone. The first has the options, and the others have them without ControlPlane.
func (c *Cluster) JoinZones(options NodeOptions) []*Node {
	c.T.Helper()
	var nodes []*Node
	for _, subnet := range Zones {
		options.Subnet = subnet
		nodes = append(nodes, c.Join(options))
		options.ControlPlane = false
	}
	return nodes
}

func (n *Node) write(name, content string) string {
	path := filepath.Join(n.dir, name)
	require.NoError(n.cluster.T, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// UseRange makes new pods take their addresses from an IPv4 CIDR.
func (n *Node) UseRange(cidr string) {
	// containerd notices a file that is written in place, but not one that is moved in.
	n.write("net.d/pods.conflist", fmt.Sprintf(cniConfig, `[{"subnet": "`+cidr+`"}]`, `{"dst": "0.0.0.0/0"}`))
}

// Await waits until the Node exists and passes a check, and returns it.
func (n *Node) Await(check func(*v1.Node) error) (node *v1.Node) {
	c := n.cluster
	c.T.Helper()
	c.Eventually(func() (err error) {
		require.False(c.T, n.process.Exited(), "the kubelet of %s has ended", n.Name)
		node, err = c.Kube.CoreV1().Nodes().Get(c.T.Context(), n.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return check(node)
	})
	return node
}

// Machine waits until the Node has its providerID and pod CIDRs, and describes it.
func (n *Node) Machine() harness.Machine {
	n.cluster.T.Helper()
	node := n.Await(func(node *v1.Node) error {
		if node.Spec.ProviderID == "" || len(node.Spec.PodCIDRs) == 0 {
			return fmt.Errorf("%s lacks its providerID or pod CIDRs", n.Name)
		}
		return nil
	})
	return harness.Machine{Name: n.Name, Instance: n.Name, Interface: n.Interface, ProviderID: node.Spec.ProviderID, CIDRs: node.Spec.PodCIDRs}
}

// RestartKubelet kills the kubelet, which is then started again. The pods keep running.
func (n *Node) RestartKubelet() {
	require.NoError(n.cluster.T, syscall.Kill(n.cluster.processWith("KUBELET="+n.Name), syscall.SIGKILL))
}

// Leave ends the kubelet and the pods, and deletes the Node. The instance keeps running.
func (n *Node) Leave() {
	n.cluster.T.Helper()
	n.process.Kill()
	n.cluster.Kubectl("delete", "node", n.Name)
}

// Terminate is Leave, after which the instance ends too.
func (n *Node) Terminate() {
	n.cluster.T.Helper()
	n.Leave()
	n.cluster.Update(func(w *ec2sim.World) { w.Instance(n.Name).State = "terminated" })
}

// podLogs returns the log files of a namespace's containers. They are in the instance's
// own /var/log, which only its processes' view of the files shows.
func (n *Node) podLogs(namespace string) []string {
	if n.process == nil {
		return nil
	}
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/root/var/log/pods/%s_*/*/*.log", n.process.PID(), namespace))
	return files
}
