package discover

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// readNodes puts the Nodes into the snapshot, sorted by name, with the pod CIDRs of their specs.
func (s *Session) readNodes(ctx context.Context) (err error) {
	s.Details = map[string]snapshot.NodeDetails{}
	s.Nodes, err = podcidr.ListNodes(ctx, s.Kube.CoreV1().Nodes(), func(node *v1.Node) plan.Node {
		s.Details[node.Name] = s.detailsOf(node)
		return podcidr.PlanNode(node)
	})
	slices.SortFunc(s.Nodes, func(a, b plan.Node) int { return cmp.Compare(a.Name, b.Name) })
	s.nodesBySpec = s.Nodes
	return err
}

// readRanges gives the Nodes the pod CIDRs that PodCIDRSource has for them.
func (s *Session) readRanges(ctx context.Context) error {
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
	return nil
}

// nodesBy returns the Nodes with the pod CIDRs that a source gives them, even if it fails to read the source.
func (s *Session) nodesBy(ctx context.Context, source podcidr.Source) ([]plan.Node, podcidr.Snapshot, error) {
	nodes := slices.Clone(s.nodesBySpec)
	reader := podcidr.Reader{Source: source, Cluster: s.Cluster, Client: s.Kube.CNI, ListPods: podcidr.NewPodLister(s.Kube.CoreV1())}
	ranges, err := reader.Read(ctx, nodes)
	for i := range nodes {
		ranges.Apply(&nodes[i])
	}
	return nodes, ranges, err
}

func (s *Session) detailsOf(node *v1.Node) snapshot.NodeDetails {
	marks := nodepatch.MarksOf(node, s.Config.StartupTaint)
	details := snapshot.NodeDetails{
		ProviderID: node.Spec.ProviderID, Labels: node.Labels,
		Unavailable: marks.Network == nodepatch.NoRouteCreated, Tainted: marks.Tainted,
		Uninitialized: nodepatch.Tainted(node, cloudproviderapi.TaintExternalCloudProvider),
		Joining:       marks.Routes == nodepatch.Joining, MaxPods: node.Status.Allocatable.Pods().Value(),
		KubeletReady: nodepatch.Condition(node, v1.NodeReady).Status == v1.ConditionTrue,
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
	if ready := nodepatch.Condition(node, nodepatch.PodRoutesReady); ready.Status == v1.ConditionFalse && marks.Routes != nodepatch.Released {
		details.NotReady = cmp.Or(ready.Message, ready.Reason)
	}
	return details
}

// readOtherSources reads the ranges that the other values of PodCIDRSource would give.
// They only make a suggested fix more exact, so a source that cannot be read is left out.
func (s *Session) readOtherSources(ctx context.Context) {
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
