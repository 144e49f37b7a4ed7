package cni

import (
	"errors"
	"net/http"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
)

// The errors of an API server that lacks the CRDs, and of one that refuses the caller.
var (
	ErrNotInstalled error = apierrors.NewGenericServerResponse(http.StatusNotFound, http.MethodGet, schema.GroupResource{}, "", "", 0, true)
	ErrForbidden    error = apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("the role does not grant it"))
)

// Fake is a dynamic client with no API server behind it, for tests in virtual time.
type Fake struct {
	*fake.FakeDynamicClient

	mu sync.Mutex
	// listErrors and watchErrors are what each API's lists and watches fail with.
	listErrors, watchErrors map[API]error
	watches                 map[API][]watch.Interface
}

// NewFake returns a client on which only the given APIs are installed.
func NewFake(installed ...API) *Fake {
	f := &Fake{listErrors: map[API]error{}, watchErrors: map[API]error{}, watches: map[API][]watch.Interface{}}
	listKinds := map[schema.GroupVersionResource]string{}
	for _, api := range []API{Cilium, CalicoV1, CalicoV3} {
		f.Fail(api, ErrNotInstalled)
		for _, kind := range api.kinds() {
			listKinds[api.resource(kind)] = kind + "List"
		}
	}
	for _, api := range installed {
		f.Fail(api, nil)
	}
	f.FakeDynamicClient = fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), listKinds)
	f.PrependReactor("list", "*", f.list)
	f.PrependWatchReactor("*", f.watch)
	return f
}

// Fail ends the API's watches, and has its lists and watches fail with err from
// now on. With nil they work again. Objects can be written in any case.
func (f *Fake) Fail(api API, err error) {
	f.mu.Lock()
	f.listErrors[api] = err
	f.mu.Unlock()
	f.FailWatches(api, err)
}

// FailWatches is Fail for the watches alone.
func (f *Fake) FailWatches(api API, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.watchErrors[api] = err
	for _, open := range f.watches[api] {
		open.Stop()
	}
	f.watches[api] = nil
}

func (f *Fake) list(action clienttesting.Action) (bool, runtime.Object, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.listErrors[API(action.GetResource().GroupVersion())]
	return err != nil, nil, err
}

func (f *Fake) watch(action clienttesting.Action) (bool, watch.Interface, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	api := API(action.GetResource().GroupVersion())
	if err := f.watchErrors[api]; err != nil {
		return true, nil, err
	}
	open, err := f.Tracker().Watch(action.GetResource(), "", action.(clienttesting.WatchActionImpl).ListOptions)
	if err == nil {
		f.watches[api] = append(f.watches[api], open)
	}
	return true, open, err
}

// Client returns the client that package podcidr reads the objects with.
func (f *Fake) Client() podcidr.Client { return f }
