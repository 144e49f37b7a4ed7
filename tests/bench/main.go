// Command bench measures the built binary beside upstream's, and prints the table
// of docs/performance.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// contender is one column of the table.
type contender struct {
	name, binary string
	tables       int
}

var contenders = []contender{
	{"Upstream, 1 table", harness.Upstream, 1}, {"Multiroute, 1 table", harness.CCM, 1}, {"Multiroute, 4 tables", harness.CCM, 4},
}

// measure is one experiment, which gives a cell for each of its rows.
type measure struct {
	rows []string
	run  func(context.Context, *trial) ([]string, error)
	// together is set if the contenders do too little to disturb each other.
	together bool
}

var measures = []measure{
	{run: joinOneByOne, rows: []string{"Node created to routed in all tables: median", "The same: worst"}},
	{run: joinInBurst(true), rows: []string{"100 Nodes at once", "Calls throttled in that burst", "Half of its Nodes routed by"}},
	{run: joinInBurst(false), rows: []string{"100 Nodes at once, no throttling"}},
	{run: idle, together: true, rows: []string{
		"EC2 calls a minute, 450 idle Nodes", "Resident memory, 450 Nodes", "A route lost just after a read is back in",
	}},
}

func main() {
	ctx, stop := harness.Interruptible()
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "The benchmark did not finish:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	lines := []string{"| Measure |", "|---|"}
	for _, c := range contenders {
		lines[0] += " " + c.name + " |"
		lines[1] += "---|"
	}
	for _, m := range measures {
		columns, err := m.take(ctx)
		if err != nil {
			return err
		}
		for r, row := range m.rows {
			cells := []string{row}
			for _, column := range columns {
				cells = append(cells, column[r])
			}
			lines = append(lines, "| "+strings.Join(cells, " | ")+" |")
		}
	}
	planning, err := planningTable(ctx)
	fmt.Printf("%s\n\n%s\n%s/%s, %d cores, %s\n", strings.Join(lines, "\n"), planning, runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version())
	return err
}

func (m measure) take(ctx context.Context) ([][]string, error) {
	columns, errs := make([][]string, len(contenders)), make([]error, len(contenders))
	var running sync.WaitGroup
	for i, c := range contenders {
		running.Go(func() {
			fmt.Fprintf(os.Stderr, "%s: %s\n", c.name, m.rows[0])
			t, err := newTrial(ctx, c)
			if errs[i] = err; err == nil {
				columns[i], err = m.run(ctx, t)
				errs[i] = errors.Join(err, t.Stop())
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
