package podcidr

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// Source is where the Nodes' pod CIDRs come from.
type Source string

// The values of PodCIDRSource.
const (
	// Auto means Node until a CNI turns out to give the pods their addresses.
	Auto Source = "auto"
	// Node reads a Node's spec.podCIDRs.
	Node Source = "node"
	// Cilium reads CiliumNodes.
	Cilium Source = "cilium"
	// Calico reads BlockAffinities and IPAMBlocks.
	Calico Source = "calico"
)

// Sources returns the sources that Auto chooses from.
func Sources() []Source { return []Source{Node, Cilium, Calico} }

// ParseSource reads the name of a source, in any letter case. No name means Auto.
func ParseSource(name string) (Source, error) {
	switch source := Source(strings.ToLower(name)); source {
	case "":
		return Auto, nil
	case Auto, Node, Cilium, Calico:
		return source, nil
	}
	return "", fmt.Errorf("%q is not auto, node, cilium or calico", name)
}

// cni says how the ranges of one CNI are read.
type cni struct {
	source Source
	// findGroup returns the API group that the CNI keeps its objects in.
	findGroup func(context.Context, Client) (apiGroup, error)
	resources []string
	// allocations works out each Node's ranges from the parsed objects, which are in no order.
	allocations func(objects []any) (map[string]allocation, []plan.Finding)
}

type apiGroup struct {
	schema.GroupVersion
	// final is set if the CNI will not move its objects to another group.
	final bool
}

// cnis returns the CNIs whose objects a source needs.
func (s Source) cnis() []*cni {
	return map[Source][]*cni{Auto: {&cilium, &calico}, Cilium: {&cilium}, Calico: {&calico}}[s]
}
