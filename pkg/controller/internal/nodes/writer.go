package nodes

import (
	"context"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
)

const readyMessage = "The Node's pod routes are in place."

// Writer sends patches to the API server.
type Writer struct {
	// Conditions patches the Nodes' status. Taints patches the Nodes themselves.
	Conditions, Taints corev1.NodeInterface
	TaintKey           string
}

// Write sends a patch for the Node that the cache holds.
func (w Writer) Write(ctx context.Context, node *v1.Node, patch Patch) error {
	if patch.RemoveTaint {
		return nodepatch.RemoveTaint(ctx, w.Taints, node, w.TaintKey)
	}

	var set []v1.NodeCondition
	var remove []v1.NodeConditionType
	add := func(kind v1.NodeConditionType, status v1.ConditionStatus, reason, message string) {
		now := metav1.Now()
		condition := v1.NodeCondition{Type: kind, Status: status, Reason: reason, Message: message, LastHeartbeatTime: now, LastTransitionTime: now}
		if old := nodepatch.Condition(node, kind); old.Status == status {
			condition.LastTransitionTime = old.LastTransitionTime
		}
		set = append(set, condition)
	}
	switch {
	case !patch.SetNetwork:
	case patch.Network == NoRouteCreated:
		add(v1.NodeNetworkUnavailable, v1.ConditionTrue, nodepatch.NoRouteCreated, "The Node's pod routes are not ready. Its PodRoutesReady condition says why.")
	case patch.Network == RouteCreated:
		add(v1.NodeNetworkUnavailable, v1.ConditionFalse, nodepatch.RouteCreated, readyMessage)
	default:
		remove = append(remove, v1.NodeNetworkUnavailable)
	}
	switch patch.Routes {
	case Ready:
		add(nodepatch.PodRoutesReady, v1.ConditionTrue, nodepatch.RouteCreated, readyMessage)
	case Joining:
		add(nodepatch.PodRoutesReady, v1.ConditionFalse, nodepatch.Joining, patch.Cause)
	case InService:
		add(nodepatch.PodRoutesReady, v1.ConditionFalse, nodepatch.InService, patch.Cause)
	case Released:
		add(nodepatch.PodRoutesReady, v1.ConditionFalse, nodepatch.InService, releasedBecause+patch.Cause)
	case Unmarked:
	}
	return nodepatch.SetConditions(ctx, w.Conditions, node.Name, node.UID, set, remove...)
}
