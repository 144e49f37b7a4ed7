//go:build linux

package network

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// direction is the way that a packet passes a port, in the words of nftables. The
// near end of the packet is at the port's host, and the far end is its peer.
type direction struct {
	inbound                 bool
	name                    string
	nearLink, farLink       string
	nearAddress, farAddress string
}

var directions = []direction{
	{inbound: false, name: "out", nearLink: "iifname", farLink: "oifname", nearAddress: "saddr", farAddress: "daddr"},
	{inbound: true, name: "in", nearLink: "oifname", farLink: "iifname", nearAddress: "daddr", farAddress: "saddr"},
}

// filter turns the world into nftables rules. Each test of a port is a chain,
// which returns the packets that pass and drops the rest.
type filter struct {
	world  *ec2sim.World
	quirks ec2sim.Quirks
	ports  []port
}

// renderFilter returns a script that replaces the router's rules in one step.
func renderFilter(w *ec2sim.World, quirks ec2sim.Quirks, ports []port) string {
	f := filter{w, quirks, ports}
	var script strings.Builder
	chain := func(name string, rules ...string) {
		fmt.Fprintf(&script, "chain %s {\n\t%s\n}\n", name, strings.Join(rules, "\n\t"))
	}

	script.WriteString("flush ruleset\ntable inet vpc {\n")
	forward := []string{"type filter hook forward priority filter", "oifname " + internetLink + " jump internet"}
	for _, d := range directions {
		for _, p := range ports {
			for i, rules := range [][]string{f.check(p, d), f.acl(p, d), f.groups(p, d)} {
				name := fmt.Sprintf("%s_%s_%s", p.link, d.name, []string{"check", "acl", "groups"}[i])
				chain(name, append(rules, "drop")...)
				forward = append(forward, fmt.Sprintf("%s %s jump %s", d.nearLink, p.link, name))
			}
		}
	}

	// Only NAT gateways have a public address, so the internet gateway drops all else.
	var public []string
	translate := []string{"type nat hook postrouting priority srcnat"}
	for _, p := range ports {
		if p.nat != nil {
			public = append(public, "ip saddr "+p.nat.Address+" return")
			translate = append(translate, fmt.Sprintf("oifname %s ip saddr %s snat to %s", internetLink, p.nat.Address, p.nat.PublicAddress))
		}
	}
	chain("internet", append(public, "drop")...)
	chain("translate", translate...)
	chain("forward", append(forward, "iifname "+internetLink+" ct state new drop")...)
	script.WriteString("}\n")
	return script.String()
}

// check is the source/destination check.
func (f filter) check(p port, d direction) []string {
	if !p.up {
		return nil
	}
	if !p.checked {
		return []string{"return"}
	}
	var rules []string
	for _, owned := range p.owned() {
		rules = append(rules, matchAddress(d.nearAddress, owned)+" return")
	}
	return rules
}

// acl is the subnet's network ACL. It has no memory of connections, and never sees traffic that stays in the subnet.
func (f filter) acl(p port, d direction) []string {
	var rules []string
	for _, peer := range f.ports {
		if peer.subnet.ID == p.subnet.ID {
			rules = append(rules, d.farLink+" "+peer.link+" return")
		}
	}
	acl := f.world.ACLOf(p.subnet)
	entries := acl.Egress
	if d.inbound {
		entries = acl.Ingress
	}
	for _, entry := range slices.SortedFunc(slices.Values(entries), func(a, b ec2sim.ACLEntry) int { return a.Number - b.Number }) {
		verdict := "drop"
		if entry.Allow {
			verdict = "return"
		}
		peer := matchAddress(d.farAddress, netip.MustParsePrefix(entry.CIDR))
		rules = append(rules, peer+" "+matchProtocol(entry.Protocol, entry.From, entry.To)+" "+verdict)
	}
	return rules
}

// groups is the port's security groups together. They judge only the packets that open a connection.
func (f filter) groups(p port, d direction) []string {
	if p.nat != nil {
		return []string{"return"}
	}
	rules := []string{"ct state established,related return"}
	for _, id := range p.groups {
		allowed := f.world.Group(id).Egress
		if d.inbound {
			allowed = f.world.Group(id).Ingress
		}
		for _, rule := range allowed {
			for _, peer := range f.matchPeer(rule.Peer, d) {
				rules = append(rules, peer+" "+matchProtocol(rule.Protocol, rule.From, rule.To)+" return")
			}
		}
	}
	return rules
}

// matchPeer returns the alternatives by which a packet matches the peer of a group's rule.
func (f filter) matchPeer(peer string, d direction) []string {
	var matches []string
	if !strings.HasPrefix(peer, "sg-") {
		for _, cidr := range expand(f.world, peer) {
			matches = append(matches, matchAddress(d.farAddress, cidr))
		}
		return matches
	}
	for _, member := range f.ports {
		switch {
		case !slices.Contains(member.groups, peer):
		case d.inbound && !f.quirks.GroupRulesMissPods:
			matches = append(matches, d.farLink+" "+member.link)
		default:
			for _, owned := range member.owned() {
				matches = append(matches, d.farLink+" "+member.link+" "+matchAddress(d.farAddress, owned))
			}
		}
	}
	return matches
}

func matchAddress(field string, cidr netip.Prefix) string {
	if cidr.Addr().Is4() {
		return fmt.Sprintf("ip %s %s", field, cidr)
	}
	return fmt.Sprintf("ip6 %s %s", field, cidr)
}

// matchProtocol ignores the type and code of ICMP, which no test sends.
func matchProtocol(protocol string, from, to int) string {
	switch protocol {
	case ec2sim.AnyProtocol:
		return ""
	case ec2sim.TCP, ec2sim.UDP:
		return fmt.Sprintf("meta l4proto %s th dport >= %d th dport <= %d", protocol, from, to)
	}
	return "meta l4proto " + protocol
}
