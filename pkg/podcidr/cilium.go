package podcidr

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

var ciliumV2 = schema.GroupVersion{Group: "cilium.io", Version: "v2"}

var cilium = cni{
	source:      Cilium,
	findGroup:   func(context.Context, Client) (apiGroup, error) { return apiGroup{ciliumV2, true}, nil },
	resources:   []string{"ciliumnodes"},
	allocations: ciliumAllocations,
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

func parseCiliumNode(raw rawObject) any {
	ipam := specOf[ciliumNodeSpec](raw).IPAM
	node := ciliumNode{name: raw.Metadata.Name}
	for _, owner := range raw.Metadata.OwnerReferences {
		if owner.Kind == "Node" {
			node.uid = string(owner.UID)
		}
	}
	// A migration to multi-pool moves ranges from one field to the other, so both count.
	texts := ipam.PodCIDRs
	for _, pool := range ipam.Pools.Allocated {
		texts = append(texts, pool.CIDRs...)
	}
	seen := map[netip.Prefix]bool{}
	for _, text := range texts {
		switch cidr := Parse(text); {
		case !cidr.IsValid():
			node.malformed = cmp.Or(node.malformed, text)
		case !seen[cidr]:
			seen[cidr], node.ranges = true, append(node.ranges, cidr)
		}
	}
	return node
}

func ciliumAllocations(objects []any) (map[string]allocation, []plan.Finding) {
	nodes := make(map[string]allocation, len(objects))
	var findings []plan.Finding
	for _, object := range objects {
		node, _ := object.(ciliumNode)
		nodes[node.name] = node.allocation
		if node.malformed != "" {
			findings = append(findings, plan.Finding{
				Reason: plan.NodeNotRoutable, Severity: plan.Error, Subject: node.name + " malformed range", Nodes: []string{node.name},
				Message: fmt.Sprintf("The CiliumNode of Node %s lists %.60q, which is not a CIDR and gets no route.", node.name, node.malformed),
				Fix:     fmt.Sprintf("Find out what wrote it: `kubectl get ciliumnode %s -o yaml --show-managed-fields`", node.name),
			})
		}
	}
	return nodes, findings
}
