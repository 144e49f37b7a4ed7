package plan

import (
	"net/netip"
	"slices"
)

type owner uint8

const (
	theirs owner = iota
	ours
	// unread means that the answer depends on a read that is still to come, as a rule of an instance.
	unread
)

// ownerOf is the ownership rule, the only judge of whether a route may be changed.
//
// A route is ours when it is static, lies wholly inside the cluster CIDR, and leads to an
// admitted Node, to an instance with our tag, or to nothing. If the cluster CIDR contains the VPC,
// it covers appliances' routes too, and a route must also have been some Node's pod CIDR.
//
// A blackhole exactly on a Node's pod CIDR is ours whoever made it, since it carries no
// traffic, unless its instance is another cluster's.
func (p *planner) ownerOf(r *Route) owner {
	if !p.mayBePodRoute(r) {
		return theirs
	}
	blackholesANode := r.Blackhole && slices.ContainsFunc(p.winners.exact[r.Destination], granted)
	if r.Gateway != "" {
		return oursIf(blackholesANode)
	}
	id := p.instanceBehind(r)
	if id == "" {
		return oursIf(r.Blackhole && r.Interface != "" && p.isForPods(r.Destination))
	}
	p.consulted[id] = true
	instance, read := p.Instances[id]
	if !read {
		return unread
	}
	if r.Blackhole == (instance.State == Running) && instance.State != Terminated && !r.OtherAccount {
		p.recheck[id] = true
	}

	if instance.State == NotFound && instance.Outdated {
		return unread
	}
	wasOurs := p.Memory.wasOurs(Assignment{r.Destination, id})
	gone := instance.State == Terminated || instance.State == NotFound && !r.OtherAccount && (!instance.Omitted || p.Memory.wasPodCIDR(r.Destination))
	switch {
	case r.Blackhole && gone:
		return oursIf(p.isForPods(r.Destination) || p.NamesThisCluster(instance.Clusters))
	case p.distrusted(instance):
		return theirs
	case blackholesANode && !instance.up() && !instance.Outdated:
		return ours
	case !p.inPodRange(r.Destination) && !wasOurs && len(p.winners.exact[r.Destination]) == 0:
		return oursIf(instance.ended() && p.NamesThisCluster(instance.Clusters))
	case instance.State == NotFound && instance.VPC == "":
		// A providerID alone does not prove that the instance is ours.
		return theirs
	case p.nodeInstances[id] || wasOurs || p.NamesThisCluster(instance.Clusters):
		return ours
	case instance.State == Terminated:
		// The read of the table lags. A later one will show a blackhole, which is ours.
		return unread
	}
	return theirs
}

// mayBePodRoute judges a route by itself alone. One inside the VPC's own range sends a subnet
// through an appliance. It is never a pod route, even if the cluster CIDR overlaps the VPC.
func (p *planner) mayBePodRoute(r *Route) bool {
	return r.Origin == Static && p.Cluster.Contains(r.Destination) && !slices.ContainsFunc(p.vpcCIDRs, r.Destination.Overlaps)
}

func oursIf(condition bool) owner {
	if condition {
		return ours
	}
	return theirs
}

// inPodRange reports whether a destination lies in a range that is meant for pods
// alone. A range that contains a whole CIDR of the VPC is not: it is either a typing
// mistake or a catch-all such as 10.0.0.0/8, and covers VPN and appliance routes too.
func (p *planner) inPodRange(destination netip.Prefix) bool {
	return slices.ContainsFunc(p.Cluster.CIDRs, func(cidr netip.Prefix) bool {
		return contains(cidr, destination) && !slices.ContainsFunc(p.vpcCIDRs, func(own netip.Prefix) bool { return contains(cidr, own) })
	})
}

// isForPods is for a blackhole, which does not say whose it was. It reports whether the
// destination lies in a range for pods alone, lies in a Node's pod CIDR, or has been any Node's.
func (p *planner) isForPods(destination netip.Prefix) bool {
	return p.inPodRange(destination) || p.Memory.wasPodCIDR(destination) ||
		len(p.winners.exact[destination]) > 0 || p.winners.around(destination, granted) != nil
}

func (p *planner) inOtherVPC(instance Instance) bool {
	return instance.VPC != "" && instance.VPC != p.Cluster.VPC
}

func (p *planner) ofOtherCluster(instance Instance) bool {
	return len(instance.Clusters) > 0 && !p.NamesThisCluster(instance.Clusters)
}

// distrusted reports whether an instance cannot be a Node of the cluster.
func (p *planner) distrusted(instance Instance) bool {
	return p.inOtherVPC(instance) || p.ofOtherCluster(instance)
}

func (p *planner) instanceBehind(r *Route) string {
	if r.Instance != "" {
		return r.Instance
	}
	return p.byInterface[r.Interface]
}

// carriesTraffic reports whether pods may still be running behind a route. The
// route and the instance are read at different times, so it is enough that either
// one says so, unless the instance is being terminated.
func (p *planner) carriesTraffic(r *Route) bool {
	instance := p.Instances[p.instanceBehind(r)]
	return !instance.ended() && (!r.Blackhole || instance.up())
}

// Removals returns a Delete for every route of ours in the given tables, managed
// or not, and the sorted IDs of the instances that it would have to read to
// judge the rest.
func Removals(in Input, tableIDs []string) (changes []Change, unreadIDs []string) {
	p := newPlanner(in)
	p.judgeNodes()
	for _, table := range in.Tables {
		if !slices.Contains(tableIDs, table.ID) {
			continue
		}
		for i := range table.Routes {
			switch route := &table.Routes[i]; p.ownerOf(route) {
			case ours:
				changes = append(changes, p.removal(table.ID, route, "it is a pod route of cluster "+in.Cluster.ID))
			case unread:
				unreadIDs = append(unreadIDs, p.instanceBehind(route))
			case theirs:
			}
		}
	}
	slices.Sort(unreadIDs)
	return changes, slices.Compact(unreadIDs)
}
