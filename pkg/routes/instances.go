package routes

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

const (
	// All instances are read again every sweepPasses passes, or longestSweep. That
	// bounds how long a source/destination check stays on.
	sweepPasses  = 24
	longestSweep = 4 * time.Minute
	// lookupGap gathers the Nodes of a burst into shared requests.
	lookupGap = 50 * time.Millisecond
)

// instanceCache holds the instances that plans depend on. An instance is read
// when it is first needed, when its Node comes or goes, when a route's state
// contradicts it, before its route is taken away, and in each sweep.
type instanceCache struct {
	sweepEvery            time.Duration
	nextSweep, nextLookup time.Time

	known   map[string]plan.Instance
	wasNode map[string]bool
	reads   map[string]*instanceRead
	// subnetSeen is when each subnet first showed up. A snapshot from before then
	// may lack its table.
	subnetSeen map[string]time.Time
}

// instanceRead is the bookkeeping for one instance.
type instanceRead struct {
	zone            string
	wanted, reading bool
	// answered is when the last lookup ended, well or not.
	answered time.Time
	// trouble counts lookups that failed or gave nothing to route to, and doubt
	// those that a route's state prompted.
	trouble, doubt backoff
	// unknownSince is when EC2 began to answer that it does not exist.
	unknownSince time.Time
	// checkOff is when we turned its source/destination check off.
	checkOff time.Time
}

func newInstanceCache(period time.Duration) instanceCache {
	return instanceCache{
		sweepEvery: min(sweepPasses*period, longestSweep),
		known:      map[string]plan.Instance{}, wasNode: map[string]bool{}, reads: map[string]*instanceRead{},
		subnetSeen: map[string]time.Time{},
	}
}

func (c *instanceCache) read(id string) *instanceRead {
	if c.reads[id] == nil {
		c.reads[id] = &instanceRead{wanted: true}
	}
	return c.reads[id]
}

func (c *instanceCache) noteNodes(nodes []plan.Node, moved []string) {
	for _, node := range nodes {
		if node.Instance != "" && !c.wasNode[node.Instance] {
			c.wasNode[node.Instance] = true
			c.read(node.Instance).zone = node.Zone
		}
	}
	for _, id := range moved {
		if id != "" {
			c.read(id).wanted = true
		}
	}
}

func (c *instanceCache) allTried(ids []string) bool {
	return !slices.ContainsFunc(ids, func(id string) bool { return c.read(id).answered.IsZero() })
}

// waiting reports whether a lookup may yet bring an instance that is not usable
// now. If not, it returns the reason, where there is one.
func (c *instanceCache) waiting(id string, now time.Time) (bool, error) {
	r := c.read(id)
	return r.answered.IsZero() || r.trouble.failures > 0 && !r.trouble.persists(now), r.trouble.err
}

// vouchesFor reports whether the target of a route that is about to be taken
// away has just been read, and has it read if not.
func (c *instanceCache) vouchesFor(id string, now time.Time) bool {
	r := c.reads[id]
	if r == nil || now.Sub(r.answered) <= freshness {
		return true // An interface with no instance behind it has nothing to read.
	}
	r.wanted = r.wanted || !r.reading
	return false
}

func (c *instanceCache) noteCheckOff(id string, now time.Time) {
	if instance, ok := c.known[id]; ok {
		instance.SourceDestCheck = false
		c.known[id] = instance
		c.read(id).checkOff = now
	}
}

func (c *Controller) startLookups(ctx context.Context, clock *stepClock, result *plan.Result) {
	batch := c.instances.due(clock, result)
	if len(batch) == 0 {
		return
	}
	began := clock.now
	c.calls.Go(func() {
		c.ec2.Instances(ctx, batch, func(lookup vpc.Lookup) {
			c.record(func(now time.Time) {
				for _, instance := range lookup.Instances {
					c.instances.accept(instance, began, now)
					c.tables.covers(c.instances.subnetSeen[instance.Subnet])
				}
				if first := c.instances.fail(lookup, began, now); first && ctx.Err() == nil {
					klog.FromContext(ctx).Error(lookup.Err, "Cannot read instances; their routes stay as they are", "instances", len(lookup.Failed))
				}
			})
		})
	})
}

// due returns the instances to read now, with their zones, and marks them as being read.
func (c *instanceCache) due(clock *stepClock, result *plan.Result) map[string]string {
	if clock.reached(c.nextSweep) {
		c.nextSweep = clock.now.Add(c.sweepEvery)
		c.sweep(result.Instances)
	}
	for _, id := range result.Instances {
		if r := c.read(id); r.trouble.failures > 0 && !r.reading && clock.reached(r.trouble.retry) {
			r.wanted = true
		}
	}
	for _, id := range result.Doubted {
		if r := c.read(id); r.trouble.failures == 0 && !r.reading && !r.wanted && clock.reached(r.doubt.retry) {
			r.wanted = true
			r.doubt.fail(nil, clock.now, clock.now, lagBound/2, c.sweepEvery)
		}
	}

	batch := map[string]string{}
	for id, r := range c.reads {
		if _, doubted := slices.BinarySearch(result.Doubted, id); !doubted {
			r.doubt = backoff{}
		}
		if r.wanted && !r.reading && clock.reached(c.nextLookup) {
			r.wanted, r.reading = false, true
			batch[id] = r.zone
		}
	}
	if len(batch) > 0 {
		c.nextLookup = clock.now.Add(lookupGap)
	}
	return batch
}

// sweep forgets the instances that no plan needs, and has the others read. A
// former Node is remembered for as long as its instance exists.
func (c *instanceCache) sweep(needed []string) {
	for id, r := range c.reads {
		_, isNeeded := slices.BinarySearch(needed, id)
		state := c.known[id].State
		if isNeeded || r.reading || c.wasNode[id] && state != plan.Terminated && state != plan.NotFound {
			r.wanted = r.wanted || !r.reading
			continue
		}
		delete(c.reads, id)
		delete(c.known, id)
		delete(c.wasNode, id)
	}
}

func (c *instanceCache) accept(instance plan.Instance, began, now time.Time) {
	id := instance.ID
	r := c.read(id)
	r.reading, r.answered = false, now
	if instance.Zone != "" {
		r.zone = instance.Zone
	}
	if _, seen := c.subnetSeen[instance.Subnet]; !seen && instance.Subnet != "" {
		c.subnetSeen[instance.Subnet] = began
	}
	if old, ok := c.known[id]; ok && instance.Primary == "" {
		// An instance that is gone shows no interfaces, but routes still name them.
		old.State, old.Outdated = instance.State, false
		instance = old
	}
	if began.Before(r.checkOff.Add(lagBound)) {
		instance.SourceDestCheck = false
	}

	switch {
	case instance.State == plan.NotFound:
		if r.unknownSince.IsZero() {
			r.unknownSince = now
		}
		instance.Outdated = began.Before(r.unknownSince.Add(lagBound))
		r.trouble.fail(nil, began, now, firstRetry, longestSweep)
	case instance.Primary == "" && instance.State != plan.Terminated:
		r.trouble.fail(nil, began, now, firstRetry, longestSweep)
	default:
		r.trouble, r.unknownSince = backoff{}, time.Time{}
	}
	c.known[id] = instance
}

// fail records a failed lookup, and reports whether it is news for any instance.
func (c *instanceCache) fail(lookup vpc.Lookup, began, now time.Time) (first bool) {
	for _, id := range lookup.Failed {
		r := c.read(id)
		r.reading, r.answered = false, now
		first = first || r.trouble.err == nil
		r.trouble.fail(fmt.Errorf("reading instance %s: %w", id, lookup.Err), began, now, firstRetry, longestRetry)
		if instance, ok := c.known[id]; ok {
			instance.Outdated = true
			c.known[id] = instance
		}
	}
	return first
}
