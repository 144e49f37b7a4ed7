package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// trial is one contender in a cluster of its own.
type trial struct {
	*harness.Cluster
	binary  string
	tables  []string
	process *harness.Process
}

func newTrial(ctx context.Context, c contender) (*trial, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	t := &trial{binary: c.binary, tables: []string{ec2sim.TableA, ec2sim.TableB, ec2sim.TableC, ec2sim.PublicTable}[:c.tables]}
	w := ec2sim.ThreeZones()
	for _, table := range w.Tables {
		if table.Tags = nil; slices.Contains(t.tables, table.ID) {
			table.Tags = ec2sim.ClusterTags(ec2sim.ClusterID)
		}
	}
	for i := range w.Subnets {
		if c.tables == 1 {
			w.Subnets[i].Table = t.tables[0]
		}
	}
	var err error
	if t.Cluster, err = harness.Start(w); err != nil {
		return nil, err
	}
	t.Sim.Configure(func(s *ec2sim.Settings) {
		s.ReadLatency, s.WriteLatency, s.Throttle, s.Deny = 50*time.Millisecond, 150*time.Millisecond, true, ec2sim.UpstreamPolicy
	})
	return t, nil
}

// start starts the binary with only the route controller, and waits for its first pass.
func (t *trial) start(ctx context.Context) (err error) {
	if t.process, err = t.Run(t.binary, t.Args("--controllers=route")); err != nil {
		return err
	}
	return t.nextRead(ctx)
}

// nextRead waits until the route tables have been read once more.
func (t *trial) nextRead(ctx context.Context) error {
	since := ec2sim.Since(time.Now())
	return harness.Poll(ctx, 20*time.Millisecond, time.Minute, func() error {
		if len(t.Sim.Calls(since, ec2sim.Action("DescribeRouteTables"), succeeded)) == 0 {
			return errors.New("the route tables have not been read")
		}
		return nil
	})
}

func succeeded(c ec2sim.Call) bool { return c.Code == "OK" }

func (t *trial) launch(n int) []harness.Machine {
	machines := make([]harness.Machine, n)
	for i := range machines {
		machines[i] = harness.LaunchNth(t.Sim, i)
	}
	return machines
}

// routedAt waits until the machines are routed in every table with their checks
// off, and returns when EC2 answered the last write for each.
func (t *trial) routedAt(ctx context.Context, machines []harness.Machine) ([]time.Time, error) {
	err := harness.Poll(ctx, 500*time.Millisecond, 5*time.Minute, func() (err error) {
		w := t.Sim.World()
		for _, m := range machines {
			err = errors.Join(err, m.RoutedIn(w, t.tables...))
		}
		return err
	})
	times := make([]time.Time, len(machines))
	for _, call := range t.Sim.Calls(ec2sim.Call.Write, succeeded) {
		i := slices.IndexFunc(machines, func(m harness.Machine) bool {
			return m.CIDRs[0] == call.Destination() || m.Instance == call.Params.Get("InstanceId")
		})
		if i >= 0 && call.Answered.After(times[i]) {
			times[i] = call.Answered
		}
	}
	return times, err
}

func (t *trial) residentMiB() (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", t.process.PID()))
	match := regexp.MustCompile(`VmRSS:\s+(\d+) kB`).FindSubmatch(status)
	if match == nil {
		return 0, errors.Join(errors.New("no resident memory in /proc"), err)
	}
	kib, err := strconv.ParseFloat(string(match[1]), 64)
	return kib / 1024, err
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
