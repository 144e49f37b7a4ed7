package probe

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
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
	WayOut        Kind = "way out"
)

// Check is one question, in one direction and one address family.
type Check struct {
	Kind Kind `json:"kind"`
	// From and To are Nodes, but a way out leads to a host and port.
	From        string     `json:"from"`
	To          string     `json:"to"`
	Destination netip.Addr `json:"destination,omitzero"`
	// Source is the address to trace from.
	Source netip.Addr `json:"-"`
	// Failure is empty if the check passed. Otherwise Cause is the ID of its cause.
	Failure string `json:"failure,omitempty"`
	Cause   int    `json:"cause,omitempty"`

	zone string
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

// failure is a failed check, and what is known of its cause.
type failure struct {
	*Check
	reason Reason
	// verdict and vpc are what trace says. They are empty if small packets arrive, which leaves nothing to ask it.
	verdict reach.Verdict
	vpc     string
	nodes   []string
}

// Explain gives each failed check a cause, and lists each cause once.
func (r *Result) Explain(trace Tracer) {
	failures := map[*Check]*failure{}
	var inOrder []*failure
	for i := range r.Checks {
		if check := &r.Checks[i]; check.Failure != "" {
			failures[check] = classify(check, trace)
			inOrder = append(inOrder, failures[check])
		}
	}

	// The checks of one kind and family are compared with each other, but for those that the VPC explains.
	alike := map[string][]*Check{}
	for i := range r.Checks {
		check := &r.Checks[i]
		if f := failures[check]; check.Kind != WayOut && (f == nil || f.reason != DeniedByVPC) {
			key := fmt.Sprint(check.Kind, check.Destination.Is4())
			alike[key] = append(alike[key], check)
		}
	}
	for _, checks := range alike {
		for check, nodes := range locate(checks) {
			failures[check].nodes = nodes
		}
	}

	ids := map[string]int{}
	var groups [][]*failure
	for _, f := range inOrder {
		key := f.causeKey()
		if ids[key] == 0 {
			groups = append(groups, nil)
			ids[key] = len(groups)
		}
		f.Cause = ids[key]
		groups[f.Cause-1] = append(groups[f.Cause-1], f)
	}
	for _, group := range groups {
		r.Causes = append(r.Causes, r.describe(group))
	}
}

func classify(check *Check, trace Tracer) *failure {
	f := &failure{Check: check, reason: Dropped}
	switch check.Kind {
	case SourceAddress:
		f.reason = Masqueraded
		return f
	case MTU:
		f.reason = MTUTooSmall
		return f
	case WayOut:
		f.reason = NoWayOut
	default:
	}
	if !check.Source.IsValid() {
		return f
	}
	traced, err := trace(*check)
	if err != nil {
		f.vpc = fmt.Sprintf("The VPC was not examined: %v.", err)
		return f
	}
	hop := func(outcomes ...reach.Outcome) string {
		hops := slices.Concat(traced.There.Travelled(), traced.Back.Travelled())
		return hops[slices.IndexFunc(hops, func(h reach.Hop) bool { return slices.Contains(outcomes, h.Outcome) })].Text
	}
	switch f.verdict = traced.Verdict; f.verdict {
	case reach.Denied:
		f.vpc = hop(reach.Fails)
		if there := traced.There.Travelled(); there[len(there)-1].Outcome != reach.Fails {
			f.vpc = "On the way back: " + f.vpc
		}
	case reach.Allowed:
		f.vpc = "The VPC allows it."
	case reach.ProbablyAllowed:
		f.vpc = "The VPC may be the cause, as AWS does not promise that a rule which names a group admits pods. " + hop(reach.Probably)
	case reach.Unknown:
		f.vpc = "Nothing in the VPC denies it, as far as it can be followed. " + hop(reach.NotChecked, reach.NotFollowed)
	}
	if f.verdict == reach.Denied && check.Kind != WayOut {
		f.reason = DeniedByVPC
	}
	return f
}

// locate returns the Nodes at fault for each failed check. A Node is a suspect if all that it sends
// fails, or all that it is sent. The suspects with the most failures explain theirs first, so that
// the peer of a broken Node is not blamed with it. A failure with no suspect at either end gets no Node.
func locate(checks []*Check) map[*Check][]string {
	sends, receives := map[string]bool{}, map[string]bool{}
	var unexplained []*Check
	for _, c := range checks {
		if c.Failure == "" {
			sends[c.From], receives[c.To] = true, true
		} else {
			unexplained = append(unexplained, c)
		}
	}
	located := map[*Check][]string{}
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
			return located
		}
		// If no check passes at all, a Node that merely has more peers is no more at fault. Only one that is in every failure is.
		if len(sends) > 0 || most == len(unexplained) {
			maps.DeleteFunc(counts, func(_ string, count int) bool { return count < most })
		}
		nodes := slices.Sorted(maps.Keys(counts))
		unexplained = slices.DeleteFunc(unexplained, func(c *Check) bool {
			explained := counts[c.From] > 0 && !sends[c.From] || counts[c.To] > 0 && !receives[c.To]
			if explained {
				located[c] = nodes
			}
			return explained
		})
	}
}

var resourceID = regexp.MustCompile(`\b(rtb|sg|acl|eni|i|tgw|pcx|vgw)-[0-9a-f]+\b`)

// causeKey is the same for the failures that have one cause. A hop names the table, group,
// ACL or interface that decides it first, and then addresses, which differ from check to check.
func (f *failure) causeKey() string {
	switch {
	case f.reason == DeniedByVPC:
		return resourceID.FindString(f.vpc)
	case f.verdict == reach.Denied:
		return string(f.reason) + resourceID.FindString(f.vpc)
	}
	return fmt.Sprint(f.reason, f.verdict, f.nodes)
}

// describe words a cause, with its first failure as the example.
func (r *Result) describe(group []*failure) Cause {
	first := group[0]
	c := Cause{ID: first.Cause, Reason: first.reason, Nodes: first.nodes}
	example := fmt.Sprintf("From %s to %s, %s.", first.From, first.To, first.Failure)
	switch c.Reason {
	case DeniedByVPC:
		c.Message = fmt.Sprintf("The VPC stops connections, such as that from %s to %s on %s. %s", first.From, first.Destination, first.To, first.vpc)
		c.Fix = "For all that is wrong in the VPC, with remedies, run `kubectl podroutes doctor`"
	case Dropped:
		c.Message = fmt.Sprintf("Connections fail %s (%s). %s", r.where(group), first.Failure, first.vpc)
		c.Fix = "Look on the Nodes: at the firewall (Docker sets the policy of the FORWARD chain to DROP), the CNI's routes, and network policies. " +
			"For the CNI's settings, run `kubectl podroutes doctor`"
	case Masqueraded:
		c.Message = fmt.Sprintf("Traffic between pods is masqueraded %s. %s", r.where(group), example)
		c.Fix = "Make the CNI, or ip-masq-agent, leave traffic to the whole cluster CIDR alone. Network policies and logs need the sender's address."
	case MTUTooSmall:
		c.Message = fmt.Sprintf("An MTU fault loses large packets %s. %s", r.where(group), example)
		c.Fix = "Give the pods an MTU that every interface and tunnel on the way can carry, or remove the filter that drops large packets."
	case NoWayOut:
		var zones, nodes []string
		for _, f := range group {
			zones, nodes = append(zones, f.zone), append(nodes, f.From)
		}
		slices.Sort(zones)
		c.Message = fmt.Sprintf("%s cannot be reached from %s, by pods on %s: %s. %s",
			first.To, phrase.Named("zone", slices.Compact(zones)), phrase.Named("Node", nodes), first.Failure, first.vpc)
		c.Fix = "Check that the target is up, and then the zone's default route and NAT gateway, the Nodes' masquerading, and the cluster's DNS."
	}
	c.Message = strings.TrimSpace(c.Message)
	return c
}

func (r *Result) where(group []*failure) string {
	nodes := group[0].nodes
	at := func(end func(*failure) string) bool {
		return slices.ContainsFunc(group, func(f *failure) bool { return slices.Contains(nodes, end(f)) })
	}
	from, to := at(func(f *failure) string { return f.From }), at(func(f *failure) string { return f.To })
	switch {
	case len(nodes) == 0:
		return fmt.Sprintf("between some Nodes that each work with others, such as from %s to %s", group[0].From, group[0].To)
	case len(nodes) == len(r.Nodes):
		return "between the Nodes, and no one of them stands out"
	case from && to:
		return "to and from " + phrase.Named("Node", nodes)
	case from:
		return "from " + phrase.Named("Node", nodes)
	}
	return "to " + phrase.Named("Node", nodes)
}
