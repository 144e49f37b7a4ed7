package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
)

// widest is the shortest prefix that gets a new route. One Node with a wider pod CIDR
// could keep every later Node out of the cluster CIDR.
var widest = map[Family]int{IPv4: 16, IPv6: 56}

// MaxPodCIDRs is the most pod CIDRs that are routed for one Node. Any Node's agent can
// rewrite a CNI's objects, and without a limit one of them could fill every table.
// Calico gives a Node at most 20 blocks of each family by default.
const MaxPodCIDRs = 64

// admitNodes judges each Node and pod CIDR by what that Node alone shows. A kubelet
// chooses its Node's providerID and may choose its pod CIDR, so neither is
// believed until it has been checked.
func (p *planner) admitNodes() {
	for _, node := range p.Nodes {
		if node.Instance == "" {
			for _, cidr := range node.PodCIDRs {
				p.notRouted[Assignment{Destination: cidr}] = true
			}
			if !node.Ignored {
				p.uninitialized = append(p.uninitialized, node.Name)
			}
			continue
		}
		status := &NodeStatus{Node: node}
		p.out.Nodes = append(p.out.Nodes, status)
		p.out.nodes[node.Name] = status
		p.consulted[node.Instance] = true
	}
	slices.SortFunc(p.out.Nodes, func(a, b *NodeStatus) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Name, b.Name))
	})

	for _, node := range p.out.Nodes {
		node.Interface = p.interfaceOf(node.Node)
		ofInstance := p.judgeInstance(node)
		allowed, excess := p.applyLimit(node)
		for _, cidr := range allowed {
			podCIDR := &CIDRStatus{CIDR: cidr, node: node}
			node.CIDRs = append(node.CIDRs, podCIDR)
			if p.admit(podCIDR, ofInstance) {
				p.candidates[cidr] = append(p.candidates[cidr], podCIDR)
			} else {
				p.notRouted[Assignment{cidr, node.Instance}] = true
			}
		}
		p.refuseExcess(node, excess)
		node.InstanceVerdict, node.Why = ofInstance.Verdict, ofInstance.Why
		node.Admitted = ofInstance.Verdict == Granted && !node.allRefused()
		p.onInstance[node.Instance] = append(p.onInstance[node.Instance], node)
	}
}

// applyLimit splits a Node's pod CIDRs at MaxPodCIDRs. Those that have a route come
// first, so that it is always a new one that is refused.
func (p *planner) applyLimit(node *NodeStatus) (allowed, excess []netip.Prefix) {
	if len(node.PodCIDRs) <= MaxPodCIDRs {
		return node.PodCIDRs, nil
	}
	routed := p.routedCIDRs(node)
	sorted := slices.Clone(node.PodCIDRs)
	slices.SortStableFunc(sorted, func(a, b netip.Prefix) int { return trueFirst(routed[a], routed[b]) })
	return sorted[:MaxPodCIDRs], sorted[MaxPodCIDRs:]
}

// refuseExcess lists only the first pod CIDR past the limit, because there may be thousands.
func (p *planner) refuseExcess(node *NodeStatus, excess []netip.Prefix) {
	for i, cidr := range excess {
		p.notRouted[Assignment{cidr, node.Instance}] = true
		if i == 0 {
			podCIDR := &CIDRStatus{CIDR: cidr, node: node}
			podCIDR.decide(Refused, tooMany, "the Node has more than %d pod CIDRs", MaxPodCIDRs)
			node.CIDRs = append(node.CIDRs, podCIDR)
		}
	}
}

// allRefused reports whether a Node has a refused pod CIDR, and none that gets routes or may yet.
func (n *NodeStatus) allRefused() bool {
	refused := false
	for _, podCIDR := range n.CIDRs {
		if podCIDR.Verdict == Granted || podCIDR.Verdict == Undecided {
			return false
		}
		refused = refused || podCIDR.Verdict == Refused
	}
	return refused
}

// judgeInstance returns the verdict that a valid pod CIDR gets on a Node's instance.
func (p *planner) judgeInstance(node *NodeStatus) CIDRStatus {
	c, id := CIDRStatus{node: node}, node.Instance
	switch instance, read := p.Instances[id]; {
	case !read:
		c.decide(Undecided, refusal{}, "instance %s has not been read", id)
	case p.inOtherVPC(instance):
		wrongVPC := refusal{shared: instance.VPC, fix: "Check the providerID, and that the controller has the right VPC and the right API server."}
		c.decide(Refused, wrongVPC, "instance %s is in %s, not %s", id, instance.VPC, p.Cluster.VPC)
	case p.ofOtherCluster(instance):
		p.recheck[id] = true // The tag may be corrected.
		c.decide(Refused, otherCluster(instance.Clusters[0]), "instance %s is tagged for cluster %s, not %s", id, phrase.AsText(instance.Clusters[0]), phrase.AsText(p.Cluster.ID))
	case instance.ended():
		c.decide(Refused, instanceGone(node), "instance %s is %s", id, instance.State)
	case instance.State == NotFound:
		c.decide(Undecided, instanceGone(node), "EC2 does not know instance %s", id)
	case instance.Primary().ID == "":
		c.decide(Undecided, refusal{}, "instance %s has no primary interface yet", id)
	default:
		c.Verdict = Granted
	}
	return c
}

// admit gives a pod CIDR its verdict, and reports whether it is still a candidate
// for routes. A Node whose instance is gone or unread stays one, with no new
// routes, so that those it has are not taken for stale.
func (p *planner) admit(c *CIDRStatus, ofInstance CIDRStatus) bool {
	instance, read := p.Instances[c.node.Instance]
	covers := func(delegated netip.Prefix) bool { return contains(delegated, c.CIDR) }
	inVPC := slices.IndexFunc(p.vpcCIDRs, c.CIDR.Overlaps)
	hasFamily := p.hasFamilyOf(c.CIDR)

	switch {
	case !hasFamily && slices.ContainsFunc(c.node.PodCIDRs, p.hasFamilyOf):
		c.decide(Unneeded, refusal{}, "the cluster CIDR has no %s range", FamilyOf(c.CIDR))
	case p.distrusted(instance), !read && (inVPC >= 0 || !hasFamily):
		// An unread instance may turn out to have the CIDR as a delegated prefix.
		c.Verdict, c.refusal, c.Why = ofInstance.Verdict, ofInstance.refusal, ofInstance.Why
	case slices.ContainsFunc(instance.Prefixes, covers):
		c.decide(Unneeded, refusal{}, "it is delegated to instance %s", instance.ID)
	case inVPC >= 0:
		p.recheck[instance.ID] = true // The range may yet be delegated to the instance.
		c.decide(Refused, badRange(c.CIDR, "inside the VPC", "Allocate pod CIDRs from a range outside the VPC"), "it overlaps the VPC's %s", p.vpcCIDRs[inVPC])
	case !p.Cluster.Contains(c.CIDR):
		const fix = "Set --cluster-cidr to the range that pod CIDRs are allocated from; it takes several, separated by commas. Or correct the allocator"
		c.decide(Refused, badRange(c.CIDR, "outside the cluster CIDR", fix), "it is outside the cluster CIDR %v", p.Cluster.CIDRs)
	case c.CIDR.Bits() < widest[FamilyOf(c.CIDR)] && !p.routedCIDRs(c.node)[c.CIDR]:
		c.decide(Refused, badRange(c.CIDR, "too wide", "Have the allocator hand out narrower pod CIDRs"), "it is wider than /%d", widest[FamilyOf(c.CIDR)])
	default:
		c.Verdict, c.refusal, c.Why = ofInstance.Verdict, ofInstance.refusal, ofInstance.Why
		return true
	}
	return false
}

// routedCIDRs returns the destinations that lead to a Node's instance in some table, or did until recently.
func (p *planner) routedCIDRs(node *NodeStatus) map[netip.Prefix]bool {
	routed := map[netip.Prefix]bool{}
	for route := range p.routesTo(node.Instance) {
		routed[route.Destination] = true
	}
	for _, cidr := range node.PodCIDRs {
		routed[cidr] = routed[cidr] || p.Memory.wasOurs(Assignment{cidr, node.Instance})
	}
	return routed
}

func (p *planner) hasFamilyOf(cidr netip.Prefix) bool {
	return slices.ContainsFunc(p.Cluster.CIDRs, func(own netip.Prefix) bool { return FamilyOf(own) == FamilyOf(cidr) })
}

func (c *CIDRStatus) decide(verdict Verdict, problem refusal, format string, args ...any) {
	c.Verdict, c.refusal, c.Why = verdict, problem, fmt.Sprintf(format, args...)
}
