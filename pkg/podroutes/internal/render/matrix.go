package render

import (
	"fmt"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
)

// minCellsWidth is kept free of Node names, however long those are.
const minCellsWidth = 20

var letters = map[diagnose.State]string{
	diagnose.OK: ".", diagnose.Missing: "M", diagnose.WrongTarget: "W", diagnose.Blackhole: "B", diagnose.Conflict: "C", diagnose.Unknown: "?",
}

func columnName(table int) string { return fmt.Sprint("T", table+1) }

// matrixRow is a pod CIDR with its state in each table, or a note in place of folded ones.
type matrixRow struct {
	node, cidr, note string
	cells            []diagnose.State
}

// writeMatrix shows the granted pod CIDRs against the tables. It falls back from
// words to letters, and then to several blocks of columns, to fit the width.
func writeMatrix(p *page, r *statusReport) {
	rows, healthy := foldRows(r)
	nodeWidth, cidrWidth := len("NODE"), len("POD CIDR")
	for _, row := range rows {
		nodeWidth, cidrWidth = max(nodeWidth, len(row.node)), max(cidrWidth, len(row.cidr))
	}
	nodeWidth = min(nodeWidth, Width-minCellsWidth-cidrWidth-2)
	available := Width - nodeWidth - cidrWidth - 2

	spell := func(state diagnose.State) string { return string(state) }
	widths, total := columnWidths(rows, len(r.Tables), spell)
	if total > available {
		spell = func(state diagnose.State) string { return letters[state] }
		widths, _ = columnWidths(rows, len(r.Tables), spell)
	}

	for from, to := 0, 0; len(rows) > 0 && from < len(widths); from = to {
		for used := 0; to < len(widths) && used+widths[to] <= available; to++ {
			used += widths[to]
		}
		writeRow := func(node, cidr string, cell func(column int) (colour, string)) {
			if len(node) > nodeWidth {
				node = node[:nodeWidth-3] + "..."
			}
			p.write(plain, fmt.Sprintf("%-*s  %-*s", nodeWidth, node, cidrWidth, cidr))
			pad := 0
			for column := from; column < to; column++ {
				c, text := cell(column)
				p.write(plain, strings.Repeat(" ", pad+2))
				p.write(c, text)
				pad = widths[column] - 2 - len(text)
			}
			p.end()
		}
		writeRow("NODE", "POD CIDR", func(column int) (colour, string) { return plain, columnName(column) })
		for _, row := range rows {
			if row.note != "" {
				p.line(plain, "%s", row.note)
				continue
			}
			writeRow(row.node, row.cidr, func(column int) (colour, string) {
				if row.cells[column] == diagnose.OK {
					return green, spell(diagnose.OK)
				}
				return red, spell(row.cells[column])
			})
		}
	}
	if total > available && len(rows) > 0 {
		p.line(plain, ". ok   M missing   W wrong target   B blackhole   C conflict   ? unknown")
	}
	if healthy > 0 {
		p.line(green, "%s ok in every table (--all shows them).", phrase.Count(healthy, "pod CIDR"))
	}
}

func columnWidths(rows []matrixRow, tables int, spell func(diagnose.State) string) (widths []int, total int) {
	for column := range tables {
		widest := len(columnName(column))
		for _, row := range rows {
			if row.note == "" {
				widest = max(widest, len(spell(row.cells[column])))
			}
		}
		widths = append(widths, widest+2)
		total += widest + 2
	}
	return widths, total
}

// foldRows groups the rows by their cells, the healthy last. It returns the rows
// to show, and the number of healthy ones that it has left out.
func foldRows(r *statusReport) (rows []matrixRow, folded int) {
	healthy := strings.Repeat(letters[diagnose.OK], len(r.Tables))
	var patterns []string
	groups := map[string][]matrixRow{}
	for _, route := range r.Routes {
		if route.Verdict != plan.Granted {
			continue
		}
		row := matrixRow{node: route.Node, cidr: route.CIDR.String()}
		var pattern strings.Builder
		for _, table := range r.Tables {
			row.cells = append(row.cells, route.States[table.ID])
			pattern.WriteString(letters[route.States[table.ID]])
		}
		key := pattern.String()
		if groups[key] == nil && key != healthy {
			patterns = append(patterns, key)
		}
		groups[key] = append(groups[key], row)
	}

	for _, pattern := range append(patterns, healthy) {
		switch shown, more := fold(groups[pattern], r.all); {
		case more == 0:
			rows = append(rows, shown...)
		case pattern == healthy:
			folded = len(groups[pattern])
		default:
			rows = append(rows, shown...)
			rows = append(rows, matrixRow{note: fmt.Sprintf("  and %d more like these", more)})
		}
	}
	return rows, folded
}
