package podroutes

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

func systemConfigMap(name, key, text string) *v1.ConfigMap {
	return &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: name}, Data: map[string]string{key: text}}
}

func kubeadmConfig() *v1.ConfigMap {
	return systemConfigMap("kubeadm-config", "ClusterConfiguration", "kind: ClusterConfiguration\nnetworking:\n  podSubnet: "+ec2sim.ClusterCIDR+"\n  serviceSubnet: 10.96.0.0/12\n")
}

func staticPod(program, clusterCIDR string) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: program + "-a"},
		Spec:       v1.PodSpec{Containers: []v1.Container{{Name: "main", Command: []string{program, "--cluster-cidr=" + clusterCIDR}}}},
	}
}

func TestClusterCIDRIsFound(t *testing.T) {
	const other = "172.24.0.0/16"
	proxyConfig := func(cidr string) *v1.ConfigMap {
		return systemConfigMap("kube-proxy", "config.conf", "clusterCIDR: "+cidr)
	}
	for from, objects := range map[string][]runtime.Object{
		"DaemonSet kube-system/ccm":                          append(controller("kube-system", ""), staticPod("kube-controller-manager", other)),
		"DaemonSet routes/ccm":                               append(controller("routes", ""), controller("kube-system", "", "--configure-cloud-routes=false", "--cluster-cidr="+other)...),
		"Pod kube-system/aws-cloud-controller-manager-a":     {staticPod("aws-cloud-controller-manager", ec2sim.ClusterCIDR)},
		"guessed: Pod kube-system/kube-controller-manager-a": {staticPod("kube-controller-manager", ec2sim.ClusterCIDR), proxyConfig(other)},
		"the cloud config":                                   controller("kube-system", "[Routes]\nClusterCIDR = "+ec2sim.ClusterCIDR, "--cluster-cidr="),
		"guessed: ConfigMap kube-system/kubeadm-config":      append(controller("tenant", "", "--kubeconfig=/tenant", "--cluster-cidr="+other), kubeadmConfig(), proxyConfig(other)),
		"guessed: ConfigMap kube-system/kube-proxy":          {proxyConfig(ec2sim.ClusterCIDR), systemConfigMap("kubeadm-config", "ClusterConfiguration", "not: [yaml")},
		"guessed: Pod kube-system/kube-proxy-a":              {staticPod("kube-proxy", ec2sim.ClusterCIDR)},
	} {
		t.Run(from, func(t *testing.T) {
			r := newRig(t, 1)
			r.add(objects...)
			require.NotContains(t, r.run("status", fmt.Sprint("-v=", !strings.HasPrefix(from, "guessed"))).expect(0, "Cluster CIDR 100.96.0.0/11 ("+from+")").both, "Warning")
		})
	}
}

func TestCannotRun(t *testing.T) {
	r := newRig(t, 1)
	r.run("status").expect(2, "set --cluster-cidr")
	r.add(kubeadmConfig())
	r.run("status", "--cluster-cidr", "pods").expect(2, "the cluster CIDR from --cluster-cidr is not usable")
	r.run("status", "--cluster-cidr", "100.96.0.1/11").expect(0, "Warning: In the cloud config or cluster CIDR")
	r.run("status", "--vpc", "vpc-0000dead").expect(2, "see no vpc-0000dead")
	r.run("status", "-o", "xml").expect(2, "json or yaml")
	r.run("status", "--cloud-config", r.file("[Routes]\nDryRn = on")).expect(2, "did you mean DryRun")

	r.sim.Update(func(w *ec2sim.World) { w.Instance(r.nodes[0].Instance).Tags = nil })
	r.run("status").expect(2, "set --cluster-id")
	r.run("status", "--cluster-id", "demo").expect(0)
	r.deny(ec2sim.Action("DescribeRouteTables"))
	r.run("status", "--cluster-id", "demo").expect(2, "ec2:DescribeRouteTables: UnauthorizedOperation")

	r.changeNode("node-0", func(node *v1.Node) { node.Spec.ProviderID = "rke2://node-0" })
	r.run("doctor").expect(2, `node-0 has the providerID "rke2://node-0"`)
}
