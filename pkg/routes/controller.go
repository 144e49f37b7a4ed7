// Package routes keeps every Node's pod CIDRs routed in all of a cluster's VPC
// route tables, and implements cloudprovider.Routes on top of that.
//
// One loop does the work. Whenever a Node changes, a read or write returns or a
// timer runs out, it plans afresh from the latest snapshot and Node cache, and
// starts the writes that may start. Nothing is queued, so no write outlives the
// reason for it. The cloudprovider.Routes methods only report on that loop.
package routes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

const (
	defaultPeriod = 10 * time.Second
	// lagBound is how far EC2's reads are assumed to trail its writes. It is a
	// property of EC2, so it does not follow the period.
	lagBound = 10 * time.Second
	// freshness is the age beyond which a read is repeated before a route is
	// deleted or replaced on its word.
	freshness = 2 * time.Second
	// patience is how long something must keep failing before it is reported.
	patience = 3 * time.Second
)

// Options configures a Controller.
type Options struct {
	EC2   vpc.API
	Nodes coreinformers.NodeInformer
	// Recorder receives the events. It may be nil.
	Recorder record.EventRecorder
	Cluster  plan.Cluster
	// Policy is normally plan.DefaultPolicy with the operator's choices.
	Policy plan.Policy
	// Period is the time between reads of the route tables; 10 s if zero.
	Period time.Duration
	// DryRun logs each change instead of making it.
	DryRun bool
}

// Controller keeps the routes. Only one may run for a cluster at a time.
type Controller struct {
	opts Options
	ec2  *vpc.Client
	wake chan struct{}
	// calls are the goroutines that have a request to EC2 in flight.
	calls sync.WaitGroup

	// mu guards all that follows. It is never held across a request.
	mu        sync.Mutex
	nodes     *nodeWatch
	tables    snapshots
	instances instanceCache
	writes    writer
	signals   reporter
	unclaimed map[plan.Orphan]time.Time
	// plan is nil until the first reads have returned.
	plan    *plan.Result
	waiters map[*waiter]bool
}

// New returns a Controller. Call it before the informers are started.
func New(opts Options) (*Controller, error) {
	switch {
	case opts.EC2 == nil || opts.Nodes == nil:
		return nil, errors.New("an EC2 client and a Node informer are required")
	case opts.Cluster.VPC == "" || opts.Cluster.ID == "" || len(opts.Cluster.CIDRs) == 0:
		return nil, errors.New("the cluster's VPC, ID and CIDR are required")
	}
	opts.Period = cmp.Or(opts.Period, defaultPeriod)
	registerMetrics()

	c := &Controller{
		opts:      opts,
		ec2:       &vpc.Client{API: opts.EC2, VPC: opts.Cluster.VPC, Observe: observeRequest},
		wake:      make(chan struct{}, 1),
		tables:    newSnapshots(opts.Period),
		instances: newInstanceCache(opts.Period),
		writes:    newWriter(),
		waiters:   map[*waiter]bool{},
	}
	var err error
	if c.nodes, err = watchNodes(opts.Nodes, c.poke); err != nil {
		return nil, fmt.Errorf("watching Nodes: %w", err)
	}
	c.signals = newReporter(opts, c.nodes.uid)
	return c, nil
}

// Run keeps the routes until ctx ends. It does nothing before the Node cache has synced.
func (c *Controller) Run(ctx context.Context) {
	defer c.calls.Wait()
	klog.FromContext(ctx).Info("Keeping pod routes", "cluster", c.opts.Cluster.ID, "vpc", c.opts.Cluster.VPC,
		"clusterCIDRs", c.opts.Cluster.CIDRs, "dryRun", c.opts.DryRun)
	if !cache.WaitForCacheSync(ctx.Done(), c.opts.Nodes.Informer().HasSynced) {
		return
	}

	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		timer.Reset(time.Until(c.step(ctx)))
		select {
		case <-ctx.Done():
		case <-c.wake:
		case <-timer.C:
		}
	}
}

// poke asks for a step. Pokes that arrive during a step become one.
func (c *Controller) poke() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// step plans, starts whatever requests are due, and returns when to step again.
func (c *Controller) step(ctx context.Context) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	clock := &stepClock{now: now, next: now.Add(c.opts.Period)}

	nodes, moved := c.nodes.list()
	c.instances.noteNodes(nodes, moved)
	result := plan.Compute(plan.Input{
		Cluster: c.opts.Cluster, Policy: c.opts.Policy, Tables: c.tables.view(), Instances: c.instances.known, Nodes: nodes,
		Memory: plan.Memory{Now: now, FormerNodes: c.instances.wasNode, UnclaimedSince: c.unclaimed, Full: c.writes.faults.fullQuotas()},
	})

	if !c.tables.began.IsZero() {
		c.timeOrphans(clock, result.Orphans)
		if !c.opts.DryRun {
			c.startWrites(ctx, clock, result)
		}
		if c.plan != nil || c.instances.allTried(result.Instances) {
			c.signals.report(ctx, now, c.plan, result, c.findings(result, now))
			c.plan = result
		}
	}
	c.answerWaiters(clock)
	c.startLookups(ctx, clock, result)
	c.startSnapshot(ctx, clock)
	return clock.next
}

// findings returns the plan's findings and those of failed writes. A subnet is
// not called uncovered by a snapshot that is older than its first Node.
func (c *Controller) findings(result *plan.Result, now time.Time) []plan.Finding {
	return slices.DeleteFunc(slices.Concat(result.Findings, c.writes.faults.findings(result, now)), func(f plan.Finding) bool {
		return f.Reason == plan.SubnetNotCovered && !c.tables.covers(c.instances.subnetSeen[f.Subject])
	})
}

// timeOrphans starts the RemovalDelay of new orphans, and forgets those that are
// gone or claimed again. The delay starts over with each leader.
func (c *Controller) timeOrphans(clock *stepClock, orphans []plan.Orphan) {
	since := make(map[plan.Orphan]time.Time, len(orphans))
	for _, orphan := range orphans {
		since[orphan] = cmp.Or(c.unclaimed[orphan], clock.now)
		clock.reached(since[orphan].Add(c.opts.Policy.RemovalDelay))
	}
	c.unclaimed = since
}

// record runs update under the lock, and has the loop act on it.
func (c *Controller) record(update func(now time.Time)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	update(time.Now())
	c.poke()
}
