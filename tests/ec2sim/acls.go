package ec2sim

import (
	"slices"
	"strconv"
	"strings"
)

// ACL is a network ACL. In each direction, the matching entry with the lowest
// number decides. The closing entries, which deny everything, are implied.
type ACL struct {
	ID, VPC         string
	Default         bool
	Ingress, Egress []ACLEntry
}

// ACLEntry is an entry of a network ACL.
type ACLEntry struct {
	Number   int
	Allow    bool
	Protocol string
	// From and To are the first and last destination port of TCP and UDP, or the type and code of ICMP.
	From, To int
	CIDR     string
}

// AllowAll returns the entries of one direction of a new VPC's default ACL.
func AllowAll() []ACLEntry {
	return []ACLEntry{
		{Number: 100, Allow: true, Protocol: AnyProtocol, CIDR: "0.0.0.0/0"},
		{Number: 101, Allow: true, Protocol: AnyProtocol, CIDR: "::/0"},
	}
}

var closingEntries = []ACLEntry{
	{Number: 32767, Protocol: AnyProtocol, CIDR: "0.0.0.0/0"},
	{Number: 32768, Protocol: AnyProtocol, CIDR: "::/0"},
}

// ACL returns the network ACL with the ID, or nil.
func (w *World) ACL(id string) *ACL {
	return element(w.ACLs, func(a ACL) bool { return a.ID == id })
}

// ACLOf returns the ACL that a subnet uses, or nil if its VPC has no default ACL.
func (w *World) ACLOf(subnet *Subnet) *ACL {
	if subnet.ACL != "" {
		return w.ACL(subnet.ACL)
	}
	return element(w.ACLs, func(a ACL) bool { return a.Default && a.VPC == subnet.VPC })
}

func (s *Sim) describeNetworkACLs(call Call, out *document) *apiError {
	w := s.visible()
	// Unlike a main table, a default ACL lists the subnets that use it.
	subnets := map[string][]string{}
	for _, subnet := range w.Subnets {
		if acl := w.ACLOf(&subnet); acl != nil {
			subnets[acl.ID] = append(subnets[acl.ID], subnet.ID)
		}
	}
	acls, err := query[ACL]{
		idParam: "NetworkAclId", notFound: "InvalidNetworkAclID.NotFound", maxResults: 1000,
		id: func(a ACL) string { return a.ID },
		fields: func(a ACL) (fields, Tags) {
			return fields{"vpc-id": {a.VPC}, "network-acl-id": {a.ID}, "association.subnet-id": subnets[a.ID]}, nil
		},
	}.run(s, call, w.ACLs, out)
	set(out, "networkAclSet", acls, func(a ACL) {
		out.text("networkAclId", a.ID, "vpcId", a.VPC, "ownerId", Account, "default", strconv.FormatBool(a.Default))
		set(out, "associationSet", subnets[a.ID], func(subnet string) {
			out.text("networkAclAssociationId", "aclassoc-"+strings.TrimPrefix(subnet, "subnet-"), "networkAclId", a.ID, "subnetId", subnet)
		})
		out.element("entrySet", func() {
			for _, entry := range slices.Concat(a.Egress, closingEntries) {
				out.element("item", func() { writeACLEntry(out, entry, true) })
			}
			for _, entry := range slices.Concat(a.Ingress, closingEntries) {
				out.element("item", func() { writeACLEntry(out, entry, false) })
			}
		})
	})
	return err
}

func writeACLEntry(out *document, entry ACLEntry, egress bool) {
	action, cidrField := "deny", "cidrBlock"
	if entry.Allow {
		action = "allow"
	}
	if strings.Contains(entry.CIDR, ":") {
		cidrField = "ipv6CidrBlock"
	}
	out.text("ruleNumber", strconv.Itoa(entry.Number), "egress", strconv.FormatBool(egress), "protocol", entry.Protocol,
		"ruleAction", action, cidrField, entry.CIDR)
	from, to := strconv.Itoa(entry.From), strconv.Itoa(entry.To)
	switch entry.Protocol {
	case TCP, UDP:
		out.element("portRange", func() { out.text("from", from, "to", to) })
	case ICMP, ICMPv6:
		out.element("icmpTypeCode", func() { out.text("type", from, "code", to) })
	}
}
