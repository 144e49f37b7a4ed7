package podcidr

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

const (
	// retryInterval is the time between attempts while a CNI's objects cannot be read.
	retryInterval = 3 * time.Second
	// absentInterval is how often Auto looks for a CNI that is absent.
	absentInterval = time.Minute
	// groupInterval is how often a CNI is checked for a move to another API group.
	groupInterval = 10 * time.Second
	// chooseInterval is how often Auto looks at the cached Nodes, until it has chosen a CNI.
	chooseInterval = 2 * time.Second
	// watchSeconds is when the API server is to end each watch. It is less than requestTimeout.
	watchSeconds = 50
)

// Watch calls changed with a first Snapshot at once, and with each one that differs, until ctx
// ends. The function nodes returns the Nodes as PlanNode gives them.
func (r Reader) Watch(ctx context.Context, nodes func() []plan.Node, changed func(Snapshot)) {
	var running sync.WaitGroup
	defer running.Wait()
	var latest []Snapshot
	updates := make(chan Snapshot)
	for _, cni := range r.Source.cnis() {
		latest = append(latest, Snapshot{Source: cni.source})
		w := &watcher{cni: cni, client: r.Client, optional: r.Source == Auto, updates: updates, last: Snapshot{Source: cni.source}}
		running.Go(func() { w.run(ctx) })
	}
	choice := &chooser{Reader: r}
	for last := (Snapshot{}); ; {
		next := choice.choose(ctx, nodes, latest)
		if r.Source == Auto && next.Source != Auto && next.Source != last.Source {
			klog.FromContext(ctx).Info("Chose the source of pod CIDRs", "source", next.Source, "evidence", next.Evidence)
		}
		if !reflect.DeepEqual(next, last) {
			last = next
			changed(next)
		}
		var tick <-chan time.Time
		if choice.Source == Auto {
			tick = time.After(chooseInterval)
		}
		select {
		case <-ctx.Done():
			return
		case <-tick:
		case update := <-updates:
			latest[slices.IndexFunc(latest, func(s Snapshot) bool { return s.Source == update.Source })] = update
		}
	}
}

// watcher sends a Snapshot of one CNI whenever its objects change.
type watcher struct {
	*cni
	client Client
	// optional is set if the CNI may well be absent.
	optional bool
	updates  chan<- Snapshot
	last     Snapshot
	group    apiGroup
	// workedAt is when the objects were last being watched.
	workedAt time.Time
}

// run starts afresh after any failure. A running informer does not say when it has
// recovered, and Calico may be back under its other API group.
func (w *watcher) run(ctx context.Context) {
	for w.workedAt = time.Now(); ctx.Err() == nil; {
		err := w.follow(ctx)
		if errors.Is(err, errMoved) || ctx.Err() != nil {
			continue
		}
		if apierrors.IsNotFound(err) {
			w.group = apiGroup{}
		}
		// One failure is not worth a finding. Of a run of like errors only the first
		// is reported, because their text varies with the request.
		if (refused(err) || time.Since(w.workedAt) >= retryInterval) && (w.last.err == nil || fixFor(w.last.err) != fixFor(err)) {
			w.send(ctx, w.last.failed(err))
		}
		pause := retryInterval
		if w.optional && refused(err) && len(w.last.nodes) == 0 {
			pause = absentInterval
		}
		await(ctx, time.After(pause))
	}
}

var errMoved = errors.New("the CNI has moved to another API group")

// follow sends snapshots until something cannot be read, or the CNI has moved.
func (w *watcher) follow(ctx context.Context) (err error) {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	if !w.group.final {
		if w.group, err = w.findGroup(ctx, w.client); err != nil {
			return err
		}
	}
	changed := make(chan struct{}, 1)
	var stores []cache.Store
	for _, resource := range w.resources {
		informer, watching := newInformer(w.client, w.group.WithResource(resource), changed, fail)
		stores = append(stores, informer.GetStore())
		// Its errors reach us through fail. Its own log would only have a line a minute for each absent CNI.
		running.Go(func() { informer.RunWithContext(klog.NewContext(ctx, logr.Discard())) })
		// A role that may list but not watch must not count as synced.
		if !cache.WaitFor(ctx, "", informer.HasSyncedChecker()) || !await(ctx, watching) {
			return context.Cause(ctx)
		}
	}
	if !w.group.final {
		running.Go(func() { fail(w.awaitMove(ctx)) })
	}
	for synced := true; synced; synced = await(ctx, changed) {
		var objects []any
		for _, store := range stores {
			for _, item := range store.List() {
				objects = append(objects, item.(*object).parsed)
			}
		}
		w.send(ctx, w.snapshot(objects))
	}
	w.workedAt = time.Now()
	return context.Cause(ctx)
}

// awaitMove returns errMoved once the CNI keeps its objects in another group, or an error if that cannot be told.
func (w *watcher) awaitMove(ctx context.Context) error {
	return wait.PollUntilContextCancel(ctx, groupInterval, false, func(ctx context.Context) (bool, error) {
		found, err := w.findGroup(ctx, w.client)
		if err == nil && found != w.group {
			err = errMoved
		}
		return false, err
	})
}

func (w *watcher) send(ctx context.Context, next Snapshot) {
	select {
	case w.updates <- next:
		w.last = next
	case <-ctx.Done():
	}
}

// newInformer returns an informer that calls fail for any error, and a channel that gets a value once it has a watch.
func newInformer(client Client, resource schema.GroupVersionResource, changed chan<- struct{}, fail func(error)) (cache.SharedInformer, <-chan struct{}) {
	watching := make(chan struct{}, 1)
	var lastWatch time.Time
	informer := cache.NewSharedInformer(noStreaming{&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			lastWatch = time.Time{}
			return listAll(ctx, client, resource)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if !lastWatch.IsZero() && time.Since(lastWatch) >= requestTimeout {
				// The API server did not end it in time, so its events may not have got through either.
				fail(fmt.Errorf("the watch of %s has stalled", resource.GroupResource()))
			}
			lastWatch, options.Watch, options.TimeoutSeconds = time.Now(), true, new(int64(watchSeconds))
			events, err := request(client, resource, options).Watch(ctx)
			if err != nil {
				fail(fmt.Errorf("watching %s: %w", resource.GroupResource(), err))
				return nil, err
			}
			notify(watching)
			return events, nil
		},
	}}, &object{}, 0)

	// Neither call can fail before the informer runs.
	_ = informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) { fail(err) })
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { notify(changed) },
		DeleteFunc: func(any) { notify(changed) },
		UpdateFunc: func(before, after any) {
			if !reflect.DeepEqual(before.(*object).parsed, after.(*object).parsed) {
				notify(changed)
			}
		},
	})
	return informer, watching
}

// noStreaming has an informer start with a list. A streamed one would have to fit into one watch.
type noStreaming struct{ *cache.ListWatch }

func (noStreaming) IsWatchListSemanticsUnSupported() bool { return true }

// notify sends a value unless one is waiting already.
func notify(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

// await waits for a value, and returns false if ctx ends first.
func await[T any](ctx context.Context, from <-chan T) bool {
	select {
	case <-ctx.Done():
		return false
	case <-from:
		return true
	}
}
