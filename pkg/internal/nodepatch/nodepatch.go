// Package nodepatch reads and writes what Multiroute tells a Node: two conditions,
// and the removal of the startup taint. The controller and the plugin share it.
package nodepatch

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

// PodRoutesReady is our own condition. No CNI overwrites it.
const PodRoutesReady v1.NodeConditionType = "PodRoutesReady"

// The reasons of the conditions.
const (
	// RouteCreated marks a ready Node, in both conditions. NoRouteCreated, in
	// NetworkUnavailable, keeps pods off a Node. Kubernetes' route controller uses the same two.
	RouteCreated   = "RouteCreated"
	NoRouteCreated = "NoRouteCreated"
	// Joining and InService say, in PodRoutesReady=False, whether pods may be running on the Node.
	Joining   = "Joining"
	InService = "InService"
)

// Released is the message of PodRoutesReady=False on a Node that a user has put in service.
const Released = "kubectl podroutes release has let pods onto the Node, with or without its routes"

// DefaultTaint is the key of the startup taint.
const DefaultTaint = "readiness.k8s.io/pod-routes"

// Condition returns a Node's condition of a type, or the zero value.
func Condition(node *v1.Node, kind v1.NodeConditionType) v1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return v1.NodeCondition{}
}

// MarkedUnavailable reports whether a route controller has marked the Node's network as unavailable.
func MarkedUnavailable(node *v1.Node) bool {
	condition := Condition(node, v1.NodeNetworkUnavailable)
	return condition.Status == v1.ConditionTrue && condition.Reason == NoRouteCreated
}

// Tainted reports whether a Node has a taint with the key, whatever its effect.
func Tainted(node *v1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool { return taint.Key == key })
}

// SetConditions sets some conditions and deletes others, in one patch. It names
// the UID, so that it fails if another Node has taken the name.
func SetConditions(ctx context.Context, nodes corev1.NodeInterface, name string, uid types.UID, set []v1.NodeCondition, remove ...v1.NodeConditionType) error {
	var conditions []any
	for _, condition := range set {
		conditions = append(conditions, condition)
	}
	for _, kind := range remove {
		conditions = append(conditions, map[string]any{"type": kind, "$patch": "delete"})
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"uid": uid}, "status": map[string]any{"conditions": conditions}})
	if err != nil {
		return err
	}
	_, err = nodes.PatchStatus(ctx, name, patch)
	return err
}

// MarkedInService reports whether a route controller, or a user, has marked the Node as one that pods may run on.
func MarkedInService(node *v1.Node) bool {
	routes, network := Condition(node, PodRoutesReady), Condition(node, v1.NodeNetworkUnavailable)
	return routes.Status == v1.ConditionTrue || routes.Reason == InService || network.Status == v1.ConditionFalse && network.Reason == RouteCreated
}

// Release puts a Node in service, so that no later controller closes it to new pods. It deletes
// NetworkUnavailable, as setting that to False would say that the Node has its routes.
func Release(ctx context.Context, nodes corev1.NodeInterface, node *v1.Node) error {
	var set []v1.NodeCondition
	if Condition(node, PodRoutesReady).Status != v1.ConditionTrue {
		now := metav1.Now()
		set = append(set, v1.NodeCondition{
			Type: PodRoutesReady, Status: v1.ConditionFalse, Reason: InService, Message: Released, LastHeartbeatTime: now, LastTransitionTime: now,
		})
	}
	var remove []v1.NodeConditionType
	if MarkedUnavailable(node) {
		remove = append(remove, v1.NodeNetworkUnavailable)
	}
	if set == nil && remove == nil {
		return nil
	}
	return SetConditions(ctx, nodes, node.Name, node.UID, set, remove...)
}

// RemoveTaint removes the taints with a key, and no other. JSON patches address a
// taint by its index, so it fails if the one at that index has another key by now.
func RemoveTaint(ctx context.Context, nodes corev1.NodeInterface, node *v1.Node, key string) error {
	if !Tainted(node, key) {
		return nil
	}
	operations := []map[string]any{{"op": "test", "path": "/metadata/uid", "value": node.UID}}
	for i, taint := range slices.Backward(node.Spec.Taints) {
		if taint.Key == key {
			path := fmt.Sprintf("/spec/taints/%d", i)
			operations = append(operations, map[string]any{"op": "test", "path": path + "/key", "value": key}, map[string]any{"op": "remove", "path": path})
		}
	}
	patch, err := json.Marshal(operations)
	if err != nil {
		return err
	}
	_, err = nodes.Patch(ctx, node.Name, types.JSONPatchType, patch, metav1.PatchOptions{})
	return err
}
