package podcidr

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// affinity is what is kept of a BlockAffinity: a Node's confirmed claim to a block.
type affinity struct {
	cidr netip.Prefix
	node string
	// created is in seconds since 1970.
	created int64
}

type affinitySpec struct {
	CIDR  string `json:"cidr"`
	Node  string `json:"node"`
	State string `json:"state"`
	Type  string `json:"type"`
	// Deleted is a string in crd.projectcalico.org, and a boolean in projectcalico.org.
	Deleted any `json:"deleted"`
}

// parseAffinity returns nil for an affinity that does not count. Those of the
// type "virtual" hold the addresses of load balancers.
func parseAffinity(object *unstructured.Unstructured) any {
	spec := specOf[affinitySpec](object)
	cidr := parseRange(spec.CIDR)
	deleted := spec.Deleted == true || spec.Deleted == "true"
	if spec.State != "confirmed" || deleted || cmp.Or(spec.Type, "host") != "host" || !cidr.IsValid() {
		return nil
	}
	return affinity{cidr: cidr, node: spec.Node, created: object.GetCreationTimestamp().Unix()}
}

// block is what is kept of an IPAMBlock. Calico rewrites the object for every pod,
// but these fields stay as they are.
type block struct {
	cidr netip.Prefix
	// node is empty for a block that has lost its Node.
	node string
	// guests are the other Nodes that have pods with addresses from it, sorted.
	guests []string
}

type blockSpec struct {
	CIDR     string `json:"cidr"`
	Affinity string `json:"affinity"`
	Deleted  bool   `json:"deleted"`
	// Allocations has, for each address that is in use, an index into Attributes.
	Allocations []*int `json:"allocations"`
	Attributes  []struct {
		ReleasedAt string `json:"releasedAt"`
		Secondary  struct {
			Node string `json:"node"`
			// Type is set for a tunnel's address, which needs no route.
			Type string `json:"type"`
		} `json:"secondary"`
	} `json:"attributes"`
}

// parseBlock returns nil for a block that does not count.
func parseBlock(object *unstructured.Unstructured) any {
	spec := specOf[blockSpec](object)
	node, ofHost := strings.CutPrefix(spec.Affinity, "host:")
	parsed := block{cidr: parseRange(spec.CIDR), node: node}
	if spec.Deleted || !parsed.cidr.IsValid() || spec.Affinity != "" && !ofHost {
		return nil
	}
	for _, index := range spec.Allocations {
		if index == nil || *index < 0 || *index >= len(spec.Attributes) {
			continue
		}
		address := spec.Attributes[*index]
		user := address.Secondary.Node
		if user != "" && user != node && address.Secondary.Type == "" && address.ReleasedAt == "" {
			parsed.guests = append(parsed.guests, user)
		}
	}
	slices.Sort(parsed.guests)
	parsed.guests = slices.Clone(slices.Compact(parsed.guests))
	return parsed
}

func calicoAllocations(objects []any) (map[string]allocation, []plan.Finding) {
	claims, blocks := map[netip.Prefix][]affinity{}, map[netip.Prefix]block{}
	for _, object := range objects {
		switch object := object.(type) {
		case affinity:
			claims[object.cidr] = append(claims[object.cidr], object)
		case block:
			// Calico names a block after its CIDR, so there is only one. If something else
			// has made a second, the choice must still not depend on the order.
			other, twice := blocks[object.cidr]
			if !twice || object.node < other.node {
				blocks[object.cidr] = object
			}
		}
	}

	var granted []affinity
	owners := make(map[netip.Prefix]string, len(claims))
	for cidr, rivals := range claims {
		if winner, ok := settle(rivals, blocks[cidr].node); ok {
			granted = append(granted, winner)
			owners[cidr] = winner.node
		}
	}
	slices.SortFunc(granted, func(a, b affinity) int { return cmp.Or(cmp.Compare(a.created, b.created), a.cidr.Compare(b.cidr)) })
	nodes := map[string]allocation{}
	for _, claim := range granted {
		nodes[claim.node] = allocation{ranges: append(nodes[claim.node].ranges, claim.cidr)}
	}
	return nodes, borrowers(blocks, owners)
}

// settle chooses among the confirmed claims to one block. The Node that the block
// itself names has the pods, so it wins. Without that, a claim must be the only one.
func settle(rivals []affinity, named string) (winner affinity, ok bool) {
	winner = slices.MaxFunc(rivals, func(a, b affinity) int { return cmp.Compare(a.created, b.created) })
	if named == "" {
		return winner, !slices.ContainsFunc(rivals, func(a affinity) bool { return a.node != winner.node })
	}
	if own := slices.IndexFunc(rivals, func(a affinity) bool { return a.node == named }); own >= 0 {
		return rivals[own], true
	}
	winner.node = named
	return winner, true
}

// borrowers returns a finding for each Node that has pods in blocks that are not routed to it.
func borrowers(blocks map[netip.Prefix]block, owners map[netip.Prefix]string) []plan.Finding {
	borrowed := map[string][]netip.Prefix{}
	for cidr, block := range blocks {
		for _, guest := range block.guests {
			if guest != owners[cidr] {
				borrowed[guest] = append(borrowed[guest], cidr)
			}
		}
	}
	var findings []plan.Finding
	for node, cidrs := range borrowed {
		findings = append(findings, addressBorrowed(node, cidrs))
	}
	return findings
}
