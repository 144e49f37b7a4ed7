package reach

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// Classes sorts endpoints into classes whose members no security group and no
// network ACL can tell apart. To check every pair of endpoints against the
// filters, it is then enough to check one pair from every two classes.
func (n *Network) Classes(endpoints []Endpoint) [][]Endpoint {
	cidrs := n.cidrsInRules(endpoints)
	var classes [][]Endpoint
	index := map[string]int{}
	for _, e := range endpoints {
		var key strings.Builder
		fmt.Fprint(&key, e.subnet(), slices.Sorted(slices.Values(e.Interface.SecurityGroups)), e.Pod, delegated(e), plan.FamilyOf(e.Range))
		for _, cidr := range cidrs {
			if covers(cidr, e.Range) {
				fmt.Fprint(&key, " in ", cidr)
			} else if cidr.Overlaps(e.Range) {
				fmt.Fprint(&key, " around ", cidr)
			}
		}
		i, known := index[key.String()]
		if !known {
			i = len(classes)
			index[key.String()], classes = i, append(classes, nil)
		}
		classes[i] = append(classes[i], e)
	}
	return classes
}

// cidrsInRules returns every CIDR that a rule of the endpoints' filters names.
func (n *Network) cidrsInRules(endpoints []Endpoint) []netip.Prefix {
	var cidrs []netip.Prefix
	seen := map[string]bool{}
	for _, e := range endpoints {
		if acl := n.acls[e.subnet()]; acl != nil && !seen[acl.ID] {
			seen[acl.ID] = true
			for _, r := range slices.Concat(acl.Inbound, acl.Outbound) {
				cidrs = append(cidrs, r.CIDR)
			}
		}
		for _, id := range e.Interface.SecurityGroups {
			if seen[id] {
				continue
			}
			seen[id] = true
			for _, r := range slices.Concat(n.vpc.Groups[id].Inbound, n.vpc.Groups[id].Outbound) {
				cidrs = append(append(cidrs, r.CIDR), n.vpc.PrefixLists[r.PrefixList]...)
			}
		}
	}
	slices.SortFunc(cidrs, netip.Prefix.Compare)
	return slices.Compact(cidrs)
}
