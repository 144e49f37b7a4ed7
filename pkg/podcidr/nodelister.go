package podcidr

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/pager"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// NodeLister asks the API server, and no cache, for all Nodes.
type NodeLister func(context.Context) ([]plan.Node, error)

// NewNodeLister returns a NodeLister for use under Kubernetes' route controller, which marks a Node NetworkUnavailable
// whenever its route fails. So that this closes no Node that takes pods now, two more kinds count as in service: one that
// a CNI has marked as available, and one that has no providerID and is not waiting for a cloud provider to give it one.
func NewNodeLister(client corev1.NodesGetter) NodeLister {
	return func(ctx context.Context) ([]plan.Node, error) {
		return ListNodes(ctx, client.Nodes(), func(node *v1.Node) plan.Node {
			available := nodepatch.Condition(node, v1.NodeNetworkUnavailable).Status == v1.ConditionFalse
			unmanaged := node.Spec.ProviderID == "" && !nodepatch.Tainted(node, cloudapi.TaintExternalCloudProvider)
			planned := PlanNode(node)
			planned.InService = planned.InService || available || unmanaged
			return planned
		})
	}
}

// ListNodes asks the API server for all Nodes. It converts them a page at a time, because a whole Node is large.
func ListNodes(ctx context.Context, client corev1.NodeInterface, convert func(*v1.Node) plan.Node) (nodes []plan.Node, err error) {
	err = pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		ctx, cancel := context.WithTimeout(ctx, coreTimeout)
		defer cancel()
		return client.List(ctx, options)
	}).EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		nodes = append(nodes, convert(item.(*v1.Node)))
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("listing the Nodes: %w", err)
	}
	return nodes, nil
}
