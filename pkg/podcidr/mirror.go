package podcidr

import (
	"context"
	"fmt"
	"reflect"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
)

// mirror is a copy of a CNI's objects, parsed, that informers keep up to date.
type mirror struct {
	// synced is closed once every object has been seen.
	synced chan struct{}
	// changed gets a value when the objects may have changed.
	changed chan struct{}
	// failed has a value once the mirror can no longer be kept up to date.
	failed chan error

	stores []cache.Store
}

// parsedObject is what an informer stores in place of an object.
type parsedObject struct {
	name, resourceVersion string
	value                 any
}

// GetObjectMeta lets the informer find the object's key and version.
func (p *parsedObject) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Name: p.name, ResourceVersion: p.resourceVersion}
}

// startMirror starts informers in running. They stop when ctx ends.
func startMirror(ctx context.Context, running *sync.WaitGroup, client dynamic.Interface, group schema.GroupVersion, resources []resource) (*mirror, error) {
	m := &mirror{synced: make(chan struct{}), changed: make(chan struct{}, 1), failed: make(chan error, 1)}
	var synced []cache.InformerSynced
	for _, resource := range resources {
		name := group.WithResource(resource.name)
		fail := func(err error) { offer(m.failed, fmt.Errorf("watching %s: %w", name.GroupResource(), err)) }
		informer := cache.NewSharedInformer(listAndWatch(client, name, fail), &unstructured.Unstructured{}, 0)
		if err := m.attach(informer, resource, fail); err != nil {
			return nil, fmt.Errorf("watching %s: %w", name.GroupResource(), err)
		}
		synced = append(synced, informer.HasSynced)
		running.Go(func() { informer.RunWithContext(ctx) })
	}
	running.Go(func() {
		if cache.WaitForCacheSync(ctx.Done(), synced...) {
			close(m.synced)
		}
	})
	return m, nil
}

// listAndWatch calls fail for a watch that is throttled. An informer repeats
// such a watch for ever, and does not tell its error handler.
func listAndWatch(client dynamic.Interface, name schema.GroupVersionResource, fail func(error)) cache.ListerWatcher {
	return cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return client.Resource(name).List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			events, err := client.Resource(name).Watch(ctx, options)
			if apierrors.IsTooManyRequests(err) {
				fail(err)
			}
			return events, err
		},
	}, client)
}

func (m *mirror) attach(informer cache.SharedInformer, resource resource, fail func(error)) error {
	m.stores = append(m.stores, informer.GetStore())
	err := informer.SetTransform(func(object any) (any, error) {
		whole, ok := object.(*unstructured.Unstructured)
		if !ok {
			return object, nil // It has been through here already.
		}
		return &parsedObject{name: whole.GetName(), resourceVersion: whole.GetResourceVersion(), value: resource.parse(whole)}, nil
	})
	if err != nil {
		return err
	}
	if err := informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) { fail(err) }); err != nil {
		return err
	}
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { offer(m.changed, struct{}{}) },
		UpdateFunc: m.updated,
		DeleteFunc: func(any) { offer(m.changed, struct{}{}) },
	})
	return err
}

// updated is the whole cost of an update that changes nothing that is kept.
func (m *mirror) updated(before, after any) {
	if !reflect.DeepEqual(before.(*parsedObject).value, after.(*parsedObject).value) {
		offer(m.changed, struct{}{})
	}
}

// objects returns the objects as their parsers returned them.
func (m *mirror) objects() []any {
	var objects []any
	for _, store := range m.stores {
		for _, object := range store.List() {
			objects = append(objects, object.(*parsedObject).value)
		}
	}
	return objects
}

// offer sends a value unless one is waiting already.
func offer[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}
