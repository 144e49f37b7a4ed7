package podcidr

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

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
			Requested []struct {
				Needed struct {
					IPv4 int64 `json:"ipv4-addrs"`
					IPv6 int64 `json:"ipv6-addrs"`
				} `json:"needed"`
			} `json:"requested"`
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

	// Only a request for no addresses says that the Node needs no range. A Node
	// with no request at all looks like one that waits for cluster-pool's operator.
	node.onDemand = len(spec.IPAM.Pools.Requested) > 0
	for _, request := range spec.IPAM.Pools.Requested {
		if request.Needed.IPv4 > 0 || request.Needed.IPv6 > 0 {
			node.onDemand = false
		}
	}

	// A migration to multi-pool moves ranges from one field to the other, so both count.
	lists := [][]string{spec.IPAM.PodCIDRs}
	for _, pool := range spec.IPAM.Pools.Allocated {
		lists = append(lists, pool.CIDRs)
	}
	for _, text := range oldestFirst(lists) {
		cidr := parseRange(text)
		switch {
		case !cidr.IsValid() && node.malformed == "":
			node.malformed = text
		// One more than the limit is enough to show that it has been passed.
		case cidr.IsValid() && len(node.ranges) <= MaxRanges:
			node.ranges = appendNew(node.ranges, cidr)
		}
	}
	return node
}

// oldestFirst takes the first item of each list, then the second, and so on.
// Cilium appends to its lists, so when one pool passes the limit, the ranges that
// are cut off are that pool's newest.
func oldestFirst(lists [][]string) []string {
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
