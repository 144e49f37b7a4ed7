// Package network describes what decides, beside the route tables, whether a
// packet crosses a VPC: subnets, security groups, network ACLs, prefix lists
// and transit gateway attachments. Package vpc reads them for the plugin.
package network

import "net/netip"

// VPC holds those parts of one VPC. Each may be missing, with an error that says why.
type VPC struct {
	Subnets     []Subnet
	Groups      map[string]Group
	ACLs        []ACL
	Attachments []Attachment
	// PrefixLists has the entries of the lists that could be read, by the list's ID.
	PrefixLists map[string][]netip.Prefix

	SubnetsErr, GroupsErr, ACLsErr, AttachmentsErr, PrefixListsErr error
}

// Subnet is a subnet.
type Subnet struct {
	ID, Zone string
	CIDRs    []netip.Prefix
	Tags     map[string]string
	// BlockPublicAccess is what VPC Block Public Access does to the subnet's traffic through an internet gateway: "off", "block-ingress" or "block-bidirectional". It may be empty.
	BlockPublicAccess string
}

// Protocol is an IP protocol number.
type Protocol int

// The protocols whose rules have ports or types, and the number that stands for all.
const (
	AnyProtocol Protocol = -1
	ICMP        Protocol = 1
	TCP         Protocol = 6
	UDP         Protocol = 17
	ICMPv6      Protocol = 58
)

// MaxPort is the highest port.
const MaxPort = 65535

// Traffic is the protocol and the ports that a rule is about. For ICMP, From and
// To are message types. A rule that does not tell ports apart has 0 to MaxPort.
type Traffic struct {
	Protocol Protocol
	From, To int
}

// AllTraffic matches every packet.
var AllTraffic = Traffic{Protocol: AnyProtocol, To: MaxPort}

// Group is a security group. Any rule that matches allows a connection and its replies.
type Group struct {
	Inbound, Outbound []GroupRule
}

// GroupRule allows traffic from or to one peer: a CIDR, a prefix list or a group.
type GroupRule struct {
	Traffic
	CIDR              netip.Prefix
	PrefixList, Group string
}

// ACL is a network ACL. The first rule that matches decides, and replies need rules of their own.
type ACL struct {
	ID      string
	Subnets []string
	// Inbound and Outbound are sorted by number.
	Inbound, Outbound []ACLRule
}

// LastACLRule is the highest number that a user's rule can have. EC2 lists the
// closing rule, which denies everything, under a higher one.
const LastACLRule = 32766

// ACLRule allows or denies traffic from or to one CIDR.
type ACLRule struct {
	Traffic
	Number int
	CIDR   netip.Prefix
	Allow  bool
}

// Attachment joins a transit gateway to the VPC, through one subnet in each zone that it serves.
type Attachment struct {
	Gateway string
	Subnets []string
}
