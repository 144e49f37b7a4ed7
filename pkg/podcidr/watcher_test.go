package podcidr_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/tests/cni"
)

// rig is a running Watcher, and every snapshot that it has announced.
type rig struct {
	*testing.T
	*podcidr.Watcher
	client *cni.Fake

	mu        sync.Mutex
	announced []podcidr.Snapshot
}

// watching runs a test in virtual time, once the Watcher has had a second to start.
func watching(t *testing.T, source podcidr.Source, installed []cni.API, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, client: cni.NewFake(installed...)}
		r.Watcher = podcidr.NewWatcher(r.client, source, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.announced = append(r.announced, r.Snapshot())
		})
		require.False(t, r.Snapshot().Synced)
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { r.Watcher.Run(ctx) })
		defer running.Wait()
		defer stop()
		time.Sleep(time.Second)
		test(r)
	})
}

// put writes objects and lets the Watcher see them, with no time passing.
func (r *rig) put(objects ...cni.Object) {
	require.NoError(r, cni.Put(r.Context(), r.client, objects...))
	synctest.Wait()
}

func (r *rig) delete(objects ...cni.Object) {
	require.NoError(r, cni.Delete(r.Context(), r.client, objects...))
	synctest.Wait()
}

// news returns the snapshots that were announced since the last call.
func (r *rig) news() []podcidr.Snapshot {
	r.mu.Lock()
	defer r.mu.Unlock()
	news := r.announced
	r.announced = nil
	return news
}

func TestOnlyChangedRangesAndFindingsAreAnnounced(t *testing.T) {
	api := cni.CalicoV1
	watching(t, podcidr.Calico, []cni.API{api}, func(r *rig) {
		require.True(r, r.Snapshot().Synced)
		require.Len(r, r.news(), 1)
		r.put(api.Claim("a", one)...)
		require.Equal(r, "["+one+"] []", rangesOf(r.Snapshot()))
		require.Len(r, r.news(), 1)

		for pods := range 50 {
			r.put(api.Block("a", one, slices.Repeat([]string{"a"}, pods)...))
		}
		r.put(cni.With(api.Affinity("b", two), "state", "pending"))
		time.Sleep(time.Hour)
		require.Empty(r, r.news())

		r.put(api.Block("a", one, "b"))
		r.put(api.Block("a", one, "b", "a", "b"))
		require.Equal(r, "AddressBorrowed b", findingsOf(r.Snapshot()))
		r.put(api.Block("a", one, "a"))
		require.Empty(r, r.Snapshot().Findings)
		require.Len(r, r.news(), 2)
	})
}

func TestUnreadableSourceIsAFindingUntilItRecovers(t *testing.T) {
	for _, api := range []cni.API{cni.Cilium, cni.CalicoV1, cni.CalicoV3} {
		watching(t, sourceOf(api), nil, func(r *rig) {
			if api == cni.Cilium {
				r.put(cni.CiliumNode("a", "a", one))
			} else {
				r.put(api.Claim("a", one)...)
			}
			require.False(r, r.Snapshot().Synced)
			require.True(r, r.Snapshot().NotInstalled)
			require.False(r, applied(r.Snapshot(), "a").OnDemand)
			require.Contains(r, r.Snapshot().Findings[0].Fix, "CRDs are not installed")
			time.Sleep(time.Hour)
			require.Len(r, r.news(), 1)

			// The CRDs appear, the permission is lost, and it is granted again.
			for _, err := range []error{nil, cni.ErrForbidden, nil} {
				r.client.Fail(api, err)
				time.Sleep(5 * time.Second)
				require.Equal(r, err == nil, r.Snapshot().Synced)
				require.False(r, r.Snapshot().NotInstalled)
				require.Equal(r, err == nil, len(r.Snapshot().Findings) == 0)
				require.Equal(r, "["+one+"] []", rangesOf(r.Snapshot()))
			}
		})
	}
}

func TestRangesStandWhileTheAPIServerIsUnwell(t *testing.T) {
	watching(t, podcidr.Cilium, []cni.API{cni.Cilium}, func(r *rig) {
		r.put(cni.CiliumNode("a", "a", one))
		r.news()
		r.client.Fail(cni.Cilium, errors.New("etcd is down"))
		time.Sleep(time.Minute)
		require.Len(r, r.news(), 1)
		require.True(r, r.Snapshot().Synced)
		require.Equal(r, "["+one+"] []", rangesOf(r.Snapshot()))
		require.Contains(r, r.Snapshot().Findings[0].Message, "etcd is down")

		r.put(cni.CiliumNode("b", "b", two))
		r.client.Fail(cni.Cilium, nil)
		time.Sleep(5 * time.Second)
		require.Equal(r, "["+one+"] ["+two+"]", rangesOf(r.Snapshot()))
		require.Empty(r, r.Snapshot().Findings)
	})
}

func TestThrottledWatchIsAFinding(t *testing.T) {
	watching(t, podcidr.Cilium, []cni.API{cni.Cilium}, func(r *rig) {
		r.client.FailWatches(cni.Cilium, apierrors.NewTooManyRequests("too many requests", 1))
		time.Sleep(10 * time.Second)
		require.Equal(r, "ReadFailed PodCIDRSource cilium", findingsOf(r.Snapshot()))
		require.Contains(r, r.Snapshot().Findings[0].Message, "too many requests")
		r.news()
		time.Sleep(10 * time.Minute)
		require.Empty(r, r.news())

		r.put(cni.CiliumNode("a", "a", one))
		r.client.FailWatches(cni.Cilium, nil)
		time.Sleep(5 * time.Second)
		require.Equal(r, "["+one+"] []", rangesOf(r.Snapshot()))
		require.Empty(r, r.Snapshot().Findings)
	})
}

func TestBlocksThatAreGivenBackGoAtOnce(t *testing.T) {
	api := cni.CalicoV1
	watching(t, podcidr.Calico, []cni.API{api}, func(r *rig) {
		r.put(append(api.Claim("a", one, "a"), api.Claim("a", two, "a")...)...)
		r.delete(api.Affinity("a", one), api.Affinity("a", two))
		require.Equal(r, "["+one+" "+two+"] []", rangesOf(r.Snapshot()), "the blocks still have pods")

		r.delete(api.Block("a", one), api.Block("a", two))
		r.put(api.Claim("b", two)...)
		require.Equal(r, "[] ["+two+"]", rangesOf(r.Snapshot()))
	})
}

func TestCalicoMovesToItsNewerGroup(t *testing.T) {
	watching(t, podcidr.Calico, []cni.API{cni.CalicoV1}, func(r *rig) {
		r.put(cni.CalicoV1.Claim("a", one)...)
		r.news()
		// Neither the errors of the newer group nor its empty CRDs change anything.
		for _, err := range []error{cni.ErrForbidden, errors.New("the aggregated API is down"), nil} {
			r.client.Fail(cni.CalicoV3, err)
			time.Sleep(time.Minute)
			require.Empty(r, r.news())
		}

		// The old objects stay as they were.
		r.put(append(cni.CalicoV3.Claim("a", one), cni.CalicoV3.Claim("b", two)...)...)
		time.Sleep(11 * time.Second)
		require.Len(r, r.news(), 1)
		require.True(r, r.Snapshot().Synced)
		require.Equal(r, "["+one+"] ["+two+"]", rangesOf(r.Snapshot()))

		for _, err := range []error{errors.New("etcd is down"), cni.ErrForbidden} {
			r.client.Fail(cni.CalicoV3, err)
			time.Sleep(time.Minute)
			require.Equal(r, "["+one+"] ["+two+"]", rangesOf(r.Snapshot()), "the old objects do not come back")
			require.Equal(r, "ReadFailed PodCIDRSource calico", findingsOf(r.Snapshot()))
		}

		// The migration is undone.
		r.client.Fail(cni.CalicoV3, cni.ErrNotInstalled)
		time.Sleep(time.Minute)
		require.Equal(r, "["+one+"] []", rangesOf(r.Snapshot()))
		require.Empty(r, r.Snapshot().Findings)
	})
}

func TestCalicosOlderGroupIsRemoved(t *testing.T) {
	watching(t, podcidr.Calico, []cni.API{cni.CalicoV1, cni.CalicoV3}, func(r *rig) {
		r.put(cni.CalicoV1.Affinity("a", one), cni.CalicoV3.Affinity("b", two))
		r.client.Fail(cni.CalicoV1, cni.ErrNotInstalled)
		time.Sleep(10 * time.Second)
		require.True(r, r.Snapshot().Synced)
		require.Equal(r, "[] ["+two+"]", rangesOf(r.Snapshot()))
	})
}
