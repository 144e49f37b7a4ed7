package podroutes

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

const defaultLease = "cloud-controller-manager"

// workload is a cloud-controller-manager as its manifest describes it.
type workload struct {
	name, namespace string
	ready           bool
	pod             *v1.PodSpec
	container       *v1.Container

	clusterCIDR, cloudConfig string
	routes, elects           bool
	lease, leaseNamespace    string
}

// findWorkload returns the workload that keeps routes, else any other
// cloud-controller-manager, else nil. The error says why it may have missed one.
func findWorkload(ctx context.Context, kube kubernetes.Interface, namespace string) (*workload, error) {
	var fallback *workload
	var failure error
	for _, namespace := range []string{cmp.Or(namespace, metav1.NamespaceSystem), metav1.NamespaceAll} {
		found, err := listWorkloads(ctx, kube, namespace)
		if namespace != metav1.NamespaceAll {
			failure = err
		}
		for _, w := range found {
			if w.routes {
				return w, nil
			}
			fallback = cmp.Or(fallback, w)
		}
	}
	return fallback, failure
}

func listWorkloads(ctx context.Context, kube kubernetes.Interface, namespace string) ([]*workload, error) {
	var found []*workload
	add := func(kind string, meta metav1.ObjectMeta, pod *v1.PodSpec, ready bool) {
		for i := range pod.Containers {
			w := &workload{name: kind + " " + meta.Namespace + "/" + meta.Name, namespace: meta.Namespace, ready: ready, pod: pod, container: &pod.Containers[i]}
			if w.parse() {
				found = append(found, w)
			}
		}
	}

	deployments, err := kube.AppsV1().Deployments(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, d := range deployments.Items {
		add("Deployment", d.ObjectMeta, &d.Spec.Template.Spec, d.Status.ReadyReplicas > 0)
	}
	daemonSets, err := kube.AppsV1().DaemonSets(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return found, err
	}
	for _, d := range daemonSets.Items {
		add("DaemonSet", d.ObjectMeta, &d.Spec.Template.Spec, d.Status.NumberReady > 0)
	}
	if namespace == metav1.NamespaceAll || len(found) > 0 {
		return found, nil
	}
	pods, err := kube.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, p := range pods.Items {
		add("Pod", p.ObjectMeta, &p.Spec, p.Status.Phase == v1.PodRunning)
	}
	return found, nil
}

// parse reads the container's flags, and reports whether it is a cloud-controller-manager.
func (w *workload) parse() bool {
	c := w.container
	identity := c.Name + " " + path.Base(c.Image) + " " + cmp.Or(c.Command...)
	if !strings.Contains(identity, "cloud-controller-manager") && !strings.Contains(identity, "multiroute") {
		return false
	}

	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)
	provider := flags.String("cloud-provider", "aws", "")
	controllers := flags.StringSlice("controllers", []string{"*"}, "")
	flags.StringVar(&w.clusterCIDR, "cluster-cidr", "", "")
	flags.StringVar(&w.cloudConfig, "cloud-config", "", "")
	flags.BoolVar(&w.routes, "configure-cloud-routes", true, "")
	flags.BoolVar(&w.elects, "leader-elect", true, "")
	flags.StringVar(&w.lease, "leader-elect-resource-name", defaultLease, "")
	flags.StringVar(&w.leaseNamespace, "leader-elect-resource-namespace", metav1.NamespaceSystem, "")

	args := slices.Concat(c.Command, c.Args)
	for _, env := range c.Env {
		for i := range args {
			args[i] = strings.ReplaceAll(args[i], "$("+env.Name+")", env.Value)
		}
	}
	if flags.Parse(args) != nil {
		return false
	}
	has := func(names ...string) bool {
		return slices.ContainsFunc(*controllers, func(c string) bool { return slices.Contains(names, c) })
	}
	w.routes = w.routes && has("*", "route", "node-route-controller") && !has("-route", "-node-route-controller")
	return *provider == "" || strings.HasPrefix(*provider, "aws")
}

// readCloudConfig returns the text of the workload's cloud config, and its ConfigMap's name.
func (w *workload) readCloudConfig(ctx context.Context, kube kubernetes.Interface) (text, source string, err error) {
	var mount v1.VolumeMount
	var file string
	for _, m := range w.container.VolumeMounts {
		rest, under := strings.CutPrefix(path.Clean(w.cloudConfig)+"/", strings.TrimSuffix(m.MountPath, "/")+"/")
		if under && len(m.MountPath) > len(mount.MountPath) {
			mount, file = m, path.Join(m.SubPath, rest)
		}
	}
	i := slices.IndexFunc(w.pod.Volumes, func(v v1.Volume) bool { return v.Name == mount.Name && v.ConfigMap != nil })
	if i < 0 {
		return "", "", fmt.Errorf("%s is not in a ConfigMap", w.cloudConfig)
	}

	volume := w.pod.Volumes[i].ConfigMap
	if item := slices.IndexFunc(volume.Items, func(item v1.KeyToPath) bool { return item.Path == file }); item >= 0 {
		file = volume.Items[item].Key
	}
	configMap, err := kube.CoreV1().ConfigMaps(w.namespace).Get(ctx, volume.Name, metav1.GetOptions{})
	if err != nil {
		return "", "", err
	}
	source = "ConfigMap " + w.namespace + "/" + volume.Name
	text, ok := configMap.Data[file]
	if !ok {
		return "", "", fmt.Errorf("%s has no key %s", source, file)
	}
	return text, source, nil
}
