// Package cni stands in for Cilium and Calico in tests: it has short CRDs for
// the objects that hold their pod ranges, and builds such objects.
package cni

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
)

// API is one API group of a CNI.
type API schema.GroupVersion

// The API groups. Calico uses CalicoV3 only if it is told to.
var (
	Cilium   = API{Group: "cilium.io", Version: "v2"}
	CalicoV1 = API{Group: "crd.projectcalico.org", Version: "v1"}
	CalicoV3 = API{Group: "projectcalico.org", Version: "v3"}
)

var plurals = map[string]string{"CiliumNode": "ciliumnodes", "BlockAffinity": "blockaffinities", "IPAMBlock": "ipamblocks"}

func (api API) kinds() []string {
	if api == Cilium {
		return []string{"CiliumNode"}
	}
	return []string{"BlockAffinity", "IPAMBlock"}
}

func (api API) resource(kind string) schema.GroupVersionResource {
	return schema.GroupVersion(api).WithResource(plurals[kind])
}

// Object is a CNI's object.
type Object = *unstructured.Unstructured

func (api API) object(kind, name string, spec map[string]any) Object {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": schema.GroupVersion(api).String(), "kind": kind, "metadata": map[string]any{"name": name}, "spec": spec,
	}}
}

// With sets a field of an object's spec, named as in "ipam.podCIDRs", and returns the object.
func With(object Object, field string, value any) Object {
	if err := unstructured.SetNestedField(object.Object, value, strings.Split("spec."+field, ".")...); err != nil {
		panic(err)
	}
	return object
}

func list(items []string) []any {
	out := make([]any, len(items))
	for i, item := range items {
		out[i] = item
	}
	return out
}

// CiliumNode returns a CiliumNode of the mode cluster-pool. It has no owner if the UID is empty.
func CiliumNode(name string, uid types.UID, cidrs ...string) Object {
	object := Cilium.object("CiliumNode", name, map[string]any{"ipam": map[string]any{"podCIDRs": list(cidrs), "pools": map[string]any{}}})
	if uid != "" {
		object.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: name, UID: uid}})
	}
	return object
}

// WithPool adds a pool of the mode multi-pool to a CiliumNode, which asks it for that many addresses.
func WithPool(node Object, pool string, needed int, cidrs ...string) Object {
	add := func(field string, entry map[string]any) {
		entries, _, _ := unstructured.NestedSlice(node.Object, "spec", "ipam", "pools", field)
		With(node, "ipam.pools."+field, append(entries, entry))
	}
	add("requested", map[string]any{"pool": pool, "needed": map[string]any{"ipv4-addrs": int64(needed)}})
	if len(cidrs) > 0 {
		add("allocated", map[string]any{"pool": pool, "cidrs": list(cidrs)})
	}
	return node
}

var dashes = strings.NewReplacer(".", "-", ":", "-", "/", "-")

// Affinity returns a Node's confirmed BlockAffinity.
func (api API) Affinity(node, cidr string) Object {
	spec := map[string]any{"cidr": cidr, "node": node, "state": "confirmed", "type": "host", "deleted": "false"}
	if api == CalicoV3 {
		spec["deleted"] = false
	}
	return api.object("BlockAffinity", node+"-"+dashes.Replace(cidr), spec)
}

// Block returns an IPAMBlock of a Node, or of none if node is empty. Its first
// addresses are in use, by one pod on each of podNodes.
func (api API) Block(node, cidr string, podNodes ...string) Object {
	prefix := netip.MustParsePrefix(cidr)
	allocations := make([]any, 1<<min(prefix.Addr().BitLen()-prefix.Bits(), 8))
	attributes, unallocated := []any{}, []any{}
	for i := range allocations {
		if i >= len(podNodes) {
			unallocated = append(unallocated, int64(i))
			continue
		}
		allocations[i] = int64(i)
		attributes = append(attributes, map[string]any{
			"handle_id": fmt.Sprintf("k8s-pod-network.%064x", i),
			"secondary": map[string]any{"node": podNodes[i], "namespace": "default", "pod": fmt.Sprint("pod-", i), "timestamp": "2026-01-01 00:00:00 +0000 UTC"},
		})
	}
	spec := map[string]any{"cidr": cidr, "allocations": allocations, "unallocated": unallocated, "attributes": attributes, "deleted": false}
	if node != "" {
		spec["affinity"] = "host:" + node
	}
	return api.object("IPAMBlock", dashes.Replace(cidr), spec)
}

// Claim returns both objects of a block that a Node has claimed.
func (api API) Claim(node, cidr string, podNodes ...string) []Object {
	return []Object{api.Block(node, cidr, podNodes...), api.Affinity(node, cidr)}
}

func resourceOf(client dynamic.Interface, object Object) dynamic.ResourceInterface {
	return client.Resource(API(object.GroupVersionKind().GroupVersion()).resource(object.GetKind()))
}

// Put creates the objects, or replaces those that exist.
func Put(ctx context.Context, client dynamic.Interface, objects ...Object) error {
	for _, object := range objects {
		resource, object := resourceOf(client, object), object.DeepCopy()
		old, err := resource.Get(ctx, object.GetName(), metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			_, err = resource.Create(ctx, object, metav1.CreateOptions{})
		case err == nil:
			object.SetResourceVersion(old.GetResourceVersion())
			_, err = resource.Update(ctx, object, metav1.UpdateOptions{})
		}
		if err != nil {
			return fmt.Errorf("writing %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}

// Delete deletes the objects.
func Delete(ctx context.Context, client dynamic.Interface, objects ...Object) error {
	for _, object := range objects {
		if err := resourceOf(client, object).Delete(ctx, object.GetName(), metav1.DeleteOptions{}); err != nil {
			return fmt.Errorf("deleting %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}
