package diagnose

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/reach"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// checkPods reports the running pods that no route leads to.
func (r *report) checkPods(s *snapshot.Snapshot, vpc *reach.Network) {
	const check = "the addresses of running pods"
	r.skipOn(s.PodsErr, check)
	if s.RangesUnknown {
		r.skip(check, "the Nodes' ranges are not known")
		return
	}

	users := tableUsers(s)
	for _, pod := range s.Pods {
		node := s.Plan.Node(pod.Node)
		if node == nil {
			continue
		}
		instance, read := s.Instances[node.Instance]
		for _, address := range pod.Addresses {
			finding := plan.Finding{Reason: PodAddressNotRouted, Severity: plan.Error, Subject: s.Cluster.ID, Nodes: []string{node.Name}}
			to := reach.Endpoint{Range: single(address), Pod: true, Instance: instance, Interface: node.Interface}
			// An address outside the Node's pod CIDRs is still reachable if its route has stayed. RemovalPaused reports that.
			unreachableFrom := func(user *plan.NodeStatus) bool { return vpc.Route(user.Interface.Subnet, to).Outcome == reach.Fails }
			switch inPodCIDR := inAny(node.PodCIDRs, address); {
			case !read, inAny(instance.Prefixes, address), interfaceWith(instance, address) != nil:
				continue // EC2 has assigned the address to the instance, so it needs no route.
			case inPodCIDR && len(clusterCIDRsOf(s, plan.FamilyOf(to.Range))) == 0:
				finding.Severity, finding.Message = plan.Warning, "No route leads to {}: the cluster CIDR has no range of that address family."
				finding.Fix = "Add that family's pod range to --cluster-cidr, unless something else routes it."
			case !inPodCIDR && slices.ContainsFunc(users, unreachableFrom):
				finding.Message = fmt.Sprintf("No route leads to {}: the address is outside the pod CIDRs that the source %s gives its Node.", s.Ranges.Source)
				finding.Destination = to.Range // checkCNI adds the fix.
			default:
				continue
			}
			r.addItem(finding, "running pod", fmt.Sprintf("%s (%s, on Node %s)", pod.Name, address, pod.Node))
		}
	}
}

// fixForStrayPod says what to do about a pod whose address is outside its Node's pod CIDRs.
func fixForStrayPod(s *snapshot.Snapshot, node string, address netip.Addr) string {
	if block, owner := blockOfUnknownNode(s, address); owner != "" {
		return fmt.Sprintf("Calico's block %s belongs to %q, which is no Node, but its pods run on Node %q. Calico must call a Node by its name in Kubernetes: "+
			"set calico-node's NODENAME from spec.nodeName, and replace the Node. If the block is a deleted Node's, turn strictAffinity on and re-create the pods.", block, owner, node)
	}
	if fix := otherSource(s, func(ranges map[string][]netip.Prefix) bool { return inAny(ranges[node], address) }); fix != "" {
		return fix
	}
	switch s.Ranges.Source {
	case podcidr.Cilium:
		return "Cilium's agent keeps using the range that it started with. Restart it, and only then re-create the Node's pods: " + restartCiliumAgent(s, node)
	case podcidr.Calico:
		return "Turn strictAffinity on, so that Calico borrows no addresses, and then re-create the pod: " + strictAffinityOn
	default:
		return "If the Node has been given another pod CIDR, restart its CNI's agent, and then re-create its pods. If Cilium or Calico hands out ranges of its own, " +
			"put its pool into --cluster-cidr, leave PodCIDRSource unset, and check that both you and the controller may list its objects."
	}
}

// otherSource returns the advice to use another PodCIDRSource whose ranges fit, or "" if there is none. A CNI that has
// given any Node a range is the right source: spec.podCIDRs can fit by chance, when both are allocated from one pool.
func otherSource(s *snapshot.Snapshot, fits func(rangesByNode map[string][]netip.Prefix) bool) string {
	if s.Ranges.Source != podcidr.Node && anyHasPodCIDR(s) {
		return ""
	}
	for _, source := range slices.Sorted(maps.Keys(s.Ranges.Elsewhere)) {
		if fits(s.Ranges.Elsewhere[source]) {
			return "The ranges in use come from another source. Check that --cluster-cidr contains them, and set this under [Routes]: `PodCIDRSource = " + string(source) + "`"
		}
	}
	return ""
}
