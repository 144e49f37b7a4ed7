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
	// heartbeatAge is the oldest that the lease of a running kubelet gets, as it renews it every 10 s.
	heartbeatAge = 15 * time.Second
	// nearlyFull is the share of the cluster CIDR at which a warning is raised.
	nearlyFull = 0.9
)

func inAny(cidrs []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(cidrs, func(cidr netip.Prefix) bool { return cidr.Contains(address) })
}

// checkProviderIDs reports the Nodes that should be routed, but whose providerID names no instance.
func (r *report) checkProviderIDs(s *snapshot.Snapshot) {
	vpcCIDRs := plan.VPCCIDRs(s.Tables)
	for _, node := range s.Nodes {
		details := s.Details[node.Name]
		finding := plan.Finding{Reason: ProviderIDNotEC2, Severity: plan.Error, Subject: s.Cluster.VPC, Nodes: []string{node.Name}}
		// An uninitialized Node may have no address either, since the cloud-controller-manager sets both.
		inVPC := slices.ContainsFunc(details.InternalIPs, func(address netip.Addr) bool { return inAny(vpcCIDRs, address) })
		switch {
		case node.Instance != "" || hasNoAgent(s, node):
		case strings.HasPrefix(details.ProviderID, "aws://") && strings.Contains(details.ProviderID, "/fargate-"):
			// A Fargate Node's one pod has an address of the VPC, and needs no route.
		case details.ProviderID != "" && inVPC:
			finding.Message = "No route is made for {}: the address is in " + s.Cluster.VPC + ", but the providerID names no EC2 instance."
			finding.Fix = "Run the kubelet with --cloud-provider=external, and turn off any built-in cloud controller, as RKE2 and k3s have. " +
				"A providerID cannot be changed, so the Node then has to register again."
			r.addItem(finding, "Node", fmt.Sprintf("%s (providerID %q)", node.Name, details.ProviderID))
		case details.ProviderID == "" && (inVPC || details.Uninitialized) && s.Now.Sub(node.Created) >= joinTime:
			finding.Message = "No route is made for {}: there is still no providerID, so the instance is not known."
			finding.Fix = "The cloud-controller-manager finds a Node's instance by the Node's name, which must be the instance's private DNS name. A DHCP domain name can change it. " +
				"Give the kubelet --provider-id=aws:///ZONE/INSTANCE-ID, or that name in --hostname-override, as well as --cloud-provider=external. Then have the Node register again."
			r.addItem(finding, "Node", node.Name)
		}
	}
	if len(s.Plan.Nodes) == 0 {
		r.add(plan.Finding{
			Reason: NoEC2Node, Severity: plan.Error, Subject: s.Cluster.ID,
			Message: "No Node has the providerID of an EC2 instance, so no route could be checked.",
			Fix:     "Check that this is the right cluster, and that a cloud-controller-manager initializes its Nodes.",
		})
	}
}

// checkUndecidedNodes reports the Nodes that cannot be judged, unless the planner has reported them.
func (r *report) checkUndecidedNodes(s *snapshot.Snapshot) {
	reported := r.nodesWith(plan.NodeNotRoutable)
	for _, node := range s.Plan.Nodes {
		if reported[node.Name] || !slices.ContainsFunc(node.CIDRs, func(c *plan.CIDRStatus) bool { return c.Verdict == plan.Undecided }) {
			continue
		}
		finding := plan.Finding{
			Reason: plan.NodeNotRoutable, Severity: plan.Error, Subject: s.Cluster.VPC, Nodes: []string{node.Name},
			Message: "No route is made yet for {}.", Fix: "This ends once the instance has started. If it does not, look at the instance in EC2.",
		}
		if _, read := s.Instances[node.Instance]; !read {
			finding.Reason, finding.Message = plan.ReadFailed, fmt.Sprintf("The routes of {} cannot be checked: %v.", s.InstancesErr)
			finding.Fix = "Try again. If one zone keeps failing, look at the AWS Health Dashboard."
		}
		r.addItem(finding, "Node", fmt.Sprintf("%s (%s)", node.Name, node.Why))
	}
}

// checkReusedNames reports the Nodes whose kubelet runs although their instance is terminated. A new
// instance with the old one's address has taken over the Node, whose providerID cannot be changed.
func (r *report) checkReusedNames(s *snapshot.Snapshot) {
	r.skipOn(s.HeartbeatsErr, "whether a new instance uses the Node name of a terminated one")
	for _, node := range s.Plan.Nodes {
		if age, known := s.Heartbeats[node.Name]; known && age <= heartbeatAge && s.Instances[node.Instance].State == plan.Terminated {
			r.add(plan.Finding{
				Reason: NodeNameReused, Severity: plan.Error, Subject: node.Name, Nodes: []string{node.Name},
				Message: fmt.Sprintf("Instance %s of Node %s is terminated, yet a kubelet still renews the Node's lease. "+
					"A new instance uses the Node's name, and no route leads to its pods.", node.Instance, node.Name),
				Fix: "Delete the Node, and then restart the kubelet of the new instance, so that it registers with its own providerID: `kubectl delete node " + node.Name + "`",
			})
		}
	}
}

// checkOverlapWithVPC gives a warning. The error is NodeNotRoutable, once a Node has a pod CIDR in the overlap.
func (r *report) checkOverlapWithVPC(s *snapshot.Snapshot) {
	vpcCIDRs := plan.VPCCIDRs(s.Tables)
	for _, cidr := range s.Cluster.CIDRs {
		if i := slices.IndexFunc(vpcCIDRs, cidr.Overlaps); i >= 0 && !delegated(s, cidr) {
			r.add(plan.Finding{
				Reason: ClusterCIDROverlapsVPC, Severity: plan.Warning, Subject: cidr.String(), Destination: cidr,
				Message: fmt.Sprintf("The cluster CIDR %s overlaps %s of %s. A pod CIDR in the overlap is never routed.", cidr, vpcCIDRs[i], s.Cluster.VPC),
				Fix:     "Narrow --cluster-cidr to a part that has every Node's pod CIDR and is outside the VPC, or allocate pod CIDRs from another range, such as 100.96.0.0/11.",
			})
		}
	}
}

// delegated reports whether a range has pod CIDRs that EC2 has delegated to their instances. Those lie inside the VPC by design.
func delegated(s *snapshot.Snapshot, cidr netip.Prefix) bool {
	return slices.ContainsFunc(s.Plan.Nodes, func(node *plan.NodeStatus) bool {
		return slices.ContainsFunc(node.CIDRs, func(c *plan.CIDRStatus) bool { return c.Verdict == plan.Unneeded && c.CIDR.Overlaps(cidr) })
	})
}

// checkPodCIDRs reports the Nodes that have no pod CIDR, and a cluster CIDR that is running out.
func (r *report) checkPodCIDRs(s *snapshot.Snapshot) {
	if s.RangesUnknown {
		return
	}
	usedUp, someHaveOne := r.checkClusterCIDRUsage(s), anyHasPodCIDR(s)
	for _, node := range s.Plan.Nodes {
		// A Node that has lost its pod CIDR but kept its routes still works, and is reported as NodeHasNoRange.
		if len(node.PodCIDRs) > 0 || node.OnDemand || len(node.KeptRoutes) > 0 && someHaveOne {
			continue
		}
		finding := plan.Finding{
			Reason: NoPodCIDR, Severity: plan.Error, Subject: s.Cluster.ID, Nodes: []string{node.Name},
			Message: fmt.Sprintf("The source %s has no pod CIDR for {}.", s.Ranges.Source),
			Fix:     "Run kube-controller-manager with --allocate-node-cidrs=true and --cluster-cidr. If the CNI should hand out ranges of its own, read its operator's logs.",
		}
		if s.Ranges.Source != podcidr.Node {
			finding.Fix = "The CNI hands out the ranges, so read its operator's logs. If its object for a Node has been deleted, restart its agent on that Node."
		}
		if usedUp != "" {
			finding.Reason, finding.Subject, finding.Fix = ClusterCIDRFull, usedUp, growClusterCIDR
			finding.Message = "The cluster CIDR " + usedUp + " is used up, so there is no pod CIDR for {}."
		} else if someHaveOne && s.Now.Sub(node.Created) < joinTime {
			finding.Severity = plan.Warning
		}
		r.addItem(finding, "Node", node.Name)
	}
}

func anyHasPodCIDR(s *snapshot.Snapshot) bool {
	return slices.ContainsFunc(s.Nodes, func(node plan.Node) bool { return len(node.PodCIDRs) > 0 })
}

const growClusterCIDR = "Give the allocator a wider or a further range, and put that range into the controller's --cluster-cidr too."

// checkClusterCIDRUsage reports each family whose cluster CIDRs are nearly all handed out. It returns those that are used up, or "".
func (r *report) checkClusterCIDRUsage(s *snapshot.Snapshot) (usedUp string) {
	size := func(p netip.Prefix) float64 { return math.Exp2(float64(p.Addr().BitLen() - p.Bits())) }
	total, used, counted := map[plan.Family]float64{}, map[plan.Family]float64{}, map[netip.Prefix]bool{}
	for _, cidr := range s.Cluster.CIDRs {
		total[plan.FamilyOf(cidr)] += size(cidr)
	}
	for _, node := range s.Nodes {
		for _, cidr := range node.PodCIDRs {
			if s.Cluster.Contains(cidr) && !counted[cidr] {
				counted[cidr] = true
				used[plan.FamilyOf(cidr)] += size(cidr)
			}
		}
	}
	for _, family := range slices.Sorted(maps.Keys(total)) {
		share, cidrs := min(used[family]/total[family], 1), strings.Join(phrase.Strings(clusterCIDRsOf(s, family)), ",")
		if share >= nearlyFull {
			r.add(plan.Finding{
				Reason: ClusterCIDRNearlyFull, Severity: plan.Warning, Subject: cidrs, Fix: growClusterCIDR,
				Message: fmt.Sprintf("The Nodes have %d%% of the cluster CIDR %s. When it is used up, a new Node gets no pod CIDR.", int(100*share), cidrs),
			})
		}
		if share == 1 {
			usedUp = cidrs
		}
	}
	return usedUp
}
