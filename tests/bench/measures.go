package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

func seconds(d time.Duration) string { return fmt.Sprintf("%.2f s", d.Seconds()) }

// joinOneByOne spaces Nodes so that they fall evenly over the 10 s period.
func joinOneByOne(ctx context.Context, t *trial) ([]string, error) {
	const nodes, gap = 20, 1500 * time.Millisecond
	machines := t.launch(nodes)
	if err := t.start(ctx); err != nil {
		return nil, err
	}
	sleep(ctx, gap/6)
	var created []time.Time
	for _, m := range machines {
		created = append(created, time.Now())
		if err := m.Register(ctx, t.Kube); err != nil {
			return nil, err
		}
		sleep(ctx, time.Until(created[0].Add(time.Duration(len(created))*gap)))
	}
	routed, err := t.routedAt(ctx, machines)
	var took []time.Duration
	for i := range routed {
		took = append(took, routed[i].Sub(created[i]))
	}
	slices.Sort(took)
	return []string{seconds((took[nodes/2-1] + took[nodes/2]) / 2), seconds(took[nodes-1])}, err
}

// joinInBurst creates the Nodes just before a pass, which is the best case for a controller that polls.
func joinInBurst(throttle bool) func(context.Context, *trial) ([]string, error) {
	return func(ctx context.Context, t *trial) ([]string, error) {
		const nodes, bucket, refill = 100, 50, 5
		t.Sim.Configure(func(s *ec2sim.Settings) { s.Throttle = throttle })
		machines := t.launch(nodes)
		if err := t.start(ctx); err != nil {
			return nil, err
		}
		sleep(ctx, 9*time.Second)
		start := time.Now()
		for _, m := range machines {
			if err := m.Register(ctx, t.Kube); err != nil {
				return nil, err
			}
		}
		routed, err := t.routedAt(ctx, machines)
		slices.SortFunc(routed, time.Time.Compare)
		total := routed[nodes-1].Sub(start)
		if !throttle {
			return []string{fmt.Sprintf("%.1f s", total.Seconds())}, err
		}
		floor := float64(nodes*len(t.tables)-bucket) / refill
		return []string{
			fmt.Sprintf("%.1f s (%.2fx the floor of %.0f s)", total.Seconds(), total.Seconds()/floor, floor),
			fmt.Sprint(len(t.Sim.Calls(func(c ec2sim.Call) bool { return c.Code == "RequestLimitExceeded" }))),
			fmt.Sprintf("%.0f%% of the time", 100*routed[nodes/2-1].Sub(start).Seconds()/total.Seconds()),
		}, err
	}
}

// idle watches for long enough to include the reading of all instances.
func idle(ctx context.Context, t *trial) ([]string, error) {
	const nodes, warmUp, window = 450, 45 * time.Second, 4 * time.Minute
	machines := t.launch(nodes)
	for _, m := range machines {
		t.Sim.Update(func(w *ec2sim.World) {
			w.Instance(m.Instance).Primary().SourceDestCheck = false
			for _, table := range t.tables {
				w.Table(table).Put(m.CIDRs[0], m.Interface)
			}
		})
		if err := m.Register(ctx, t.Kube); err != nil {
			return nil, err
		}
	}
	if err := t.start(ctx); err != nil {
		return nil, err
	}
	sleep(ctx, warmUp)

	start, highest := time.Now(), 0.0
	for time.Since(start) < window && ctx.Err() == nil {
		resident, err := t.residentMiB()
		if err != nil {
			return nil, err
		}
		highest = max(highest, resident)
		sleep(ctx, time.Second)
	}
	rate := float64(len(t.Sim.Calls(ec2sim.Since(start)))) / time.Since(start).Minutes()

	if err := t.nextRead(ctx); err != nil {
		return nil, err
	}
	lost := time.Now()
	t.Sim.Update(func(w *ec2sim.World) { w.Table(t.tables[0]).Remove(machines[0].CIDRs[0]) })
	routed, err := t.routedAt(ctx, machines[:1])
	return []string{fmt.Sprintf("%.1f", rate), fmt.Sprintf("%.0f MiB", highest), fmt.Sprintf("%.1f s", routed[0].Sub(lost).Seconds())}, err
}
