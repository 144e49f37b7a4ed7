package render

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/internal/network"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/reach"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

const notExamined = "What happens on the Nodes is not examined: network policies, firewalls and masquerading."

type traceReport struct {
	header
	// Traffic is the protocol and port that were asked about.
	Traffic string `json:"traffic"`
	// Ways has the way there and the way back, for each two ranges that the ends have in one family.
	Ways    []way         `json:"ways"`
	Verdict reach.Verdict `json:"verdict"`
	// Why adds to the verdict what a reader has to know about it.
	Why  string `json:"why,omitempty"`
	Note string `json:"note"`
}

type way struct {
	From        string       `json:"from"`
	To          string       `json:"to"`
	Source      netip.Prefix `json:"source"`
	Destination netip.Prefix `json:"destination"`
	// Result is that of the last hop. A way ends at the first hop that fails or is not followed.
	Result reach.Outcome `json:"result"`
	Hops   reach.Way     `json:"hops"`
}

func newWay(from, to string, source, destination reach.Endpoint, hops reach.Way) way {
	hops = hops.Travelled()
	return way{From: from, To: to, Source: source.Range, Destination: destination.Range, Result: hops[len(hops)-1].Outcome, Hops: hops}
}

// Trace shows each hop of some connections, there and back, and their verdict.
func Trace(s *snapshot.Snapshot, from, to string, traced []reach.Result) Report {
	protocol, ports := traced[0].Protocol, traced[0].Ports
	r := &traceReport{header: headerOf(s), Traffic: reach.Describe(protocol, ports), Verdict: reach.VerdictOf(traced...), Note: notExamined}
	var closed reach.Ports
	for _, t := range traced {
		r.Ways = append(r.Ways, newWay(from, to, t.From, t.To, t.There), newWay(to, from, t.To, t.From, t.Back))
		closed = closed.Union(t.Closed)
	}

	switch r.Verdict {
	case reach.ProbablyAllowed:
		r.Why = "The only rule that admits the pod names a security group of its Node. Clusters of kops and Gardener rely on that, but AWS does not promise it."
	case reach.Unknown:
		r.Why = "Nothing that could be checked denies it, but not every hop could be checked."
	default:
	}
	if protocol != network.ICMP && len(closed) > 0 && closed.Len() < ports.Len() {
		r.Why = strings.TrimSpace(fmt.Sprintf("%s Some ports are closed (%s); use --port to check one.", r.Why, closed))
	}
	return r
}

var outcomeColours = map[reach.Outcome]colour{reach.OK: green, reach.Probably: green, reach.Fails: red, reach.NotChecked: yellow, reach.NotFollowed: yellow}

var verdictColours = map[reach.Verdict]colour{reach.Allowed: green, reach.ProbablyAllowed: green, reach.Unknown: yellow, reach.Denied: red}

func (r *traceReport) text(p *page) {
	labelWidth := 0
	for _, w := range r.Ways {
		for _, h := range w.Hops {
			labelWidth = max(labelWidth, len(h.Outcome))
		}
	}
	for i, w := range r.Ways {
		p.item(plain, []string{"There: ", "Back:  "}[i%2], fmt.Sprintf("%s -> %s", label(w.From, w.Source), label(w.To, w.Destination)))
		name := r.namer()
		for _, h := range w.Hops {
			p.item(outcomeColours[h.Outcome], fmt.Sprintf("  %-*s  ", labelWidth, h.Outcome), name(h.Text))
		}
		p.end()
	}
	p.item(plain, "", r.Note)
	p.item(verdictColours[r.Verdict], "Verdict: ", fmt.Sprintf("%s (%s). %s", r.Verdict, r.Traffic, r.Why))
}

func label(name string, addresses netip.Prefix) string {
	if name == reach.Addresses(addresses) {
		return name
	}
	return fmt.Sprintf("%s (%s)", name, reach.Addresses(addresses))
}
