package podcidr_test

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/tests/cni"
)

const inOne, inSpec = "100.96.1.5", "100.97.0.5"

var both = []cni.API{cni.Cilium, cni.CalicoV1}

// join adds a Node, with that spec.podCIDR unless it is empty.
func (r *rig) join(name, cidr string) {
	r.nodes = append(r.nodes, plan.Node{Name: name, UID: name, Created: time.Now()})
	if cidr != "" {
		r.nodes[len(r.nodes)-1].PodCIDRs = []netip.Prefix{netip.MustParsePrefix(cidr)}
	}
}

func TestAutoChoosesAtTheStart(t *testing.T) {
	for name, test := range map[string]struct {
		spec, cilium, calico, pod string
		want                      podcidr.Source
		podLists                  int
	}{
		"no objects":              {spec: spec, pod: inSpec, want: podcidr.Node},
		"no spec, Cilium":         {cilium: one, want: podcidr.Cilium},
		"no spec, Calico":         {calico: one, want: podcidr.Calico},
		"a pod uses Cilium's":     {spec: spec, cilium: one, pod: inOne, want: podcidr.Cilium, podLists: 1},
		"no pod yet":              {spec: spec, calico: one, want: podcidr.Node, podLists: 1},
		"leftovers":               {spec: spec, calico: one, pod: inSpec, want: podcidr.Node, podLists: 1},
		"wider than the spec":     {spec: spec, cilium: "100.97.0.0/23", pod: inSpec, want: podcidr.Node, podLists: 1},
		"a copy of the spec":      {spec: spec, cilium: spec, pod: inSpec, want: podcidr.Node},
		"chained":                 {cilium: "10.0.0.0/24", pod: "10.0.0.5", want: podcidr.Node},
		"Cilium's left, no spec":  {cilium: two, calico: one, pod: inOne, want: podcidr.Calico, podLists: 1},
		"chained, beside Calico":  {cilium: "10.0.0.0/24", calico: one, want: podcidr.Calico},
		"both, and no pod at all": {cilium: two, calico: one, want: podcidr.Node, podLists: 2},
	} {
		inVirtualTime(t, both, func(r *rig) {
			r.join("a", test.spec)
			r.pods["a"] = test.pod
			for i, cidr := range []string{test.cilium, test.calico} {
				if cidr != "" {
					r.give(both[i], "a", cidr)
				}
			}
			r.watch(podcidr.Auto)
			require.Equal(r, 2, r.news, "%s: one snapshot before the answers, and one after", name)
			require.Equal(r, test.want, r.last.Source, name)
			require.Equal(r, test.podLists, r.podLists, name)

			r.mu.Unlock()
			once, err := r.reader(podcidr.Auto).Read(r.Context(), r.nodes)
			r.mu.Lock()
			require.NoError(r, err)
			require.Equal(r, r.last, once, name)
		})
	}
}

func TestAutoRoutesNothingBeforeTheFirstAnswers(t *testing.T) {
	inVirtualTime(t, both, func(r *rig) {
		for i := range 50 { // Only the last to be asked has a pod.
			r.join(fmt.Sprint(i), spec)
			r.give(cni.Cilium, fmt.Sprint(i), one)
		}
		r.pods["9"], r.podsErr = inOne, errors.New("etcd is down")
		r.Delay(cni.Cilium, 30*time.Second)
		r.watch(podcidr.Auto)
		require.Zero(r, r.wait(29*time.Second))
		require.False(r, r.last.Synced)
		r.wait(time.Minute)
		r.is("", "", "ReadFailed PodCIDRSource auto")
		r.podsErr = nil
		require.Equal(r, 1, r.wait(time.Minute))
		require.Equal(r, podcidr.Cilium, r.last.Source)
	})
}

func TestAutoFindsACNIThatComesLater(t *testing.T) {
	for _, api := range both {
		inVirtualTime(t, nil, func(r *rig) {
			r.Fail(cni.Cilium, cni.ErrForbidden)
			r.join("a", spec)
			r.watch(podcidr.Auto)
			r.ClearActions()
			require.Zero(r, r.wait(10*time.Minute))
			require.Len(r, r.Actions(), 2*10, "each CNI is looked for once a minute")
			r.Fail(api, nil)
			r.give(api, "a", one)
			r.wait(time.Hour)
			r.is(spec, spec, "")

			r.pods["a"] = inOne
			r.wait(22 * time.Second)
			r.pods["a"], r.podLists = "", 0
			r.wait(time.Hour)
			r.is(one, "", "")
			require.Zero(r, r.podLists, "the choice stands")
		})
	}
}

func TestLeftoversCostFewListsAndMisleadNoNewNode(t *testing.T) {
	inVirtualTime(t, both, func(r *rig) {
		for i := range 50 {
			r.join(fmt.Sprint(i), spec)
			r.give(cni.CalicoV1, fmt.Sprint(i), fmt.Sprintf("100.96.%d.0/26", 10+i))
			r.pods[fmt.Sprint(i)] = inSpec
		}
		r.give(cni.CalicoV1, "a", one)
		r.watch(podcidr.Auto)
		r.wait(10 * time.Minute)
		require.Less(r, r.podLists, 50)

		r.join("a", "")
		require.Zero(r, r.wait(9*time.Second), "kube-controller-manager may just be slow")
		r.wait(4 * time.Second)
		require.Equal(r, podcidr.Calico, r.last.Source)
	})
}

func TestWithoutTheRightToListPodsTheCNIsRoutesAreProtected(t *testing.T) {
	inVirtualTime(t, both, func(r *rig) {
		r.podsErr = cni.ErrForbidden
		r.join("a", spec)
		r.give(cni.Cilium, "a", one)
		r.watch(podcidr.Auto)
		require.Equal(r, 2, r.news)
		r.is(spec, spec, "ReadFailed PodCIDRSource auto")
		require.Equal(r, "["+one+"]", fmt.Sprint(applied(r.last, "a").PossibleCIDRs))
	})
}

func TestCalicoIsAssumedWhileNodesHaveNothingElse(t *testing.T) {
	inVirtualTime(t, []cni.API{cni.CalicoV1}, func(r *rig) {
		r.join("a", "")
		r.watch(podcidr.Auto)
		require.False(r, applied(r.last, "a").OnDemand)
		r.wait(12 * time.Second)
		require.True(r, applied(r.last, "a").OnDemand)
		r.join("b", spec)
		r.wait(2 * time.Second)
		require.Equal(r, podcidr.Node, r.last.Source)
	})
}
