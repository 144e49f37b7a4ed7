// Command bench measures the built binaries beside upstream's, and prints the tables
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
	"time"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// contender is one column of a table.
type contender struct {
	name, binary  string
	tables, nodes int
	flags         []string
	// config is in the cloud config's [Routes] section.
	config string
	// complete runs all of the default controllers, and not only the route controller.
	complete bool
	// neighbours is the number of other clusters' tables, and ciliumNodeBytes the size that CiliumNodes are padded to.
	neighbours, ciliumNodeBytes int
}

var sideBySide = []contender{
	{name: "Upstream, 1 table", binary: harness.Upstream, tables: 1, nodes: 450},
	{
		name: "Upstream with its watch gate, 1 table", binary: harness.Upstream, tables: 1, nodes: 450,
		flags: []string{"--feature-gates=CloudControllerManagerWatchBasedRoutesReconciliation=true"},
	},
	{
		name: "Standard main, 1 table", binary: harness.StandardMain, tables: 1, nodes: 450,
		flags: []string{"--cloud-provider=aws-multiroute"}, config: "ClusterCIDR = " + ec2sim.ClusterCIDR,
	},
	{name: "Routes-only, 1 table", tables: 1, nodes: 450},
	{name: "Routes-only, 4 tables", tables: 4, nodes: 450},
	{name: "Complete, 4 tables", tables: 4, nodes: 450, complete: true},
}

// experiment gives a cell for each of its rows.
type experiment struct {
	rows []string
	run  func(context.Context, *trial) ([]string, error)
	// waits is set if it mostly waits once it is set up, and so can share the machine. The
	// lowest number starts first, so that the long ones overlap with the most others.
	waits int
}

// table is some experiments, each run for the same contenders.
type table struct {
	contenders  []contender
	experiments []experiment
}

var tables = []table{
	{sideBySide, []experiment{
		{run: joinOneByOne, rows: []string{"Node created to routed in all tables: median, worst", "Node created to ready: median, worst"}},
		{run: joinThrottled, waits: 3, rows: []string{
			"100 Nodes at once, all routed", "Calls throttled in that burst", "Half of its Nodes routed by",
			"Longest that one of them was schedulable and not routed", "Routed to ready in that burst: median",
		}},
		{run: joinUnthrottled, rows: []string{"100 Nodes at once, no throttling"}},
		{run: idle, waits: 1, rows: []string{
			"EC2 calls a minute, 450 idle Nodes", "Resident memory, 450 Nodes", "Log lines a minute at --v=2, 450 idle Nodes", "A route lost just after a read is back in",
		}},
	}},
	{[]contender{
		{name: "Upstream, 1 table", binary: harness.Upstream, tables: 1, nodes: 1000},
		{name: "Routes-only, 20 tables", tables: 20, nodes: 1000},
		{name: "Complete, 20 tables", tables: 20, nodes: 1000, complete: true},
	}, []experiment{{run: idleMemory, waits: 2, rows: []string{"Resident memory, 1,000 idle Nodes"}}}},
	{[]contender{
		{name: "100 Nodes, 100 tables of others", tables: 4, nodes: 100, neighbours: 100},
		{name: "1,000 Nodes, 200 tables of others", tables: 4, nodes: 1000, neighbours: 200},
	}, []experiment{{run: besideNeighbours, waits: 1, rows: []string{
		"Read from EC2 in a minute in which three Nodes leave: without and with the others' tables", "EC2 calls in that minute",
	}}}},
	{[]contender{
		{name: "10 Nodes", tables: 4, nodes: 10},
		{name: "1,000 Nodes", tables: 4, nodes: 1000},
		{name: "150 Nodes with CiliumNodes of 0.5 MB", tables: 4, nodes: 150, ciliumNodeBytes: 500_000},
	}, []experiment{{run: withCilium, rows: ciliumRows()}}},
	{[]contender{{name: "Routes-only, 10 tables", tables: 10, nodes: 1000}}, []experiment{
		{run: firstInstall, rows: []string{"First install, 1,000 Nodes in 2 families: CPU for each route", "Routes written a second, of the 5 that EC2 allows"}},
	}},
	{[]contender{{name: "Routes-only, 4 tables", tables: 4, nodes: 500}}, []experiment{
		{run: calicoChurn, waits: 1, rows: []string{
			"500 Nodes with 2 Calico blocks each: EC2 calls a minute, idle and with 20 pod starts a second", "Resident memory, idle and with those pod starts",
		}},
	}},
}

func main() {
	only := regexp.MustCompile("")
	flag.Func("only", "run only the trials in which \"ROW | COLUMN\" matches this `pattern`", func(pattern string) (err error) {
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

// job is one experiment with one contender.
type job struct {
	experiment
	contender
	cells []string
	err   error
}

func run(ctx context.Context, only *regexp.Regexp) (err error) {
	started := time.Now()
	var jobs []*job
	for _, t := range tables {
		for _, e := range t.experiments {
			for _, c := range t.contenders {
				if slices.ContainsFunc(e.rows, func(row string) bool { return only.MatchString(row + " | " + c.name) }) {
					jobs = append(jobs, &job{experiment: e, contender: c})
				}
			}
		}
	}
	slices.SortStableFunc(jobs, func(a, b *job) int { return a.waits - b.waits })

	// One job at a time has the processors. A job that only waits lets the next begin once it is set up.
	var busy sync.Mutex
	var running sync.WaitGroup
	for _, j := range jobs {
		busy.Lock()
		fmt.Fprintf(os.Stderr, "%4.0f s  %s | %s\n", time.Since(started).Seconds(), j.rows[0], j.name)
		running.Go(func() {
			release := sync.OnceFunc(busy.Unlock)
			defer release()
			j.cells, j.err = j.measure(ctx, release)
		})
	}
	running.Wait()

	for _, t := range tables {
		t.print(jobs)
	}
	for _, j := range jobs {
		if j.err != nil {
			err = errors.Join(err, fmt.Errorf("%s | %s: %w", j.rows[0], j.name, j.err))
		}
	}
	if only.MatchString("Planning") {
		planning, planningErr := planningTable(ctx)
		fmt.Println(planning)
		err = errors.Join(err, planningErr)
	}
	fmt.Printf("%s/%s, %d cores, %s, %s\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version(), time.Since(started).Round(time.Second))
	return err
}

func (j *job) measure(ctx context.Context, release func()) ([]string, error) {
	t, err := newTrial(ctx, j.contender)
	if err != nil {
		return nil, err
	}
	if t.shareMachine = release; j.waits == 0 {
		t.shareMachine = func() {}
	}
	// The trial's watch must end before its API server can.
	ctx, cancel := context.WithCancel(ctx)
	cells, err := j.run(ctx, t)
	cancel()
	if err != nil && t.process != nil {
		log := t.process.Log()
		err = fmt.Errorf("%w\nThe contender's log ends with:\n%s", err, log[max(0, len(log)-3000):])
	}
	return cells, errors.Join(err, t.Stop())
}

// print writes the table as Markdown, as far as it was measured.
func (t table) print(jobs []*job) {
	var body strings.Builder
	for _, e := range t.experiments {
		for r, row := range e.rows {
			cells := make([]string, len(t.contenders))
			for _, j := range jobs {
				if j.rows[0] == e.rows[0] && r < len(j.cells) {
					cells[slices.IndexFunc(t.contenders, func(c contender) bool { return c.name == j.name })] = j.cells[r]
				}
			}
			if slices.Max(cells) != "" {
				fmt.Fprintf(&body, "| %s | %s |\n", row, strings.Join(cells, " | "))
			}
		}
	}
	if body.Len() > 0 {
		fmt.Print("| Measure |")
		for _, c := range t.contenders {
			fmt.Print(" ", c.name, " |")
		}
		fmt.Printf("\n|%s\n%s\n", strings.Repeat("---|", 1+len(t.contenders)), &body)
	}
}

func planningTable(ctx context.Context) (string, error) {
	cmd := exec.CommandContext(ctx, "go", "test", "-run=^$", "-bench=Compute", "-benchtime=3s", "./pkg/plan")
	cmd.Dir = harness.Root()
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("benchmarking the planner: %w\n%s", err, out)
	}
	var table strings.Builder
	table.WriteString("| Planning a sync, 10 tables, 2 families | Time | Allocated |\n|---|---|---|\n")
	for _, match := range regexp.MustCompile(`nodes=(\d+)\S*\s+\d+\s+(\d+) ns/op\s+(\d+) B/op`).FindAllStringSubmatch(string(out), -1) {
		nanoseconds, _ := strconv.ParseFloat(match[2], 64)
		bytes, _ := strconv.ParseFloat(match[3], 64)
		fmt.Fprintf(&table, "| %s Nodes | %.2f ms | %.0f KiB |\n", match[1], nanoseconds/1e6, bytes/1024)
	}
	return table.String(), nil
}
