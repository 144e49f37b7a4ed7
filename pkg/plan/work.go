package plan

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

// This file picks out the part of a plan that is about one CIDR, for a caller that works on one at a time.

// WorkFor returns the changes that are due for one pod CIDR of a Node, and an error that names whatever
// they will not fix. It returns neither if the pod CIDR is routed in every table, or needs no route.
func (r *Result) WorkFor(node Node, cidr netip.Prefix) (changes []Change, obstacles error) {
	status := r.Node(node.Name)
	if node.Ignored {
		return nil, nil
	} else if status == nil {
		return nil, errors.New("the Node has no providerID yet")
	}
	podCIDR := first(status.CIDRs, func(c *CIDRStatus) bool { return c.CIDR == cidr })
	switch {
	case podCIDR == nil:
		return nil, fmt.Errorf("%s is not among the pod CIDRs that are routed for the Node", cidr)
	case podCIDR.Verdict == Unneeded:
		return nil, nil
	case podCIDR.Verdict != Granted:
		return nil, fmt.Errorf("%s is not routed: %s", cidr, podCIDR.Why)
	case len(r.Tables) == 0:
		return nil, errors.New("no route table is managed: tag the tables, or name them under [Routes] in the cloud config")
	}

	// A change is matched by instance, because a renamed Node shares its routes with its old self.
	isForNode := func(c *Change) bool {
		return c.Instance == node.Instance && (c.Destination == cidr || c.Op == DisableCheck)
	}
	changes, planned, obstacles := r.matching(isForNode)
	for i, cell := range podCIDR.Cells {
		table, obstacle := r.Tables[i].ID, cell.Inside
		if cell.State != Correct && !planned[table] {
			obstacle = cell.Route
		}
		if obstacle != nil {
			obstacles = errors.Join(obstacles, fmt.Errorf("route table %s: %s leads to %s", table, obstacle.Destination, obstacle.Target()))
		}
	}
	return changes, obstacles
}

// DeletesOf returns the deletes that are due for a destination, and an error that says why it stays in any other table.
func (r *Result) DeletesOf(destination netip.Prefix) (deletes []Change, stays error) {
	deletes, planned, stays := r.matching(func(c *Change) bool { return c.Op == Delete && c.Destination == destination })
	for _, table := range r.Tables {
		inTable := slices.ContainsFunc(table.Routes, func(route Route) bool { return route.Origin == Static && route.Destination == destination })
		if inTable && !planned[table.ID] {
			stays = errors.Join(stays, fmt.Errorf("route table %s: %s is a Node's pod CIDR, or the route is not known to be this cluster's", table.ID, destination))
		}
	}
	return deletes, stays
}

// matching returns the matching changes that are due, the tables that have one whether due or not, and why the others are deferred.
func (r *Result) matching(match func(*Change) bool) (due []Change, tables map[string]bool, deferred error) {
	tables = map[string]bool{}
	for i := range r.Changes {
		if change := &r.Changes[i]; match(change) {
			due, tables[change.Table] = append(due, *change), true
		}
	}
	for _, change := range r.Deferred {
		if match(&change) {
			deferred, tables[change.Table] = errors.Join(deferred, fmt.Errorf("route table %s: %s", change.Table, change.Reason)), true
		}
	}
	return due, tables, deferred
}
