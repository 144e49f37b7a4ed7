package podroutes

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// endpoint is one end of a trace.
type endpoint struct {
	name string
	// ranges are a Node's pod CIDRs, or else single addresses.
	ranges []netip.Prefix
	// node is nil unless the endpoint is on an EC2 Node. subnet is empty outside the VPC.
	node   *plan.NodeStatus
	subnet string
	// offEC2 is set for an endpoint on a Node that is no instance.
	offEC2 bool
}

func single(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }

// resolve reads an IP address, a pod's namespace/name or a Node's name.
func (s *survey) resolve(ctx context.Context, name string) (*endpoint, error) {
	if address, err := netip.ParseAddr(name); err == nil {
		return s.resolveAddress(name, address.Unmap().WithZone(""))
	}
	e := &endpoint{name: name}
	nodeName := name
	namespace, podName, isPod := strings.Cut(name, "/")
	if isPod {
		pod, err := s.kube.CoreV1().Pods(namespace).Get(ctx, podName, metav1.GetOptions{})
		if err != nil {
			return nil, fmt.Errorf("cannot read pod %s: %w", name, err)
		}
		nodeName = pod.Spec.NodeName
		for _, ip := range pod.Status.PodIPs {
			if address, err := netip.ParseAddr(ip.IP); err == nil {
				e.ranges = append(e.ranges, single(address))
			}
		}
		if len(e.ranges) == 0 {
			return nil, fmt.Errorf("pod %s has no IP address yet", name)
		}
	}

	i := slices.IndexFunc(s.Nodes, func(n plan.Node) bool { return n.Name == nodeName })
	if i < 0 {
		return nil, fmt.Errorf("there is no Node %q; name a Node, a pod as namespace/name, or an IP address", nodeName)
	}
	if !isPod {
		if e.ranges = s.Nodes[i].PodCIDRs; len(e.ranges) == 0 {
			return nil, fmt.Errorf("there is no pod CIDR on Node %s yet", name)
		}
	}
	return e, s.place(e, s.Nodes[i])
}

func (s *survey) resolveAddress(name string, address netip.Addr) (*endpoint, error) {
	e := &endpoint{name: name, ranges: []netip.Prefix{single(address)}}
	// Of several Nodes that claim an address, the one that is routed has it.
	for _, node := range s.plan.Nodes {
		if slices.ContainsFunc(node.Claims, func(c *plan.Claim) bool { return c.Verdict == plan.Granted && c.CIDR.Contains(address) }) {
			return e, s.place(e, node.Node)
		}
	}
	for i, node := range s.Nodes {
		if slices.ContainsFunc(s.nodeObjects[i].Status.Addresses, func(a v1.NodeAddress) bool { return a.Type == v1.NodeInternalIP && a.Address == address.String() }) {
			return e, s.place(e, node)
		}
	}
	for _, subnet := range s.subnets {
		if inAny(subnet.CIDRs, address) {
			e.subnet = subnet.ID
			return e, nil
		}
	}
	if s.subnetsErr != nil && inAny(plan.VPCCIDRs(s.Tables), address) {
		return nil, fmt.Errorf("cannot find the subnet of %s: %w", address, s.subnetsErr)
	}
	for _, node := range s.Nodes {
		if inAny(node.PodCIDRs, address) && inAny(s.Cluster.CIDRs, address) {
			return e, s.place(e, node)
		}
	}
	return e, nil
}

func (s *survey) place(e *endpoint, node plan.Node) error {
	e.node, e.offEC2 = s.plan.Node(node.Name), node.Instance == ""
	instance, read := s.Instances[node.Instance]
	if !read && !e.offEC2 {
		return fmt.Errorf("cannot read instance %s of Node %s: %w", node.Instance, node.Name, s.instancesErr)
	}
	if instance.VPC == s.Cluster.VPC {
		e.subnet = instance.Subnet
	}
	return nil
}

func inAny(cidrs []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(cidrs, func(cidr netip.Prefix) bool { return cidr.Contains(address) })
}
