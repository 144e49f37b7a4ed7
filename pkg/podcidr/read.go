package podcidr

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

const (
	// pageSize bounds the memory of a read: a full IPAMBlock is some 50 kB once decoded.
	pageSize       = 200
	requestTimeout = 15 * time.Second
)

// probe reports whether a resource has any object, or why it cannot be listed.
func probe(ctx context.Context, client dynamic.Interface, resource schema.GroupVersionResource) (hasObjects bool, err error) {
	page, err := list(ctx, client, resource, metav1.ListOptions{Limit: 1})
	return err == nil && len(page.Items) > 0, err
}

func list(ctx context.Context, client dynamic.Interface, resource schema.GroupVersionResource, options metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	page, err := client.Resource(resource).List(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("listing %s: %w", resource.GroupResource(), err)
	}
	return page, nil
}

// specOf decodes an object's spec. The CRD's schema has checked the types of its
// fields, so a spec that does not decode is taken to be empty.
func specOf[Spec any](object *unstructured.Unstructured) Spec {
	var spec, empty Spec
	fields, _ := object.Object["spec"].(map[string]any)
	if runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &spec) != nil {
		return empty
	}
	return spec
}

// Read asks the API server, and no cache, for the ranges. With an error it returns
// a Snapshot that is not synced, and has the error as a finding. For the source
// Node it asks nothing, and the client may be nil.
func (r Reader) Read(ctx context.Context, _ []plan.Node) (Snapshot, error) {
	client, source := r.Client, r.Source
	if !source.isCNI() {
		return Snapshot{Synced: true, Source: Node}, nil
	}
	objects, err := readObjects(ctx, client, source.reader())
	if err != nil {
		return Snapshot{NotInstalled: apierrors.IsNotFound(err), Source: source, Findings: []plan.Finding{readFailed(source, err)}}, err
	}
	return newSnapshot(source, objects), nil
}

func readObjects(ctx context.Context, client dynamic.Interface, r *reader) ([]any, error) {
	group, err := r.findGroup(ctx, client, schema.GroupVersion{})
	if err != nil {
		return nil, err
	}
	var objects []any
	for _, resource := range r.resources {
		options := metav1.ListOptions{Limit: pageSize}
		for {
			page, err := list(ctx, client, group.WithResource(resource.name), options)
			if err != nil {
				return nil, err
			}
			for i := range page.Items {
				objects = append(objects, resource.parse(&page.Items[i]))
			}
			options.Continue = page.GetContinue()
			if options.Continue == "" {
				break
			}
		}
	}
	return objects, nil
}
