package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/group"
)

func columnName(table int) string { return fmt.Sprint("T", table+1) }

// matrixRow is a granted pod CIDR.
type matrixRow struct {
	node, cidr string
	states     []string
	// problems names the tables where the route is not ok. It is empty for a healthy row.
	problems string
	// more counts the rows with the same problems that are not shown after this one.
	more int
}

// writeMatrix gives each table a column if that fits the width. Otherwise each row lists its problems.
func (r *statusReport) writeMatrix(p *page) {
	rows, healthy := r.matrixRows()
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprint(columns, "NODE\tPOD CIDR")
	for i := range r.Tables {
		fmt.Fprint(columns, "\t", columnName(i))
	}
	for _, row := range rows {
		fmt.Fprintf(columns, "\n%s\t%s\t%s", row.node, row.cidr, strings.Join(row.states, "\t"))
	}
	_ = columns.Flush() // A strings.Builder never fails.
	lines := strings.Split(text.String(), "\n")
	fits := !slices.ContainsFunc(lines, func(line string) bool { return len(line) > Width })

	if fits && len(rows) > 0 {
		p.line(plain, "%s", lines[0])
	}
	for i, row := range rows {
		c := red
		if row.problems == "" {
			c = green
		}
		if fits {
			p.line(c, "%s", lines[i+1])
		} else {
			p.line(c, "%s %s", row.node, row.cidr)
			p.item(plain, "    ", cmp.Or(row.problems, "ok in every table"))
		}
		if row.more > 0 {
			p.line(plain, "  and %d more like these", row.more)
		}
	}
	if healthy > 0 {
		p.line(green, "%s ok in every table (--all shows them).", phrase.Count(healthy, "pod CIDR"))
	}
}

// matrixRows returns the rows to show, the healthy last, and the number of healthy ones that it has left out.
func (r *statusReport) matrixRows() (rows []matrixRow, healthy int) {
	var all []matrixRow
	for _, route := range r.Routes {
		if route.Verdict != plan.Granted {
			continue
		}
		row := matrixRow{node: route.Node, cidr: route.CIDR.String()}
		for i, table := range r.Tables {
			state := route.States[table.ID]
			row.states = append(row.states, string(state))
			if state != diagnose.OK {
				row.problems += fmt.Sprintf(", %s %s", columnName(i), state)
			}
		}
		row.problems = strings.TrimPrefix(row.problems, ", ")
		all = append(all, row)
	}
	slices.SortStableFunc(all, func(a, b matrixRow) int {
		return cmp.Or(cmp.Compare(len(b.problems), len(a.problems)), cmp.Compare(a.problems, b.problems))
	})
	for _, alike := range group.By(all, func(row matrixRow) string { return row.problems }) {
		shown, more := fold(alike, r.all)
		if more > 0 && alike[0].problems == "" {
			return rows, len(alike)
		}
		shown[len(shown)-1].more = more
		rows = append(rows, shown...)
	}
	return rows, 0
}
