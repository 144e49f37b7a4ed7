package cni

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	apidiscovery "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/rest"
	clienttesting "k8s.io/client-go/testing"

	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
)

// The errors of an API server that lacks the CRDs, and of one that refuses the caller.
// With ErrSilent, FailWatches makes watches that stay open and deliver nothing.
var (
	ErrNotInstalled error = apierrors.NewGenericServerResponse(http.StatusNotFound, http.MethodGet, schema.GroupResource{}, "", "", 0, true)
	ErrForbidden    error = apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("the role does not grant it"))
	ErrSilent             = errors.New("silent")
)

// Fake stands in for the API server in virtual time. Tests write to it as to
// a dynamic client, and the product reads it over HTTP, with no network.
type Fake struct {
	*fake.FakeDynamicClient

	mu   sync.Mutex
	apis map[API]*state
	// events has every write. A resource version is an index into it.
	events []event
	// news is closed and replaced when there is a new event or failure.
	news chan struct{}
}

type state struct {
	installed         bool
	listErr, watchErr error
	delay             time.Duration
	// failures counts the calls that end the open watches.
	failures int
}

type event struct {
	Type     watch.EventType `json:"type"`
	Object   Object          `json:"object"`
	resource schema.GroupVersionResource
}

// NewFake returns a Fake on which only the given APIs are installed.
func NewFake(installed ...API) *Fake {
	f := &Fake{apis: map[API]*state{}, news: make(chan struct{})}
	listKinds := map[schema.GroupVersionResource]string{}
	for _, api := range []API{Cilium, CalicoV1, CalicoV3} {
		f.apis[api] = &state{listErr: ErrNotInstalled, watchErr: ErrNotInstalled}
		for _, kind := range api.kinds() {
			listKinds[api.resource(kind)] = kind + "List"
		}
	}
	for _, api := range installed {
		f.Fail(api, nil)
	}
	f.FakeDynamicClient = fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), listKinds)
	f.PrependReactor("*", "*", f.react)
	return f
}

// Client returns the client that package podcidr reads the objects with.
func (f *Fake) Client() podcidr.Client {
	client, err := podcidr.NewClient(&rest.Config{Host: "fake.invalid", Transport: f})
	if err != nil {
		panic(err)
	}
	return client
}

// Fail ends the API's watches, and has its lists and watches fail with err from now on. Only
// nil installs its CRDs, and only ErrNotInstalled removes them. Objects can be written in any case.
func (f *Fake) Fail(api API, err error) {
	f.change(func() {
		f.apis[api].listErr = err
		f.apis[api].installed = err == nil || f.apis[api].installed && !apierrors.IsNotFound(err)
	})
	f.FailWatches(api, err)
}

// FailWatches is Fail for the watches alone.
func (f *Fake) FailWatches(api API, err error) {
	f.change(func() { f.apis[api].watchErr, f.apis[api].failures = err, f.apis[api].failures+1 })
}

// Delay makes each list of the API take that long.
func (f *Fake) Delay(api API, delay time.Duration) { f.change(func() { f.apis[api].delay = delay }) }

func (f *Fake) change(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit()
	close(f.news)
	f.news = make(chan struct{})
}

func (f *Fake) look(api API) (state, []event, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return *f.apis[api], f.events, f.news
}

// react fails lists, and records writes.
func (f *Fake) react(action clienttesting.Action) (bool, runtime.Object, error) {
	resource := action.GetResource()
	if now, _, _ := f.look(API(resource.GroupVersion())); action.GetVerb() == "list" && now.listErr != nil {
		return true, nil, now.listErr
	}
	var deleted runtime.Object
	if action, ok := action.(clienttesting.DeleteActionImpl); ok {
		deleted, _ = f.Tracker().Get(resource, "", action.Name)
	}
	handled, result, err := clienttesting.ObjectReaction(f.Tracker())(action)
	if kind := map[string]watch.EventType{"create": watch.Added, "update": watch.Modified, "delete": watch.Deleted}[action.GetVerb()]; kind != "" && err == nil {
		f.change(func() {
			object := cmp.Or(deleted, result).(Object).DeepCopy()
			object.SetResourceVersion(strconv.Itoa(len(f.events) + 1))
			f.events = append(f.events, event{kind, object, resource})
		})
	}
	return handled, result, err
}

// RoundTrip answers discovery, lists and watches.
func (f *Fake) RoundTrip(request *http.Request) (*http.Response, error) {
	path := strings.Split(request.URL.Path, "/")
	if len(path) == 2 {
		return answer(f.index(), nil)
	}
	api := API{Group: path[2], Version: path[3]}
	resource := schema.GroupVersion(api).WithResource(path[4])
	now, _, _ := f.look(api)
	if !request.URL.Query().Has("watch") {
		select {
		case <-request.Context().Done():
			return nil, request.Context().Err()
		case <-time.After(now.delay):
		}
		_, events, _ := f.look(api)
		list, err := f.Resource(resource).List(request.Context(), metav1.ListOptions{})
		if err == nil {
			list.SetResourceVersion(strconv.Itoa(len(events)))
		}
		return answer(list, err)
	}
	if now.watchErr != nil && !errors.Is(now.watchErr, ErrSilent) {
		return answer(nil, now.watchErr)
	}
	body, stream := io.Pipe()
	go func() { stream.CloseWithError(f.stream(request, resource, now, stream)) }()
	return respond(http.StatusOK, body), nil
}

func (f *Fake) stream(request *http.Request, resource schema.GroupVersionResource, start state, to io.Writer) error {
	next, _ := strconv.Atoi(request.URL.Query().Get("resourceVersion"))
	seconds, _ := strconv.Atoi(request.URL.Query().Get("timeoutSeconds"))
	end := time.After(time.Duration(seconds) * time.Second)
	for {
		now, events, news := f.look(API(resource.GroupVersion()))
		if now.failures != start.failures {
			return nil
		} else if now.watchErr != nil {
			events, end = nil, nil
		}
		for ; next < len(events); next++ {
			if events[next].resource == resource {
				_ = json.NewEncoder(to).Encode(events[next]) // If the reader has gone, so has its context.
			}
		}
		select {
		case <-request.Context().Done():
			return request.Context().Err()
		case <-end:
			return nil
		case <-news:
		}
	}
}

// index is the aggregated discovery document, as far as the product reads it.
func (f *Fake) index() (index apidiscovery.APIGroupDiscoveryList) {
	if now, _, _ := f.look(CalicoV3); now.installed {
		blocks := apidiscovery.APIResourceDiscovery{Resource: "ipamblocks", ResponseKind: &metav1.GroupVersionKind{Kind: "IPAMBlock"}}
		index.Items = []apidiscovery.APIGroupDiscovery{{
			ObjectMeta: metav1.ObjectMeta{Name: CalicoV3.Group},
			Versions:   []apidiscovery.APIVersionDiscovery{{Version: CalicoV3.Version, Resources: []apidiscovery.APIResourceDiscovery{blocks}}},
		}}
	}
	return index
}

// answer sends an API error as a Status, and makes any other error a failure of the connection.
func answer(value any, err error) (*http.Response, error) {
	code := http.StatusOK
	if failure, ok := errors.AsType[*apierrors.StatusError](err); ok {
		failure := failure.Status()
		failure.APIVersion, failure.Kind = "v1", "Status"
		value, code = failure, int(failure.Code)
	} else if err != nil {
		return nil, err
	}
	body, err := json.Marshal(value)
	return respond(code, io.NopCloser(bytes.NewReader(body))), err
}

func respond(code int, body io.ReadCloser) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: body}
}
