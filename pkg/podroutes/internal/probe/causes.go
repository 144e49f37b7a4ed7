package probe

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/group"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/reach"
)

// Kind is what a check asks.
type Kind string

// The kinds of check. The first four are between two pods.
const (
	TCP           Kind = "TCP"
	UDP           Kind = "UDP"
	SourceAddress Kind = "source address"
	MTU           Kind = "MTU"
	NodeToPod     Kind = "Node to pod"
	DNS           Kind = "DNS"
	WayOut        Kind = "way out"
)

// Check is one question, in one direction and one address family.
type Check struct {
	Kind Kind `json:"kind"`
	// From and To are Nodes, but DNS leads to a Service, and a way out to a host and port.
	From        string     `json:"from"`
	To          string     `json:"to"`
	Destination netip.Addr `json:"destination,omitzero"`
	// Source is the address to trace from.
	Source netip.Addr `json:"-"`
	// Failure is empty if the check passed. Otherwise Cause is the ID of its cause.
	Failure string `json:"failure,omitempty"`
	Cause   int    `json:"cause,omitempty"`

	zone string
	// behind has the addresses of the pods behind a Service.
	behind []netip.Addr
	// The other fields are what is known of a failure's cause. verdict and vpc are what
	// trace says, and are empty if small packets arrive, which leaves nothing to ask it.
	reason  Reason
	verdict reach.Verdict
	vpc     string
	nodes   []string
}

// Reason is a kind of cause.
type Reason string

// The reasons.
const (
	DeniedByVPC Reason = "DeniedByVPC"
	// Dropped is a connection that fails, though nothing in the VPC was seen to deny it.
	Dropped     Reason = "Dropped"
	Masqueraded Reason = "Masqueraded"
	MTUTooSmall Reason = "MTUTooSmall"
	NoDNS       Reason = "NoDNS"
	NoWayOut    Reason = "NoWayOut"
)

// Cause is why some checks failed.
type Cause struct {
	// ID counts from 1.
	ID     int    `json:"id"`
	Reason Reason `json:"reason"`
	// Nodes are those that the failures have in common, if the cause is not in the VPC.
	Nodes   []string `json:"nodes,omitempty"`
	Message string   `json:"message"`
	// Fix has its commands in backquotes.
	Fix string `json:"remedy"`
}

// Tracer follows a check's connection through the VPC.
type Tracer func(Check) (reach.Result, error)

// Explain gives each failed check a cause, and lists each cause once.
func (r *Result) Explain(trace Tracer) {
	var failed, betweenNodes []*Check
	for i := range r.Checks {
		check := &r.Checks[i]
		if check.Failure != "" {
			check.classify(trace)
			failed = append(failed, check)
		}
		if check.Kind != WayOut && check.Kind != DNS && check.reason != DeniedByVPC {
			betweenNodes = append(betweenNodes, check)
		}
	}
	// The checks between Nodes of one kind and family are compared with each other, but for those that the VPC explains.
	for _, alike := range group.By(betweenNodes, func(c *Check) string { return fmt.Sprint(c.Kind, c.Destination.Is4()) }) {
		locate(alike)
	}
	for i, failures := range group.By(failed, (*Check).causeKey) {
		for _, check := range failures {
			check.Cause = i + 1
		}
		r.Causes = append(r.Causes, r.describe(failures))
	}
}

var reasons = map[Kind]Reason{SourceAddress: Masqueraded, MTU: MTUTooSmall, DNS: NoDNS, WayOut: NoWayOut}

func (c *Check) classify(trace Tracer) {
	c.reason = cmp.Or(reasons[c.Kind], Dropped)
	if c.Kind == SourceAddress || c.Kind == MTU || !c.Source.IsValid() {
		return
	}
	traced, err := follow(*c, trace)
	if err != nil {
		c.vpc = fmt.Sprintf("The VPC was not examined: %v.", err)
		return
	}
	hop := func(outcomes ...reach.Outcome) string {
		hops := slices.Concat(traced.There.Travelled(), traced.Back.Travelled())
		return hops[slices.IndexFunc(hops, func(h reach.Hop) bool { return slices.Contains(outcomes, h.Outcome) })].Text
	}
	switch c.verdict = traced.Verdict; c.verdict {
	case reach.Denied:
		c.vpc = hop(reach.Fails)
		if there := traced.There.Travelled(); there[len(there)-1].Outcome != reach.Fails {
			c.vpc = "On the way back: " + c.vpc
		}
	case reach.Allowed:
		c.vpc = "The VPC allows it."
	case reach.ProbablyAllowed:
		c.vpc = "The VPC may be the cause, as AWS does not promise that a rule which names a group admits pods. " + hop(reach.Probably)
	case reach.Unknown:
		c.vpc = "Nothing in the VPC denies it, as far as it can be followed. " + hop(reach.NotChecked, reach.NotFollowed)
	}
	if c.verdict == reach.Denied && c.Kind != WayOut {
		c.reason = DeniedByVPC
	}
}

// follow traces a check to its destination, or to each pod behind a Service until the VPC denies one.
func follow(c Check, trace Tracer) (traced reach.Result, err error) {
	if c.Kind != DNS {
		return trace(c)
	}
	err = errors.New("no pod of the Service was found")
	for _, c.Destination = range c.behind {
		if traced, err = trace(c); err != nil || traced.Verdict == reach.Denied {
			break
		}
	}
	return traced, err
}

// locate finds the Nodes to blame for each failed check. A Node is a suspect if all that it sends
// fails, or all that it is sent. The suspects with the most failures explain theirs first, so that
// the peer of a broken Node is not blamed with it. A failure with no suspect at either end gets no Node.
func locate(checks []*Check) {
	sends, receives := map[string]bool{}, map[string]bool{}
	var unexplained []*Check
	for _, c := range checks {
		if c.Failure == "" {
			sends[c.From], receives[c.To] = true, true
		} else {
			unexplained = append(unexplained, c)
		}
	}
	for {
		counts, most := map[string]int{}, 0
		for _, c := range unexplained {
			if !sends[c.From] {
				counts[c.From]++
			}
			if !receives[c.To] {
				counts[c.To]++
			}
			most = max(most, counts[c.From], counts[c.To])
		}
		if most == 0 {
			return
		}
		// If no check passes at all, a Node that merely has more peers is no more to blame. Only one that is in every failure is.
		if len(sends) > 0 || most == len(unexplained) {
			maps.DeleteFunc(counts, func(_ string, count int) bool { return count < most })
		}
		nodes := slices.Sorted(maps.Keys(counts))
		unexplained = slices.DeleteFunc(unexplained, func(c *Check) bool {
			explained := counts[c.From] > 0 && !sends[c.From] || counts[c.To] > 0 && !receives[c.To]
			if explained {
				c.nodes = nodes
			}
			return explained
		})
	}
}

var resourceID = regexp.MustCompile(`\b(rtb|sg|acl|eni|i|tgw|pcx|vgw)-[0-9a-f]+\b`)

// causeKey is the same for the failures that have one cause. A hop names the table, group,
// ACL or interface that decides it first, and then addresses, which differ from check to check.
func (c *Check) causeKey() string {
	switch {
	case c.reason == DeniedByVPC:
		return resourceID.FindString(c.vpc)
	case c.verdict == reach.Denied:
		return string(c.reason) + resourceID.FindString(c.vpc)
	}
	return fmt.Sprint(c.reason, c.verdict, c.nodes)
}

// describe words a cause, with its first failure as the example.
func (r *Result) describe(failures []*Check) Cause {
	first := failures[0]
	c := Cause{ID: first.Cause, Reason: first.reason, Nodes: first.nodes}
	example := fmt.Sprintf("From %s to %s, %s.", first.From, first.To, first.Failure)
	switch c.Reason {
	case DeniedByVPC:
		c.Message = fmt.Sprintf("The VPC stops connections, such as that from %s to %s on %s. %s", first.From, first.Destination, first.To, first.vpc)
		if first.Kind == DNS {
			c.Message = fmt.Sprintf("The VPC stops DNS queries, such as those from %s to a pod of %s. %s", first.From, first.To, first.vpc)
		}
		c.Fix = "For all that is wrong in the VPC, and how to fix it, run `kubectl podroutes doctor`"
	case Dropped:
		c.Message = fmt.Sprintf("Connections fail %s (%s). %s", r.where(failures), first.Failure, first.vpc)
		c.Fix = "Look on the Nodes: at the firewall (Docker sets the policy of the FORWARD chain to DROP), the CNI's routes, and network policies. " +
			"For the CNI's settings, run `kubectl podroutes doctor`"
	case Masqueraded:
		c.Message = fmt.Sprintf("Traffic between pods is masqueraded %s. %s", r.where(failures), example)
		c.Fix = "Make the CNI, or ip-masq-agent, leave traffic to the whole cluster CIDR alone. Network policies and logs need the sender's address."
	case MTUTooSmall:
		c.Message = fmt.Sprintf("Large packets are lost %s. %s", r.where(failures), example)
		c.Fix = "Give the pods an MTU that every interface and tunnel on the way can carry, or remove the filter that drops large packets."
	case NoDNS:
		c.Message = fmt.Sprintf("Service %s does not resolve %s from %s: %s. %s", first.To, dnsName, senders(failures), first.Failure, first.vpc)
		c.Fix = "Check that the DNS pods are ready, and then kube-proxy, network policies, and the kubelets' clusterDomain."
	case NoWayOut:
		c.Message = fmt.Sprintf("%s cannot be reached from %s: %s. %s", first.To, senders(failures), first.Failure, first.vpc)
		c.Fix = "Check that the target is up, and then the zone's default route and NAT gateway, the Nodes' masquerading, and the cluster's DNS."
	}
	c.Message = strings.TrimSpace(c.Message)
	return c
}

func senders(failures []*Check) string {
	var zones, nodes []string
	for _, f := range failures {
		zones, nodes = append(zones, f.zone), append(nodes, f.From)
	}
	slices.Sort(zones)
	return fmt.Sprintf("%s, by pods on %s", phrase.Named("zone", slices.Compact(zones)), phrase.Named("Node", nodes))
}

func (r *Result) where(failures []*Check) string {
	nodes := failures[0].nodes
	at := func(end func(*Check) string) bool {
		return slices.ContainsFunc(failures, func(f *Check) bool { return slices.Contains(nodes, end(f)) })
	}
	from, to := at(func(f *Check) string { return f.From }), at(func(f *Check) string { return f.To })
	switch {
	case len(nodes) == 0:
		return fmt.Sprintf("between some Nodes that each work with others, such as from %s to %s", failures[0].From, failures[0].To)
	case len(nodes) == len(r.Nodes):
		return "between the Nodes, and no one of them stands out"
	case from && to:
		return "to and from " + phrase.Named("Node", nodes)
	case from:
		return "from " + phrase.Named("Node", nodes)
	}
	return "to " + phrase.Named("Node", nodes)
}
