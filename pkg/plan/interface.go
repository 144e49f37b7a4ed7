package plan

import (
	"iter"
	"slices"
)

// interfaceOf returns the interface that a Node's routes lead to: the one that holds its
// address, or else the primary one.
func (p *planner) interfaceOf(node Node) Interface {
	instance := p.Instances[node.Instance]
	// A Node that registers again gets its address a moment later. Until then its working routes show the interface.
	routedTo := ""
	if !node.Address.IsValid() && len(instance.Interfaces) > 1 {
		routedTo = p.interfaceInUse(node)
	}
	for _, attached := range instance.Interfaces {
		// Every network card has a device 0, and the Node's addresses are sorted by device
		// alone. So another card's may come first by chance, which is nobody's choice.
		firstOfOtherCard := attached.Card > 0 && attached.Device == 0
		if attached.ID == routedTo && !attached.SourceDestCheck || slices.Contains(attached.Addresses, node.Address) && !firstOfOtherCard {
			return attached
		}
	}
	return instance.Primary()
}

// interfaceInUse returns the target of a working route for a Node's pods, or "" if it has none.
func (p *planner) interfaceInUse(node Node) string {
	for route := range p.routesTo(node.Instance) {
		forPods := slices.ContainsFunc(node.PodCIDRs, route.Destination.Overlaps) || len(node.PodCIDRs) == 0 && p.inPodRange(route.Destination)
		if forPods && !route.Blackhole {
			return route.Interface
		}
	}
	return ""
}

// routesTo yields the static routes to an instance, from managed and unmanaged tables alike.
func (p *planner) routesTo(instanceID string) iter.Seq[*Route] {
	return func(yield func(*Route) bool) {
		for _, table := range p.Tables {
			for i := range table.Routes {
				if route := &table.Routes[i]; route.Origin == Static && p.instanceBehind(route) == instanceID && !yield(route) {
					return
				}
			}
		}
	}
}

// leadsTo reports whether a route is right for a Node. It is if it targets the Node's
// interface, or its instance at all while the interfaces are unknown. A route to another
// interface is right too if it delivers packets, and the Node's address does not rule it out.
func (p *planner) leadsTo(r *Route, node *NodeStatus) bool {
	if node.Interface.ID == "" || r.Interface == "" {
		return r.Instance == node.Instance
	}
	if r.Interface == node.Interface.ID {
		return true
	}
	return !r.Blackhole && r.Instance == node.Instance && slices.ContainsFunc(p.Instances[node.Instance].Interfaces, func(other Interface) bool {
		return other.ID == r.Interface && !other.SourceDestCheck && (!node.Address.IsValid() || slices.Contains(other.Addresses, node.Address))
	})
}
