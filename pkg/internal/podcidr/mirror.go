package podcidr

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"
)

// mirror is a copy of a CNI's objects, parsed, that informers keep up to date.
type mirror struct {
	// synced is closed once every object has been seen.
	synced chan struct{}
	// changed has a value when the objects differ from those that take last returned.
	changed chan struct{}
	// failed has a value once an informer could not list or watch.
	failed chan error

	mu      sync.Mutex
	objects map[objectKey]any
	deleted bool
}

type objectKey struct{ resource, name string }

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
func startMirror(ctx context.Context, running *sync.WaitGroup, client dynamic.Interface, resources []resource) (*mirror, error) {
	m := &mirror{synced: make(chan struct{}), changed: make(chan struct{}, 1), failed: make(chan error, 1), objects: map[objectKey]any{}}
	var synced []cache.InformerSynced
	for _, resource := range resources {
		informer := dynamicinformer.NewFilteredDynamicInformer(client, resource.GroupVersionResource, metav1.NamespaceAll, 0, nil, nil).Informer()
		handler, err := m.attach(informer, resource)
		if err != nil {
			return nil, fmt.Errorf("watching %s: %w", resource.GroupResource(), err)
		}
		synced = append(synced, handler.HasSynced)
		running.Go(func() { informer.RunWithContext(ctx) })
	}
	running.Go(func() {
		if cache.WaitForCacheSync(ctx.Done(), synced...) {
			close(m.synced)
		}
	})
	return m, nil
}

func (m *mirror) attach(informer cache.SharedIndexInformer, resource resource) (cache.ResourceEventHandlerRegistration, error) {
	err := informer.SetTransform(func(object any) (any, error) {
		whole, ok := object.(*unstructured.Unstructured)
		if !ok {
			return object, nil // It has been through here already.
		}
		return &parsedObject{name: whole.GetName(), resourceVersion: whole.GetResourceVersion(), value: resource.parse(whole)}, nil
	})
	if err != nil {
		return nil, err
	}
	err = informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) {
		offer(m.failed, fmt.Errorf("watching %s: %w", resource.GroupResource(), err))
	})
	if err != nil {
		return nil, err
	}
	return informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { m.put(resource, object) },
		UpdateFunc: func(_, object any) { m.put(resource, object) },
		DeleteFunc: func(object any) { m.remove(resource, object) },
	})
}

// put is the whole cost of an update that changes nothing that is kept.
func (m *mirror) put(resource resource, object any) {
	parsed, ok := object.(*parsedObject)
	if !ok {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	key := objectKey{resource.Resource, parsed.name}
	if !reflect.DeepEqual(m.objects[key], parsed.value) {
		offer(m.changed, struct{}{})
	}
	m.objects[key] = parsed.value
}

func (m *mirror) remove(resource resource, object any) {
	name, _ := cache.DeletionHandlingMetaNamespaceKeyFunc(object) // A parsedObject always has a key.
	m.mu.Lock()
	defer m.mu.Unlock()
	key := objectKey{resource.Resource, name}
	if m.objects[key] != nil {
		m.deleted = true
		offer(m.changed, struct{}{})
	}
	delete(m.objects, key)
}

// take returns the objects, and whether one that counted has been deleted since the last call.
func (m *mirror) take() (objects []any, deleted bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	deleted, m.deleted = m.deleted, false
	return slices.Collect(maps.Values(m.objects)), deleted
}

// offer sends a value unless one is waiting already.
func offer[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}
