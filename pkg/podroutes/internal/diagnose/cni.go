package diagnose

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// checkCNI reports the CNI's settings that keep pod traffic from using the routes.
func (r *report) checkCNI(s *snapshot.Snapshot) {
	r.skipOn(s.CalicoErr, "Calico's settings")
	r.skipOn(s.CiliumErr, "Cilium's settings")
	if s.Calico != nil {
		r.checkCalico(s)
	}
	if s.Cilium != nil {
		r.checkCilium(s)
	}
	for i, f := range r.Findings {
		r.Findings[i].Fix = cmp.Or(fixForCNI(s, f), f.Fix)
	}
}

// fixForCNI returns better advice for a finding that was made without looking at the CNI, or "".
func fixForCNI(s *snapshot.Snapshot, f plan.Finding) string {
	switch {
	case (f.Reason == PodAddressNotRouted || f.Reason == plan.RemovalPaused || f.Reason == plan.AddressBorrowed) && f.Destination.IsValid():
		return fixForStrayPod(s, f.Nodes[0], f.Destination.Addr())
	case (f.Reason == NoPodCIDR || f.Reason == plan.ReadFailed && s.RangesUnknown) && ciliumOperatorMayBePending(s):
		return "Every Node has the startup taint, which Cilium's operator does not tolerate by default. The operator installs Cilium's CRDs and hands out the ranges. " +
			"If it is Pending, set this in Cilium's chart: `operator.tolerations[0].operator=Exists`"
	case f.Reason == NoPodCIDR:
		return otherSource(s, func(ranges map[string][]netip.Prefix) bool { return len(ranges[f.Nodes[0]]) > 0 })
	}
	return ""
}

// addUnlessOverlay adds a finding about a setting that does harm only without an overlay. While
// the overlay is on it is a warning, which makes --strict the gate for turning the overlay off.
func (r *report) addUnlessOverlay(overlay bool, f plan.Finding) {
	if overlay && f.Severity != plan.Info {
		f.Severity = plan.Warning
		f.Message += " That matters once the overlay is off."
	}
	r.add(f)
}

func overlayOn(subject, setting string) plan.Finding {
	return plan.Finding{
		Reason: OverlayOn, Severity: plan.Info, Subject: subject,
		Message: setting + ", so pod traffic between subnets goes through a tunnel, and does not use the routes.",
		Fix:     "Nothing needs doing. Before you turn the overlay off, this should exit with 0: `kubectl podroutes doctor --strict`",
	}
}

// poolOutsideClusterCIDR is about a range that the CNI allocates the Nodes' pod CIDRs from.
func poolOutsideClusterCIDR(s *snapshot.Snapshot, subject string, cidr netip.Prefix, fix string) plan.Finding {
	finding := plan.Finding{
		Reason: PoolOutsideClusterCIDR, Severity: plan.Error, Subject: subject, Destination: cidr,
		Message: fmt.Sprintf("%s has the range %s, which is not inside the cluster CIDR %s. A pod CIDR outside that gets no route.",
			subject, cidr, s.Settings.ClusterCIDR.Value),
		Fix: "Add the range to the controller's --cluster-cidr. " + fix,
	}
	// A whole family may be left out on purpose, for something else to route.
	if len(clusterCIDRsOf(s, plan.FamilyOf(cidr))) == 0 {
		finding.Severity = plan.Warning
	}
	return finding
}

func clusterCIDRsOf(s *snapshot.Snapshot, family plan.Family) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(s.Cluster.CIDRs), func(cidr netip.Prefix) bool { return plan.FamilyOf(cidr) != family })
}

// inSeveralSubnets reports whether some Nodes can reach each other only through the VPC's router.
func inSeveralSubnets(s *snapshot.Snapshot) bool {
	var subnets []string
	for _, node := range s.Plan.Nodes {
		if node.Table != "" {
			subnets = append(subnets, node.Interface.Subnet)
		}
	}
	return len(distinct(subnets)) > 1
}

// checkServiceCIDRs reports the Services' ranges that pods may get addresses from too.
func (r *report) checkServiceCIDRs(s *snapshot.Snapshot) {
	r.skipOn(s.ServiceCIDRsErr, "the Services' ranges")
	for cidr, name := range s.ServiceCIDRs {
		i := slices.IndexFunc(s.Cluster.CIDRs, cidr.Overlaps)
		if i < 0 {
			continue
		}
		finding := plan.Finding{
			Reason: ServiceCIDROverlap, Severity: plan.Warning, Subject: cidr.String(), Destination: cidr,
			Message: fmt.Sprintf("The range %s of ServiceCIDR %s overlaps the cluster CIDR %s. A pod that gets a Service's address cannot be reached.",
				cidr, name, s.Cluster.CIDRs[i]),
			Fix: "Keep the Services' range out of the pool that pod CIDRs are allocated from, and out of the controller's --cluster-cidr.",
		}
		for _, node := range s.Nodes {
			if slices.ContainsFunc(node.PodCIDRs, cidr.Overlaps) {
				finding.Nodes = append(finding.Nodes, node.Name)
			}
		}
		if len(finding.Nodes) > 0 {
			finding.Severity = plan.Error
			finding.Message += " The pods of " + phrase.Named("Node", finding.Nodes) + " get addresses from that range already."
		}
		r.add(finding)
	}
}
