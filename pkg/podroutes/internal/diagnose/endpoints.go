package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/reach"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

func single(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }

// interfaceWith returns the instance's interface that EC2 has assigned an address to, or nil.
func interfaceWith(instance plan.Instance, address netip.Addr) *plan.Interface {
	i := slices.IndexFunc(instance.Interfaces, func(eni plan.Interface) bool { return slices.Contains(eni.Addresses, address) })
	if i < 0 {
		return nil
	}
	return &instance.Interfaces[i]
}

// firstOfEachFamily returns the addresses that a host sends from.
func firstOfEachFamily(addresses []netip.Addr) []netip.Addr {
	var first []netip.Addr
	for _, address := range addresses {
		if address.IsValid() && !slices.ContainsFunc(first, func(other netip.Addr) bool { return other.Is4() == address.Is4() }) {
			first = append(first, address)
		}
	}
	return first
}

// endpointOf returns a Node's endpoint, with no Range yet. The planner leaves a working
// route to another of the Node's interfaces alone, so such a route counts as leading there.
func endpointOf(s *snapshot.Snapshot, node *plan.NodeStatus) reach.Endpoint {
	e := reach.Endpoint{Node: node.Name, Instance: s.Instances[node.Instance], Interface: node.Interface}
	for _, podCIDR := range node.CIDRs {
		for _, cell := range podCIDR.Cells {
			if cell.State == plan.Correct && cell.Route.Interface != "" && cell.Route.Interface != node.Interface.ID {
				e.OtherTargets = append(e.OtherTargets, cell.Route.Interface)
			}
		}
	}
	return e
}

// nodeEndpoints returns the pod CIDRs that should be reachable, and the Nodes'
// own addresses. Nodes that do not run, or are refused, have findings of their own.
func nodeEndpoints(s *snapshot.Snapshot) (endpoints []reach.Endpoint) {
	for _, node := range s.Plan.Nodes {
		e := endpointOf(s, node)
		if node.Table == "" || e.Instance.State != plan.Running {
			continue
		}
		for _, podCIDR := range node.CIDRs {
			if podCIDR.Verdict == plan.Granted || inAny(e.Instance.Prefixes, podCIDR.CIDR.Addr()) {
				e.Range, e.Pod = podCIDR.CIDR, true
				endpoints = append(endpoints, e)
			}
		}
		for _, address := range firstOfEachFamily(node.Interface.Addresses) {
			e.Range, e.Pod = single(address), false
			endpoints = append(endpoints, e)
		}
	}
	return endpoints
}

// Target is one end of a trace. One of Node, Instance and Addresses is set; a pod has its Addresses and its Node.
type Target struct {
	Node, Instance string
	Addresses      []netip.Addr
}

// resolve returns an endpoint for each of a target's addresses or pod CIDRs.
func resolve(s *snapshot.Snapshot, target Target) ([]reach.Endpoint, error) {
	if target.Instance != "" {
		return resolveInstance(s, target.Instance)
	}
	if target.Node == "" {
		e, err := resolveAddress(s, target.Addresses[0])
		return []reach.Endpoint{e}, err
	}

	i := slices.IndexFunc(s.Nodes, func(n plan.Node) bool { return n.Name == target.Node })
	if i < 0 {
		return nil, fmt.Errorf("there is no Node %q; name a Node, a pod as pod/NAME or NAMESPACE/NAME, an instance ID or an IP address", target.Node)
	}
	ranges := s.Nodes[i].PodCIDRs
	if len(target.Addresses) > 0 {
		ranges = nil
		for _, address := range target.Addresses {
			ranges = append(ranges, single(address))
		}
	}
	if len(ranges) == 0 {
		return nil, fmt.Errorf("there is no pod CIDR on Node %s yet", target.Node)
	}
	var endpoints []reach.Endpoint
	for _, addresses := range ranges {
		e, err := onNode(s, s.Nodes[i], addresses)
		if err != nil {
			return nil, err
		}
		endpoints = append(endpoints, e)
	}
	return endpoints, nil
}

// onNode returns the endpoint for addresses that are known to be on a Node: its own, or its pods'.
func onNode(s *snapshot.Snapshot, node plan.Node, addresses netip.Prefix) (reach.Endpoint, error) {
	e := reach.Endpoint{Range: addresses, Node: node.Name}
	if node.Instance == "" {
		// A Node in the VPC that names no instance gets no routes. Any other is beyond a gateway.
		e.Interface.Subnet = subnetWith(s, addresses.Addr())
		e.Pod = e.Interface.Subnet == "" && slices.ContainsFunc(s.Details[node.Name].InternalIPs, func(ip netip.Addr) bool { return inAny(plan.VPCCIDRs(s.Tables), ip) })
		return e, nil
	}
	instance, read := s.Instances[node.Instance]
	if !read {
		return e, fmt.Errorf("cannot read instance %s of Node %s: %w", node.Instance, node.Name, s.InstancesErr)
	}
	e = endpointOf(s, s.Plan.Node(node.Name))
	e.Range = addresses
	own := interfaceWith(instance, addresses.Addr())
	if own != nil && addresses.IsSingleIP() {
		e.Interface = *own
	} else {
		e.Pod = !addresses.IsSingleIP() || !slices.Contains(s.Details[node.Name].InternalIPs, addresses.Addr())
	}
	if instance.VPC != s.Cluster.VPC {
		e.Interface.Subnet = ""
	}
	return e, nil
}

func resolveInstance(s *snapshot.Snapshot, id string) ([]reach.Endpoint, error) {
	instance := s.Instances[id]
	switch {
	case instance.State == plan.NotFound || instance.State == plan.Terminated:
		return nil, fmt.Errorf("instance %s is %s", id, instance.State)
	case instance.VPC != s.Cluster.VPC:
		return nil, fmt.Errorf("instance %s is in %s, not in %s; name its IP address instead", id, instance.VPC, s.Cluster.VPC)
	}
	e := reach.Endpoint{Instance: instance, Interface: instance.Primary()}
	if i := slices.IndexFunc(s.Plan.Nodes, func(n *plan.NodeStatus) bool { return n.Instance == id }); i >= 0 {
		e.Node, e.Interface = s.Plan.Nodes[i].Name, s.Plan.Nodes[i].Interface
	}
	var endpoints []reach.Endpoint
	for _, address := range firstOfEachFamily(e.Interface.Addresses) {
		e.Range = single(address)
		endpoints = append(endpoints, e)
	}
	return endpoints, nil
}

func resolveAddress(s *snapshot.Snapshot, address netip.Addr) (reach.Endpoint, error) {
	// If the pod CIDRs of several Nodes have the address, it is on the Node that is routed.
	for _, node := range s.Plan.Nodes {
		instance := s.Instances[node.Instance]
		granted := slices.ContainsFunc(node.CIDRs, func(c *plan.CIDRStatus) bool { return c.Verdict == plan.Granted && c.CIDR.Contains(address) })
		if granted || instance.VPC == s.Cluster.VPC && (inAny(instance.Prefixes, address) || interfaceWith(instance, address) != nil) {
			return onNode(s, node.Node, single(address))
		}
	}
	for _, node := range s.Nodes {
		if slices.Contains(s.Details[node.Name].InternalIPs, address) {
			return onNode(s, node, single(address))
		}
	}
	e := reach.Endpoint{Range: single(address)}
	for _, id := range slices.Sorted(maps.Keys(s.Instances)) {
		if own := interfaceWith(s.Instances[id], address); own != nil && s.Instances[id].VPC == s.Cluster.VPC {
			e.Instance, e.Interface = s.Instances[id], *own
		}
	}
	e.Interface.Subnet = cmp.Or(e.Interface.Subnet, subnetWith(s, address))
	if e.Interface.Subnet != "" {
		return e, nil
	}
	if s.Network.SubnetsErr != nil && inAny(plan.VPCCIDRs(s.Tables), address) {
		return e, fmt.Errorf("cannot find the subnet of %s: %w", address, s.Network.SubnetsErr)
	}
	e.Pod = inAny(s.Cluster.CIDRs, address)
	for _, node := range s.Nodes {
		if e.Pod && inAny(node.PodCIDRs, address) {
			return onNode(s, node, single(address))
		}
	}
	return e, nil
}

func subnetWith(s *snapshot.Snapshot, address netip.Addr) string {
	for _, subnet := range s.Network.Subnets {
		if inAny(subnet.CIDRs, address) {
			return subnet.ID
		}
	}
	return ""
}
