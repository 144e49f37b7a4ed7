package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
)

// refusal is the kind of problem that keeps a pod CIDR from its routes.
type refusal uint8

const (
	// notReported is no problem, or one that passes by itself.
	notReported refusal = iota
	outsideCluster
	overlapsVPC
	overlapsNode
	tooWide
	tooMany
	otherVPC
	otherCluster
	instanceEnded
	instanceUnknown
)

// cause is what refused pod CIDRs must have in common to share a finding. One wrong
// setting refuses every Node, and is still one thing to fix.
type cause struct {
	refusal refusal
	detail  string
}

func (p *planner) reportRefusals() {
	groups := map[cause][]*CIDRStatus{}
	for _, node := range p.out.Nodes {
		podCIDRs := node.CIDRs
		if len(podCIDRs) == 0 && node.OnDemand {
			// It will get no pod, and so no pod CIDR, until its instance is admitted.
			ofInstance := p.judgeInstance(node.Instance)
			ofInstance.node = node
			podCIDRs = []*CIDRStatus{&ofInstance}
		}
		for _, podCIDR := range podCIDRs {
			if podCIDR.refusal == notReported {
				continue
			}
			groups[p.causeOf(podCIDR)] = append(groups[p.causeOf(podCIDR)], podCIDR)
			// The tag may be corrected, or the CIDR delegated to the instance.
			if podCIDR.refusal == otherCluster || podCIDR.refusal == overlapsVPC {
				p.recheck[node.Instance] = true
			}
		}
	}
	for shared, podCIDRs := range groups {
		if podCIDRs[0].node != podCIDRs[len(podCIDRs)-1].node {
			p.report(p.sharedRefusal(shared, podCIDRs))
			continue
		}
		for _, podCIDR := range podCIDRs {
			p.report(p.singleRefusal(podCIDR))
		}
	}
}

func (p *planner) causeOf(c *CIDRStatus) cause {
	switch instance := p.Instances[c.node.Instance]; c.refusal {
	case outsideCluster, overlapsVPC, tooWide:
		return cause{c.refusal, string(FamilyOf(c.CIDR))}
	case otherVPC:
		return cause{c.refusal, instance.VPC}
	case otherCluster:
		return cause{c.refusal, instance.Clusters[0]}
	default:
		return cause{c.refusal, c.node.Name}
	}
}

func (p *planner) singleRefusal(c *CIDRStatus) Finding {
	name := c.node.Name
	finding := Finding{
		Reason: NodeNotRoutable, Severity: Error, Subject: name, Nodes: []string{name}, Destination: c.CIDR,
		Message: fmt.Sprintf("Node %s is not routed: %s.", name, c.Why),
	}
	if c.CIDR.IsValid() {
		finding.Subject += " " + c.CIDR.String()
		finding.Message = fmt.Sprintf("Pod CIDR %s of %s", c.CIDR, finding.Message)
	}
	if p.Instances[c.node.Instance].ended() {
		// Every scale-down passes through this state.
		finding.Severity = Warning
	}
	finding.Fix = p.causeOf(c).fix("have the Node register again: `kubectl delete node " + name + "`")
	return finding
}

// fix says what to do. renumber ends a sentence, and says how the Nodes get other pod CIDRs.
func (c cause) fix(renumber string) string {
	switch c.refusal {
	case outsideCluster:
		return "Set --cluster-cidr to the range that pod CIDRs are allocated from; it takes several, separated by commas. Or correct the allocator, and " + renumber
	case overlapsVPC:
		return "Allocate pod CIDRs from a range outside the VPC, and " + renumber
	case overlapsNode:
		return "Check that only one allocator hands out pod CIDRs, and " + renumber
	case tooWide:
		return "Have the allocator hand out narrower pod CIDRs, and " + renumber
	case tooMany:
		return "If the Node really needs that many addresses, give the pool larger ranges. If not, find out what wrote them: any Node's agent can."
	case otherVPC:
		return "Check the providerID, and that the controller has the right VPC and the right API server."
	case otherCluster:
		return "Correct the providerID, the instance's cluster tag, or the controller's cluster ID. " +
			fmt.Sprintf("If that ID is another name of this cluster, add ClusterAlias = %s under [Routes].", phrase.AsText(strconv.Quote(c.detail)))
	default:
		return "If the instance is gone for good: `kubectl delete node " + c.detail + "`"
	}
}

func (p *planner) sharedRefusal(shared cause, podCIDRs []*CIDRStatus) Finding {
	finding := Finding{Reason: NodeNotRoutable, Severity: Error, Fix: shared.fix("replace those Nodes.")}
	for _, podCIDR := range podCIDRs {
		finding.Nodes = append(finding.Nodes, podCIDR.node.Name)
	}
	finding.Nodes = slices.Compact(finding.Nodes)

	var why string
	switch shared.refusal {
	case outsideCluster:
		finding.Subject, finding.Destination = shared.detail+" outside the cluster CIDR", enclosing(podCIDRs)
		why = fmt.Sprintf("their pod CIDRs lie in %s, outside the cluster CIDR %v", finding.Destination, p.Cluster.CIDRs)
	case overlapsVPC:
		finding.Subject, finding.Destination = shared.detail+" inside the VPC", enclosing(podCIDRs)
		why = fmt.Sprintf("their pod CIDRs, in %s, overlap the VPC's own range", finding.Destination)
	case tooWide:
		finding.Subject = shared.detail + " too wide"
		why = fmt.Sprintf("their pod CIDRs are wider than /%d", widest[Family(shared.detail)])
	case otherVPC:
		finding.Subject = shared.detail
		why = fmt.Sprintf("their instances are in %s, not %s", shared.detail, p.Cluster.VPC)
	default:
		finding.Subject = "cluster " + shared.detail
		why = fmt.Sprintf("their instances are tagged for cluster %s, not %s", phrase.AsText(shared.detail), phrase.AsText(p.Cluster.ID))
	}
	finding.Message = fmt.Sprintf("%d Nodes (%s) are not routed: %s.", len(finding.Nodes), phrase.Some(finding.Nodes), why)
	return finding
}

// enclosing returns the narrowest range that holds the pod CIDRs, which are of one family.
func enclosing(podCIDRs []*CIDRStatus) netip.Prefix {
	outer := podCIDRs[0].CIDR
	for _, podCIDR := range podCIDRs[1:] {
		for outer.Bits() > 0 && !contains(outer, podCIDR.CIDR) {
			outer = widen(outer, outer.Bits()-1)
		}
	}
	return outer
}
