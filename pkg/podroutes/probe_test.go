package podroutes

import (
	"encoding/json"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	k8stesting "k8s.io/client-go/testing"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// probeRig plays the kubelets: a pod has its final status as soon as it is created. tests/cluster has real ones.
type probeRig struct {
	*rig
	created []*v1.Pod
	// outcome returns a client's result for one peer, in JSON.
	outcome func(from, to string, onHost bool) string
	// admit may change a new pod's status, or refuse the pod.
	admit      func(*v1.Pod) error
	deniedVerb string
	// dns is every client's result for DNS.
	dns string
}

func newProbeRig(t *testing.T, nodes int) *probeRig {
	r := &probeRig{rig: newRig(t, nodes), dns: "ok", outcome: func(string, string, bool) string { return "{}" }, admit: func(*v1.Pod) error { return nil }}
	objects := controller("ccm", "")
	spec := &objects[0].(*appsv1.DaemonSet).Spec.Template.Spec
	spec.Containers[0].Image, spec.ImagePullSecrets = "example.com/multiroute:v1", []v1.LocalObjectReference{{Name: "registry"}}
	r.add(append(objects, &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "kube-dns", Labels: map[string]string{"k8s-app": "kube-dns"}},
		Spec:       v1.ServiceSpec{ClusterIP: "100.64.0.10", Ports: []v1.ServicePort{{Port: 53}}},
	})...)
	nodeAt, addressOf := map[string]string{}, map[string]string{}
	for _, m := range r.nodes {
		address := netip.MustParsePrefix(m.CIDRs[0]).Addr().Next().String()
		nodeAt[address], addressOf[m.Name] = m.Name, address
		r.changeNode(m.Name, func(node *v1.Node) {
			node.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: r.sim.World().Instance(m.Instance).Primary().Address}}
		})
	}

	r.kube.PrependReactor("create", "selfsubjectaccessreviews", func(action k8stesting.Action) (bool, runtime.Object, error) {
		review := action.(k8stesting.CreateAction).GetObject().(*authorizationv1.SelfSubjectAccessReview)
		review.Status.Allowed = review.Spec.ResourceAttributes.Verb != r.deniedVerb
		return true, review, nil
	})
	r.kube.PrependReactor("create", "pods", func(action k8stesting.Action) (bool, runtime.Object, error) {
		pod := action.(k8stesting.CreateAction).GetObject().(*v1.Pod)
		var task struct {
			ServeSeconds int
			Peers        []string
			DNS          string
		}
		require.NoError(t, json.Unmarshal([]byte(pod.Spec.Containers[0].Command[2]), &task))
		state := v1.ContainerState{Running: &v1.ContainerStateRunning{}}
		if task.ServeSeconds == 0 {
			var outcomes []string
			for _, peer := range task.Peers {
				outcomes = append(outcomes, r.outcome(pod.Spec.NodeName, nodeAt[peer], pod.Spec.HostNetwork))
			}
			results := `{"peers": [` + strings.Join(outcomes, ",") + `]`
			if task.DNS != "" {
				results += `, "dns": "` + r.dns + `"`
			}
			state = v1.ContainerState{Terminated: &v1.ContainerStateTerminated{Message: results + "}"}}
		}
		pod.Namespace = action.GetNamespace()
		pod.Status.PodIPs = []v1.PodIP{{IP: addressOf[pod.Spec.NodeName]}}
		pod.Status.ContainerStatuses = []v1.ContainerStatus{{Name: pod.Spec.Containers[0].Name, State: state}}
		if err := r.admit(pod); err != nil {
			return true, nil, err
		}
		r.created = append(r.created, pod)
		return true, pod, r.kube.Tracker().Add(pod)
	})
	return r
}

// probe runs the command, which has to leave no pod behind.
func (r *probeRig) probe(args ...string) output {
	r.Helper()
	out := r.run(append([]string{"probe"}, args...)...)
	pods, err := r.kube.CoreV1().Pods("").List(r.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=podroutes-probe"})
	require.NoError(r, err)
	require.Empty(r, pods.Items)
	return out
}

// cut makes every connection between two Nodes fail, in both directions.
func (r *probeRig) cut(between func(a, b string) bool) {
	r.outcome = func(from, to string, _ bool) string {
		if between(from, to) || between(to, from) {
			return `{"t": "no answer", "u": "no answer"}`
		}
		return "{}"
	}
}

func TestProbeGolden(t *testing.T) {
	damaged := func(r *probeRig) {
		r.sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).Remove("100.96.0.0/24") })
		r.outcome = func(from, to string, onHost bool) string {
			switch {
			case from == "node-2" || to == "node-2":
				return `{"m": 9001, "l": 1500}`
			case from == "node-0" && to == "node-1" && !onHost, from == "node-1" && to == "node-0":
				return `{"t": "no answer", "u": "no answer"}`
			}
			return "{}"
		}
	}
	for _, test := range []struct {
		file, command string
		nodes         int
		change        func(*probeRig)
		code          int
	}{
		{"probe-help.txt", "--help", 2, func(*probeRig) {}, 0},
		{"probe.txt", "", 3, func(*probeRig) {}, 0},
		{"probe-failures.txt", "", 3, damaged, 1},
		{"probe.yaml", "-o yaml", 2, damaged, 1},
		{"probe-wide.txt", "--all", 20, func(r *probeRig) { r.cut(func(a, _ string) bool { return a == "node-7" }) }, 1},
		{"probe-zones.txt", "--all", 60, func(r *probeRig) { r.cut(func(a, _ string) bool { return a == "node-7" }) }, 1},
	} {
		t.Run(test.file, func(t *testing.T) {
			r := newProbeRig(t, test.nodes)
			test.change(r)
			out := r.probe(strings.Fields(test.command)...)
			require.Equal(t, test.code, out.code, out.both)
			text := out.stdout
			if strings.HasSuffix(test.file, ".txt") {
				out.expect(test.code)
				text = strings.TrimSpace("$ kubectl podroutes probe "+test.command) + "\n" + text
			}
			equalsFile(t, "testdata/"+test.file, text)
		})
	}
}

func TestProbeChoosesNodesAndWherePodsRun(t *testing.T) {
	r := newProbeRig(t, 12)
	r.probe().expect(0, "passed on 6 Nodes")
	for _, pod := range r.created {
		require.Equal(t, "ccm", pod.Namespace)
		require.Equal(t, "example.com/multiroute:v1", pod.Spec.Containers[0].Image)
		require.Equal(t, []v1.LocalObjectReference{{Name: "registry"}}, pod.Spec.ImagePullSecrets)
		require.Equal(t, "none", pod.Labels["istio.io/dataplane-mode"])
		require.False(t, *pod.Spec.AutomountServiceAccountToken)
	}

	r.created = nil
	r.probe("node/node-4", "node-11", "-n", "mine", "--image", "mirror/multiroute:v2").expect(0, "passed on 2 Nodes", "node-11")
	require.Len(t, r.created, 6)
	require.Equal(t, "mine", r.created[0].Namespace)
	require.Equal(t, "mirror/multiroute:v2", r.created[0].Spec.Containers[0].Image)
	require.Empty(t, r.created[0].Spec.ImagePullSecrets, "the controller's are in another namespace")

	r.sim.Update(func(w *ec2sim.World) {
		eni := w.Instance(r.nodes[9].Instance).Primary()
		eni.Groups = nil
	})
	r.probe().expect(0, "passed on 7 Nodes", "node-9")
	r.probe("--max-nodes=3").expect(0, "passed on 3 Nodes", "no Node of 1 of the classes")

	r.changeNode("node-1", func(node *v1.Node) {
		node.Status.Allocatable = v1.ResourceList{v1.ResourcePods: resource.MustParse("3")}
	})
	r.add(pod("default", "web", "node-1", "100.96.1.9"))
	r.probe().expect(0, "passed on 7 Nodes", "node-4", "SKIPPED Node node-1: it is too close to its limit of pods")
}

func TestProbeLeavesOutNodesThatCannotRunIt(t *testing.T) {
	for why, change := range map[string]func(*v1.Node){
		"it runs windows": func(node *v1.Node) { node.Labels = map[string]string{v1.LabelOSStable: "windows"} },
		"it is Fargate's": func(node *v1.Node) { node.Labels = map[string]string{"eks.amazonaws.com/compute-type": "fargate"} },
		"it is down":      func(node *v1.Node) { node.Status.Conditions[0].Status = v1.ConditionUnknown },
	} {
		r := newProbeRig(t, 3)
		r.changeNode("node-1", change)
		r.probe().expect(0, "SKIPPED Node node-1: "+why, "passed on 2 Nodes")
		r.probe("node-0", "node-1", "node-2").expect(2, "NOT RUN Node node-1: "+why, "incomplete")
		r.probe("node-0", "node-1").expect(2, "needs two Nodes", "node-1: "+why)
	}

	r := newProbeRig(t, 3)
	r.changeNode("node-1", hold)
	r.probe().expect(0, "Node node-1: it still waits for its routes")
	r.probe("node-0", "node-1").expect(0, "passed on 2 Nodes")

	r = newProbeRig(t, 1)
	r.probe().expect(2, "needs two Nodes to send packets between, or one and --to, and has 1")
	r.probe("--to=example.com:443").expect(0, "2 of 2 checks passed on 1 Node: DNS, way out")
}

func TestAPodThatCannotRunIsNoFailureOfTheNetwork(t *testing.T) {
	inState := func(state v1.ContainerState) v1.PodStatus {
		return v1.PodStatus{ContainerStatuses: []v1.ContainerStatus{{Name: "podroutes-probe", State: state}}}
	}
	waiting := func(reason, message string) v1.PodStatus {
		return inState(v1.ContainerState{Waiting: &v1.ContainerStateWaiting{Reason: reason, Message: message}})
	}
	ended := func(reason, message string) v1.PodStatus {
		return inState(v1.ContainerState{Terminated: &v1.ContainerStateTerminated{ExitCode: 2, Reason: reason, Message: message}})
	}
	for _, test := range []struct {
		want    string
		refusal error
		status  v1.PodStatus
		warning string
	}{
		{want: "was refused: pods is forbidden: exceeded quota", refusal: apierrors.NewForbidden(v1.Resource("pods"), "", errors.New("exceeded quota"))},
		{want: "cannot be pulled", status: waiting("ErrImagePull", "401")},
		{want: "cannot start", status: waiting("CreateContainerError", "disk full")},
		{want: "set --image to Multiroute's", status: ended("StartError", `exec: "/bin/kubectl-podroutes": no such file or directory`)},
		{want: "code 2 (OOMKilled)", status: ended("OOMKilled", "")},
		{want: "rejected or ended the pod (OutOfpods)", status: v1.PodStatus{Phase: v1.PodFailed, Reason: "OutOfpods"}},
		{want: "may have just gone down"},
		{want: "Its last warning was: no IP addresses available", status: waiting("ContainerCreating", ""), warning: "no IP addresses available"},
	} {
		for _, role := range []string{"serveSeconds", "peers"} {
			t.Run(test.want+" "+role, func(t *testing.T) {
				r := newProbeRig(t, 3)
				r.cut(func(a, _ string) bool { return a == "node-1" })
				r.admit = func(pod *v1.Pod) error {
					if pod.Spec.NodeName != "node-1" || !strings.Contains(pod.Spec.Containers[0].Command[2], role) {
						return nil
					}
					pod.Status = test.status
					if test.warning != "" {
						r.add(&v1.Event{ObjectMeta: pod.ObjectMeta, InvolvedObject: v1.ObjectReference{Name: pod.Name}, Type: "Warning", Message: test.warning})
					}
					return test.refusal
				}
				r.probe("--timeout=200ms").expect(2, "NOT RUN Node node-1: ", test.want, "12 of 12 checks passed on 2 Nodes", "could not run on 1 Node")
			})
		}
	}
}

func TestProbeSaysWhatIsInItsWay(t *testing.T) {
	r := newProbeRig(t, 3)
	r.add(&networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "ccm", Name: "all"}}, &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ccm", Name: "web"},
		Spec:       networkingv1.NetworkPolicySpec{PodSelector: metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}},
	})
	require.NotContains(t, r.probe().expect(0, "NetworkPolicy ccm/all selects the probe's pods").both, "ccm/web")
	r.forbid("list", "networkpolicies")
	r.probe().expect(0, "Whether a NetworkPolicy selects the probe's pods is not known")

	r.deny(func(ec2sim.Call) bool { return true })
	r.cut(func(a, _ string) bool { return a == "node-1" })
	r.probe().expect(1, "The VPC cannot be read", "to and from Node node-1", "The VPC was not examined")

	r.created, r.deniedVerb = nil, "delete"
	r.probe().expect(2, "permissions on pods in namespace ccm: delete")
	require.Empty(t, r.created)
	r.deniedVerb = ""
	r.forbid("delete", "pods")
	r.run("probe").expect(2, "checks passed", "cannot delete the probe's pods, which have the label app.kubernetes.io/instance=")

	r = newProbeRig(t, 3)
	r.forbid("list", "daemonsets")
	r.probe().expect(2, "found no controller", "daemonsets.apps is forbidden", "set --image")
}

// tests/cluster has a DNS pod that a missing route cuts off.
func TestProbeOfDNS(t *testing.T) {
	r := newProbeRig(t, 2)
	r.dns = "20 of 20 lookups got no answer"
	r.probe().expect(1, "NoDNS: Service kube-system/kube-dns does not resolve kubernetes.default", r.dns, "no pod of the Service was found")
	r.dns = ""
	r.probe().expect(0, "SKIPPED Nodes node-0, node-1: DNS is not checked: the image")
	require.NoError(t, r.kube.CoreV1().Services("kube-system").Delete(t.Context(), "kube-dns", metav1.DeleteOptions{}))
	r.probe().expect(0, "SKIPPED Nodes node-0, node-1: DNS is not checked: kube-system has no DNS Service")
}

func TestProbeNamesBlockPublicAccess(t *testing.T) {
	r := newProbeRig(t, 2)
	r.admit = func(pod *v1.Pod) error {
		if ended := pod.Status.ContainerStatuses[0].State.Terminated; ended != nil {
			ended.Message = `{"toFailure": "no answer", ` + ended.Message[1:]
		}
		return nil
	}
	// The Nodes are behind NAT gateways, which block-ingress lets out.
	for mode, notes := range map[string]int{"off": 0, "block-ingress": 0, "block-bidirectional": 1} {
		r.sim.Update(func(w *ec2sim.World) {
			w.Subnet(ec2sim.PublicSubnet).BlockPublicAccess, w.Subnet(ec2sim.SubnetA).BlockPublicAccess = mode, mode
		})
		require.Equal(t, notes, strings.Count(r.probe("--to=example.com:443").expect(1, "NoWayOut").both, "Block Public Access"), mode)
	}
}

func TestProbeRefusesBadArguments(t *testing.T) {
	r := newProbeRig(t, 3)
	for args, want := range map[string]string{
		"--all node-1": "only one of", "--all --max-nodes=5": "only one of", "--max-nodes=1": "at least 2", "--port=80": "do not run as root",
		"--timeout=-1s": "must be positive", "node-0 node-9": `cannot find Node "node-9"`,
		"--to=example.com": "HOST:PORT", "--to=https://example.com": "HOST:PORT", "--to=example.com:0": "HOST:PORT", "--to=:443": "HOST:PORT",
		"--to=$(HOME):443": "HOST:PORT", "--to=2001:db8::1:443": "HOST:PORT",
	} {
		r.probe(strings.Fields(args)...).expect(2, want)
	}
	require.Empty(t, r.created)
	require.Contains(t, strings.Fields(r.run("__complete", "probe", "node-").stdout), "node-2")
}
