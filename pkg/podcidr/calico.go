package podcidr

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	apidiscovery "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

const ipamBlocks = "ipamblocks"

var (
	calicoV1 = schema.GroupVersion{Group: "crd.projectcalico.org", Version: "v1"}
	calicoV3 = schema.GroupVersion{Group: "projectcalico.org", Version: "v3"}
)

var calico = cni{
	source:      Calico,
	findGroup:   findCalicoGroup,
	resources:   []string{"blockaffinities", ipamBlocks},
	allocations: calicoAllocations,
}

// CalicoGroup returns the API group that Calico keeps its objects in.
func CalicoGroup(ctx context.Context, client Client) (schema.GroupVersion, error) {
	group, err := findCalicoGroup(ctx, client)
	return group.GroupVersion, err
}

// findCalicoGroup chooses the newer API group once it has IPAMBlocks, or if the older one is not served.
// Calico's migration leaves the old objects behind, frozen, so no error may lead back to them.
func findCalicoGroup(ctx context.Context, client Client) (apiGroup, error) {
	older := apiGroup{GroupVersion: calicoV1}
	if served, err := newerGroupHasCRDs(ctx, client); err != nil || !served {
		return older, err
	}
	blocks, err := listPage(ctx, client, calicoV3.WithResource(ipamBlocks), metav1.ListOptions{Limit: 1})
	if err != nil || len(blocks.Items) > 0 {
		return apiGroup{calicoV3, err == nil}, err
	}
	if _, err = listPage(ctx, client, calicoV1.WithResource(ipamBlocks), metav1.ListOptions{Limit: 1}); apierrors.IsNotFound(err) {
		return apiGroup{GroupVersion: calicoV3}, nil
	}
	return older, err
}

// newerGroupHasCRDs asks the API server's own index of resources, and not the group. Before the migration that
// may be served by Calico's pods, which have no IPAMBlocks, and cannot be reached until their routes exist.
func newerGroupHasCRDs(ctx context.Context, client Client) (bool, error) {
	var index apidiscovery.APIGroupDiscoveryList
	body, err := client.Get().AbsPath("/apis").SetHeader("Accept", discovery.AcceptV2).DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(body, &index)
	}
	if err != nil {
		return false, fmt.Errorf("listing the API groups: %w", err)
	}
	_, resources, _ := discovery.SplitGroupsAndResources(index)
	isBlocks := func(resource metav1.APIResource) bool { return resource.Name == ipamBlocks }
	return resources[calicoV3] != nil && slices.ContainsFunc(resources[calicoV3].APIResources, isBlocks), nil
}

// affinity is what is kept of a confirmed BlockAffinity, which assigns a block to a Node.
type affinity struct {
	cidr netip.Prefix
	node string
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
func parseAffinity(raw rawObject) any {
	spec := specOf[affinitySpec](raw)
	cidr := Parse(spec.CIDR)
	deleted := spec.Deleted == true || spec.Deleted == "true"
	if spec.State != "confirmed" || deleted || cmp.Or(spec.Type, "host") != "host" || !cidr.IsValid() {
		return nil
	}
	return affinity{cidr: cidr, node: spec.Node}
}

// block is what is kept of an IPAMBlock. Calico rewrites the object for every pod,
// but these fields seldom change.
type block struct {
	cidr netip.Prefix
	// node is empty for a block that has lost its Node.
	node string
	// inUse is set if any of its addresses is.
	inUse bool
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
func parseBlock(raw rawObject) any {
	spec := specOf[blockSpec](raw)
	node, ofHost := strings.CutPrefix(spec.Affinity, "host:")
	parsed := block{cidr: Parse(spec.CIDR), node: node}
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
	owners, blocks := map[netip.Prefix]string{}, map[netip.Prefix]block{}
	for _, object := range objects {
		switch object := object.(type) {
		case affinity:
			if other, twice := owners[object.cidr]; twice && other != object.node {
				object.node = "" // Only the block can settle this.
			}
			owners[object.cidr] = object.node
		case block:
			// Calico names a block after its CIDR, so there is only one. If something else
			// has made a second, the choice must still not depend on the order.
			if other, twice := blocks[object.cidr]; !twice || object.node < other.node {
				blocks[object.cidr] = object
			}
		}
	}
	// The Node that a block names has its pods, whatever has become of the BlockAffinities.
	// When Calico gives a block back, it deletes the block or takes the Node's name off it.
	for cidr, block := range blocks {
		if _, hasAffinity := owners[cidr]; block.node != "" && (hasAffinity || block.inUse) {
			owners[cidr] = block.node
		}
	}
	nodes := map[string]allocation{}
	for _, cidr := range slices.SortedFunc(maps.Keys(owners), netip.Prefix.Compare) {
		if owner := owners[cidr]; owner != "" {
			nodes[owner] = allocation{ranges: append(nodes[owner].ranges, cidr)}
		}
	}
	return nodes, borrowers(blocks, owners)
}

// borrowers returns a finding for each Node that has pods in blocks that are not routed to it.
// It names neither addresses nor their number, which change with every pod.
func borrowers(blocks map[netip.Prefix]block, owners map[netip.Prefix]string) (findings []plan.Finding) {
	borrowed := map[string][]netip.Prefix{}
	for cidr, block := range blocks {
		for _, guest := range block.guests {
			if guest != owners[cidr] {
				borrowed[guest] = append(borrowed[guest], cidr)
			}
		}
	}
	for node, cidrs := range borrowed {
		first := slices.MinFunc(cidrs, netip.Prefix.Compare)
		findings = append(findings, plan.Finding{
			Reason: plan.AddressBorrowed, Severity: plan.Error, Subject: node, Nodes: []string{node}, Destination: first,
			Message: fmt.Sprintf("Pods on Node %s have borrowed addresses from block %s, which is not its own. Those addresses get no route, so other Nodes cannot reach the pods.", node, first),
			Fix: "Set strictAffinity in Calico's IPAM configuration, make sure that the pool has free blocks, and recreate those pods: " +
				"`calicoctl ipam configure --strictaffinity=true`, `calicoctl ipam show --show-borrowed`",
		})
	}
	return findings
}
