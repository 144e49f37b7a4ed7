package diagnose

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// podAddress is one address of a running pod.
type podAddress struct {
	snapshot.Pod
	address netip.Addr
}

func (a podAddress) String() string {
	return fmt.Sprintf("%s (%s, on Node %s)", a.Name, a.address, a.Node)
}

// checkPods reports the running pods whose addresses no route is made for.
func (d *Diagnosis) checkPods(s *snapshot.Snapshot) {
	const check = "the addresses of running pods"
	if s.PodsErr != nil {
		d.skip(check, s.PodsErr.Error())
		return
	}
	if s.RangesUnknown {
		d.skip(check, "the Nodes' ranges are not known")
		return
	}

	var outside, otherFamily []podAddress
	for _, pod := range s.Pods {
		node := s.Plan.Node(pod.Node)
		if node == nil {
			continue
		}
		instance, read := s.Instances[node.Instance]
		for _, address := range pod.Addresses {
			sameFamily := func(cidr netip.Prefix) bool { return cidr.Addr().Is4() == address.Is4() }
			switch {
			case !read, inAny(instance.Prefixes, address), interfaceWith(instance, address) != nil:
				// EC2 has assigned the address to the instance, so it needs no route.
			case !inAny(node.PodCIDRs, address):
				outside = append(outside, podAddress{pod, address})
			case !slices.ContainsFunc(s.Cluster.CIDRs, sameFamily):
				otherFamily = append(otherFamily, podAddress{pod, address})
			}
		}
	}

	if len(outside) > 0 {
		finding := podFinding(outside, plan.Error, "outside the pod CIDRs of its Node (PodCIDRSource = "+string(s.Ranges.Source)+")")
		finding.Subject = s.Cluster.ID
		finding.Fix = remedyForStrayPod(s, outside[0])
		d.add(finding)
	}
	if len(otherFamily) > 0 {
		finding := podFinding(otherFamily, plan.Warning, "of a family that the cluster CIDR has no range for")
		finding.Subject = s.Settings.ClusterCIDR.Value
		finding.Fix = "Add that family's pod range to --cluster-cidr, unless something else routes it."
		d.add(finding)
	}
}

func podFinding(addresses []podAddress, severity plan.Severity, where string) plan.Finding {
	var nodes []string
	for _, a := range addresses {
		nodes = append(nodes, a.Node)
	}
	return plan.Finding{
		Reason: PodAddressNotRouted, Severity: severity, Nodes: distinct(nodes),
		Message: fmt.Sprintf("No route leads to %s: the address is %s.", phrase.Named("running pod", phrase.Strings(addresses)), where),
	}
}

func remedyForStrayPod(s *snapshot.Snapshot, stray podAddress) string {
	exact := fittingSource(s, func(ranges map[string][]netip.Prefix) bool { return inAny(ranges[stray.Node], stray.address) })
	if exact != "" {
		return useSource(exact)
	}
	if s.Ranges.Source != podcidr.Node {
		return "Delete the pod, so that it gets an address from its Node's ranges. With Calico, first set strictAffinity: true, or addresses are borrowed again."
	}
	var installed podcidr.Source
	for _, cni := range []podcidr.Source{podcidr.Calico, podcidr.Cilium} {
		if _, found := s.Ranges.Elsewhere[cni]; found {
			installed = cni
		}
	}
	return fmt.Sprintf("Have the CNI take addresses from spec.podCIDRs and restart the pod, or set PodCIDRSource = %s under [Routes] if the CNI hands out ranges of its own.",
		cmp.Or(installed, "cilium or calico"))
}

// PodBehind returns a running pod that a route still leads to, if there is one.
func PodBehind(s *snapshot.Snapshot, routes []plan.Change) (description string, found bool) {
	byInstance := map[string][]netip.Prefix{}
	for _, route := range routes {
		byInstance[route.From] = append(byInstance[route.From], route.Destination)
	}
	for _, pod := range s.Pods {
		node := s.Plan.Node(pod.Node)
		for _, address := range pod.Addresses {
			if node != nil && inAny(byInstance[node.Instance], address) && !inAny(node.PodCIDRs, address) {
				return podAddress{pod, address}.String(), true
			}
		}
	}
	return "", false
}
