package podcidr

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
)

const (
	// pageSize bounds the memory and the time of one request, as one object can have a megabyte.
	pageSize = 25
	// requestTimeout is as long as the API server itself works on a list.
	requestTimeout = time.Minute
)

// Client reads the CNIs' objects. Get one from NewClient.
type Client interface{ Get() *rest.Request }

// NewClient returns a Client that keeps of each object only the few fields that are used.
func NewClient(config *rest.Config) (Client, error) {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	for _, group := range []schema.GroupVersion{ciliumV2, calicoV1, calicoV3} {
		for kind := range parsers {
			scheme.AddKnownTypeWithName(group.WithKind(kind), &object{})
			scheme.AddKnownTypeWithName(group.WithKind(kind+"List"), &objectList{})
		}
	}
	config = rest.CopyConfig(config)
	config.ContentConfig = rest.ContentConfig{NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion()}
	config.Timeout = cmp.Or(config.Timeout, requestTimeout)
	config.QPS = -1 // Each CNI is read one page at a time, so a rate limit would only slow the start.
	return rest.UnversionedRESTClientFor(config)
}

func request(client Client, resource schema.GroupVersionResource, options metav1.ListOptions) *rest.Request {
	return client.Get().AbsPath("/apis", resource.Group, resource.Version, resource.Resource).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

func listPage(ctx context.Context, client Client, resource schema.GroupVersionResource, options metav1.ListOptions) (*objectList, error) {
	var page objectList
	if err := request(client, resource, options).Do(ctx).Into(&page); err != nil {
		return nil, fmt.Errorf("listing %s: %w", resource.GroupResource(), err)
	}
	return &page, nil
}

// listAll names no resource version, so that the answer is current, and comes in pages.
func listAll(ctx context.Context, client Client, resource schema.GroupVersionResource) (runtime.Object, error) {
	list, _, err := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return listPage(ctx, client, resource, options)
	}).List(ctx, metav1.ListOptions{Limit: pageSize})
	return list, err
}

// parsers has a function for each kind. It returns what is needed of an object, or nil if that does not count.
var parsers = map[string]func(rawObject) any{"CiliumNode": parseCiliumNode, "BlockAffinity": parseAffinity, "IPAMBlock": parseBlock}

// rawObject is an object as the API server sends it, but for its status.
type rawObject struct {
	Kind     string            `json:"kind"`
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     json.RawMessage   `json:"spec"`
}

// specOf decodes an object's spec. One that does not decode counts as empty, so
// that a single bad object does not hide the ranges of every other Node.
func specOf[Spec any](raw rawObject) Spec {
	var spec, empty Spec
	if json.Unmarshal(raw.Spec, &spec) != nil {
		return empty
	}
	return spec
}

// object is what is kept of a CNI's object, of any kind. It is never modified.
type object struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	parsed any
}

func (o *object) UnmarshalJSON(data []byte) error {
	var raw rawObject
	if err := json.Unmarshal(data, &raw); err != nil {
		return err
	}
	o.Name, o.ResourceVersion = raw.Metadata.Name, raw.Metadata.ResourceVersion
	if parse := parsers[raw.Kind]; parse != nil {
		o.parsed = parse(raw)
	}
	return nil
}

func (o *object) DeepCopyObject() runtime.Object { return new(*o) }

type objectList struct {
	metav1.TypeMeta
	metav1.ListMeta `json:"metadata"`
	Items           []*object `json:"items"`
}

func (l *objectList) DeepCopyObject() runtime.Object {
	return &objectList{ListMeta: *l.DeepCopy(), Items: slices.Clone(l.Items)}
}
