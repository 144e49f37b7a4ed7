package reach

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// table is a route table that can be searched by destination.
type table struct {
	*plan.Table
	// routes are sorted by destination, and have only the one that wins at each.
	// A route to a prefix list stands here once for each of the list's entries.
	routes []plan.Route
	// unreadList is a prefix list that has a route, and whose entries are not known.
	unreadList string
}

func newTable(in *plan.Table, prefixLists map[string][]netip.Prefix) *table {
	t := &table{Table: in}
	for _, route := range in.Routes {
		entries, read := prefixLists[route.PrefixList]
		switch {
		case route.Destination.IsValid():
			entries = []netip.Prefix{route.Destination}
		case !read:
			t.unreadList = route.PrefixList
		}
		for _, entry := range entries {
			route.Destination = entry
			t.routes = append(t.routes, route)
		}
	}
	slices.SortStableFunc(t.routes, func(a, b plan.Route) int {
		return cmp.Or(byAddress(a, b.Destination), cmp.Compare(rank(a), rank(b)))
	})
	t.routes = slices.CompactFunc(t.routes, func(a, b plan.Route) bool { return a.Destination == b.Destination })
	return t
}

// byAddress puts a prefix just before those that it contains.
func byAddress(route plan.Route, destination netip.Prefix) int {
	return route.Destination.Compare(destination)
}

// rank orders the routes to one destination as the VPC prefers them.
func rank(route plan.Route) int {
	switch {
	case route.Origin == plan.Propagated:
		return 2
	case route.PrefixList != "":
		return 1
	}
	return 0
}

// longestMatch returns the route that the VPC chooses among those that contain the whole destination.
func (t *table) longestMatch(destination netip.Prefix) *plan.Route {
	var propagated *plan.Route
	for bits := destination.Bits(); bits >= 0; bits-- {
		i, found := slices.BinarySearchFunc(t.routes, netip.PrefixFrom(destination.Addr(), bits).Masked(), byAddress)
		switch {
		case !found:
		case t.routes[i].Origin == plan.Propagated:
			// The local route beats a propagated one even if that is narrower, so the search goes on.
			propagated = cmp.Or(propagated, &t.routes[i])
		case t.routes[i].Origin == plan.Local:
			return &t.routes[i]
		default:
			return cmp.Or(propagated, &t.routes[i])
		}
	}
	return propagated
}

// routeTo returns the route that traffic to an endpoint follows. If a narrower
// route sends a part of a pod CIDR elsewhere, it returns that route.
func (t *table) routeTo(to Endpoint) *plan.Route {
	i, _ := slices.BinarySearchFunc(t.routes, to.Range, byAddress)
	for ; i < len(t.routes) && covers(to.Range, t.routes[i].Destination); i++ {
		if t.routes[i].Destination != to.Range && !leadsTo(&t.routes[i], to) {
			return &t.routes[i]
		}
	}
	return t.longestMatch(to.Range)
}

// leadsTo reports whether a route targets the interface that carries an endpoint.
func leadsTo(route *plan.Route, to Endpoint) bool {
	if to.Pod && slices.Contains(to.OtherTargets, route.Interface) {
		return true
	}
	return to.Instance.ID != "" && (route.Interface == to.Interface.ID || route.Interface == "" && route.Instance == to.Instance.ID)
}

// crossTable is a subnet's choice of table, and the table's choice of route.
func (n *Network) crossTable(subnet string, to Endpoint) Way {
	var way Way
	if own := n.tables[subnet]; own != nil {
		way = Way{hop(OK, "Subnet %s uses route table %s.", subnet, own.ID)}
	} else if n.main != nil {
		way = Way{hop(OK, "Subnet %s uses the main route table %s.", subnet, n.main.ID)}
	}
	return append(way, n.Route(subnet, to))
}

// Route is the hop through the table of a subnet, on the way to an endpoint.
func (n *Network) Route(subnet string, to Endpoint) Hop {
	t := n.tableOf(subnet)
	if t == nil {
		return hop(NotFollowed, "The route table of subnet %s cannot be seen.", subnet)
	}
	needsPodRoute := to.Pod && !delegated(to)
	if !needsPodRoute && to.subnet() == subnet {
		return hop(OK, "The destination is in the same subnet, so it needs no route.")
	}
	route := t.routeTo(to)
	if route == nil && t.unreadList != "" && !needsPodRoute {
		return hop(NotFollowed, "Only prefix list %s in %s could match, and its entries cannot be read.", t.unreadList, t.ID)
	} else if route == nil {
		return hop(Fails, "%s has no route for it.", t.ID)
	}

	destination := route.Destination.String()
	if route.PrefixList != "" {
		destination += " of " + route.PrefixList
	}
	match := fmt.Sprintf("The longest match in %s is %s -> %s", t.ID, destination, route.Target())
	_, attached := n.attachments[route.Gateway]
	switch {
	case route.Blackhole:
		return hop(Fails, "%s, a blackhole.", match)
	case leadsTo(route, to), route.Gateway == "local" && !needsPodRoute && to.subnet() != "":
		return hop(OK, "%s.", match)
	case route.Gateway == "local" && !needsPodRoute:
		return hop(Fails, "%s, but no subnet has that address.", match)
	case needsPodRoute && to.Instance.ID == "":
		return hop(Fails, "%s, and no Node has that pod address.", match)
	case needsPodRoute && route.Instance != "":
		return hop(Fails, "%s, not to %s of %s. It arrives only if that instance happens to forward it.", match, cmp.Or(to.Interface.ID, to.Instance.ID), to.owner())
	case needsPodRoute:
		return hop(Fails, "%s, not to %s of %s.", match, cmp.Or(to.Interface.ID, to.Instance.ID), to.owner())
	case attached && to.subnet() == "" && n.zones[subnet] != "":
		return hop(OK, "%s.", match)
	}
	return hop(NotFollowed, "%s. The trace ends there.", match)
}
