package diagnose

import (
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

const (
	// joinTime is how long a new Node may go without a providerID, a pod CIDR or its routes before that is an error.
	joinTime = 2 * time.Minute
	// heartbeatAge is the most that the lease of a running kubelet has aged. It renews it every 10 s.
	heartbeatAge = 15 * time.Second
	// nearlyFull is the share of the cluster CIDR at which a warning is raised.
	nearlyFull = 0.9
)

func inAny(cidrs []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(cidrs, func(cidr netip.Prefix) bool { return cidr.Contains(address) })
}

// foreignProviderIDs reports the Nodes that are in the VPC, and are left alone because they name no instance.
func foreignProviderIDs(s *snapshot.Snapshot) []plan.Finding {
	finding := plan.Finding{Reason: ProviderIDNotEC2, Severity: plan.Error, Subject: s.Cluster.VPC}
	vpcCIDRs := plan.VPCCIDRs(s.Tables)
	var descriptions []string
	for _, node := range s.Nodes {
		details := s.Details[node.Name]
		inVPC := slices.ContainsFunc(details.InternalIPs, func(address netip.Addr) bool { return inAny(vpcCIDRs, address) })
		// A Fargate Node's one pod has an address of the VPC, and needs no route.
		fargate := strings.HasPrefix(details.ProviderID, "aws://") && strings.Contains(details.ProviderID, "/fargate-")
		joining := details.ProviderID == "" && s.Now.Sub(node.Created) < joinTime
		if node.Instance == "" && inVPC && !fargate && !joining && !details.Ignored {
			finding.Nodes = append(finding.Nodes, node.Name)
			descriptions = append(descriptions, fmt.Sprintf("%s (providerID %q)", node.Name, details.ProviderID))
		}
	}
	if len(descriptions) == 0 {
		return nil
	}
	finding.Message = fmt.Sprintf("No route is made for %s: the address is in %s, but the providerID names no EC2 instance.",
		phrase.Named("Node", descriptions), s.Cluster.VPC)
	finding.Fix = "Run the kubelet with --cloud-provider=external, and turn off any built-in cloud controller, as RKE2 and k3s have. " +
		"A providerID cannot be changed, so the Node then has to register again."
	return []plan.Finding{finding}
}

// undecidedNodes reports the pod CIDRs that cannot be judged, unless a known finding names their Node.
func undecidedNodes(s *snapshot.Snapshot, known []plan.Finding) []plan.Finding {
	named := map[string]bool{}
	for _, f := range known {
		for _, node := range f.Nodes {
			named[node] = named[node] || f.Reason == plan.NodeNotRoutable
		}
	}
	var findings []plan.Finding
	var unread []string
	for _, node := range s.Plan.Nodes {
		i := slices.IndexFunc(node.CIDRs, func(c *plan.CIDRStatus) bool { return c.Verdict == plan.Undecided })
		_, read := s.Instances[node.Instance]
		switch {
		case i < 0 || named[node.Name]:
		case !read:
			unread = append(unread, node.Name)
		default:
			claim := node.CIDRs[i]
			findings = append(findings, plan.Finding{
				Reason: plan.NodeNotRoutable, Severity: plan.Error, Subject: node.Name + " " + claim.CIDR.String(), Nodes: []string{node.Name}, Destination: claim.CIDR,
				Message: fmt.Sprintf("Pod CIDR %s of Node %s is not routed: %s.", claim.CIDR, node.Name, claim.Why),
				Fix:     "This passes once the instance has started. If it lasts, look at the instance in EC2.",
			})
		}
	}
	if len(unread) > 0 {
		findings = append(findings, plan.Finding{
			Reason: plan.ReadFailed, Severity: plan.Error, Subject: s.Cluster.VPC, Nodes: unread,
			Message: fmt.Sprintf("It is not known whether the pods of %s can be reached, because EC2 does not describe the instances: %v.",
				phrase.Named("Node", unread), s.InstancesErr),
			Fix: "Try again. If one zone keeps failing, look at the AWS Health Dashboard.",
		})
	}
	return findings
}

// checkReusedNames reports the Nodes whose kubelet runs although their instance is terminated. A new
// instance with the old one's address has taken over the Node, whose providerID cannot be changed.
func (d *Diagnosis) checkReusedNames(s *snapshot.Snapshot) {
	if s.HeartbeatsErr != nil {
		d.skip("whether a new instance has taken the name of a terminated one's Node", s.HeartbeatsErr.Error())
	}
	for _, node := range s.Plan.Nodes {
		if age, known := s.Heartbeats[node.Name]; known && age <= heartbeatAge && s.Instances[node.Instance].State == plan.Terminated {
			d.add(plan.Finding{
				Reason: NodeNameReused, Severity: plan.Error, Subject: node.Name, Nodes: []string{node.Name},
				Message: fmt.Sprintf("Instance %s of Node %s is terminated, yet a kubelet still renews the Node's lease. "+
					"A new instance has taken the Node's name, and no route leads to its pods.", node.Instance, node.Name),
				Fix: "Delete the Node, and then restart the kubelet of the new instance, so that it registers with its own providerID: `kubectl delete node " + node.Name + "`",
			})
		}
	}
}

func overlapWithVPC(s *snapshot.Snapshot) []plan.Finding {
	var findings []plan.Finding
	vpcCIDRs := plan.VPCCIDRs(s.Tables)
	for _, cidr := range s.Cluster.CIDRs {
		if i := slices.IndexFunc(vpcCIDRs, cidr.Overlaps); i >= 0 && !onlyDelegated(s, plan.FamilyOf(cidr)) {
			findings = append(findings, plan.Finding{
				Reason: ClusterCIDROverlapsVPC, Severity: plan.Error, Subject: cidr.String(), Destination: cidr,
				Message: fmt.Sprintf("The cluster CIDR %s overlaps %s of %s. A pod CIDR in the overlap is never routed.", cidr, vpcCIDRs[i], s.Cluster.VPC),
				Fix:     "Set --cluster-cidr, here and where pod CIDRs are allocated, to a range outside the VPC, such as 100.96.0.0/11.",
			})
		}
	}
	return findings
}

// onlyDelegated reports whether a family's pod CIDRs are all prefixes delegated
// to the Nodes' interfaces, which come from the VPC's range by design.
func onlyDelegated(s *snapshot.Snapshot, family plan.Family) bool {
	found := false
	for _, node := range s.Plan.Nodes {
		for _, claim := range node.CIDRs {
			if plan.FamilyOf(claim.CIDR) == family {
				if claim.Verdict != plan.Unneeded {
					return false
				}
				found = true
			}
		}
	}
	return found
}

// missingRanges reports the Nodes that have no pod CIDR, and a cluster CIDR that is running out.
func missingRanges(s *snapshot.Snapshot) []plan.Finding {
	if s.RangesUnknown {
		return nil
	}
	var waiting []string
	overdue := false
	for _, node := range s.Plan.Nodes {
		if len(node.PodCIDRs) == 0 && !node.OnDemand {
			waiting, overdue = append(waiting, node.Name), overdue || s.Now.Sub(node.Created) >= joinTime
		}
	}
	findings := clusterCIDRUsage(s, waiting)
	if len(waiting) == 0 || Count(findings, plan.Error) > 0 {
		return findings
	}

	finding := plan.Finding{
		Reason: NoPodCIDR, Severity: plan.Warning, Subject: s.Cluster.ID, Nodes: waiting,
		Message: fmt.Sprintf("There is no pod CIDR to route for %s (PodCIDRSource = %s).", phrase.Named("Node", waiting), s.Ranges.Source),
		Fix:     "Run kube-controller-manager with --allocate-node-cidrs=true and --cluster-cidr, or set PodCIDRSource under [Routes] if the CNI hands out ranges.",
	}
	if overdue || len(waiting) == len(s.Plan.Nodes) {
		finding.Severity = plan.Error
	}
	if s.Ranges.Source != podcidr.Node {
		finding.Fix = "The CNI hands out the ranges, so read the logs of its operator."
	}
	if source := fittingSource(s, func(ranges map[string][]netip.Prefix) bool { return len(ranges[waiting[0]]) > 0 }); source != "" {
		finding.Fix = useSource(source)
	}
	return append(findings, finding)
}

// clusterCIDRUsage reports each family whose cluster CIDRs are nearly or wholly handed out.
func clusterCIDRUsage(s *snapshot.Snapshot, waiting []string) []plan.Finding {
	size := func(p netip.Prefix) float64 { return math.Exp2(float64(p.Addr().BitLen() - p.Bits())) }
	taken := map[netip.Prefix]bool{}
	for _, node := range s.Nodes {
		for _, cidr := range node.PodCIDRs {
			taken[cidr] = s.Cluster.Contains(cidr)
		}
	}
	total, used := map[plan.Family]float64{}, map[plan.Family]float64{}
	cidrs := map[plan.Family][]string{}
	for _, cidr := range s.Cluster.CIDRs {
		family := plan.FamilyOf(cidr)
		total[family], cidrs[family] = total[family]+size(cidr), append(cidrs[family], cidr.String())
	}
	for cidr, inside := range taken {
		if inside {
			used[plan.FamilyOf(cidr)] += size(cidr)
		}
	}

	var findings []plan.Finding
	for family := range total {
		share, subject := min(used[family]/total[family], 1), strings.Join(cidrs[family], ",")
		finding := plan.Finding{
			Reason: ClusterCIDRNearlyFull, Severity: plan.Warning, Subject: subject,
			Message: fmt.Sprintf("The Nodes have %d%% of the cluster CIDR %s. When it is used up, a new Node gets no pod CIDR.", int(100*share), subject),
			Fix:     "Give the allocator a wider or a further range, and put that range into the controller's --cluster-cidr too.",
		}
		if share == 1 && len(waiting) > 0 {
			finding.Reason, finding.Severity, finding.Nodes = ClusterCIDRFull, plan.Error, waiting
			finding.Message = fmt.Sprintf("The cluster CIDR %s is used up, so there is no pod CIDR for %s.", subject, phrase.Named("Node", waiting))
		}
		if share >= nearlyFull {
			findings = append(findings, finding)
		}
	}
	return findings
}

// fittingSource returns another PodCIDRSource whose ranges fit, or "".
func fittingSource(s *snapshot.Snapshot, fits func(rangesByNode map[string][]netip.Prefix) bool) podcidr.Source {
	for _, source := range slices.Sorted(maps.Keys(s.Ranges.Elsewhere)) {
		if fits(s.Ranges.Elsewhere[source]) {
			return source
		}
	}
	return ""
}

func useSource(source podcidr.Source) string {
	return "The ranges in use come from another source. Check that --cluster-cidr contains them, and add this under [Routes]: `PodCIDRSource = " + string(source) + "`"
}
