package render

import (
	"cmp"
	"fmt"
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

// causeLabel is a letter, since the matrix numbers its rows and columns.
func causeLabel(id int) string {
	const letters = 26
	if id > letters {
		return causeLabel((id-1)/letters) + causeLabel((id-1)%letters+1)
	}
	return string(rune('A' + id - 1))
}

// kindsOf lists what some checks ask, and in which families.
func kindsOf(checks []probe.Check) string {
	var kinds, families []string
	for _, kind := range []probe.Kind{probe.TCP, probe.UDP, probe.SourceAddress, probe.MTU, probe.NodeToPod, probe.DNS, probe.WayOut} {
		if slices.ContainsFunc(checks, func(c probe.Check) bool { return c.Kind == kind }) {
			kinds = append(kinds, string(kind))
		}
	}
	if slices.ContainsFunc(checks, func(c probe.Check) bool { return c.Destination.Is4() }) {
		families = append(families, "IPv4")
	}
	if slices.ContainsFunc(checks, func(c probe.Check) bool { return c.Destination.Is6() }) {
		families = append(families, "IPv6")
	}
	if len(families) == 0 {
		return strings.Join(kinds, ", ")
	}
	return fmt.Sprintf("%s (%s)", strings.Join(kinds, ", "), strings.Join(families, " and "))
}

// writeOmissions says each reason once.
func writeOmissions(p *page, c colour, label string, omissions []probe.Omission) {
	var reasons []string
	nodes := map[string][]string{}
	for _, o := range omissions {
		if nodes[o.Why] == nil {
			reasons = append(reasons, o.Why)
		}
		nodes[o.Why] = append(nodes[o.Why], o.Node)
	}
	// A runtime's message may name its container, and so differ for each Node.
	for _, why := range reasons[:min(len(reasons), foldAbove)] {
		p.item(c, label, fmt.Sprintf("%s: %s.", phrase.Named("Node", nodes[why]), strings.TrimRight(strings.Join(strings.Fields(why), " "), ".:")))
		p.end()
	}
	if len(reasons) > foldAbove {
		p.line(c, "%sand %d more, which -o json lists.", label, len(reasons)-foldAbove)
		p.end()
	}
}

// writeMatrix has a row and a column for each Node, or for each zone if the Nodes are too many.
func (r *probeReport) writeMatrix(p *page) {
	var rows []string
	rowOf := map[string]int{}
	for _, node := range r.Nodes {
		label := node.Zone
		if len(r.Nodes) <= probe.DefaultSample {
			label += "  " + node.Name
		}
		if !slices.Contains(rows, label) {
			rows = append(rows, label)
		}
		rowOf[node.Name] = slices.Index(rows, label)
	}
	var columns []string
	for i := range rows {
		columns = append(columns, fmt.Sprint(i+1))
	}
	// The checks that lead to no Node have columns of their own.
	titles := map[probe.Kind]string{probe.DNS: "DNS", probe.WayOut: "out"}
	// A cell shows the first of its causes.
	causes := map[[2]int]int{}
	for _, check := range r.Checks {
		cell := [2]int{rowOf[check.From], rowOf[check.To]}
		if title, own := titles[check.Kind]; own {
			if !slices.Contains(columns, title) {
				columns = append(columns, title)
			}
			cell[1] = slices.Index(columns, title)
		}
		causes[cell] = cmp.Or(causes[cell], check.Cause)
	}

	const corner = "FROM \\ TO"
	labelWidth, cellWidth := len(corner), 5
	for i := range rows {
		rows[i] = fmt.Sprintf("%-2d %s", i+1, rows[i])
		labelWidth = max(labelWidth, len(rows[i]))
	}
	if labelWidth+cellWidth*len(columns) > Width {
		for i := range rows {
			p.line(plain, "%s", rows[i])
			rows[i] = columns[i]
		}
		p.end()
		labelWidth, cellWidth = len(corner), 3
	}
	pad := func(column int, text string) string {
		return strings.Repeat(" ", max(cellWidth, len(columns[column])+1)-len(text))
	}
	p.write(plain, fmt.Sprintf("%-*s", labelWidth, corner))
	for column, title := range columns {
		p.write(plain, pad(column, title)+title)
	}
	p.end()
	for row, label := range rows {
		p.write(plain, fmt.Sprintf("%-*s", labelWidth, label))
		for column := range columns {
			c, text := plain, "-"
			if cause, checked := causes[[2]int{row, column}]; cause > 0 {
				c, text = red, causeLabel(cause)
			} else if checked {
				c, text = green, "ok"
			}
			p.write(plain, pad(column, text))
			p.write(c, text)
		}
		p.end()
	}
	p.end()
}
