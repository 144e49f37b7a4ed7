package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
)

// refusal is what an operator has to fix for a pod CIDR to get its routes. The zero value
// is no problem, or one that passes by itself.
type refusal struct {
	// shared names a cause that Nodes can have in common. One wrong setting refuses every Node, and is still one finding.
	shared string
	fix    string
	// renumber is set if the fix ends with giving the Nodes other pod CIDRs.
	renumber bool
}

var (
	overlapsNode = refusal{fix: "Check that only one allocator hands out pod CIDRs", renumber: true}
	tooMany      = refusal{fix: "If the Node really needs that many addresses, give the pool larger ranges. If not, find out what wrote them: any Node's agent can."}
)

// badRange is for an allocator that hands out the wrong ranges of a family.
func badRange(cidr netip.Prefix, problem, fix string) refusal {
	return refusal{shared: string(FamilyOf(cidr)) + " " + problem, fix: fix, renumber: true}
}

func otherCluster(id string) refusal {
	return refusal{shared: "cluster " + id, fix: "Correct the providerID, the instance's cluster tag, or the controller's cluster ID. " +
		fmt.Sprintf("If that ID is another name of this cluster, add ClusterAlias = %s under [Routes].", phrase.AsText(strconv.Quote(id)))}
}

func instanceGone(node *NodeStatus) refusal {
	return refusal{fix: "If the instance is gone for good: `kubectl delete node " + node.Name + "`"}
}

func (p *planner) reportRefusals() {
	byCause := map[string][]*CIDRStatus{}
	for _, node := range p.out.Nodes {
		podCIDRs := node.CIDRs
		if len(podCIDRs) == 0 && node.OnDemand {
			// It will get no pod, and so no pod CIDR, until its instance is admitted.
			podCIDRs = []*CIDRStatus{new(p.judgeInstance(node))}
		}
		for _, podCIDR := range podCIDRs {
			if cause := podCIDR.refusal.shared; podCIDR.refusal.fix != "" {
				byCause[cause] = append(byCause[cause], podCIDR)
			}
		}
	}
	for cause, podCIDRs := range byCause {
		if cause != "" && podCIDRs[0].node != podCIDRs[len(podCIDRs)-1].node {
			p.report(p.sharedRefusal(podCIDRs))
			continue
		}
		for _, podCIDR := range podCIDRs {
			p.report(p.singleRefusal(podCIDR))
		}
	}
}

func (p *planner) singleRefusal(c *CIDRStatus) Finding {
	name := c.node.Name
	finding := Finding{
		Reason: NodeNotRoutable, Severity: Error, Subject: name, Nodes: []string{name}, Destination: c.CIDR,
		Message: fmt.Sprintf("Node %s is not routed: %s.", name, c.Why), Fix: c.refusal.fix,
	}
	if c.CIDR.IsValid() {
		finding.Subject += " " + c.CIDR.String()
		finding.Message = fmt.Sprintf("Pod CIDR %s of %s", c.CIDR, finding.Message)
	}
	if c.refusal.renumber {
		finding.Fix += ", and have the Node register again: `kubectl delete node " + name + "`"
	}
	if p.Instances[c.node.Instance].ended() {
		// Every scale-down passes through this state.
		finding.Severity = Warning
	}
	return finding
}

// sharedRefusal takes the first Node as the example for all.
func (p *planner) sharedRefusal(podCIDRs []*CIDRStatus) Finding {
	first := podCIDRs[0]
	finding := Finding{Reason: NodeNotRoutable, Severity: Error, Subject: first.refusal.shared, Fix: first.refusal.fix}
	for _, podCIDR := range podCIDRs {
		finding.Nodes = append(finding.Nodes, podCIDR.node.Name)
	}
	finding.Nodes = slices.Compact(finding.Nodes)
	finding.Message = fmt.Sprintf("%d Nodes (%s) are not routed. For example, %s.", len(finding.Nodes), phrase.Some(finding.Nodes), first.Why)
	if first.refusal.renumber {
		finding.Destination, finding.Fix = enclosing(podCIDRs), finding.Fix+", and replace those Nodes."
		finding.Message = fmt.Sprintf("%d Nodes (%s) are not routed: their pod CIDRs lie in %s. For example, %s is refused because %s.",
			len(finding.Nodes), phrase.Some(finding.Nodes), finding.Destination, first.CIDR, first.Why)
	}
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
