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
	rules := n.rulesAmong(endpoints)
	return group.By(endpoints, func(e Endpoint) string {
		var groups []string
		for _, id := range e.Interface.SecurityGroups {
			groups = append(groups, rules.ofGroup[id])
			if rules.namedGroups[id] {
				groups = append(groups, "member of "+id)
			}
		}
		slices.Sort(groups)
		var key strings.Builder
		fmt.Fprint(&key, e.subnet(), groups, e.Pod, delegated(e), plan.FamilyOf(e.Range))
		for _, cidr := range rules.cidrs {
			if covers(cidr, e.Range) {
				fmt.Fprint(&key, " in ", cidr)
			} else if cidr.Overlaps(e.Range) {
				fmt.Fprint(&key, " around ", cidr)
			}
		}
		return key.String()
	})
}

// relevantRules sums up the rules that can apply to traffic among some endpoints.
type relevantRules struct {
	// ofGroup has a text for each security group, which is the same for groups with the same rules.
	ofGroup map[string]string
	// namedGroups and cidrs are the peers that the rules name.
	namedGroups map[string]bool
	cidrs       []netip.Prefix
}

func (n *Network) rulesAmong(endpoints []Endpoint) relevantRules {
	rules := relevantRules{ofGroup: map[string]string{}, namedGroups: map[string]bool{}}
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
		rules.ofGroup[id] = fmt.Sprint(visible, inbound, outbound)
		for _, r := range slices.Concat(inbound, outbound) {
			rules.namedGroups[r.Group] = true
			rules.cidrs = append(append(rules.cidrs, r.CIDR), n.vpc.PrefixLists[r.PrefixList]...)
		}
	}
	for _, acl := range n.vpc.ACLs {
		for _, r := range slices.Concat(acl.Inbound, acl.Outbound) {
			rules.cidrs = append(rules.cidrs, r.CIDR)
		}
	}
	slices.SortFunc(rules.cidrs, netip.Prefix.Compare)
	rules.cidrs = slices.Compact(rules.cidrs)
	return rules
}
