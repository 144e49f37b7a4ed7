package podcidr_test

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/tests/cni"
)

// rig is a cluster in virtual time, and what a Watch of it has announced.
type rig struct {
	*testing.T
	*cni.Fake

	// mu guards the rest, and the test holds it but while it waits.
	mu    sync.Mutex
	nodes []plan.Node
	// pods has the address of each Node's one pod.
	pods     map[string]string
	podsErr  error
	podLists int
	last     podcidr.Snapshot
	news     int
}

func inVirtualTime(t *testing.T, installed []cni.API, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, Fake: cni.NewFake(installed...), pods: map[string]string{}}
		r.mu.Lock()
		defer r.mu.Unlock()
		test(r)
	})
}

func (r *rig) reader(source podcidr.Source) podcidr.Reader {
	cluster := plan.Cluster{CIDRs: []netip.Prefix{netip.MustParsePrefix("100.96.0.0/11")}}
	return podcidr.Reader{Source: source, Client: r.Client(), Cluster: cluster, ListPods: func(_ context.Context, node string) (answer plan.NodePods, _ error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.podLists++; errors.Is(r.podsErr, cni.ErrForbidden) {
			return plan.NodePods{Forbidden: true}, nil
		} else if r.pods[node] != "" && r.podsErr == nil {
			answer.Pods = []plan.Pod{{Name: "shop/web", Addresses: []netip.Addr{netip.MustParseAddr(r.pods[node])}}}
		}
		return answer, r.podsErr
	}}
}

// watch starts a Watch, and lets it do what takes no time.
func (r *rig) watch(source podcidr.Source) {
	go r.reader(source).Watch(r.Context(), func() []plan.Node {
		r.mu.Lock()
		defer r.mu.Unlock()
		return slices.Clone(r.nodes)
	}, func(snapshot podcidr.Snapshot) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.last, r.news = snapshot, r.news+1
	})
	r.wait(0)
}

// wait returns how many snapshots were announced meanwhile.
func (r *rig) wait(d time.Duration) int {
	r.news = 0
	r.mu.Unlock()
	time.Sleep(d)
	synctest.Wait()
	r.mu.Lock()
	return r.news
}

func (r *rig) put(objects ...cni.Object) int {
	require.NoError(r, cni.Put(r.Context(), r.Fake, objects...))
	return r.wait(0)
}

// give has a CNI give a range to a Node.
func (r *rig) give(api cni.API, node, cidr string) {
	if api == cni.Cilium {
		r.put(cni.CiliumNode(node, "", cidr))
	} else {
		r.put(api.Claim(node, cidr)...)
	}
}

// is checks the ranges of the Nodes a and b, and the findings. With a ReadFailed nothing may be synced.
func (r *rig) is(a, b, findings string) {
	r.Helper()
	require.Equal(r, "["+a+"] ["+b+"]", rangesOf(r.last))
	require.Equal(r, findings, findingsOf(r.last))
	require.Equal(r, findings != "ReadFailed PodCIDRSource "+string(r.last.Source), r.last.Synced)
}

func TestOnlyChangedRangesAndFindingsAreAnnounced(t *testing.T) {
	api := cni.CalicoV1
	inVirtualTime(t, []cni.API{api}, func(r *rig) {
		r.watch(podcidr.Calico)
		r.give(api, "a", one)
		require.Zero(r, r.put(api.Block("a", one, "a", "a"))+r.wait(time.Hour))
		r.put(api.Block("a", one, "b"))
		r.is(one, "", "AddressBorrowed b")
		require.NoError(r, cni.Delete(r.Context(), r.Fake, api.Claim("a", one)...))
		r.wait(0)
		r.is("", "", "")
	})
}

func TestAFailureIsAFindingUntilItEnds(t *testing.T) {
	for _, api := range []cni.API{cni.Cilium, cni.CalicoV1, cni.CalicoV3} {
		for _, err := range []error{cni.ErrNotInstalled, cni.ErrForbidden, errors.New("etcd is down"), apierrors.NewTooManyRequests("later", 1)} {
			for _, fail := range []func(*cni.Fake, cni.API, error){(*cni.Fake).Fail, (*cni.Fake).FailWatches} {
				inVirtualTime(t, []cni.API{api}, func(r *rig) {
					r.give(api, "a", one)
					r.watch(sourceOf(api))
					fail(r.Fake, api, err)
					r.wait(10 * time.Second)
					r.give(api, "b", two)
					require.Zero(r, r.wait(time.Minute))
					r.is(one, "", "ReadFailed PodCIDRSource "+string(sourceOf(api)))
					require.Equal(r, apierrors.IsNotFound(err), r.last.NotInstalled)
					r.Fail(api, nil)
					r.wait(4 * time.Second)
					r.is(one, two, "")
				})
			}
		}
	}
}

func TestWatchesThatDeliverNothingAreNoticed(t *testing.T) {
	inVirtualTime(t, []cni.API{cni.Cilium}, func(r *rig) {
		r.FailWatches(cni.Cilium, cni.ErrSilent)
		r.watch(podcidr.Cilium)
		r.give(cni.Cilium, "a", one)
		r.is("", "", "")
		r.wait(65 * time.Second)
		r.is(one, "", "")
	})
}

func TestCalicosFrozenObjectsNeverComeBack(t *testing.T) {
	inVirtualTime(t, []cni.API{cni.CalicoV1}, func(r *rig) {
		r.give(cni.CalicoV1, "a", one)
		r.Delay(cni.CalicoV3, time.Hour) // The aggregated API is out of reach.
		r.watch(podcidr.Calico)
		r.is(one, "", "")

		r.Delay(cni.CalicoV3, 0)
		r.Fail(cni.CalicoV3, nil)
		require.Zero(r, r.wait(time.Minute), "CRDs with no blocks change nothing")
		r.give(cni.CalicoV3, "b", one)
		r.wait(11 * time.Second)
		r.Delay(cni.CalicoV3, time.Hour)
		require.Zero(r, r.wait(10*time.Minute), "a running watch needs no lists")
		r.is("", one, "")

		r.watch(podcidr.Calico) // A new leader.
		r.wait(2 * time.Minute)
		r.is("", "", "ReadFailed PodCIDRSource calico")
		r.Delay(cni.CalicoV3, 20*time.Second)
		r.wait(3 * time.Minute)
		r.is("", one, "")

		r.Fail(cni.CalicoV3, cni.ErrNotInstalled) // The migration is undone.
		r.wait(time.Minute)
		r.is(one, "", "")
	})
}
