package discover

import (
	"context"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/multiroute-ccm/multiroute/pkg/internal/paging"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// installersClusterCIDR looks for the cluster CIDR where an installer has put it
// for Kubernetes' own components. Any of these places may be missing or forbidden,
// so errors are ignored.
func (k *Kube) installersClusterCIDR(ctx context.Context) snapshot.Setting {
	var allocator, proxy snapshot.Setting
	_ = paging.Each(ctx, k.CoreV1().Pods(metav1.NamespaceSystem).List, "", func(pod *v1.Pod) {
		allocator.Offer(clusterCIDRFlag(pod, "kube-controller-manager"), "Pod kube-system/"+pod.Name)
		proxy.Offer(clusterCIDRFlag(pod, "kube-proxy"), "Pod kube-system/"+pod.Name)
	})

	// The allocator's own flag is the best evidence, and kube-proxy's the weakest.
	found := allocator
	found.Offer(k.componentConfig(ctx, "kubeadm-config", "ClusterConfiguration").Networking.PodSubnet, "ConfigMap kube-system/kubeadm-config")
	found.Offer(k.componentConfig(ctx, "kube-proxy", "config.conf").ClusterCIDR, "ConfigMap kube-system/kube-proxy")
	found.Offer(proxy.Value, proxy.From)
	return found
}

func clusterCIDRFlag(pod *v1.Pod, program string) string {
	var value string
	for i := range pod.Spec.Containers {
		container := &pod.Spec.Containers[i]
		if words := commandLine(container); runs(container, words, program) {
			_ = parseFlags(words, func(flags *pflag.FlagSet) { flags.StringVar(&value, "cluster-cidr", value, "") })
		}
	}
	return value
}

// componentConfig has the fields in which kubeadm's configuration and kube-proxy's keep the cluster CIDR.
type componentConfig struct {
	Networking  struct{ PodSubnet string }
	ClusterCIDR string
}

func (k *Kube) componentConfig(ctx context.Context, configMap, key string) componentConfig {
	var parsed componentConfig
	text, _ := k.configMapValue(ctx, metav1.NamespaceSystem, configMap, key)
	_ = yaml.Unmarshal([]byte(text), &parsed)
	return parsed
}
