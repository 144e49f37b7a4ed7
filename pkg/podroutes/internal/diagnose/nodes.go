package diagnose

import (
	"fmt"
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
	// heartbeatAge is the oldest that the lease of a running kubelet gets, as it renews it every 10 s.
	heartbeatAge = 15 * time.Second
	// nearlyFull is the share of the cluster CIDR at which a warning is raised.
	nearlyFull = 0.9
)

func inAny(cidrs []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(cidrs, func(cidr netip.Prefix) bool { return cidr.Contains(address) })
}

// nodesWithoutInstance reports the Nodes that should be routed, but whose providerID names no instance.
func nodesWithoutInstance(s *snapshot.Snapshot) []plan.Finding {
	vpcCIDRs := plan.VPCCIDRs(s.Tables)
	var unset, foreign []string
	for _, node := range s.Nodes {
		details := s.Details[node.Name]
		// An uninitialized Node may have no address either, since the cloud-controller-manager sets both.
		inVPC := slices.ContainsFunc(details.InternalIPs, func(address netip.Addr) bool { return inAny(vpcCIDRs, address) })
		switch {
		case node.Instance != "" || details.Ignored:
		case strings.HasPrefix(details.ProviderID, "aws://") && strings.Contains(details.ProviderID, "/fargate-"):
			// A Fargate Node's one pod has an address of the VPC, and needs no route.
		case details.ProviderID != "" && inVPC:
			foreign = append(foreign, node.Name)
		case details.ProviderID == "" && (inVPC || details.Uninitialized) && s.Now.Sub(node.Created) >= joinTime:
			unset = append(unset, node.Name)
		}
	}

	var findings []plan.Finding
	if len(unset) > 0 {
		findings = append(findings, plan.Finding{
			Reason: ProviderIDNotEC2, Severity: plan.Error, Subject: s.Cluster.ID, Nodes: unset,
			Message: fmt.Sprintf("No route is made for %s: there is still no providerID, so the instance is not known.", phrase.Named("Node", unset)),
			Fix: "The cloud-controller-manager finds a Node's instance by the Node's name, which must be the instance's private DNS name. A DHCP domain name can change it. " +
				"Give the kubelet --provider-id=aws:///ZONE/INSTANCE-ID, or that name in --hostname-override, as well as --cloud-provider=external. Then have the Node register again.",
		})
	}
	if len(foreign) > 0 {
		findings = append(findings, plan.Finding{
			Reason: ProviderIDNotEC2, Severity: plan.Error, Subject: s.Cluster.VPC, Nodes: foreign,
			Message: fmt.Sprintf("No route is made for %s: the address is in %s, but a providerID such as %q names no EC2 instance.",
				phrase.Named("Node", foreign), s.Cluster.VPC, s.Details[foreign[0]].ProviderID),
			Fix: "Run the kubelet with --cloud-provider=external, and turn off any built-in cloud controller, as RKE2 and k3s have. " +
				"A providerID cannot be changed, so the Node then has to register again.",
		})
	}
	if len(s.Plan.Nodes) == 0 {
		findings = append(findings, plan.Finding{
			Reason: NoEC2Node, Severity: plan.Error, Subject: s.Cluster.ID,
			Message: fmt.Sprintf("The cluster has %s, and none with the providerID of an EC2 instance, so no route could be checked.", phrase.Count(len(s.Nodes), "Node")),
			Fix:     "Check that this is the right cluster, and that a cloud-controller-manager initializes its Nodes.",
		})
	}
	return findings
}

// undecidedNodes reports the pod CIDRs that cannot be judged, unless a known finding names their Node.
func undecidedNodes(s *snapshot.Snapshot, known []plan.Finding) []plan.Finding {
	named := nodesIn(known, plan.NodeNotRoutable)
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
			podCIDR := node.CIDRs[i]
			findings = append(findings, plan.Finding{
				Reason: plan.NodeNotRoutable, Severity: plan.Error, Subject: node.Name + " " + podCIDR.CIDR.String(), Nodes: []string{node.Name}, Destination: podCIDR.CIDR,
				Message: fmt.Sprintf("Pod CIDR %s of Node %s is not routed: %s.", podCIDR.CIDR, node.Name, podCIDR.Why),
				Fix:     "This ends once the instance has started. If it does not, look at the instance in EC2.",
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
// instance with the old one's address has assigned over the Node, whose providerID cannot be changed.
func (d *Diagnosis) checkReusedNames(s *snapshot.Snapshot) {
	d.skipOn(s.HeartbeatsErr, "whether a new instance uses the Node name of a terminated one")
	for _, node := range s.Plan.Nodes {
		if age, known := s.Heartbeats[node.Name]; known && age <= heartbeatAge && s.Instances[node.Instance].State == plan.Terminated {
			d.add(plan.Finding{
				Reason: NodeNameReused, Severity: plan.Error, Subject: node.Name, Nodes: []string{node.Name},
				Message: fmt.Sprintf("Instance %s of Node %s is terminated, yet a kubelet still renews the Node's lease. "+
					"A new instance uses the Node's name, and no route leads to its pods.", node.Instance, node.Name),
				Fix: "Delete the Node, and then restart the kubelet of the new instance, so that it registers with its own providerID: `kubectl delete node " + node.Name + "`",
			})
		}
	}
}

// overlapWithVPC is a warning until a Node has a pod CIDR in the overlap.
func overlapWithVPC(s *snapshot.Snapshot) []plan.Finding {
	var findings []plan.Finding
	vpcCIDRs := plan.VPCCIDRs(s.Tables)
	for _, cidr := range s.Cluster.CIDRs {
		i := slices.IndexFunc(vpcCIDRs, cidr.Overlaps)
		if i < 0 || onlyDelegated(s, plan.FamilyOf(cidr)) {
			continue
		}
		finding := plan.Finding{
			Reason: ClusterCIDROverlapsVPC, Severity: plan.Warning, Subject: cidr.String(), Destination: cidr,
			Message: fmt.Sprintf("The cluster CIDR %s overlaps %s of %s. A pod CIDR in the overlap is never routed.", cidr, vpcCIDRs[i], s.Cluster.VPC),
			Fix: "Set the controller's --cluster-cidr to a part of that range that is outside the VPC and has every Node's pod CIDR. " +
				"If there is none, allocate pod CIDRs from a range outside the VPC, such as 100.96.0.0/11.",
		}
		if slices.ContainsFunc(s.Nodes, func(node plan.Node) bool { return slices.ContainsFunc(node.PodCIDRs, vpcCIDRs[i].Overlaps) }) {
			finding.Severity = plan.Error
		}
		findings = append(findings, finding)
	}
	return findings
}

// onlyDelegated reports whether a family's pod CIDRs are all prefixes delegated
// to the Nodes' interfaces, which come from the VPC's range by design.
func onlyDelegated(s *snapshot.Snapshot, family plan.Family) bool {
	found := false
	for _, node := range s.Plan.Nodes {
		for _, podCIDR := range node.CIDRs {
			if plan.FamilyOf(podCIDR.CIDR) == family {
				if podCIDR.Verdict != plan.Unneeded {
					return false
				}
				found = true
			}
		}
	}
	return found
}

// missingPodCIDRs reports the Nodes that have no pod CIDR, and a cluster CIDR that is running out.
func missingPodCIDRs(s *snapshot.Snapshot) []plan.Finding {
	if s.RangesUnknown {
		return nil
	}
	var waiting []string
	overdue, someHaveOne := false, anyHasPodCIDR(s)
	for _, node := range s.Plan.Nodes {
		// A Node that has lost its pod CIDR but kept its routes still works, and keptRoutes reports it.
		if len(node.PodCIDRs) == 0 && !node.OnDemand && (len(node.KeptRoutes) == 0 || !someHaveOne) {
			waiting, overdue = append(waiting, node.Name), overdue || s.Now.Sub(node.Created) >= joinTime
		}
	}
	findings := clusterCIDRUsage(s, waiting)
	if len(waiting) == 0 || Count(findings, plan.Error) > 0 {
		return findings
	}

	finding := plan.Finding{
		Reason: NoPodCIDR, Severity: plan.Warning, Subject: s.Cluster.ID, Nodes: waiting,
		Message: fmt.Sprintf("The source %s has no pod CIDR for %s.", s.Ranges.Source, phrase.Named("Node", waiting)),
		Fix:     "Run kube-controller-manager with --allocate-node-cidrs=true and --cluster-cidr. If the CNI should hand out ranges of its own, read its operator's logs.",
	}
	if overdue || !someHaveOne {
		finding.Severity = plan.Error
	}
	if s.Ranges.Source != podcidr.Node {
		finding.Fix = "The CNI hands out the ranges, so read its operator's logs. If its object for a Node has been deleted, restart its agent on that Node."
	}
	return append(findings, finding)
}

func anyHasPodCIDR(s *snapshot.Snapshot) bool {
	return slices.ContainsFunc(s.Nodes, func(node plan.Node) bool { return len(node.PodCIDRs) > 0 })
}

// clusterCIDRUsage reports each family whose cluster CIDRs are nearly or wholly handed out.
func clusterCIDRUsage(s *snapshot.Snapshot, waiting []string) []plan.Finding {
	size := func(p netip.Prefix) float64 { return math.Exp2(float64(p.Addr().BitLen() - p.Bits())) }
	assigned := map[netip.Prefix]bool{}
	for _, node := range s.Nodes {
		for _, cidr := range node.PodCIDRs {
			assigned[cidr] = s.Cluster.Contains(cidr)
		}
	}
	total, used := map[plan.Family]float64{}, map[plan.Family]float64{}
	cidrs := map[plan.Family][]string{}
	for _, cidr := range s.Cluster.CIDRs {
		family := plan.FamilyOf(cidr)
		total[family], cidrs[family] = total[family]+size(cidr), append(cidrs[family], cidr.String())
	}
	for cidr, inside := range assigned {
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
