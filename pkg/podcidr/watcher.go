package podcidr

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

const (
	// retryInterval is the time between attempts while the objects cannot be read.
	retryInterval = 3 * time.Second
	// syncTimeout is when a first read that has not ended is reported. It goes on.
	syncTimeout = 20 * time.Second
	// groupInterval is how often the CNI is checked for a move to another API group.
	groupInterval = 10 * time.Second
)

var errMoved = errors.New("the CNI has moved to another API group")

// Watcher keeps a Snapshot up to date.
type Watcher struct {
	client   dynamic.Interface
	source   Source
	changed  func()
	snapshot atomic.Pointer[Snapshot]

	// Only Run uses the fields from here on. group is the API group that was last read.
	group schema.GroupVersion
	// failures counts the attempts that have failed in a row, and reason is the API
	// server's reason for the last of them.
	failures int
	reason   metav1.StatusReason
}

// NewWatcher returns a Watcher that calls changed, from Run, whenever the ranges,
// the findings or Synced have changed. For the source Node the client may be nil.
func NewWatcher(client dynamic.Interface, source Source, changed func()) *Watcher {
	w := &Watcher{client: client, source: source, changed: changed}
	w.snapshot.Store(&Snapshot{Synced: !source.isCNI(), Source: source})
	return w
}

// Snapshot returns the latest snapshot. It is cheap, and safe to call at any time.
func (w *Watcher) Snapshot() Snapshot { return *w.snapshot.Load() }

// Run watches until ctx ends. For the source Node it returns at once.
func (w *Watcher) Run(ctx context.Context) {
	for w.source.isCNI() {
		// Each attempt has new informers: a running one does not say when it has
		// recovered, and Calico may be back under its other API group.
		err := w.watch(ctx)
		if ctx.Err() != nil {
			return
		}
		if errors.Is(err, errMoved) {
			continue
		}
		w.fail(err)
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryInterval):
		}
	}
}

// watch publishes snapshots until something cannot be read, or the CNI has moved.
func (w *Watcher) watch(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	r := w.source.reader()
	group, err := r.findGroup(ctx, w.client, w.group)
	if err != nil {
		return err
	}
	w.group = group
	// Without this, a role that lacks one resource would fetch all of the other on every attempt.
	for _, resource := range r.resources {
		if _, err := probe(ctx, w.client, group.WithResource(resource.name)); err != nil {
			return err
		}
	}
	mirror, err := startMirror(ctx, &running, w.client, group, r.resources)
	if err != nil {
		return err
	}
	if err := w.awaitSync(ctx, mirror); err != nil {
		return err
	}
	running.Go(func() { offer(mirror.failed, w.awaitMove(ctx, group)) })

	w.failures = 0
	for {
		w.publish(newSnapshot(w.source, mirror.objects()))
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-mirror.failed:
			return err
		case <-mirror.changed:
		}
	}
}

func (w *Watcher) awaitSync(ctx context.Context, mirror *mirror) error {
	slow := time.After(syncTimeout)
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-mirror.failed:
			return err
		case <-slow:
			w.report(errors.New("the API server has not finished listing them after "+syncTimeout.String()), w.Snapshot().Synced)
		case <-mirror.synced:
			// A role that may list but not watch syncs, and has failed by now.
			select {
			case err := <-mirror.failed:
				return err
			default:
				return nil
			}
		}
	}
}

// awaitMove returns errMoved once the CNI keeps its objects in another group, unless ctx ends first.
func (w *Watcher) awaitMove(ctx context.Context, group schema.GroupVersion) error {
	return wait.PollUntilContextCancel(ctx, groupInterval, false, func(ctx context.Context) (bool, error) {
		// If the group that is being read fails, its informers say so.
		if found, err := w.source.reader().findGroup(ctx, w.client, group); err == nil && found != group {
			return true, errMoved
		}
		return false, nil
	})
}

// fail publishes what a failed attempt means. While the API server is merely
// unwell the last snapshot stands, as an informer's cache of Nodes does, and one
// failure is not worth a finding.
func (w *Watcher) fail(err error) {
	if reason := apierrors.ReasonForError(err); reason != w.reason {
		w.failures, w.reason = 0, reason
	}
	w.failures++
	// One error of a run is reported, because the text of the others varies with the request.
	refused := apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
	switch {
	case refused && w.failures == 1:
		w.report(err, false)
	case !refused && w.failures == 2:
		w.report(err, w.Snapshot().Synced)
	}
}

// report publishes the last ranges with a finding that says why there are no newer ones.
func (w *Watcher) report(err error, synced bool) {
	next := w.Snapshot()
	next.Synced, next.Findings = synced, []plan.Finding{readFailed(w.source, err)}
	next.NotInstalled = apierrors.IsNotFound(err)
	w.publish(next)
}

func (w *Watcher) publish(next Snapshot) {
	if !w.snapshot.Swap(&next).equal(next) {
		w.changed()
	}
}
