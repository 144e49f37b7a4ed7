package reach

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/internal/network"
	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
)

// FewPorts is the most ports that can be closed and still look closed on purpose.
const FewPorts = 100

// Span is the ports from one to another, both included.
type Span struct{ From, To int }

func (s Span) String() string {
	if s.From == s.To {
		return fmt.Sprint(s.From)
	}
	return fmt.Sprintf("%d-%d", s.From, s.To)
}

// Ports is a set of ports, as sorted spans that do not touch.
type Ports []Span

var (
	// AllPorts are the ports that a server can listen on.
	AllPorts = Ports{{1, network.MaxPort}}
	// ClientPorts are the ports that Linux picks a client's from, and so those that replies go to.
	ClientPorts = Ports{{32768, 60999}}
	// wellKnownPorts are few, but DNS and HTTP are among them.
	wellKnownPorts = Ports{{1, 1023}}
)

// Port returns the set of one port.
func Port(port int) Ports { return Ports{{port, port}} }

// portsOf returns the ports of a protocol that a rule is about.
func portsOf(traffic network.Traffic, protocol network.Protocol) Ports {
	if traffic.Protocol != network.AnyProtocol && traffic.Protocol != protocol || traffic.From > traffic.To {
		return nil
	}
	return Ports{{traffic.From, traffic.To}}
}

// Len returns the number of ports.
func (p Ports) Len() int {
	n := 0
	for _, span := range p {
		n += span.To - span.From + 1
	}
	return n
}

func (p Ports) String() string { return phrase.Some(phrase.Strings(p)) }

// Union returns the ports that are in either set.
func (p Ports) Union(q Ports) Ports {
	all := slices.Concat(p, q)
	slices.SortFunc(all, func(a, b Span) int { return cmp.Compare(a.From, b.From) })
	var merged Ports
	for _, span := range all {
		last := len(merged) - 1
		if last >= 0 && span.From <= merged[last].To+1 {
			merged[last].To = max(merged[last].To, span.To)
		} else {
			merged = append(merged, span)
		}
	}
	return merged
}

func (p Ports) intersect(q Ports) Ports { return p.Without(p.Without(q)) }

// Without returns the ports that are not in q.
func (p Ports) Without(q Ports) Ports {
	for _, cut := range q {
		var rest Ports
		for _, span := range p {
			rest = append(rest, Span{span.From, min(span.To, cut.From-1)}, Span{max(span.From, cut.To+1), span.To})
		}
		p = slices.DeleteFunc(rest, func(span Span) bool { return span.From > span.To })
	}
	return p
}
