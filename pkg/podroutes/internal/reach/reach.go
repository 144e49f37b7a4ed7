// Package reach decides whether a connection gets across a VPC and back. It
// follows the route tables, the source/destination checks, the security groups
// and the network ACLs, and does no I/O.
package reach

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/internal/network"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// Network is a VPC, indexed for many questions.
type Network struct {
	vpc network.VPC
	// tables, acls and zones are keyed by subnet. A subnet that has no table uses main.
	tables map[string]*table
	main   *table
	acls   map[string]*network.ACL
	zones  map[string]string
	// attachments has the subnets of each transit gateway.
	attachments map[string][]string
}

// New indexes a VPC.
func New(tables []plan.Table, vpc network.VPC) *Network {
	n := &Network{vpc: vpc, tables: map[string]*table{}, acls: map[string]*network.ACL{}, zones: map[string]string{}, attachments: map[string][]string{}}
	for _, subnet := range vpc.Subnets {
		n.zones[subnet.ID] = subnet.Zone
	}
	for _, attachment := range vpc.Attachments {
		n.attachments[attachment.Gateway] = attachment.Subnets
	}
	for i := range tables {
		indexed := newTable(&tables[i], vpc.PrefixLists)
		if indexed.Main {
			n.main = indexed
		}
		for _, subnet := range indexed.Subnets {
			n.tables[subnet] = indexed
		}
	}
	for i, acl := range vpc.ACLs {
		for _, subnet := range acl.Subnets {
			n.acls[subnet] = &vpc.ACLs[i]
		}
	}
	return n
}

// Endpoint is one end of a connection.
type Endpoint struct {
	// Range is one address, or a whole pod CIDR. Every address in it has to get through.
	Range netip.Prefix
	// Pod is set for addresses that only a pod route leads to, as opposed to a host's own.
	Pod bool
	// Node is the name of the Node that has the addresses, if one does.
	Node string
	// Instance and Interface carry the addresses. Their IDs are empty if that is not
	// known. Interface.Subnet alone is set for any other address in one of the subnets.
	Instance  plan.Instance
	Interface plan.Interface
	// OtherTargets are further interfaces of the instance that its pod routes may lead to.
	OtherTargets []string
}

func (e Endpoint) subnet() string { return e.Interface.Subnet }

func (e Endpoint) owner() string {
	if e.Node != "" {
		return "Node " + e.Node
	}
	return "instance " + e.Instance.ID
}

// Connection is a question: can From connect to these ports of To?
type Connection struct {
	From, To Endpoint
	// Protocol is TCP, UDP, or ICMP for a ping in either family.
	Protocol network.Protocol
	// Ports is ignored for a ping.
	Ports Ports
}

// Outcome is what happens at one hop.
type Outcome string

// The outcomes. A packet goes on after the first three.
const (
	OK Outcome = "ok"
	// Probably is a pod's packet that is allowed only by a rule that names a
	// security group of its Node. That works in practice, but AWS does not promise it.
	Probably Outcome = "probably"
	// NotChecked is a hop whose rules could not be read.
	NotChecked Outcome = "not checked"
	Fails      Outcome = "fails"
	// NotFollowed is where a packet leaves what the VPC's description shows.
	NotFollowed Outcome = "not followed"
)

// Hop is one step of a packet, and the rule that decided it.
type Hop struct {
	Outcome Outcome `json:"result"`
	Text    string  `json:"text"`
	// Filter is set for a hop through security groups or a network ACL.
	Filter *Filter `json:"-"`
}

func hop(outcome Outcome, format string, args ...any) Hop {
	return Hop{Outcome: outcome, Text: fmt.Sprintf(format, args...)}
}

// Way is the hops in one direction. It lists those after a failure too, so that
// a missing route does not hide a closed security group.
type Way []Hop

// Travelled returns the hops up to the one at which the packet stops.
func (w Way) Travelled() Way {
	stop := slices.IndexFunc(w, func(h Hop) bool { return h.Outcome == Fails || h.Outcome == NotFollowed })
	if stop < 0 {
		return w
	}
	return w[:stop+1]
}

// Verdict is the answer for a connection, which trace prints under that name. It has
// nothing to do with plan.Verdict, which says whether a pod CIDR gets routes.
type Verdict string

// The verdicts. Unknown means that nothing was seen to deny the connection, but
// that some hop could not be examined.
const (
	Allowed         Verdict = "allowed"
	ProbablyAllowed Verdict = "probably allowed"
	Unknown         Verdict = "unknown"
	Denied          Verdict = "denied"
)

// VerdictOf returns the verdict for some connections together, which their worst hop decides.
func VerdictOf(results ...Result) Verdict {
	met := map[Outcome]bool{}
	for _, r := range results {
		for _, h := range slices.Concat(r.There.Travelled(), r.Back.Travelled()) {
			met[h.Outcome] = true
		}
	}
	switch {
	case met[Fails]:
		return Denied
	case met[NotChecked], met[NotFollowed]:
		return Unknown
	case met[Probably]:
		return ProbablyAllowed
	}
	return Allowed
}

// Result is a connection, its verdict, and the hops that led to it.
type Result struct {
	Connection
	There, Back Way
	Verdict     Verdict
	// Closed are those of the connection's ports that some filter on the way there closes.
	Closed Ports
}

// Check decides a connection. One that asks about many ports is denied when
// most of them are closed, or most of the well-known ones.
func (n *Network) Check(c Connection) Result {
	request := packet{from: c.From, to: c.To, protocol: c.Protocol, ports: c.Ports}
	reply := packet{from: c.To, to: c.From, protocol: c.Protocol, ports: ClientPorts, reply: true}
	// A rule treats an ICMP message's type as it treats a port. These are an echo's request and reply.
	if c.Protocol == network.ICMP && c.To.Range.Addr().Is4() {
		request.ports, reply.ports = Port(8), Port(0)
	} else if c.Protocol == network.ICMP {
		request.protocol, reply.protocol = network.ICMPv6, network.ICMPv6
		request.ports, reply.ports = Port(128), Port(129)
	}

	r := Result{Connection: c, There: n.follow(request), Back: n.follow(reply)}
	r.Closed = combineFilters(r.There, request)
	combineFilters(r.Back, reply)
	r.Verdict = VerdictOf(r)
	return r
}

// combineFilters returns the ports that the way's filters close between them. If
// that is too many, though no single filter closes too many, all of them fail.
func combineFilters(way Way, p packet) Ports {
	var closed Ports
	failed := false
	for _, h := range way {
		if h.Filter != nil && h.Outcome != NotChecked {
			closed, failed = closed.Union(h.Filter.Closed), failed || h.Outcome == Fails
		}
	}
	if failed || !p.deniedBy(closed) {
		return closed
	}
	for i, h := range way {
		if h.Filter != nil && h.Outcome != NotChecked && len(h.Filter.Closed) > 0 {
			way[i].Outcome = Fails
			way[i].Text += " The other filters on the way close more."
		}
	}
	return closed
}
