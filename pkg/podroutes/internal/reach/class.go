package reach

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/internal/network"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/group"
)

// Classes sorts endpoints into classes whose members the security groups and network ACLs treat alike, in all
// traffic among these endpoints. To check every pair of endpoints, it is then enough to check one pair from every
// two classes. Groups are compared by their rules and not by their IDs, since each Node may have one of its own.
func (n *Network) Classes(endpoints []Endpoint) [][]Endpoint {
	textOf, named, cidrs := n.rulesAmong(endpoints)
	return group.By(endpoints, func(e Endpoint) string {
		var groups []string
		for _, id := range e.Interface.SecurityGroups {
			groups = append(groups, textOf[id])
			if named[id] {
				groups = append(groups, "member of "+id)
			}
		}
		slices.Sort(groups)
		var key strings.Builder
		fmt.Fprint(&key, e.subnet(), groups, e.Pod, delegated(e), plan.FamilyOf(e.Range))
		for _, cidr := range cidrs {
			if covers(cidr, e.Range) {
				fmt.Fprint(&key, " in ", cidr)
			} else if cidr.Overlaps(e.Range) {
				fmt.Fprint(&key, " around ", cidr)
			}
		}
		return key.String()
	})
}

// rulesAmong sums up the rules that can apply to traffic among some endpoints. It returns a text for each security
// group, which is the same for groups with the same rules, and the groups and CIDRs that the rules name as peers.
func (n *Network) rulesAmong(endpoints []Endpoint) (textOf map[string]string, named map[string]bool, cidrs []netip.Prefix) {
	textOf, named = map[string]string{}, map[string]bool{}
	members := map[string][]Endpoint{}
	for _, e := range endpoints {
		for _, id := range e.Interface.SecurityGroups {
			members[id] = append(members[id], e)
		}
	}
	for id, own := range members {
		// A group's rules never apply to traffic within one instance.
		shared := slices.ContainsFunc(own, func(e Endpoint) bool { return e.Instance.ID != own[0].Instance.ID })
		irrelevant := func(r network.GroupRule) bool {
			peers := endpoints
			if r.Group != "" {
				peers = members[r.Group]
			}
			for i := range peers {
				if (!r.CIDR.IsValid() || r.CIDR.Overlaps(peers[i].Range)) && (shared || peers[i].Instance.ID != own[0].Instance.ID) {
					return false
				}
			}
			return true
		}
		listed, visible := n.vpc.Groups[id]
		inbound, outbound := slices.DeleteFunc(slices.Clone(listed.Inbound), irrelevant), slices.DeleteFunc(slices.Clone(listed.Outbound), irrelevant)
		textOf[id] = fmt.Sprint(visible, inbound, outbound)
		for _, r := range slices.Concat(inbound, outbound) {
			named[r.Group] = true
			cidrs = append(append(cidrs, r.CIDR), n.vpc.PrefixLists[r.PrefixList]...)
		}
	}
	for _, acl := range n.vpc.ACLs {
		for _, r := range slices.Concat(acl.Inbound, acl.Outbound) {
			cidrs = append(cidrs, r.CIDR)
		}
	}
	slices.SortFunc(cidrs, netip.Prefix.Compare)
	return textOf, named, slices.Compact(cidrs)
}
