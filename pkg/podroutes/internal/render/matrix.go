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

// problems names the tables in which a pod CIDR's route is not ok. It is empty for a healthy row.
func (r *statusReport) problems(row routeStatus) string {
	var problems []string
	for i, table := range r.Tables {
		if state := row.States[table.ID]; state != diagnose.OK {
			problems = append(problems, columnName(i)+" "+string(state))
		}
	}
	return strings.Join(problems, ", ")
}

// writeMatrix gives each table a column if that fits the width. Otherwise each row lists its problems.
func (r *statusReport) writeMatrix(p *page) {
	rows, moreAfter, healthy := r.matrixRows()
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprint(columns, "NODE\tPOD CIDR")
	for i := range r.Tables {
		fmt.Fprint(columns, "\t", columnName(i))
	}
	for _, row := range rows {
		fmt.Fprintf(columns, "\n%s\t%s", row.Node, row.CIDR)
		for _, table := range r.Tables {
			fmt.Fprintf(columns, "\t%s", row.States[table.ID])
		}
	}
	_ = columns.Flush() // A strings.Builder never fails.
	lines := strings.Split(text.String(), "\n")
	fits := !slices.ContainsFunc(lines, func(line string) bool { return len(line) > Width })

	if fits && len(rows) > 0 {
		p.line(plain, "%s", lines[0])
	}
	for i, row := range rows {
		c := red
		if r.problems(row) == "" {
			c = green
		}
		if fits {
			p.line(c, "%s", lines[i+1])
		} else {
			p.line(c, "%s %s", row.Node, row.CIDR)
			p.item(plain, "    ", cmp.Or(r.problems(row), "ok in every table"))
		}
		if moreAfter[i] > 0 {
			p.line(plain, "  and %d more like these", moreAfter[i])
		}
	}
	if healthy > 0 {
		p.line(green, "%s ok in every table (--all shows them).", phrase.Count(healthy, "pod CIDR"))
	}
}

// matrixRows returns the granted pod CIDRs to show, the healthy last. It counts the rows with the same problems
// that it has left out, by the index of the row that they would follow, and the healthy ones that it has left out.
func (r *statusReport) matrixRows() (rows []routeStatus, moreAfter map[int]int, healthy int) {
	granted := slices.DeleteFunc(slices.Clone(r.Routes), func(row routeStatus) bool { return row.Verdict != plan.Granted })
	groups, moreAfter := group.By(granted, r.problems), map[int]int{}
	slices.SortFunc(groups, func(a, b []routeStatus) int {
		ofA, ofB := r.problems(a[0]), r.problems(b[0])
		return cmp.Or(cmp.Compare(len(ofB), len(ofA)), cmp.Compare(ofA, ofB))
	})
	for _, alike := range groups {
		shown, more := fold(alike, r.all)
		if more > 0 && r.problems(alike[0]) == "" {
			return rows, moreAfter, len(alike)
		}
		rows = append(rows, shown...)
		moreAfter[len(rows)-1] = more
	}
	return rows, moreAfter, 0
}
