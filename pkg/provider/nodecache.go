package provider

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
)

// nodesPerPage bounds how many whole Nodes are in memory at once.
const nodesPerPage = 100

// trimmedNodes lists Nodes without the fields that no running controller reads, which are most of a Node.
type trimmedNodes struct {
	typedv1.NodeInterface
	routesOnly bool
}

func (n trimmedNodes) trim(node *v1.Node) {
	// Kubernetes' node controller writes its cached copy back. The API server
	// then keeps the managed fields that it has, and ignores the status.
	node.ManagedFields, node.Status.Images = nil, nil
	if !n.routesOnly {
		return
	}
	node.Annotations = nil
	node.Labels = map[string]string{v1.LabelOSStable: node.Labels[v1.LabelOSStable], v1.LabelTopologyZone: node.Labels[v1.LabelTopologyZone]}
	node.Status = v1.NodeStatus{
		Addresses: node.Status.Addresses, Conditions: node.Status.Conditions,
		NodeInfo: v1.NodeSystemInfo{OperatingSystem: node.Status.NodeInfo.OperatingSystem},
	}
}

// List returns one page, for a caller that pages through the Nodes.
func (n trimmedNodes) List(ctx context.Context, options metav1.ListOptions) (*v1.NodeList, error) {
	if options.Limit > 0 {
		// With the version "0", which an informer asks for, the API server ignores the limit.
		options.Limit, options.ResourceVersion = nodesPerPage, ""
	}
	list, err := n.NodeInterface.List(ctx, options)
	for i := 0; err == nil && i < len(list.Items); i++ {
		n.trim(&list.Items[i])
	}
	return list, err
}

// cacheIn makes the factory's Node informer keep trimmed Nodes. Call it before anything asks for that informer.
func (n trimmedNodes) cacheIn(factory informers.SharedInformerFactory) error {
	source := &cache.ListWatch{
		ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return n.List(ctx, o) },
		WatchFuncWithContext: n.Watch,
	}
	return factory.InformerFor(&v1.Node{}, func(_ kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
		return cache.NewSharedIndexInformer(source, &v1.Node{}, resync, cache.Indexers{})
	}).SetTransform(func(object any) (any, error) {
		n.trim(object.(*v1.Node))
		return object, nil
	})
}
