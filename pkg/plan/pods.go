package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
)

// This file has the rule that no change cuts off a running pod. A route that is no longer
// assigned to a Node may still be in use, as a CNI hands out addresses from the range that it
// was started with. So the Node's pods are looked at before traffic is taken from the route.

// podInRange is a pod whose address lies in a destination.
type podInRange struct {
	pod         string
	destination netip.Prefix
}

// protect defers a change that would take traffic from a pod on change.From, or that might.
// It applies alike to a delete, a replace, and a create inside a wider route.
func (p *planner) protect(change *Change, table *ManagedTable) {
	if table.inDoubt && change.Op != Create {
		change.postpone(TableInDoubt, "the read of the table may be incomplete")
		return
	}
	if !change.Live || change.ReachesNode() {
		return
	}
	names := p.nodesOn(change.From)
	p.out.asked[change.From] = names
	for _, name := range names {
		for _, pod := range p.Pods[name].Pods {
			if slices.ContainsFunc(pod.Addresses, change.Destination.Contains) {
				p.inUse[name] = podInRange{pod.Name, change.Destination}
				change.postpone(PodInRange, "pod %s on Node %s still has an address in it", pod.Name, name)
				return
			}
		}
	}
	for _, name := range names {
		if _, listed := p.Pods[name]; !listed {
			change.postpone(PodsUnread, "the pods of Node %s have not been listed", name)
			return
		}
	}
	for _, node := range p.onInstance[change.From] {
		if slices.ContainsFunc(node.PossibleCIDRs, change.Destination.Overlaps) {
			change.postpone(MayBeInUse, "a CNI has given it to Node %s, whose pods may not be listed", node.Name)
			return
		}
	}
}

func (c *Change) postpone(why Deferral, format string, args ...any) {
	c.Deferral, c.Reason = why, c.Reason+", but "+fmt.Sprintf(format, args...)
}

// nodesOn returns the names of the Nodes that may be on an instance. A Node that registers again
// has its pods at once, but its providerID only later, and until then it could be on any instance.
func (p *planner) nodesOn(instance string) []string {
	if len(p.onInstance[instance]) == 0 {
		return p.uninitialized
	}
	var names []string
	for _, node := range p.onInstance[instance] {
		names = append(names, node.Name)
	}
	return names
}

// reportKeptRoutes reports the working routes that stay although no Node is assigned them,
// where an operator has something to fix. An instance that outlives its Node is ordinary.
func (p *planner) reportKeptRoutes() {
	for name, use := range p.inUse {
		p.report(Finding{
			Reason: RemovalPaused, Severity: Warning, Subject: name, Nodes: []string{name}, Destination: use.destination,
			Message: fmt.Sprintf("Pod %s on Node %s has an address in %s, which is not routed for that Node. The route that reaches the pod stays until no pod needs it.",
				use.pod, name, use.destination),
			Fix: "If the Node has been given another range, restart its CNI agent, and then re-create its pods. If the CNI hands out ranges of its own, check PodCIDRSource.",
		})
	}

	works := func(c Change) bool { return c.Live }
	if slices.ContainsFunc(p.out.Deferred, works) && !slices.ContainsFunc(p.out.Nodes, func(n *NodeStatus) bool { return n.Admitted }) {
		p.report(Finding{
			Reason: RemovalPaused, Severity: Warning, Subject: p.Cluster.VPC,
			Message: "The API server shows no Node of this cluster, although its pod routes lead to running instances. Those routes stay.",
			Fix:     "Check that the controller has the right API server. If those Nodes are gone for good, terminate their instances, or run: " + cleanupStale,
		})
	}

	var names []string
	for _, node := range p.out.Nodes {
		if len(node.KeptRoutes) == 0 {
			continue
		}
		slices.SortFunc(node.KeptRoutes, netip.Prefix.Compare)
		node.KeptRoutes = slices.Compact(node.KeptRoutes)
		keeping := timer{Assignment: Assignment{Instance: node.Instance}}
		p.out.notes.timers[keeping] = true
		if age, running := p.Memory.age(keeping); running && age >= p.Policy.RemovalDelay {
			names = append(names, node.Name)
		}
	}
	if len(names) > 0 {
		p.report(Finding{
			Reason: NodeHasNoRange, Severity: Warning, Subject: p.Cluster.VPC, Nodes: names,
			Message: fmt.Sprintf("These Nodes have no pod CIDR, but keep their working routes, because pods may still use them: %s.", phrase.Some(names)),
			Fix:     "Check PodCIDRSource, and that the CNI's objects for those Nodes exist. If no pod uses those routes, run: " + cleanupStale,
		})
	}
}

const cleanupStale = "`kubectl podroutes cleanup --stale`"
