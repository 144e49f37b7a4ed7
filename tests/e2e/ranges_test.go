package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/cni"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// give writes a CNI's objects for a machine's Node, and returns the machine with those ranges.
func give(l *scenario.Live, api cni.API, m harness.Machine, cidrs ...string) harness.Machine {
	objects := []cni.Object{cni.CiliumNode(m.Name, l.Node(m).UID, cidrs...)}
	if api != cni.Cilium {
		objects = nil
		for _, cidr := range cidrs {
			objects = append(objects, api.Claim(m.Name, cidr, m.Name)...)
		}
	}
	require.NoError(l, cni.Put(l.Context(), dynamic.NewForConfigOrDie(l.Cluster.REST), objects...))
	m.CIDRs = cidrs
	return m
}

func TestACNIsRangesAreRoutedWithNoSetting(t *testing.T) {
	t.Parallel()
	for source, api := range map[string]cni.API{"cilium": cni.Cilium, "calico": cni.CalicoV1} {
		t.Run(source, func(t *testing.T) {
			l := scenario.NewLive(t)
			client := dynamic.NewForConfigOrDie(l.Cluster.REST)
			require.NoError(t, api.Install(t.Context(), client))
			for i := 0; api == cni.Cilium && i < 30; i++ { // These fill the first page of a list.
				require.NoError(t, cni.Put(t.Context(), client, cni.CiliumNode(fmt.Sprint("gone-", i), "")))
			}
			nodes := l.Populate(2)
			a, b := give(l, api, nodes[0], "100.100.0.0/26"), give(l, api, nodes[1], "100.100.1.0/26")
			pod, err := l.Kube.CoreV1().Pods("default").Create(t.Context(), &v1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: v1.PodSpec{NodeName: b.Name, Containers: []v1.Container{{Name: "web", Image: "example.com/web"}}},
			}, metav1.CreateOptions{})
			require.NoError(t, err)
			pod.Status.Phase, pod.Status.PodIP = v1.PodRunning, "100.100.1.5"
			_, err = l.Kube.CoreV1().Pods("default").UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
			require.NoError(t, err)

			process := l.Spawn(harness.CCM, l.Args("--controllers=route"))
			l.Routed(a, b)
			l.NeverRouted(nodes...)
			l.Logged(process, `source="`+source+`" evidence="pod default/web`)

			// The watch brings a new range. Calico first migrates, which copies its objects and leaves the old ones behind.
			if api == cni.CalicoV1 {
				api = cni.CalicoV3
				require.NoError(t, api.Install(t.Context(), client))
				give(l, api, b, b.CIDRs...)
			}
			l.Routed(give(l, api, a, a.CIDRs[0], "100.100.2.0/26"), b)
			require.Empty(t, l.Events(plan.ReadFailed))
			if api == cni.Cilium {
				require.NoError(t, api.Uninstall(t.Context(), client))
				l.Event(plan.ReadFailed, "ciliumnodes", "could not find")
			}
			require.Empty(t, l.Sim.Calls(ec2sim.Action("DeleteRoute", "ReplaceRoute")))
		})
	}
}
