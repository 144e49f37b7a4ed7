package reach

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/internal/network"
	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
)

// Direction says which of a filter's two lists of rules applies.
type Direction string

// The directions.
const (
	Inbound  Direction = "inbound"
	Outbound Direction = "outbound"
)

// Filter is what the security groups of an interface, or a network ACL, did with a packet.
type Filter struct {
	// OfGroups tells security groups from an ACL. ACL has the ID of that, if it is known.
	OfGroups  bool
	ACL       string
	Direction Direction
	// Reply is set if the packet is a reply, and Closed then has clients' ports.
	Reply bool
	// Closed are those of the packet's ports that the rules do not allow.
	Closed Ports
	// Denying has the numbers of the ACL rules that close more than a few of them.
	Denying []int
	// Unread says why the outcome is NotChecked.
	Unread error
}

// peer returns the end that a filter's rules are matched against: the source if they are inbound, and otherwise the destination.
func (p packet) peer(direction Direction) Endpoint { return pick(direction, p.from, p.to) }

func pick[T any](direction Direction, inbound, outbound T) T {
	if direction == Inbound {
		return inbound
	}
	return outbound
}

// rule is an ACL's or a group's rule, reduced to the packet's protocol and peer.
type rule struct {
	name   string
	cidr   netip.Prefix
	ports  Ports
	allow  bool
	number int
}

// evaluate returns the asked ports that are closed for any address of the peer,
// and the rules that decided a port. The first rule that matches decides. That
// serves security groups too, all of whose rules allow.
func evaluate(rules []rule, peer netip.Prefix, asked Ports) (closed Ports, deciding []rule) {
	rules = slices.DeleteFunc(slices.Clone(rules), func(r rule) bool { return len(r.ports) == 0 || !r.cidr.Overlaps(peer) })
	undecided := asked
	for _, r := range rules {
		matched := undecided.intersect(r.ports)
		if len(matched) == 0 {
			continue
		}
		if !covers(r.cidr, peer) {
			// The rule is about a part of the range, so each half is judged by itself.
			lower, upper := halves(peer)
			closed, deciding = evaluate(rules, lower, asked)
			closedToo, decidingToo := evaluate(rules, upper, asked)
			return closed.Union(closedToo), append(deciding, decidingToo...)
		}
		undecided, deciding = undecided.Without(matched), append(deciding, r)
		if !r.allow {
			closed = closed.Union(matched)
		}
	}
	return closed.Union(undecided), deciding
}

func halves(prefix netip.Prefix) (lower, upper netip.Prefix) {
	bytes := prefix.Addr().AsSlice()
	bytes[prefix.Bits()/8] |= 0x80 >> (prefix.Bits() % 8)
	address, _ := netip.AddrFromSlice(bytes)
	return netip.PrefixFrom(prefix.Addr(), prefix.Bits()+1), netip.PrefixFrom(address, prefix.Bits()+1)
}

// crossACL is the hop out of or into a subnet.
func (n *Network) crossACL(p packet, subnet string, direction Direction) Hop {
	f, peer := &Filter{Direction: direction, Reply: p.reply}, p.peer(direction).Range
	acl := n.acls[subnet]
	if acl == nil {
		f.Unread = cmp.Or(n.vpc.ACLsErr, fmt.Errorf("EC2 lists none for subnet %s", subnet))
		return Hop{NotChecked, fmt.Sprintf("The network ACL of %s, %s, cannot be read.", subnet, direction), f}
	}
	var rules []rule
	for _, r := range pick(direction, acl.Inbound, acl.Outbound) {
		if r.Number <= network.LastACLRule && r.CIDR.Overlaps(peer) {
			name := fmt.Sprintf("rule %d (%s)", r.Number, r.CIDR)
			rules = append(rules, rule{name: name, cidr: r.CIDR, ports: portsOf(r.Traffic, p.protocol), allow: r.Allow, number: r.Number})
		}
	}
	closed, deciding := evaluate(rules, peer, p.ports)
	f.ACL, f.Closed = acl.ID, closed
	for _, r := range deciding {
		if !r.allow && r.ports.Len() > FewPorts {
			f.Denying = append(f.Denying, r.number)
		}
	}
	return p.filterHop(f, fmt.Sprintf("Network ACL %s of %s", acl.ID, subnet), deciding)
}

var errUnknownInterface = errors.New("the address is not that of a Node or of a named instance")

// crossGroups is the hop through the security groups of the sender's or the receiver's interface.
func (n *Network) crossGroups(p packet, direction Direction) Hop {
	f, own, peer := &Filter{OfGroups: true, Direction: direction}, pick(direction, p.to, p.from), p.peer(direction).Range
	if own.Interface.ID == "" {
		f.Unread = errUnknownInterface
		return Hop{NotChecked, fmt.Sprintf("The security groups of %s are not known. Name its instance to have them checked.", own.Range.Addr()), f}
	}
	groups := slices.Sorted(slices.Values(own.Interface.SecurityGroups))
	subject := phrase.Named("Security group", groups)

	certain, probable, unread := n.groupRules(p, groups, direction)
	certainlyClosed, _ := evaluate(certain, peer, p.ports)
	closed, deciding := evaluate(slices.Concat(certain, probable), peer, p.ports)
	f.Closed = closed
	if unread != nil && len(closed) > 0 {
		f.Unread = unread
		return Hop{NotChecked, fmt.Sprintf("%s, %s: some rules cannot be examined.", subject, direction), f}
	}
	h := p.filterHop(f, subject, deciding)
	if h.Outcome == OK && certainlyClosed.Len() > closed.Len() {
		h.Outcome = Probably
	}
	return h
}

// groupRules returns the rules of some groups that may match a packet: for
// certain, or probably. The error says why there may be more.
func (n *Network) groupRules(p packet, groups []string, direction Direction) (certain, probable []rule, unread error) {
	if len(groups) == 0 {
		return nil, nil, errors.New("EC2 lists no security group for the interface")
	}
	peer := p.peer(direction)
	for _, id := range groups {
		group, visible := n.vpc.Groups[id]
		if !visible {
			unread = cmp.Or(n.vpc.GroupsErr, fmt.Errorf("security group %s cannot be seen", id))
		}
		for _, r := range pick(direction, group.Inbound, group.Outbound) {
			ports := portsOf(r.Traffic, p.protocol)
			matching := func(what string, cidr netip.Prefix) rule {
				return rule{name: fmt.Sprintf("%s's rule for %s", id, what), cidr: cidr, ports: ports, allow: true}
			}
			entries, listRead := n.vpc.PrefixLists[r.PrefixList]
			member := slices.Contains(peer.Interface.SecurityGroups, r.Group)
			switch {
			case len(ports) == 0:
			case r.CIDR.Overlaps(peer.Range):
				certain = append(certain, matching(r.CIDR.String(), r.CIDR))
			case r.PrefixList != "" && !listRead:
				unread = cmp.Or(n.vpc.PrefixListsErr, fmt.Errorf("prefix list %s cannot be read", r.PrefixList))
			case r.PrefixList != "":
				for _, entry := range entries {
					if entry.Overlaps(peer.Range) {
						certain = append(certain, matching(r.PrefixList, entry))
					}
				}
			case r.Group != "" && peer.Interface.ID == "" && peer.subnet() != "":
				unread = errUnknownInterface
			case member && !peer.Pod:
				certain = append(certain, matching("members of "+r.Group, peer.Range))
			case member && (direction == Inbound || delegated(peer)):
				// Nothing suggests that an outbound rule matches a routed pod by its Node's group.
				probable = append(probable, matching("members of "+r.Group, peer.Range))
			}
		}
	}
	return certain, probable, unread
}

// filterHop says what a filter allows and denies, and by which rules.
func (p packet) filterHop(f *Filter, subject string, deciding []rule) Hop {
	var allowing, denying []string
	for _, r := range deciding {
		if r.allow && !slices.Contains(allowing, r.name) {
			allowing = append(allowing, r.name)
		} else if !r.allow && !slices.Contains(denying, r.name) {
			denying = append(denying, r.name)
		}
	}
	var parts []string
	if open := p.ports.Without(f.Closed); len(open) > 0 {
		parts = append(parts, fmt.Sprintf("%s allowed by %s", Describe(p.protocol, open), phrase.Some(allowing)))
	}
	switch {
	case len(denying) > 0:
		parts = append(parts, fmt.Sprintf("%s denied by %s", Describe(p.protocol, f.Closed), phrase.Some(denying)))
	case len(f.Closed) > 0:
		parts = append(parts, fmt.Sprintf("no rule allows %s for %s", Describe(p.protocol, f.Closed), Addresses(p.peer(f.Direction).Range)))
	}
	h := Hop{OK, fmt.Sprintf("%s, %s: %s.", subject, f.Direction, strings.Join(parts, "; ")), f}
	if p.deniedBy(f.Closed) {
		h.Outcome = Fails
	}
	return h
}

// Describe names some ports of a protocol, as in "TCP 80, 443".
func Describe(protocol network.Protocol, ports Ports) string {
	name := map[network.Protocol]string{network.TCP: "TCP", network.UDP: "UDP"}[protocol]
	switch {
	case name == "":
		return "ping"
	case slices.Equal(ports, AllPorts):
		return name
	}
	return name + " " + ports.String()
}

// Addresses writes a range of one address without its length.
func Addresses(prefix netip.Prefix) string {
	if prefix.IsSingleIP() {
		return prefix.Addr().String()
	}
	return prefix.String()
}
