package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// arrival is what happened to some Nodes that joined, each list in the order of the Nodes.
type arrival struct {
	created, routed, ready []time.Time
	// marked is when a Node was marked NetworkUnavailable, or zero if it never was.
	marked []time.Time
}

// join starts the contender, waits for a while after its first sync, and has Nodes join a gap apart.
// Each zone has a routed Node already. Without any, upstream with its watch gate would make no first sync.
func join(ctx context.Context, t *trial, nodes int, wait, gap time.Duration) (a arrival, err error) {
	const zones = 3
	all := t.launch(zones + nodes)
	running, machines := all[:zones], all[zones:]
	t.putRoutes(running)
	if _, err := t.register(ctx, running, 0); err != nil {
		return a, err
	}
	watch, err := harness.WatchNetwork(ctx, t.Kube)
	if err != nil {
		return a, err
	}
	if err := t.start(ctx, ""); err != nil {
		return a, err
	}
	sleep(ctx, wait)
	if a.created, err = t.register(ctx, machines, gap); err != nil {
		return a, err
	}
	// The next two seconds are when waiting Nodes are marked.
	time.AfterFunc(2*time.Second, t.shareMachine)
	if a.routed, err = t.routedAt(ctx, machines); err != nil {
		return a, err
	}
	a.marked, a.ready, err = awaitReady(ctx, watch, machines)
	return a, err
}

// between returns the time from one event to the other for each Node, sorted.
func between(from, to []time.Time) []time.Duration {
	var took []time.Duration
	for i := range from {
		took = append(took, to[i].Sub(from[i]))
	}
	slices.Sort(took)
	return took
}

func median(sorted []time.Duration) float64 {
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]).Seconds() / 2
}

func medianAndWorst(sorted []time.Duration) string {
	return fmt.Sprintf("%.2f s, %.2f s", median(sorted), slices.Max(sorted).Seconds())
}

// joinOneByOne spaces Nodes so that they fall evenly over the 10 s period.
func joinOneByOne(ctx context.Context, t *trial) ([]string, error) {
	const nodes, gap = 20, 500 * time.Millisecond
	a, err := join(ctx, t, nodes, gap/2, gap)
	if err != nil {
		return nil, err
	}
	return []string{medianAndWorst(between(a.created, a.routed)), medianAndWorst(between(a.created, a.ready))}, nil
}

const burstSize = 100

// burst creates the Nodes just before a sync, which is the best case for a controller that
// polls. It also returns when each was routed, counted from the start and sorted.
func burst(ctx context.Context, t *trial) (arrival, []time.Duration, error) {
	a, err := join(ctx, t, burstSize, 9*time.Second, 0)
	if err != nil {
		return a, nil, err
	}
	return a, between(slices.Repeat(a.created[:1], burstSize), a.routed), nil
}

func joinUnthrottled(ctx context.Context, t *trial) ([]string, error) {
	t.Sim.Configure(func(s *ec2sim.Settings) { s.Throttle = false })
	_, routed, err := burst(ctx, t)
	if err != nil {
		return nil, err
	}
	return []string{fmt.Sprintf("%.1f s", slices.Max(routed).Seconds())}, nil
}

func joinThrottled(ctx context.Context, t *trial) ([]string, error) {
	const bucket, refill = 50, 5
	a, routed, err := burst(ctx, t)
	throttled := fmt.Sprint(len(t.Sim.Calls(func(c ec2sim.Call) bool { return c.Code == "RequestLimitExceeded" })))
	// With its watch gate, upstream tries a failed route again only when a Node changes.
	if gaveUp, ok := errors.AsType[gaveUpError](err); ok {
		return []string{gaveUp.Error(), throttled, "n/a", "n/a", "n/a"}, nil
	} else if err != nil {
		return nil, err
	}
	// A Node takes pods that cannot be reached until it is either marked or routed.
	safe := slices.Clone(a.routed)
	for i, marked := range a.marked {
		if !marked.IsZero() && marked.Before(safe[i]) {
			safe[i] = marked
		}
	}
	total, floor := slices.Max(routed).Seconds(), float64(burstSize*len(t.tables)-bucket)/refill
	return []string{
		fmt.Sprintf("%.1f s (%.2fx the floor of %.0f s)", total, total/floor, floor),
		throttled,
		fmt.Sprintf("%.0f%% of the time", 100*routed[burstSize/2-1].Seconds()/total),
		fmt.Sprintf("%.1f s", slices.Max(between(a.created, safe)).Seconds()),
		fmt.Sprintf("%.2f s", median(between(a.routed, a.ready))),
	}, nil
}

// awaitReady waits until all of the machines are ready, and returns when each was first marked NetworkUnavailable, and first ready.
func awaitReady(ctx context.Context, watch *harness.NetworkWatch, machines []harness.Machine) (marked, ready []time.Time, err error) {
	marked, ready = make([]time.Time, len(machines)), make([]time.Time, len(machines))
	err = harness.Poll(ctx, 200*time.Millisecond, 2*time.Minute, func() error {
		for i, m := range machines {
			var readyErr, markedErr error
			ready[i], readyErr = watch.First(m.Name, harness.Routed)
			marked[i], markedErr = watch.First(m.Name, harness.Unavailable)
			if err := errors.Join(readyErr, markedErr); err != nil {
				return err
			}
			if ready[i].IsZero() {
				return fmt.Errorf("%s is not ready", m.Name)
			}
		}
		return nil
	})
	return marked, ready, err
}
