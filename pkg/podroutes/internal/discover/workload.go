package discover

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/pkg/internal/paging"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// ownProvider is the value of --cloud-provider that selects Multiroute in a standard main.
const ownProvider = "aws-multiroute"

// workload is a cloud-controller-manager as its manifest describes it.
type workload struct {
	snapshot.Workload
	namespace string
	pod       *v1.PodSpec
	container *v1.Container

	clusterCIDR, configPath string
	// ownKubeconfig is set if it is told which cluster to serve, which then need not be the one that it runs in.
	ownKubeconfig bool
	// unexpected is set if it is neither in kube-system nor in the namespace that the user has named.
	unexpected bool

	// configText and configSource are set once the cloud config has been read, and configErr if it cannot be.
	configText, configSource string
	configErr                error
}

// listWorkloads returns the cloud-controller-managers that Deployments and DaemonSets run.
func (k *Kube) listWorkloads(ctx context.Context, namespace string) ([]*workload, error) {
	var found []*workload
	deploymentsErr := paging.Each(ctx, k.AppsV1().Deployments(namespace).List, "", func(d *appsv1.Deployment) {
		found = append(found, workloadsIn("Deployment", d.ObjectMeta, &d.Spec.Template.Spec, int(d.Status.ReadyReplicas))...)
	})
	daemonSetsErr := paging.Each(ctx, k.AppsV1().DaemonSets(namespace).List, "", func(d *appsv1.DaemonSet) {
		found = append(found, workloadsIn("DaemonSet", d.ObjectMeta, &d.Spec.Template.Spec, int(d.Status.NumberReady))...)
	})
	return found, cmp.Or(deploymentsErr, daemonSetsErr)
}

// listBarePods returns the cloud-controller-managers that run in any other pod, such as a static one.
func (k *Kube) listBarePods(ctx context.Context, namespace string) ([]*workload, error) {
	var found []*workload
	list := func(ctx context.Context, options metav1.ListOptions) (*v1.PodList, error) {
		// The pods of Deployments and DaemonSets have these labels. A large cluster has thousands in kube-system.
		options.LabelSelector = "!pod-template-hash,!pod-template-generation"
		return k.CoreV1().Pods(namespace).List(ctx, options)
	}
	err := paging.Each(ctx, list, "", func(p *v1.Pod) {
		ready := 0
		if p.Status.Phase == v1.PodRunning {
			ready = 1
		}
		found = append(found, workloadsIn("Pod", p.ObjectMeta, &p.Spec, ready)...)
	})
	return found, err
}

// workloadsIn returns the containers of a pod that are cloud-controller-managers for AWS.
func workloadsIn(kind string, meta metav1.ObjectMeta, pod *v1.PodSpec, readyPods int) []*workload {
	var found []*workload
	for i := range pod.Containers {
		w := &workload{namespace: meta.Namespace, pod: pod, container: &pod.Containers[i]}
		w.Name, w.Created, w.ReadyPods = kind+" "+meta.Namespace+"/"+meta.Name, meta.CreationTimestamp.Time, readyPods
		w.Image = w.container.Image
		if w.parse() {
			found = append(found, w)
		}
	}
	return found
}

// parse reads the container's flags, and reports whether it is a cloud-controller-manager.
func (w *workload) parse() bool {
	words := commandLine(w.container)
	// The image has this plugin too, which probe's pods and a scheduled doctor run.
	plugin := slices.ContainsFunc(words, func(word string) bool { return path.Base(word) == "kubectl-podroutes" })
	if plugin {
		return false
	}
	var provider, kubeconfig, lease, leaseNamespace string
	var controllers []string
	var elects bool
	err := parseFlags(words, func(flags *pflag.FlagSet) {
		flags.StringVar(&provider, "cloud-provider", "aws", "")
		flags.StringSliceVar(&controllers, "controllers", []string{"*"}, "")
		flags.StringVar(&kubeconfig, "kubeconfig", "", "")
		flags.StringVar(&w.clusterCIDR, "cluster-cidr", "", "")
		flags.StringVar(&w.configPath, "cloud-config", "", "")
		flags.BoolVar(&w.Routes, "configure-cloud-routes", true, "")
		flags.BoolVar(&elects, "leader-elect", true, "")
		flags.StringVar(&lease, "leader-elect-resource-name", path.Base(snapshot.DefaultLease), "")
		flags.StringVar(&leaseNamespace, "leader-elect-resource-namespace", metav1.NamespaceSystem, "")
	})
	// Somebody's own main may have any name, but it has to name our provider.
	if err != nil || provider != ownProvider && !runs(w.container, words, "cloud-controller-manager", "multiroute") {
		return false
	}
	has := func(names ...string) bool {
		return slices.ContainsFunc(controllers, func(c string) bool { return slices.Contains(names, c) })
	}
	w.Routes = w.Routes && has("*", "route", "node-route-controller") && !has("-route", "-node-route-controller")
	w.ownKubeconfig = kubeconfig != ""
	if elects {
		w.Lease = leaseNamespace + "/" + lease
	}
	// An operator that only installs a controller has a name like one, and none of its flags.
	return (provider == "" || strings.HasPrefix(provider, "aws")) && !strings.HasSuffix(w.container.Name, "-operator")
}

// readCloudConfig reads the workload's cloud config from the ConfigMap that it is mounted from.
func (w *workload) readCloudConfig(ctx context.Context, kube *Kube) {
	if w.configPath == "" {
		return
	}
	var mount v1.VolumeMount
	var file string
	for _, m := range w.container.VolumeMounts {
		rest, under := strings.CutPrefix(path.Clean(w.configPath)+"/", strings.TrimSuffix(m.MountPath, "/")+"/")
		if under && len(m.MountPath) > len(mount.MountPath) {
			mount, file = m, path.Join(m.SubPath, rest)
		}
	}
	var volume v1.VolumeSource
	if i := slices.IndexFunc(w.pod.Volumes, func(v v1.Volume) bool { return v.Name == mount.Name }); i >= 0 {
		volume = w.pod.Volumes[i].VolumeSource
	}
	switch {
	case volume.Secret != nil:
		w.configErr = fmt.Errorf("%s is in Secret %s, and the plugin reads no Secret", w.configPath, volume.Secret.SecretName)
	case volume.HostPath != nil:
		w.configErr = fmt.Errorf("%s is a file on the controller's host", w.configPath)
	case volume.ConfigMap == nil:
		w.configErr = fmt.Errorf("%s is not in a ConfigMap", w.configPath)
	default:
		if i := slices.IndexFunc(volume.ConfigMap.Items, func(item v1.KeyToPath) bool { return item.Path == file }); i >= 0 {
			file = volume.ConfigMap.Items[i].Key
		}
		w.configSource = "ConfigMap " + w.namespace + "/" + volume.ConfigMap.Name
		w.configText, w.configErr = kube.configMapValue(ctx, w.namespace, volume.ConfigMap.Name, file)
	}
}

func (k *Kube) configMapValue(ctx context.Context, namespace, name, key string) (string, error) {
	configMap, err := k.CoreV1().ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	text, found := configMap.Data[key]
	if !found {
		return "", fmt.Errorf("ConfigMap %s/%s has no key %s", namespace, name, key)
	}
	return text, nil
}
