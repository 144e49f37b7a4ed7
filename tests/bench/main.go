// Command bench measures the built binary beside upstream's, and prints the tables
// of docs/performance.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// contender is one column of the table.
type contender struct {
	name, binary string
	tables       int
	flags        []string
}

var (
	upstream      = contender{name: "Upstream, 1 table", binary: harness.Upstream, tables: 1}
	upstreamWatch = contender{"Upstream with its watch gate, 1 table", harness.Upstream, 1, []string{"--feature-gates=CloudControllerManagerWatchBasedRoutesReconciliation=true"}}
	oneTable      = contender{name: "Multiroute, 1 table", binary: harness.CCM, tables: 1}
	fourTables    = contender{name: "Multiroute, 4 tables", binary: harness.CCM, tables: 4}
)

// measure is one experiment, which gives a cell for each of its rows.
type measure struct {
	rows []string
	run  func(context.Context, *trial) ([]string, error)
	// together is set if the contenders do too little to disturb each other.
	together bool
}

// table is some experiments, each run for the same contenders.
type table struct {
	contenders []contender
	measures   []measure
}

var tables = []table{
	{[]contender{upstream, upstreamWatch, oneTable, fourTables}, []measure{
		{run: joinOneByOne, rows: []string{"Node created to routed in all tables: median, worst", "Node created to ready: median, worst"}},
		{run: joinThrottled, rows: []string{
			"100 Nodes at once, all routed", "Calls throttled in that burst", "Half of its Nodes routed by",
			"Longest that one of them was schedulable and not routed", "Routed to ready in that burst: median",
		}},
		{run: joinUnthrottled, rows: []string{"100 Nodes at once, no throttling"}},
		{run: idle, together: true, rows: []string{
			"EC2 calls a minute, 450 idle Nodes", "Resident memory, 450 Nodes", "Log lines a minute at --v=2, 450 idle Nodes", "A route lost just after a read is back in",
		}},
	}},
	{[]contender{{name: "Multiroute, 10 tables", binary: harness.CCM, tables: 10}}, []measure{
		{run: firstInstall, rows: []string{"First install, 1,000 Nodes in 2 families: CPU for each route", "Routes written a second, of the 5 that EC2 allows"}},
	}},
	{[]contender{fourTables}, []measure{
		{run: calicoChurn, rows: []string{
			"500 Nodes with 2 Calico blocks each: EC2 calls a minute, idle and with 20 pod starts a second", "Resident memory, idle and with those pod starts",
		}},
	}},
}

func main() {
	only := regexp.MustCompile("")
	flag.Func("only", "run only the experiments that have a row matching this `pattern`", func(pattern string) (err error) {
		only, err = regexp.Compile(pattern)
		return err
	})
	flag.Parse()
	ctx, stop := harness.Interruptible()
	err := run(ctx, only)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "The benchmark did not finish:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, only *regexp.Regexp) error {
	for _, t := range tables {
		t.measures = slices.DeleteFunc(t.measures, func(m measure) bool { return !slices.ContainsFunc(m.rows, only.MatchString) })
		if len(t.measures) == 0 {
			continue
		}
		text, err := t.fill(ctx)
		fmt.Println(text)
		if err != nil {
			return err
		}
	}
	if only.MatchString("Planning") {
		planning, err := planningTable(ctx)
		if err != nil {
			return err
		}
		fmt.Println(planning)
	}
	fmt.Printf("%s/%s, %d cores, %s\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version())
	return nil
}

// fill returns the table as Markdown, as far as it could be measured.
func (t table) fill(ctx context.Context) (string, error) {
	var text strings.Builder
	text.WriteString("| Measure |")
	for _, c := range t.contenders {
		text.WriteString(" " + c.name + " |")
	}
	text.WriteString("\n|" + strings.Repeat("---|", 1+len(t.contenders)) + "\n")
	for _, m := range t.measures {
		columns, err := m.take(ctx, t.contenders)
		if err != nil {
			return text.String(), err
		}
		for r, row := range m.rows {
			cells := []string{row}
			for _, column := range columns {
				cells = append(cells, column[r])
			}
			text.WriteString("| " + strings.Join(cells, " | ") + " |\n")
		}
	}
	return text.String(), nil
}

func (m measure) take(ctx context.Context, contenders []contender) ([][]string, error) {
	columns, errs := make([][]string, len(contenders)), make([]error, len(contenders))
	var running sync.WaitGroup
	for i, c := range contenders {
		running.Go(func() {
			fmt.Fprintf(os.Stderr, "%s: %s\n", c.name, m.rows[0])
			t, err := newTrial(ctx, c)
			if err != nil {
				errs[i] = err
				return
			}
			// The trial's watch must end before its API server can.
			ctx, cancel := context.WithCancel(ctx)
			columns[i], err = m.run(ctx, t)
			cancel()
			if err = errors.Join(err, t.Stop()); err != nil {
				errs[i] = fmt.Errorf("%s: %w", c.name, err)
			}
		})
		if !m.together {
			running.Wait()
		}
	}
	running.Wait()
	return columns, errors.Join(errs...)
}

func planningTable(ctx context.Context) (string, error) {
	cmd := exec.CommandContext(ctx, "go", "test", "-run=^$", "-bench=Compute", "-benchtime=3s", "./pkg/plan")
	cmd.Dir = harness.Root()
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("benchmarking the planner: %w\n%s", err, out)
	}
	var table strings.Builder
	table.WriteString("| Planning a pass, 10 tables, 2 families | Time | Allocated |\n|---|---|---|\n")
	for _, match := range regexp.MustCompile(`nodes=(\d+)\S*\s+\d+\s+(\d+) ns/op\s+(\d+) B/op`).FindAllStringSubmatch(string(out), -1) {
		nanoseconds, _ := strconv.ParseFloat(match[2], 64)
		bytes, _ := strconv.ParseFloat(match[3], 64)
		fmt.Fprintf(&table, "| %s Nodes | %.2f ms | %.0f KiB |\n", match[1], nanoseconds/1e6, bytes/1024)
	}
	return table.String(), nil
}
