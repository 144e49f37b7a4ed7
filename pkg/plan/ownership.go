package plan

import (
	"slices"
)

type owner uint8

const (
	theirs owner = iota
	ours
	// unread means that the answer depends on an instance that has not been read.
	unread
)

// ownerOf is the ownership rule, the only judge of whether a route may be
// changed. A route is ours when it is static, lies wholly inside the cluster
// CIDR, and targets one of our Nodes, an instance with our tag, or nothing.
func (p *planner) ownerOf(r *Route) owner {
	// A route inside the VPC's own range sends a subnet through an appliance.
	// It is never a pod route, even if the cluster CIDR overlaps the VPC.
	if r.Origin != Static || r.Gateway != "" || !p.Cluster.Contains(r.Destination) ||
		slices.ContainsFunc(p.vpcCIDRs, r.Destination.Overlaps) {
		return theirs
	}

	id := p.instanceBehind(r)
	if id == "" {
		return oursIf(r.Blackhole && r.Interface != "")
	}
	p.consulted[id] = true
	instance, read := p.Instances[id]
	if !read {
		return unread
	}
	if r.Blackhole == (instance.State == Running) && instance.State != Terminated && !r.OtherAccount {
		p.doubted[id] = true
	}

	if instance.State == NotFound && instance.Outdated {
		return unread
	}
	gone := instance.State == Terminated || instance.State == NotFound && !r.OtherAccount
	switch {
	case r.Blackhole && gone:
		return ours
	case p.distrust(instance) != "":
		return theirs
	case instance.State == NotFound && instance.VPC == "":
		// Never seen, so a Node's word for it is all there is.
		return theirs
	}
	return oursIf(p.nodeInstances[id] || p.Memory.FormerNodes[id] || slices.Contains(instance.Clusters, p.Cluster.ID))
}

func oursIf(condition bool) owner {
	if condition {
		return ours
	}
	return theirs
}

// distrust says why an instance cannot be a Node of the cluster, if it cannot.
func (p *planner) distrust(instance Instance) string {
	switch {
	case instance.VPC != "" && instance.VPC != p.Cluster.VPC:
		return "is in " + instance.VPC + ", not " + p.Cluster.VPC
	case len(instance.Clusters) > 0 && !slices.Contains(instance.Clusters, p.Cluster.ID):
		return "is tagged for cluster " + instance.Clusters[0] + ", not " + p.Cluster.ID
	}
	return ""
}

func (p *planner) instanceBehind(r *Route) string {
	if r.Instance != "" {
		return r.Instance
	}
	return p.byInterface[r.Interface]
}

// carriesTraffic reports whether pods may still be running behind a route. The
// route and the instance are read at different times, so either one's word for
// it is enough, unless the instance is past the point of no return.
func (p *planner) carriesTraffic(r *Route) bool {
	instance := p.Instances[p.instanceBehind(r)]
	return !instance.ended() && (!r.Blackhole || instance.up())
}

// leadsTo reports whether a route targets an instance's primary interface, or
// the instance at all while its interfaces are unknown.
func (p *planner) leadsTo(r *Route, instanceID string) bool {
	if primary := p.Instances[instanceID].Primary; primary != "" && r.Interface != "" {
		return r.Interface == primary
	}
	return r.Instance == instanceID
}

// Removals returns a Delete for every route of ours in the given tables, managed
// or not, and the sorted IDs of the instances that it would have to read to
// judge the rest.
func Removals(in Input, tableIDs []string) (changes []Change, unreadIDs []string) {
	p := newPlanner(in)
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
