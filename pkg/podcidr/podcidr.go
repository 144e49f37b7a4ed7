// Package podcidr says which pod CIDRs each Node has: those in its own spec, or the
// ranges that Cilium or Calico has given it in objects of their own.
//
// A Reader can Read once, or Watch. Both give a Snapshot, and both leave the choice
// of the source to auto.go.
package podcidr

import (
	"context"
	"fmt"
	"net/netip"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	netutils "k8s.io/utils/net"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// Reader reads the Nodes' pod CIDRs from a source.
type Reader struct {
	// Source means Node if it is empty. Node needs none of the other fields.
	Source   Source
	Client   Client
	Cluster  plan.Cluster
	ListPods PodLister
}

// Read asks the API server once. The nodes are as PlanNode gives them. With an error
// it returns a Snapshot that is not synced, and has the error as a finding.
func (r Reader) Read(ctx context.Context, nodes []plan.Node) (Snapshot, error) {
	var read []Snapshot
	for _, cni := range r.Source.cnis() {
		read = append(read, cni.read(ctx, r.Client))
	}
	snapshot := (&chooser{Reader: r}).choose(ctx, func() []plan.Node { return nodes }, read)
	return snapshot, snapshot.err
}

func (c *cni) read(ctx context.Context, client Client) Snapshot {
	group, err := c.findGroup(ctx, client)
	if err != nil {
		return Snapshot{Source: c.source}.failed(err)
	}
	var objects []any
	for _, resource := range c.resources {
		list, err := listAll(ctx, client, group.WithResource(resource))
		if err != nil {
			return Snapshot{Source: c.source}.failed(err)
		}
		items, _ := meta.ExtractList(list) // It fails only for what is not a list.
		for _, item := range items {
			objects = append(objects, item.(*object).parsed)
		}
	}
	return c.snapshot(objects)
}

// Snapshot is what a source said at one time. Nothing in it may be modified.
type Snapshot struct {
	// Source is the source that is in use. It is Auto only until the first answers are in.
	Source Source
	// Evidence says why Auto chose it.
	Evidence string
	// Synced is false before the source has been read, and while it cannot be. The
	// ranges are then the last that were known, and are no reason to remove a route.
	Synced bool
	// NotInstalled is set, with Synced false, when the API server does not have the source's
	// CRDs. It is not set while they are slow to list, forbidden or failing.
	NotInstalled bool
	// Findings are sorted.
	Findings []plan.Finding

	// nodes has what a CNI has given each Node, by name.
	nodes map[string]allocation
	// err is why the source cannot be read.
	err error
}

// allocation is what a CNI has given one Node.
type allocation struct {
	// uid is that of the Node it was given to, if the CNI records it.
	uid    string
	ranges []netip.Prefix
}

// Apply gives a Node the pod CIDRs that the source has for it. They are shared, and must not be modified.
func (s Snapshot) Apply(node *plan.Node) {
	switch s.Source {
	case Auto:
		node.PodCIDRs = nil
	case Node:
		node.PossibleCIDRs = s.rangesOf(*node)
	case Calico:
		node.PodCIDRs, node.OnDemand = s.rangesOf(*node), s.Synced
	case Cilium:
		// Multi-pool with no pre-allocation is on demand too. But it writes no request until the
		// first pod, so its Node cannot be told from one that waits for Cilium's operator.
		node.PodCIDRs = s.rangesOf(*node)
		if node.Windows { // Cilium has no agent for Windows.
			node.Instance, node.Ignored = "", true
		}
	}
}

func (s Snapshot) rangesOf(node plan.Node) []netip.Prefix {
	given := s.nodes[node.Name]
	if given.uid != "" && given.uid != node.UID {
		return nil // They belong to an earlier Node of the same name.
	}
	return given.ranges
}

func (c *cni) snapshot(objects []any) Snapshot {
	s := Snapshot{Source: c.source, Synced: true}
	s.nodes, s.Findings = c.allocations(objects)
	plan.SortFindings(s.Findings)
	return s
}

// failed returns the same ranges, with a finding that says why there are no newer ones.
func (s Snapshot) failed(err error) Snapshot {
	s.Synced, s.NotInstalled, s.err = false, apierrors.IsNotFound(err), err
	s.Findings = []plan.Finding{{
		Reason: plan.ReadFailed, Severity: plan.Error, Subject: "PodCIDRSource " + string(s.Source),
		Message: fmt.Sprintf("The Nodes' pod CIDRs cannot be read with PodCIDRSource = %s: %v.", s.Source, err),
		Fix:     fixFor(err) + " Until then, no route is removed, and new Nodes wait.",
	}}
	return s
}

func fixFor(err error) string {
	switch {
	case apierrors.IsNotFound(err):
		return "The CNI's CRDs are not installed. Install the CNI, or correct PodCIDRSource."
	case apierrors.IsForbidden(err):
		return "Grant list and watch on that resource, as the chart does."
	}
	return "Check that the API server is healthy."
}

// refused reports whether an error says that the CNI's API is not served, or that our role may not read it.
func refused(err error) bool { return apierrors.IsNotFound(err) || apierrors.IsForbidden(err) }

// Parse reads a CIDR as Kubernetes does: it allows leading zeros, and clears host bits.
// It returns the zero prefix, which is not valid, for text that is not a CIDR.
func Parse(text string) netip.Prefix {
	_, network, _ := netutils.ParseCIDRSloppy(text)
	cidr, _ := netip.ParsePrefix(network.String())
	return cidr
}
