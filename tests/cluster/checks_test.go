//go:build linux

package cluster

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// The checks in this file are for Node.Await.

func initialised(node *v1.Node) error {
	if node.Spec.ProviderID == "" {
		return fmt.Errorf("%s has no providerID", node.Name)
	}
	return nil
}

func schedulable(node *v1.Node) error {
	if len(node.Spec.Taints) > 0 || harness.Network(node) != harness.Routed {
		return fmt.Errorf("%s has the taints %v and the condition %q", node.Name, taints(node), harness.Network(node))
	}
	return nil
}

func onlyTaint(key string) func(*v1.Node) error {
	return func(node *v1.Node) error {
		if !slices.Equal(taints(node), []string{key}) {
			return fmt.Errorf("%s has the taints %v, and not just %s", node.Name, taints(node), key)
		}
		return nil
	}
}

func kubeletReady(node *v1.Node) error { return hasCondition(node, v1.NodeReady) }

func podRoutesReady(node *v1.Node) error { return hasCondition(node, "PodRoutesReady") }

func hasCondition(node *v1.Node, kind v1.NodeConditionType) error {
	if !slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == kind && c.Status == v1.ConditionTrue }) {
		return fmt.Errorf("%s is not %s", node.Name, kind)
	}
	return nil
}

// taints returns the keys of a Node's taints.
func taints(node *v1.Node) []string {
	var keys []string
	for _, taint := range node.Spec.Taints {
		keys = append(keys, taint.Key)
	}
	return keys
}
