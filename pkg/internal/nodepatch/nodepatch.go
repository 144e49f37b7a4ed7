// Package nodepatch reads and writes what Multiroute tells a Node: two conditions,
// and the removal of the startup taint. The controller and the plugin share it.
package nodepatch

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

// Patch is a change of marks. It either changes conditions or removes the taint,
// because the two take different requests and permissions.
type Patch struct {
	// SetNetwork says whether Network is written. NetworkAbsent deletes the condition.
	SetNetwork bool
	Network    Network
	// Routes is written, with Cause, unless it is Unmarked.
	Routes      State
	Cause       string
	RemoveTaint bool
}

// Apply returns the marks as the patch leaves them.
func (p Patch) Apply(marks Marks) Marks {
	if p.SetNetwork {
		marks.Network = p.Network
	}
	if p.Routes != Unmarked {
		marks.Routes, marks.Cause = p.Routes, p.Cause
	}
	marks.Tainted = marks.Tainted && !p.RemoveTaint
	return marks
}

// Opens reports whether the patch tells a Node that its routes are ready.
func (p Patch) Opens() bool { return p.Routes == Ready || p.RemoveTaint }

const readyMessage = "The Node's pod routes are in place."

// SetConditions sends a patch of conditions. It names the UID, so that it fails if another Node has taken the name.
func SetConditions(ctx context.Context, nodes corev1.NodeInterface, node *v1.Node, patch Patch) error {
	var conditions []any
	add := func(kind v1.NodeConditionType, status v1.ConditionStatus, reason, message string) {
		now := metav1.Now()
		condition := v1.NodeCondition{Type: kind, Status: status, Reason: reason, Message: message, LastHeartbeatTime: now, LastTransitionTime: now}
		if old := Condition(node, kind); old.Status == status {
			condition.LastTransitionTime = old.LastTransitionTime
		}
		conditions = append(conditions, condition)
	}
	switch {
	case !patch.SetNetwork:
	case patch.Network == NoRouteCreated:
		add(v1.NodeNetworkUnavailable, v1.ConditionTrue, reasonNoRouteCreated, "The Node's pod routes are not ready. Its PodRoutesReady condition says why.")
	case patch.Network == RouteCreated:
		add(v1.NodeNetworkUnavailable, v1.ConditionFalse, reasonRouteCreated, readyMessage)
	default:
		conditions = append(conditions, map[string]any{"type": v1.NodeNetworkUnavailable, "$patch": "delete"})
	}
	switch patch.Routes {
	case Ready:
		add(PodRoutesReady, v1.ConditionTrue, reasonRouteCreated, readyMessage)
	case Joining:
		add(PodRoutesReady, v1.ConditionFalse, reasonJoining, patch.Cause)
	case InService:
		add(PodRoutesReady, v1.ConditionFalse, reasonInService, patch.Cause)
	case Released:
		add(PodRoutesReady, v1.ConditionFalse, reasonInService, strings.TrimSuffix(releasedMessage+": "+patch.Cause, ": "))
	case Unmarked:
	}
	body, err := json.Marshal(map[string]any{"metadata": map[string]any{"uid": node.UID}, "status": map[string]any{"conditions": conditions}})
	if err == nil && len(conditions) > 0 {
		_, err = nodes.PatchStatus(ctx, node.Name, body)
	}
	return err
}

// Release puts a Node in service, so that no later controller closes it to new pods. It deletes
// NetworkUnavailable, as setting that to False would say that the Node has its routes.
func Release(ctx context.Context, nodes corev1.NodeInterface, node *v1.Node) error {
	marks := MarksOf(node, "")
	patch := Patch{SetNetwork: marks.Network == NoRouteCreated}
	if marks.Routes != Ready {
		patch.Routes = Released
	}
	return SetConditions(ctx, nodes, node, patch)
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
