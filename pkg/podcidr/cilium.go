package podcidr

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// Cilium is the source that reads CiliumNodes.
const Cilium Source = "cilium"

var cilium = reader{
	source: Cilium,
	findGroup: func(context.Context, dynamic.Interface, schema.GroupVersion) (schema.GroupVersion, error) {
		return schema.GroupVersion{Group: "cilium.io", Version: "v2"}, nil
	},
	resources:   []resource{{"ciliumnodes", parseCiliumNode}},
	allocations: ciliumAllocations,
	// Multi-pool with no pre-allocation does wait for the first pod. But it writes no request
	// until then, so its Node cannot be told from one that waits for Cilium's operator.
	onDemand:  false,
	noWindows: true,
}

// ciliumNode is what is kept of a CiliumNode.
type ciliumNode struct {
	name string
	allocation
	// malformed is the first of its ranges that is not a CIDR.
	malformed string
}

type ciliumNodeSpec struct {
	IPAM struct {
		// PodCIDRs are the ranges of the modes cluster-pool and kubernetes.
		PodCIDRs []string `json:"podCIDRs"`
		// Pools are those of multi-pool.
		Pools struct {
			Allocated []struct {
				CIDRs []string `json:"cidrs"`
			} `json:"allocated"`
		} `json:"pools"`
	} `json:"ipam"`
}

func parseCiliumNode(object *unstructured.Unstructured) any {
	spec := specOf[ciliumNodeSpec](object)
	node := ciliumNode{name: object.GetName()}
	for _, owner := range object.GetOwnerReferences() {
		if owner.Kind == "Node" {
			node.uid = owner.UID
		}
	}

	// A migration to multi-pool moves ranges from one field to the other, so both count.
	lists := [][]string{spec.IPAM.PodCIDRs}
	for _, pool := range spec.IPAM.Pools.Allocated {
		lists = append(lists, pool.CIDRs)
	}
	for _, text := range interleave(lists) {
		cidr := parseRange(text)
		switch {
		case !cidr.IsValid() && node.malformed == "":
			node.malformed = text
		case cidr.IsValid() && !slices.Contains(node.ranges, cidr):
			node.ranges = append(node.ranges, cidr)
		}
	}
	return node
}

// interleave takes the first item of each list, then the second, and so on, so that a
// pool that passes the limit does not crowd the others out. Cilium sorts each list by
// address, so the ranges that are cut off are that pool's highest, whatever their age.
func interleave(lists [][]string) []string {
	var items []string
	for i := 0; len(lists) > 0; i++ {
		lists = slices.DeleteFunc(lists, func(list []string) bool { return len(list) <= i })
		for _, list := range lists {
			items = append(items, list[i])
		}
	}
	return items
}

func ciliumAllocations(objects []any) (map[string]allocation, []plan.Finding) {
	nodes := make(map[string]allocation, len(objects))
	var findings []plan.Finding
	for _, object := range objects {
		node, ok := object.(ciliumNode)
		if !ok {
			continue
		}
		nodes[node.name] = node.allocation
		if node.malformed != "" {
			findings = append(findings, malformedRange(node.name, node.malformed))
		}
	}
	return nodes, findings
}

func malformedRange(node, text string) plan.Finding {
	return plan.Finding{
		Reason: plan.NodeNotRoutable, Severity: plan.Error, Subject: node + " malformed range", Nodes: []string{node},
		Message: fmt.Sprintf("The CiliumNode of Node %s lists %.60q as a pod range, which is not a CIDR and gets no route.", node, text),
		Fix:     fmt.Sprintf("Find out what wrote it: `kubectl get ciliumnode %s -o yaml --show-managed-fields`", node),
	}
}
