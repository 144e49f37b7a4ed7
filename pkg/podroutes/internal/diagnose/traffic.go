package diagnose

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/internal/network"
	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/reach"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// closedFilter is what one filter closes for one kind of peer, over all the connections that
// meet it. A filter is a network ACL, or the security groups of an interface taken together.
type closedFilter struct {
	closedFilterKey
	groups []string
	closed map[ruleKind]reach.Ports
	// peers are those that are shut out.
	peers []peer
	// nodes are the Nodes that the filter stands in front of.
	nodes map[string]bool
	// denying has the numbers of the ACL rules to blame in each direction.
	denying map[reach.Direction][]int
}

type closedFilterKey struct {
	// filter is an ACL's ID, or the IDs of the groups.
	filter string
	// pods is the cluster CIDR of the peers, or the zero prefix if the peers are the Nodes' own addresses.
	pods netip.Prefix
	// denied is set if so many ports are closed that connections count as denied.
	denied bool
}

type ruleKind struct {
	direction reach.Direction
	protocol  network.Protocol
}

var ruleKinds = []ruleKind{{reach.Inbound, network.TCP}, {reach.Inbound, network.UDP}, {reach.Outbound, network.TCP}, {reach.Outbound, network.UDP}}

// checkTraffic asks whether pods and Nodes can connect to pods, once for every two classes of them.
func (r *report) checkTraffic(s *snapshot.Snapshot, vpc *reach.Network) {
	endpoints := nodeEndpoints(s)
	if !slices.ContainsFunc(endpoints, func(e reach.Endpoint) bool { return e.Pod }) {
		r.skip("pod traffic", "no running Node has a routed pod CIDR")
		return
	}
	for _, table := range tablesInUse(s) {
		for _, route := range table.Routes {
			if _, read := s.Network.PrefixLists[route.PrefixList]; route.PrefixList != "" && !read {
				r.skipOn(s.Network.PrefixListsErr, "routes to prefix lists")
			}
		}
	}

	filters := map[closedFilterKey]*closedFilter{}
	classes := vpc.Classes(endpoints)
	for _, from := range classes {
		for _, to := range classes {
			connection, possible := sample(from, to)
			if !possible || !to[0].Pod {
				continue
			}
			for _, connection.Protocol = range []network.Protocol{network.TCP, network.UDP} {
				result := vpc.Check(connection)
				for _, hop := range slices.Concat(result.There, result.Back) {
					r.noteFilter(s, filters, hop, connection.Protocol, from, to)
				}
			}
		}
	}
	for key, c := range filters {
		key.denied = true
		if c.denied || filters[key] == nil {
			r.add(c.finding(s))
		}
	}
}

// sample returns a connection between two classes that has to cross the VPC, if there is one.
func sample(from, to []reach.Endpoint) (reach.Connection, bool) {
	if plan.FamilyOf(from[0].Range) == plan.FamilyOf(to[0].Range) {
		for _, source := range from {
			if i := slices.IndexFunc(to, func(e reach.Endpoint) bool { return e.Instance.ID != source.Instance.ID }); i >= 0 {
				return reach.Connection{From: source, To: to[i], Ports: reach.AllPorts}, true
			}
		}
	}
	return reach.Connection{}, false
}

// noteFilter adds what one hop of a connection between two classes closes.
func (r *report) noteFilter(s *snapshot.Snapshot, filters map[closedFilterKey]*closedFilter, hop reach.Hop, protocol network.Protocol, from, to []reach.Endpoint) {
	f := hop.Filter
	switch {
	case f == nil:
		return
	case hop.Outcome == reach.NotChecked && f.OfGroups:
		r.skip("security groups", f.Unread.Error())
		return
	case hop.Outcome == reach.NotChecked:
		r.skip("network ACLs", f.Unread.Error())
		return
	case len(f.Closed) == 0, f.Reply && hop.Outcome != reach.Fails:
		return
	}

	// A request enters at the receiver, and a reply enters at the sender.
	behind, others := from, to
	if (f.Direction == reach.Inbound) != f.Reply {
		behind, others = to, from
	}
	key, shutOut := closedFilterKey{filter: f.ACL, denied: hop.Outcome == reach.Fails}, peerOf(s, others, f.OfGroups)
	if others[0].Pod {
		key.pods = shutOut.cidr
	}
	for _, e := range behind {
		// The members of a class have the same rules, but perhaps in different groups.
		var groups []string
		if f.OfGroups {
			groups = distinct(e.Interface.SecurityGroups)
			key.filter = strings.Join(groups, ",")
		}
		c := filters[key]
		if c == nil {
			c = &closedFilter{closedFilterKey: key, groups: groups, closed: map[ruleKind]reach.Ports{}, nodes: map[string]bool{}, denying: map[reach.Direction][]int{}}
			filters[key] = c
		}
		kind := ruleKind{f.Direction, protocol}
		c.closed[kind], c.nodes[e.Node] = c.closed[kind].Union(f.Closed), true
		if !slices.Contains(c.peers, shutOut) {
			c.peers = append(c.peers, shutOut)
		}
		c.denying[f.Direction] = append(c.denying[f.Direction], f.Denying...)
	}
}

func (c *closedFilter) finding(s *snapshot.Snapshot) plan.Finding {
	finding := plan.Finding{Subject: c.filter + " Nodes", Nodes: slices.Sorted(maps.Keys(c.nodes)), Destination: c.pods}
	filter, peers := "network ACL "+c.filter, "other Nodes' own addresses"
	if len(c.groups) > 0 {
		filter = phrase.Named("security group", c.groups)
	}
	if c.pods.IsValid() {
		finding.Subject, peers = c.filter+" "+c.pods.String(), "pods in "+c.pods.String()
	}

	var closed []string
	for direction, preposition := range map[reach.Direction]string{reach.Inbound: " from ", reach.Outbound: " to "} {
		var protocols []string
		for _, kind := range ruleKinds {
			if kind.direction == direction && len(c.closed[kind]) > 0 {
				protocols = append(protocols, reach.Describe(kind.protocol, c.closed[kind]))
			}
		}
		if len(protocols) > 0 {
			closed = append(closed, string(direction)+" "+strings.Join(protocols, " and ")+preposition+peers)
		}
	}
	slices.Sort(closed)
	finding.Message = fmt.Sprintf("In front of %s, the rules of %s do not allow %s.", phrase.Named("Node", finding.Nodes), filter, strings.Join(closed, ", nor "))

	many := slices.ContainsFunc(slices.Collect(maps.Values(c.closed)), func(ports reach.Ports) bool { return ports.Len() > reach.FewPorts })
	switch {
	case c.denied && len(c.groups) > 0:
		finding.Reason, finding.Severity, finding.Fix = SecurityGroupClosed, plan.Error, c.groupFix(s)
	case c.denied:
		finding.Reason, finding.Severity, finding.Fix = NetworkACLClosed, plan.Error, c.aclFix(s)
	case many:
		finding.Reason, finding.Severity, finding.Fix = PortsClosed, plan.Warning, "Open those of the ports that pods listen on."
	default:
		finding.Reason, finding.Severity, finding.Fix = PortsClosed, plan.Info, "Nothing needs doing, unless a pod listens on one of these ports."
	}
	return finding
}
