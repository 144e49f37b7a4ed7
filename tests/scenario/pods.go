package scenario

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// RunPod runs the pod "on-NODE" with the first address of a range, and returns what lets it finish.
func (e *Env) RunPod(m harness.Machine, cidr string) (finish func()) {
	e.Helper()
	pods := e.Kube.CoreV1().Pods(metav1.NamespaceDefault)
	pod, err := pods.Create(e.Context(), &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "on-" + m.Name},
		Spec:       v1.PodSpec{NodeName: m.Name, Containers: []v1.Container{{Name: "main", Image: "none"}}},
	}, metav1.CreateOptions{})
	require.NoError(e, err)
	address := netip.MustParsePrefix(cidr).Addr().Next().String()
	setPhase := func(phase v1.PodPhase) {
		pod.Status = v1.PodStatus{Phase: phase, PodIP: address, PodIPs: []v1.PodIP{{IP: address}}}
		pod, err = pods.UpdateStatus(e.Context(), pod, metav1.UpdateOptions{})
		require.NoError(e, err)
	}
	setPhase(v1.PodRunning)
	return func() { setPhase(v1.PodSucceeded) }
}

// RegisterAgain replaces a machine's Node by one with another pod CIDR, as when it is deleted and its kubelet restarts.
func (e *Env) RegisterAgain(m harness.Machine, cidr string) harness.Machine {
	e.Helper()
	e.Delete(m)
	m.CIDRs = []string{cidr}
	e.Register(m)
	return m
}

// pods are working routes that are no longer assigned to their Node. Its pods decide about them.
var pods = []Scenario{
	{"a route stays for a pod whose Node has registered again, and goes after it", func(e *Env) {
		old := e.Running("RemovalDelay = 20s")[0]
		finish := e.RunPod(old, old.CIDRs[0])
		e.Routed(e.RegisterAgain(old, "100.96.9.0/24"))
		e.Event(plan.RemovalPaused, old.Name, "default/on-"+old.Name)
		time.Sleep(time.Minute)
		e.Kill()
		e.Start("RemovalDelay = 20s")
		time.Sleep(2 * time.Minute)
		e.NeverCut(old)
		finish()
		e.Gone(time.Minute+e.Period, old)
	}},
	{"a new Node that is given a range in use waits for the pod", func(e *Env) {
		old := e.Running()
		e.Settle()
		// The new range is the old one, a part of it, and one around it.
		for i, given := range []string{"100.96.0.0/24", "100.96.1.0/25", "100.96.2.0/23"} {
			finish := e.RunPod(old[i], old[i].CIDRs[0])
			e.Routed(e.RegisterAgain(old[i], fmt.Sprintf("100.97.%d.0/24", i)))
			heir := e.Join(fmt.Sprint("heir-", i), ec2sim.SubnetA, given)
			e.Says(time.Second, heir, Joining, "default/on-"+old[i].Name)
			e.Settle()
			e.NeverReady(heir)
			e.NeverCut(old[i])
			finish()
			time.Sleep(time.Minute)
			e.Routed(heir)
		}
	}},
	{"a first install replaces no working route that a pod uses", func(e *Env) {
		machines := e.LaunchMany(0, 3)
		var used []harness.Machine
		for i, m := range machines {
			m.CIDRs = machines[(i+1)%3].CIDRs
			e.PutRoutes(m)
			e.RunPod(m, m.CIDRs[0])
			used = append(used, m)
		}
		e.Register(machines...)
		e.Start("RemovalDelay = 0")
		e.Event(plan.RemovalPaused, machines[0].Name)
		e.Settle()
		e.NeverCut(used...)
	}},
	{"a range that no pod uses goes to a new Node in seconds, whatever else has changed", func(e *Env) {
		old := e.Populate(5)
		e.Start()
		e.Routed(old...)
		for i, m := range old[:4] {
			e.Routed(e.RegisterAgain(m, fmt.Sprintf("100.97.%d.0/24", i)))
		}
		e.RunPod(old[1], old[1].CIDRs[0])
		e.Kill()
		e.Start()
		e.Settle()
		heir := e.Join("heir", ec2sim.SubnetA, old[0].CIDRs...)
		e.InTables(3*time.Second, heir)
		e.Routed(heir)
		e.NeverCut(old[1:]...)
	}},
}
