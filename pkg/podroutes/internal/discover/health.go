package discover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/multiroute-ccm/multiroute/pkg/internal/paging"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// eventSource is the component that the controller's events come from.
const eventSource = "multiroute"

// readPods reads the addresses of the running pods.
func (s *Session) readPods(ctx context.Context) {
	s.PodsErr = paging.Each(ctx, s.Kube.CoreV1().Pods(metav1.NamespaceAll).List, "status.phase=Running", func(pod *v1.Pod) {
		if !pod.Spec.HostNetwork {
			s.Pods = append(s.Pods, convertPod(pod))
		}
	})
}

// Pod reads one pod, whatever its phase or network, or else finds it in a dump.
func (s *Session) Pod(ctx context.Context, namespace, name string) (snapshot.Pod, error) {
	if s.Kube == nil {
		if i := slices.IndexFunc(s.Pods, func(pod snapshot.Pod) bool { return pod.Name == namespace+"/"+name }); i >= 0 {
			return s.Pods[i], nil
		}
		return snapshot.Pod{}, fmt.Errorf("the dump has no pod %s/%s; it has only running pods that are not on the host's network", namespace, name)
	}
	pod, err := s.Kube.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return snapshot.Pod{}, fmt.Errorf("cannot read pod %s/%s: %w", namespace, name, err)
	}
	return convertPod(pod), nil
}

func convertPod(pod *v1.Pod) snapshot.Pod {
	return snapshot.Pod{Name: pod.Namespace + "/" + pod.Name, Node: pod.Spec.NodeName, Addresses: podcidr.PodAddresses(pod)}
}

// readEvents reads the events in which the controller reports its findings.
func (s *Session) readEvents(ctx context.Context) {
	s.EventsErr = paging.Each(ctx, s.Kube.CoreV1().Events(metav1.NamespaceAll).List, "source="+eventSource, func(event *v1.Event) {
		if subject, isFinding := event.Annotations[plan.SubjectAnnotation]; isFinding {
			s.Events = append(s.Events, snapshot.Event{
				Reason: plan.Reason(event.Reason), Subject: subject, Severity: plan.Severity(event.Annotations[plan.SeverityAnnotation]),
				Ended: event.Type == v1.EventTypeNormal, Message: event.Message, Last: event.LastTimestamp.Time,
			})
		}
	})
}

// ReadLeases reads the leases of the namespaces where a controller would have one.
func (s *Session) ReadLeases(ctx context.Context) {
	c := &s.Controllers
	if s.Kube == nil {
		c.LeasesErr = errors.New("the cluster cannot be reached")
		return
	}
	namespaces := sets.New(metav1.NamespaceSystem)
	for _, w := range c.Workloads {
		if namespace, _, elects := strings.Cut(w.Lease, "/"); elects {
			namespaces.Insert(namespace)
		}
	}
	c.Leases, c.LeasesErr = map[string]snapshot.Lease{}, nil
	for _, namespace := range sets.List(namespaces) {
		c.LeasesErr = errors.Join(c.LeasesErr, paging.Each(ctx, s.Kube.CoordinationV1().Leases(namespace).List, "", func(lease *coordinationv1.Lease) {
			c.Leases[namespace+"/"+lease.Name] = convertLease(lease.Spec)
		}))
	}
}

func convertLease(spec coordinationv1.LeaseSpec) snapshot.Lease {
	const clockSkew = 30 * time.Second
	lease := snapshot.Lease{Acquired: ptr.Deref(spec.AcquireTime, metav1.MicroTime{}).Time, Renewed: ptr.Deref(spec.RenewTime, metav1.MicroTime{}).Time}
	if time.Since(lease.Renewed) < time.Duration(ptr.Deref(spec.LeaseDurationSeconds, 0))*time.Second+clockSkew {
		lease.Holder = ptr.Deref(spec.HolderIdentity, "")
	}
	return lease
}

// readHeartbeats reads when the kubelets last renewed their leases. That matters only
// for a Node whose instance is terminated, so without one it reads nothing.
func (s *Session) readHeartbeats(ctx context.Context) {
	if !slices.ContainsFunc(s.Nodes, func(node plan.Node) bool { return s.Instances[node.Instance].State == plan.Terminated }) {
		return
	}
	s.Heartbeats = map[string]time.Duration{}
	s.HeartbeatsErr = paging.Each(ctx, s.Kube.CoordinationV1().Leases(v1.NamespaceNodeLease).List, "", func(lease *coordinationv1.Lease) {
		s.Heartbeats[lease.Name] = time.Since(convertLease(lease.Spec).Renewed)
	})
}
