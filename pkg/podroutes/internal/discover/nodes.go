package discover

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// Nodes returns the cluster's Nodes, sorted by name.
func (k *Kube) Nodes(ctx context.Context) ([]v1.Node, error) {
	var nodes []v1.Node
	err := each(ctx, k.CoreV1().Nodes().List, "", func(node *v1.Node) {
		// These make up most of a real Node, and no command uses them.
		node.ManagedFields, node.Annotations, node.Status.Images = nil, nil, nil
		nodes = append(nodes, *node)
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list the Nodes: %w", err)
	}
	slices.SortFunc(nodes, func(a, b v1.Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes, nil
}

// convertNodes puts the Nodes into the snapshot, with the pod CIDRs that PodCIDRSource gives them.
func (s *Session) convertNodes(ctx context.Context) error {
	key := s.Config.PodCIDRSource
	s.Ranges = snapshot.Ranges{Source: key, Auto: key == podcidr.Auto}
	s.Settings.PodCIDRSource = snapshot.Setting{Value: string(key), From: "the cloud config"}
	if s.Kube == nil {
		return nil
	}
	nodes, ranges, err := s.nodesBy(ctx, key)
	// Missing objects are a problem of the cluster, and become a finding. Any other error stops the command.
	if err != nil && !ranges.NotInstalled && !s.options.RoutesOnly {
		return fmt.Errorf("cannot read the Nodes' ranges, as PodCIDRSource = %s asks: %w", key, err)
	}
	s.Nodes, s.RangesUnknown = nodes, !ranges.Synced
	s.Ranges.Source, s.Ranges.Findings = cmp.Or(ranges.Source, key), ranges.Findings
	if s.Ranges.Auto {
		s.Settings.PodCIDRSource = snapshot.Setting{Value: string(s.Ranges.Source), From: "auto: " + cmp.Or(ranges.Evidence, "not decided")}
	}

	s.Details = make(map[string]snapshot.NodeDetails, len(nodes))
	for i, node := range nodes {
		details := s.detailsOf(&s.NodeObjects[i])
		details.Ignored = node.Ignored && !podcidr.PlanNode(&s.NodeObjects[i]).Ignored
		s.Details[node.Name] = details
	}
	return nil
}

// nodesBy returns the Nodes with the pod CIDRs that a source gives them, even if it fails to read the source.
func (s *Session) nodesBy(ctx context.Context, source podcidr.Source) ([]plan.Node, podcidr.Snapshot, error) {
	nodes := make([]plan.Node, len(s.NodeObjects))
	for i := range nodes {
		nodes[i] = podcidr.PlanNode(&s.NodeObjects[i])
	}
	reader := podcidr.Reader{Source: source, Cluster: s.Cluster, Client: s.Kube.CNI, ListPods: podcidr.NewPodLister(s.Kube.CoreV1())}
	ranges, err := reader.Read(ctx, nodes)
	for i := range nodes {
		ranges.Apply(&nodes[i])
	}
	return nodes, ranges, err
}

func (s *Session) detailsOf(node *v1.Node) snapshot.NodeDetails {
	details := snapshot.NodeDetails{
		ProviderID: node.Spec.ProviderID, Labels: node.Labels,
		Held: nodepatch.Held(node), Tainted: nodepatch.Tainted(node, s.Config.StartupTaint),
		Uninitialized: nodepatch.Tainted(node, cloudproviderapi.TaintExternalCloudProvider),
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
	if ready := nodepatch.Condition(node, nodepatch.PodRoutesReady); ready.Status == v1.ConditionFalse && !strings.HasPrefix(ready.Message, nodepatch.Released) {
		details.NotReady = cmp.Or(ready.Message, ready.Reason)
	}
	return details
}

// ReadOtherSources reads the ranges that the other values of PodCIDRSource would give.
// They only make a suggested fix more exact, so a source that cannot be read is left out.
func (s *Session) ReadOtherSources(ctx context.Context) {
	s.Ranges.Elsewhere = map[podcidr.Source]map[string][]netip.Prefix{}
	for _, source := range podcidr.Sources() {
		if source == s.Ranges.Source {
			continue
		}
		nodes, _, err := s.nodesBy(ctx, source)
		if err != nil {
			continue
		}
		byNode := map[string][]netip.Prefix{}
		for _, node := range nodes {
			byNode[node.Name] = node.PodCIDRs
		}
		s.Ranges.Elsewhere[source] = byNode
	}
}
