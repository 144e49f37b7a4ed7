package podcidr

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// coreTimeout is for one request for pods or Nodes.
const coreTimeout = 15 * time.Second

// PodLister asks the API server for the pods of one Node. A role that may not
// list pods is an answer, and not an error.
type PodLister func(ctx context.Context, node string) (plan.NodePods, error)

// NewPodLister returns a PodLister that keeps nothing of a pod but its name and addresses.
func NewPodLister(client corev1.PodsGetter) PodLister {
	return func(ctx context.Context, node string) (plan.NodePods, error) {
		ctx, cancel := context.WithTimeout(ctx, coreTimeout)
		defer cancel()
		list, err := client.Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()})
		if apierrors.IsForbidden(err) {
			return plan.NodePods{Forbidden: true}, nil
		} else if err != nil {
			return plan.NodePods{}, fmt.Errorf("listing the pods of Node %s: %w", node, err)
		}
		var pods []plan.Pod
		for i := range list.Items {
			if pod := PlanPod(&list.Items[i]); len(pod.Addresses) > 0 && list.Items[i].Spec.NodeName == node {
				pods = append(pods, pod)
			}
		}
		slices.SortFunc(pods, func(a, b plan.Pod) int { return cmp.Compare(a.Name, b.Name) })
		return plan.NodePods{Pods: pods}, nil
	}
}

// PlanPod returns a pod with the addresses that need a route. It has none if it has finished, or is on its Node's network.
func PlanPod(pod *v1.Pod) plan.Pod {
	out := plan.Pod{Name: pod.Namespace + "/" + pod.Name}
	if pod.Spec.HostNetwork || pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed {
		return out
	}
	out.Addresses = PodAddresses(pod)
	return out
}

// PodAddresses returns a pod's addresses, whatever its phase or network.
func PodAddresses(pod *v1.Pod) (addresses []netip.Addr) {
	for _, ip := range pod.Status.PodIPs {
		if address, err := netip.ParseAddr(ip.IP); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
