package ec2sim

import (
	"strconv"
	"strings"
)

// The protocols of a Rule or an ACLEntry, by their numbers, as EC2 spells them in an ACL.
const (
	AnyProtocol = "-1"
	ICMP        = "1"
	TCP         = "6"
	UDP         = "17"
	ICMPv6      = "58"
)

// protocolNames has the protocols that EC2 spells by name in a security group.
var protocolNames = map[string]string{ICMP: "icmp", TCP: "tcp", UDP: "udp", ICMPv6: "icmpv6"}

// Group is a security group. It lets nothing in or out that no rule allows.
type Group struct {
	ID, VPC, Name   string
	Ingress, Egress []Rule
}

// Rule is a rule of a security group.
type Rule struct {
	Protocol string
	// From and To are the first and last port of TCP and UDP, or the type and code of ICMP.
	From, To int
	// Peer is a CIDR, or the ID of a security group or of a prefix list.
	Peer string
}

// AllTraffic returns rules that allow every protocol and port for the peers.
func AllTraffic(peers ...string) []Rule {
	var rules []Rule
	for _, peer := range peers {
		rules = append(rules, Rule{Protocol: AnyProtocol, Peer: peer})
	}
	return rules
}

// Group returns the security group with the ID, or nil.
func (w *World) Group(id string) *Group {
	return element(w.Groups, func(g Group) bool { return g.ID == id })
}

func (s *Sim) describeSecurityGroups(call Call, out *document) *apiError {
	groups, err := query[Group]{
		idParam: "GroupId", notFound: "InvalidGroup.NotFound", maxResults: 1000,
		id:     func(g Group) string { return g.ID },
		fields: func(g Group) (fields, Tags) { return fields{"vpc-id": {g.VPC}, "group-id": {g.ID}}, nil },
	}.run(s, call, s.visible().Groups, out)
	set(out, "securityGroupInfo", groups, func(g Group) {
		out.text("groupId", g.ID, "groupName", g.Name, "vpcId", g.VPC, "ownerId", Account)
		writeRules(out, "ipPermissions", g.Ingress)
		writeRules(out, "ipPermissionsEgress", g.Egress)
	})
	return err
}

// writeRules merges the rules that differ only in their peer into one permission, as EC2 does.
func writeRules(out *document, name string, rules []Rule) {
	var permissions []Rule
	peers := map[Rule][]string{}
	for _, rule := range rules {
		permission := Rule{Protocol: rule.Protocol, From: rule.From, To: rule.To}
		if peers[permission] == nil {
			permissions = append(permissions, permission)
		}
		peers[permission] = append(peers[permission], rule.Peer)
	}
	set(out, name, permissions, func(permission Rule) {
		if protocol, hasPorts := protocolNames[permission.Protocol]; hasPorts {
			out.text("ipProtocol", protocol, "fromPort", strconv.Itoa(permission.From), "toPort", strconv.Itoa(permission.To))
		} else {
			out.text("ipProtocol", permission.Protocol)
		}
		var groups, lists, cidrs []string
		for _, peer := range peers[permission] {
			switch {
			case strings.HasPrefix(peer, "sg-"):
				groups = append(groups, peer)
			case strings.HasPrefix(peer, "pl-"):
				lists = append(lists, peer)
			default:
				cidrs = append(cidrs, peer)
			}
		}
		v4, v6 := byFamily(cidrs)
		set(out, "groups", groups, func(id string) { out.text("groupId", id, "userId", Account) })
		set(out, "prefixListIds", lists, func(id string) { out.text("prefixListId", id) })
		set(out, "ipRanges", v4, func(cidr string) { out.text("cidrIp", cidr) })
		set(out, "ipv6Ranges", v6, func(cidr string) { out.text("cidrIpv6", cidr) })
	})
}

func (s *Sim) getManagedPrefixListEntries(call Call, out *document) *apiError {
	id := call.Params.Get("PrefixListId")
	cidrs, exists := s.visible().PrefixLists[id]
	if !exists {
		return reject("InvalidPrefixListID.NotFound", "The prefix list ID '%s' does not exist", id)
	}
	cidrs, err := query[string]{maxResults: 100}.page(s, call, cidrs, out)
	set(out, "entrySet", cidrs, func(cidr string) { out.text("cidr", cidr) })
	return err
}
