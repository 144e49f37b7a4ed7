package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/probe"
)

type probeReport struct{ probe.Result }

// Probe shows a matrix of senders and receivers, and then each cause of a failure once.
func Probe(result probe.Result, flags Flags) Report {
	r := &probeReport{result}
	r.Nodes, r.Checks, r.Causes = orEmpty(r.Nodes), orEmpty(r.Checks), orEmpty(slices.Clone(r.Causes))
	r.NotProbed, r.Skipped, r.Notes = orEmpty(r.NotProbed), orEmpty(r.Skipped), orEmpty(r.Notes)
	for i := range r.Causes {
		r.Causes[i].Fix = flags.AddTo(r.Causes[i].Fix)
	}
	return r
}

func (r *probeReport) text(p *page) {
	byCause, senders := map[int][]probe.Check{}, map[string]bool{}
	for _, check := range r.Checks {
		byCause[check.Cause], senders[check.From] = append(byCause[check.Cause], check), true
	}
	if len(r.Checks) > 0 {
		r.writeMatrix(p)
	}
	for _, cause := range r.Causes {
		p.item(red, fmt.Sprintf("%-9s", causeLabel(cause.ID)), string(cause.Reason)+": "+cause.Message)
		p.item(plain, "  Fails: ", fmt.Sprintf("%s: %s.", phrase.Count(len(byCause[cause.ID]), "check"), kindsOf(byCause[cause.ID])))
		p.advice(plain, "    Fix: ", cause.Fix)
		p.end()
	}
	writeOmissions(p, red, "NOT RUN  ", r.NotProbed)
	writeOmissions(p, yellow, "SKIPPED  ", r.Skipped)
	for _, note := range r.Notes {
		p.item(yellow, "NOTE     ", note)
		p.end()
	}
	if passed := len(byCause[0]); len(r.Checks) > 0 {
		p.item(plain, "", fmt.Sprintf("%d of %s passed on %s: %s.", passed, phrase.Count(len(r.Checks), "check"), phrase.Count(len(senders), "Node"), kindsOf(r.Checks)))
	}
}

// causeLabel is a letter, since the matrix numbers its rows and columns. A check that has passed has the cause 0.
func causeLabel(id int) string {
	if id == 0 {
		return "ok"
	}
	return strings.Repeat(string(rune('A'+(id-1)%26)), 1+(id-1)/26)
}

// kindsOf lists what some checks ask, and in which families.
func kindsOf(checks []probe.Check) string {
	var kinds []string
	for _, kind := range []probe.Kind{probe.TCP, probe.UDP, probe.SourceAddress, probe.MTU, probe.NodeToPod, probe.DNS, probe.WayOut} {
		if slices.ContainsFunc(checks, func(c probe.Check) bool { return c.Kind == kind }) {
			kinds = append(kinds, string(kind))
		}
	}
	v4 := slices.ContainsFunc(checks, func(c probe.Check) bool { return c.Destination.Is4() })
	v6 := slices.ContainsFunc(checks, func(c probe.Check) bool { return c.Destination.Is6() })
	families := map[[2]bool]string{{true, false}: " (IPv4)", {false, true}: " (IPv6)", {true, true}: " (IPv4 and IPv6)"}
	return strings.Join(kinds, ", ") + families[[2]bool{v4, v6}]
}

// writeOmissions says each reason once.
func writeOmissions(p *page, c colour, label string, omissions []probe.Omission) {
	nodes := map[string][]string{}
	for _, o := range omissions {
		nodes[o.Why] = append(nodes[o.Why], o.Node)
	}
	// A runtime's message may name its container, and so differ for each Node.
	reasons, folded := fold(slices.Sorted(maps.Keys(nodes)), false)
	for _, why := range reasons {
		p.item(c, label, fmt.Sprintf("%s: %s.", phrase.Named("Node", nodes[why]), strings.TrimRight(strings.Join(strings.Fields(why), " "), ".:")))
		p.end()
	}
	if folded > 0 {
		p.line(c, "%sand %d more, which -o json lists.", label, folded)
		p.end()
	}
}

// writeMatrix has a row and a column for each Node, or for each zone if the Nodes are too many.
func (r *probeReport) writeMatrix(p *page) {
	var labels, columns []string
	numberOf := map[string]string{}
	for _, node := range r.Nodes {
		label := node.Zone
		if len(r.Nodes) <= probe.DefaultSample {
			label += "  " + node.Name
		}
		if !slices.Contains(labels, label) {
			labels, columns = append(labels, label), append(columns, fmt.Sprint(len(labels)+1))
		}
		numberOf[node.Name] = fmt.Sprint(slices.Index(labels, label) + 1)
	}
	// A cell shows the first of its causes. The checks that lead to no Node have columns of their own.
	cells := map[[2]string]string{}
	for _, check := range r.Checks {
		column := cmp.Or(map[probe.Kind]string{probe.DNS: "DNS", probe.WayOut: "out"}[check.Kind], numberOf[check.To])
		if !slices.Contains(columns, column) {
			columns = append(columns, column)
		}
		if cell := [2]string{numberOf[check.From], column}; cmp.Or(cells[cell], "ok") == "ok" {
			cells[cell] = causeLabel(check.Cause)
		}
	}

	const corner, cellWidth = "FROM \\ TO", 3
	labelWidth := len(corner)
	for i := range labels {
		labels[i] = fmt.Sprintf("%-2d %s ", i+1, labels[i])
		labelWidth = max(labelWidth, len(labels[i]))
	}
	if labelWidth+cellWidth*(len(columns)+1) > Width {
		for i := range labels {
			p.line(plain, "%s", strings.TrimSpace(labels[i]))
		}
		p.end()
		labels, labelWidth = columns[:len(labels)], len(corner)
	}
	writeRow := func(label string, cell func(column string) (colour, string)) {
		p.write(plain, fmt.Sprintf("%-*s", labelWidth, label))
		for _, column := range columns {
			c, text := cell(column)
			p.write(c, fmt.Sprintf("%*s", max(cellWidth, len(column)+1), text))
		}
		p.end()
	}
	writeRow(corner, func(column string) (colour, string) { return plain, column })
	for i, label := range labels {
		writeRow(label, func(column string) (colour, string) {
			text := cmp.Or(cells[[2]string{columns[i], column}], "-")
			if c, passed := map[string]colour{"ok": green, "-": plain}[text]; passed {
				return c, text
			}
			return red, text
		})
	}
	p.end()
}
