package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// admitNodes judges each pod CIDR by what its own Node shows. A kubelet
// chooses its Node's providerID and may choose its pod CIDR, so neither is
// believed until it has been checked.
func (p *planner) admitNodes() {
	for _, node := range p.Nodes {
		if node.Instance == "" {
			for _, cidr := range node.PodCIDRs {
				p.spared[cidr] = true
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
		for _, cidr := range node.PodCIDRs {
			claim := &Claim{CIDR: cidr, node: node}
			node.Claims = append(node.Claims, claim)
			if p.admit(claim) {
				p.candidates[cidr] = append(p.candidates[cidr], claim)
			}
		}
	}
}

// admit gives a claim its verdict, and reports whether it stays in the running
// for its CIDR. A Node whose instance is gone or unread stays in, with no new
// routes, so that those it has are not taken for stale.
func (p *planner) admit(c *Claim) bool {
	id := c.node.Instance
	instance, read := p.Instances[id]
	sameFamily := func(cidr netip.Prefix) bool { return FamilyOf(cidr) == FamilyOf(c.CIDR) }
	covers := func(delegated netip.Prefix) bool { return contains(delegated, c.CIDR) }
	inVPC := slices.IndexFunc(p.vpcCIDRs, c.CIDR.Overlaps)
	const (
		reallocate = "Pod CIDRs must lie inside --cluster-cidr and outside the VPC. Correct that flag or the allocator, and have the Node register again: `kubectl delete node NODE`"
		deleteNode = "If the instance is gone for good: `kubectl delete node NODE`"
	)

	switch {
	case !slices.ContainsFunc(p.Cluster.CIDRs, sameFamily):
		c.decide(Unneeded, "", "the cluster CIDR has no %s range", FamilyOf(c.CIDR))
	case p.distrust(instance) != "":
		c.decide(Refused, "Correct the Node's providerID or the instance's cluster tag.", "instance %s %s", id, p.distrust(instance))
	case slices.ContainsFunc(instance.Prefixes, covers):
		c.decide(Unneeded, "", "it is delegated to instance %s", id)
	case inVPC >= 0 && !read:
		c.decide(Undecided, "", "instance %s has not been read", id)
	case inVPC >= 0:
		c.decide(Refused, reallocate, "it overlaps the VPC's %s", p.vpcCIDRs[inVPC])
	case !p.Cluster.Contains(c.CIDR):
		c.decide(Refused, reallocate, "it is outside the cluster CIDR %v", p.Cluster.CIDRs)
	default:
		switch {
		case !read:
			c.decide(Undecided, "", "instance %s has not been read", id)
		case instance.ended():
			c.decide(Refused, deleteNode, "instance %s is %s", id, instance.State)
		case instance.State == NotFound:
			c.decide(Undecided, deleteNode, "EC2 does not know instance %s", id)
		case instance.Primary == "":
			c.decide(Undecided, "", "instance %s has no primary interface yet", id)
		default:
			c.Verdict = Granted
		}
		return true
	}
	return false
}

// decide records a verdict. One with a remedy becomes a finding, with the Node's name for NODE.
func (c *Claim) decide(verdict Verdict, remedy, format string, args ...any) {
	c.Verdict, c.remedy, c.Why = verdict, remedy, fmt.Sprintf(format, args...)
}

func (p *planner) reportRefusal(c *Claim) {
	severity := Error
	if p.Instances[c.node.Instance].ended() {
		// Every scale-down passes through this state.
		severity = Warning
	}
	p.report(Finding{
		Reason: NodeNotRoutable, Severity: severity, Subject: c.node.Name + " " + c.CIDR.String(),
		Nodes: []string{c.node.Name}, Destination: c.CIDR,
		Message: fmt.Sprintf("Pod CIDR %s of Node %s is not routed: %s.", c.CIDR, c.node.Name, c.Why),
		Remedy:  strings.ReplaceAll(c.remedy, "NODE", c.node.Name),
	})
}
