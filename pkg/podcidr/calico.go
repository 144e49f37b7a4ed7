package podcidr

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// Calico is the source that reads BlockAffinities and IPAMBlocks.
const Calico Source = "calico"

const ipamBlocks = "ipamblocks"

var calico = reader{
	source:      Calico,
	findGroup:   findCalicoGroup,
	resources:   []resource{{"blockaffinities", parseAffinity}, {ipamBlocks, parseBlock}},
	allocations: calicoAllocations,
	onDemand:    true,
}

var (
	calicoV1 = schema.GroupVersion{Group: "crd.projectcalico.org", Version: "v1"}
	calicoV3 = schema.GroupVersion{Group: "projectcalico.org", Version: "v3"}
)

// aggregatedTimeout is how long the older group waits for the newer one to answer. The
// newer one may be served by Calico's own pods, which cannot be reached without routes.
const aggregatedTimeout = 3 * time.Second

// findCalicoGroup takes the newer API group once it lists IPAMBlocks, or if the older one
// is not served. Calico's migration leaves the old objects behind, and no longer updates them.
func findCalicoGroup(ctx context.Context, client dynamic.Interface, current schema.GroupVersion) (schema.GroupVersion, error) {
	_, errOlder := probe(ctx, client, calicoV1.WithResource(ipamBlocks))
	onlyNewer := apierrors.IsNotFound(errOlder)
	// Until the migration, the newer group may be Calico's aggregated API, which serves no
	// IPAMBlocks, so its errors mean nothing. Afterwards they must not bring the old objects back.
	errorsCount := onlyNewer || current == calicoV3
	if !errorsCount {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, aggregatedTimeout)
		defer cancel()
	}
	migrated, errNewer := probe(ctx, client, calicoV3.WithResource(ipamBlocks))
	switch {
	case onlyNewer && apierrors.IsNotFound(errNewer):
		return current, fmt.Errorf("%w, in %s too", errOlder, calicoV3.Group)
	case errorsCount && errNewer != nil && !apierrors.IsNotFound(errNewer):
		return current, errNewer
	case migrated || onlyNewer:
		return calicoV3, nil
	}
	return calicoV1, errOlder
}

// affinity is a Node's claim to a block. It is what is kept of a confirmed BlockAffinity.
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
// but these fields seldom change.
type block struct {
	cidr netip.Prefix
	// node is empty for a block that has lost its Node.
	node string
	// inUse is set if any of its addresses is.
	inUse bool
	// created is in seconds since 1970.
	created int64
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
	parsed := block{cidr: parseRange(spec.CIDR), node: node, created: object.GetCreationTimestamp().Unix()}
	if spec.Deleted || !parsed.cidr.IsValid() || spec.Affinity != "" && !ofHost {
		return nil
	}
	for _, index := range spec.Allocations {
		if index == nil || *index < 0 || *index >= len(spec.Attributes) {
			continue
		}
		address := spec.Attributes[*index]
		if address.ReleasedAt != "" {
			continue
		}
		parsed.inUse = true
		if user := address.Secondary.Node; user != "" && user != node && address.Secondary.Type == "" {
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
	// A block in use has pods, whatever has become of its BlockAffinity. When Calico
	// gives a block back, it deletes the block or takes the Node's name off it.
	for cidr, block := range blocks {
		if block.node != "" && block.inUse && len(claims[cidr]) == 0 {
			claims[cidr] = []affinity{{cidr: cidr, node: block.node, created: block.created}}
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
	// The oldest come first, so that a Node that passes the limit keeps the routes that it has.
	slices.SortFunc(granted, func(a, b affinity) int { return cmp.Or(cmp.Compare(a.created, b.created), a.cidr.Compare(b.cidr)) })
	nodes := map[string]allocation{}
	for _, claim := range granted {
		nodes[claim.node] = allocation{ranges: append(nodes[claim.node].ranges, claim.cidr)}
	}
	return nodes, borrowers(blocks, owners)
}

// settle chooses among the claims to one block. The Node that the block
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

// addressBorrowed names neither addresses nor their number, which change with every pod.
func addressBorrowed(node string, blocks []netip.Prefix) plan.Finding {
	first := slices.MinFunc(blocks, netip.Prefix.Compare)
	where := fmt.Sprintf("block %s, which is not its own", first)
	if len(blocks) > 1 {
		where = fmt.Sprintf("%d blocks that are not its own, such as %s", len(blocks), first)
	}
	return plan.Finding{
		Reason: plan.AddressBorrowed, Severity: plan.Error, Subject: node, Nodes: []string{node}, Destination: first,
		Message: fmt.Sprintf("Pods on Node %s have borrowed addresses from %s. Those addresses get no route, so other Nodes cannot reach the pods.", node, where),
		Fix: "Set strictAffinity in Calico's IPAM configuration, make sure that the pool has free blocks, and recreate those pods: " +
			"`calicoctl ipam configure --strictaffinity=true`, `calicoctl ipam show --show-borrowed`",
	}
}
