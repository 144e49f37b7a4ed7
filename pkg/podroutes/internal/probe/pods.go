package probe

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
)

const (
	// program is the plugin's path in the image.
	program = "/bin/kubectl-podroutes"
	// name is that of the container, and the value of the label that all of the probe's pods have.
	name                = "podroutes-probe"
	nameLabel, runLabel = "app.kubernetes.io/name", "app.kubernetes.io/instance"

	parallelRequests = 16
	pollInterval     = 250 * time.Millisecond
)

// pod is one of the probe's pods, and what has become of it.
type pod struct {
	name        string
	node        Node
	task        task
	hostNetwork bool
	// peers has the Node of each of the task's peers.
	peers []Node

	// done is set while a server runs, and once a client has reported.
	done      bool
	addresses []netip.Addr
	results   results
	// failure says why the pod is of no use.
	failure string
}

func (r *run) labels() map[string]string {
	// A mesh's proxy, whether a sidecar or Istio's ambient one, would carry the packets or answer them itself.
	return map[string]string{nameLabel: name, runLabel: r.id, "sidecar.istio.io/inject": "false", "istio.io/dataplane-mode": "none"}
}

func (r *run) selector() string { return runLabel + "=" + r.id }

// manifest meets the Pod Security level "restricted", unless the pod is on the host's network.
func (r *run) manifest(p *pod, resources v1.ResourceRequirements) *v1.Pod {
	taskJSON, _ := json.Marshal(p.task) // It has nothing that JSON cannot express.
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: p.name, Labels: r.labels(), Annotations: map[string]string{"linkerd.io/inject": "disabled"}},
		Spec: v1.PodSpec{
			NodeName:                      p.node.Name,
			Tolerations:                   []v1.Toleration{{Operator: v1.TolerationOpExists}},
			HostNetwork:                   p.hostNetwork,
			RestartPolicy:                 v1.RestartPolicyNever,
			ActiveDeadlineSeconds:         new(r.lifeSeconds()),
			TerminationGracePeriodSeconds: new(int64(0)),
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			ImagePullSecrets:              r.PullSecrets,
			SecurityContext: &v1.PodSecurityContext{
				RunAsNonRoot: new(true), RunAsUser: new(int64(65532)), SeccompProfile: &v1.SeccompProfile{Type: v1.SeccompProfileTypeRuntimeDefault},
			},
			Containers: []v1.Container{{
				Name: name, Image: r.Image, ImagePullPolicy: v1.PullIfNotPresent,
				Command:                  []string{program, AgentCommand, string(taskJSON)},
				TerminationMessagePolicy: v1.TerminationMessageFallbackToLogsOnError,
				Resources:                resources,
				SecurityContext: &v1.SecurityContext{
					AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true), Capabilities: &v1.Capabilities{Drop: []v1.Capability{"ALL"}},
				},
			}},
		},
	}
}

var limitRangeRefusal = regexp.MustCompile(`per (Container|Pod) is`)

// create tries the pod with different resources, in case the namespace's LimitRange refuses some.
func (r *run) create(ctx context.Context, p *pod) (err error) {
	amounts := func(cpu, memory string) v1.ResourceList {
		return v1.ResourceList{v1.ResourceCPU: resource.MustParse(cpu), v1.ResourceMemory: resource.MustParse(memory)}
	}
	for _, resources := range []v1.ResourceRequirements{
		{Requests: amounts("0", "0"), Limits: amounts("500m", "128Mi")}, // A quota may demand these, and they fit on a busy Node.
		{Limits: amounts("100m", "128Mi")},                              // The requests then equal the limits, which meets any ratio.
		{},                                                              // The LimitRange fills in its defaults.
	} {
		if _, err = r.client.Create(ctx, r.manifest(p, resources), metav1.CreateOptions{}); err == nil || !limitRangeRefusal.MatchString(err.Error()) {
			break
		}
	}
	return err
}

// lifeSeconds is how long a pod lasts if the plugin is killed.
func (r *run) lifeSeconds() int64 { return int64(r.Timeout.Seconds()) + 15 }

// start creates pods, and waits until each is done or has failed. Those that are neither at the deadline have failed.
func (r *run) start(ctx context.Context, pods []*pod, deadline time.Time, doing string) error {
	for _, p := range pods {
		p.name, r.pods = fmt.Sprintf("%s-%s-%d", name, r.id, len(r.pods)), append(r.pods, p)
	}
	workqueue.ParallelizeUntil(ctx, parallelRequests, len(pods), func(i int) {
		// A request that Ctrl-C cut short could still create its pod, after the clean-up.
		if err := r.create(context.WithoutCancel(ctx), pods[i]); err != nil {
			pods[i].failure = "the pod was refused: " + strings.ReplaceAll(err.Error(), pods[i].name, name)
		}
	})
	for {
		listErr := r.readPods(ctx)
		waiting := slices.DeleteFunc(slices.Clone(pods), func(p *pod) bool { return p.done || p.failure != "" })
		r.Progress(fmt.Sprintf("%s: %d of %d pods", doing, len(pods)-len(waiting), len(pods)))
		if len(waiting) == 0 || time.Now().After(deadline) {
			r.giveUp(ctx, waiting)
			return listErr
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		// A long list is asked for less often.
		case <-time.After(pollInterval + time.Duration(len(r.pods))*2*time.Millisecond):
		}
	}
}

// readPods looks at the servers too while it waits for the clients, since one that has ended says nothing about the network.
func (r *run) readPods(ctx context.Context) error {
	list, err := r.client.List(ctx, metav1.ListOptions{LabelSelector: r.selector()})
	if err != nil {
		return fmt.Errorf("cannot list the probe's pods: %w", err)
	}
	listed := map[string]*v1.Pod{}
	for i := range list.Items {
		listed[list.Items[i].Name] = &list.Items[i]
	}
	for _, p := range r.pods {
		reported := p.done && p.task.ServeSeconds == 0
		if p.failure == "" && !reported {
			p.done, p.failure = p.read(listed[p.name], r.Image)
		}
	}
	return nil
}

// read takes in a pod's status.
func (p *pod) read(object *v1.Pod, image string) (done bool, failure string) {
	if object == nil || object.DeletionTimestamp != nil {
		return false, "something deleted the pod"
	}
	p.addresses = podcidr.PodAddresses(object)
	var state v1.ContainerState
	if i := slices.IndexFunc(object.Status.ContainerStatuses, func(s v1.ContainerStatus) bool { return s.Name == name }); i >= 0 {
		state = object.Status.ContainerStatuses[i].State
	}
	server, ended, waiting := p.task.ServeSeconds > 0, state.Terminated, cmp.Or(state.Waiting, &v1.ContainerStateWaiting{})
	switch {
	case object.Status.Phase == v1.PodFailed && object.Status.Reason != "":
		return false, fmt.Sprintf("the kubelet rejected or ended the pod (%s): %s", object.Status.Reason, object.Status.Message)
	case strings.Contains(waiting.Reason, "Image"):
		return false, fmt.Sprintf("the image %s cannot be pulled; set --image to a copy that the Nodes can pull (%s)", image, cmp.Or(waiting.Message, waiting.Reason))
	case strings.Contains(waiting.Message, program), ended != nil && strings.Contains(ended.Message, program):
		return false, fmt.Sprintf("the image %s cannot run %s; set --image to Multiroute's image", image, program)
	case strings.HasSuffix(waiting.Reason, "Error"):
		return false, fmt.Sprintf("the pod cannot start (%s): %s", waiting.Reason, waiting.Message)
	case ended == nil:
		return server && state.Running != nil && len(p.addresses) > 0, ""
	case server || ended.ExitCode != 0:
		return false, fmt.Sprintf("the pod ended with code %d (%s): %s", ended.ExitCode, ended.Reason, ended.Message)
	case json.Unmarshal([]byte(ended.Message), &p.results) != nil || len(p.results.Peers) != len(p.peers):
		return false, fmt.Sprintf("the pod's results cannot be read; use the plugin of the same release as the image %s", image)
	}
	return true, ""
}

// giveUp fails the pods that are late. A pod that cannot get its network says why only in an event.
func (r *run) giveUp(ctx context.Context, late []*pod) {
	if len(late) == 0 {
		return
	}
	warnings := map[string]string{}
	if events, err := r.kube.CoreV1().Events(r.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning"}); err == nil {
		for _, event := range events.Items {
			warnings[event.InvolvedObject.Name] = ". Its last warning was: " + event.Message
		}
	}
	for _, p := range late {
		p.failure = "the pod did not start or finish in time, so the Node may have just gone down, or needs a longer --timeout" + warnings[p.name]
	}
}

// cleanUp deletes the pods at once, without waiting for their kubelets, one of which may be down.
func (r *run) cleanUp(ctx context.Context) error {
	r.Progress("Deleting the pods")
	failures := make([]error, len(r.pods))
	workqueue.ParallelizeUntil(ctx, parallelRequests, len(r.pods), func(i int) {
		if err := r.client.Delete(ctx, r.pods[i].name, *metav1.NewDeleteOptions(0)); !apierrors.IsNotFound(err) {
			failures[i] = err
		}
	})
	if err := cmp.Or(failures...); err != nil {
		return fmt.Errorf("cannot delete the probe's pods, which have the label %s in namespace %s, and will end by themselves: %w", r.selector(), r.Namespace, err)
	}
	return nil
}
