package discover

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// Nodes returns the cluster's Nodes, sorted by name.
func (k *Kube) Nodes(ctx context.Context) ([]v1.Node, error) {
	var nodes []v1.Node
	err := each(ctx, k.CoreV1().Nodes().List, "", func(node *v1.Node) { nodes = append(nodes, *node) })
	if err != nil {
		return nil, fmt.Errorf("cannot list the Nodes: %w", err)
	}
	slices.SortFunc(nodes, func(a, b v1.Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes, nil
}

func (s *Session) listNodes(ctx context.Context) (err error) {
	s.NodeObjects, err = s.Kube.Nodes(ctx)
	return err
}

// convertNodes puts the Nodes into the snapshot, with the ranges that PodCIDRSource gives them.
func (s *Session) convertNodes(ctx context.Context) error {
	source := podcidr.Source(s.Config.PodCIDRSource)
	s.Ranges = snapshot.Ranges{Source: source}
	if s.Kube == nil {
		return nil
	}
	ranges, err := podcidr.Reader{Client: s.Kube.Dynamic, Source: source}.Read(ctx, nil)
	// Missing objects are a fault of the cluster, and a finding. Any other error is the plugin's own.
	if err != nil && !ranges.NotInstalled && !s.options.RoutesOnly {
		return fmt.Errorf("cannot read the Nodes' ranges, as PodCIDRSource = %s asks: %w", source, err)
	}
	s.RangesUnknown, s.Ranges.Findings = !ranges.Synced, ranges.Findings

	s.Nodes, s.Details = nil, make(map[string]snapshot.NodeDetails, len(s.NodeObjects))
	for i := range s.NodeObjects {
		object := &s.NodeObjects[i]
		node := podcidr.PlanNode(object)
		onEC2 := node.Instance != ""
		ranges.Apply(&node)
		details := s.detailsOf(object)
		details.Ignored = onEC2 && node.Ignored
		s.Nodes, s.Details[node.Name] = append(s.Nodes, node), details
	}
	return nil
}

func (s *Session) detailsOf(node *v1.Node) snapshot.NodeDetails {
	details := snapshot.NodeDetails{
		ProviderID: node.Spec.ProviderID,
		Held:       nodepatch.Held(node), Tainted: nodepatch.Tainted(node, s.Config.StartupTaint),
	}
	for _, role := range []string{"control-plane", "master", "etcd"} {
		_, has := node.Labels["node-role.kubernetes.io/"+role]
		details.ControlPlane = details.ControlPlane || has
	}
	for _, address := range node.Status.Addresses {
		if ip, err := netip.ParseAddr(address.Address); err == nil && address.Type == v1.NodeInternalIP {
			details.InternalIPs = append(details.InternalIPs, ip)
		}
	}
	if ready := nodepatch.Condition(node, nodepatch.PodRoutesReady); ready.Status == v1.ConditionFalse && ready.Message != nodepatch.Released {
		details.NotReady = cmp.Or(ready.Message, ready.Reason)
	}
	return details
}

// ReadOtherSources reads the ranges that the other values of PodCIDRSource would give.
// They only sharpen a remedy, so a source that cannot be read is left out.
func (s *Session) ReadOtherSources(ctx context.Context) {
	s.Ranges.Elsewhere = map[podcidr.Source]map[string][]netip.Prefix{}
	for _, source := range podcidr.Sources() {
		if source == s.Ranges.Source {
			continue
		}
		ranges, err := podcidr.Reader{Client: s.Kube.Dynamic, Source: source}.Read(ctx, nil)
		if err != nil {
			continue
		}
		byNode := map[string][]netip.Prefix{}
		for i := range s.NodeObjects {
			node := podcidr.PlanNode(&s.NodeObjects[i])
			ranges.Apply(&node)
			byNode[node.Name] = node.PodCIDRs
		}
		s.Ranges.Elsewhere[source] = byNode
	}
}
