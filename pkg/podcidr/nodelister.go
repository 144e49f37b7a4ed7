package podcidr

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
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
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		list, err := client.Nodes().List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, fmt.Errorf("listing the Nodes: %w", err)
		}
		nodes := make([]plan.Node, len(list.Items))
		for i := range list.Items {
			node := &list.Items[i]
			available := nodepatch.Condition(node, v1.NodeNetworkUnavailable).Status == v1.ConditionFalse
			unmanaged := node.Spec.ProviderID == "" && !nodepatch.Tainted(node, cloudapi.TaintExternalCloudProvider)
			nodes[i] = PlanNode(node)
			nodes[i].InService = nodes[i].InService || available || unmanaged
		}
		return nodes, nil
	}
}
