package cni

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"
)

var crds = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

// crd takes any content. It is filled in with the plural, group, kind and version.
const crd = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[1]s.%[2]s}
spec:
  group: %[2]s
  scope: Cluster
  names: {plural: %[1]s, kind: %[3]s}
  versions:
    - name: %[4]s
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
`

// Install creates the API's CRDs on a real API server, and waits until they are served.
func (api API) Install(ctx context.Context, client dynamic.Interface) error {
	for _, kind := range api.kinds() {
		var definition unstructured.Unstructured
		if err := yaml.Unmarshal(fmt.Appendf(nil, crd, plurals[kind], api.Group, kind, api.Version), &definition); err != nil {
			return err
		}
		if _, err := client.Resource(crds).Create(ctx, &definition, metav1.CreateOptions{}); err != nil {
			return fmt.Errorf("creating the CRD of %s: %w", kind, err)
		}
	}
	return api.await(ctx, client, true)
}

// Uninstall deletes the API's CRDs, and with them its objects, and waits until they are gone.
func (api API) Uninstall(ctx context.Context, client dynamic.Interface) error {
	for _, kind := range api.kinds() {
		if err := client.Resource(crds).Delete(ctx, plurals[kind]+"."+api.Group, metav1.DeleteOptions{}); err != nil {
			return fmt.Errorf("deleting the CRD of %s: %w", kind, err)
		}
	}
	return api.await(ctx, client, false)
}

func (api API) await(ctx context.Context, client dynamic.Interface, served bool) error {
	return wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 2*time.Minute, true, func(ctx context.Context) (bool, error) {
		for _, kind := range api.kinds() {
			_, err := client.Resource(api.resource(kind)).List(ctx, metav1.ListOptions{Limit: 1})
			if listed := err == nil; listed != served {
				return false, nil
			}
		}
		return true, nil
	})
}
