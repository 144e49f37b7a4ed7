package observed

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

var (
	// unusableRetry is for an instance with nothing to route to, which is asked for as long as its Node exists.
	unusableRetry = backoff.Schedule{First: backoff.Usual.First, Longest: 4 * time.Minute}
	// recheckRetry is for one that plan after plan wants read again.
	recheckRetry = backoff.Schedule{First: 2 * time.Second, Longest: backoff.Usual.Longest}
)

// Instances holds the EC2 instances that plans depend on. One is read when a plan first needs it, when Refresh asks
// for it, with backoff while it is unreadable, unusable or to be rechecked, and in each Sweep.
type Instances struct {
	known   map[string]plan.Instance
	entries map[string]*entry
}

type entry struct {
	zone string
	// read is the latest read that has ended, well or not, and sent is the latest request.
	read     Timing
	sent     time.Time
	inFlight bool
	// wanted is set until the next request is sent. changed is set from a change of the
	// instance's Node until a request that was sent after it has been answered.
	wanted, changed bool
	// failure counts the reads that failed or gave nothing to route to, and rechecks
	// those that a plan has prompted.
	failure, rechecks backoff.Backoff
	// unknownSince is when EC2 began to answer that the instance does not exist.
	unknownSince time.Time
	// checkOff holds, by interface, when we turned the source/destination check off.
	checkOff map[string]time.Time
}

// NewInstances returns Instances that holds none.
func NewInstances() *Instances {
	return &Instances{known: map[string]plan.Instance{}, entries: map[string]*entry{}}
}

// Known returns the instances that have been read. The caller must not change it.
func (c *Instances) Known() map[string]plan.Instance { return c.known }

func (c *Instances) entry(id string) *entry {
	if c.entries[id] == nil {
		c.entries[id] = &entry{wanted: true}
	}
	return c.entries[id]
}

// NodeChanged has an instance read because its Node has come, gone or changed. The zone may be empty.
func (c *Instances) NodeChanged(id, zone string) {
	e := c.entry(id)
	e.wanted, e.changed = true, true
	if e.zone == "" {
		e.zone = zone
	}
}

// Refresh has an instance read, unless it is being read already.
func (c *Instances) Refresh(id string) {
	e := c.entry(id)
	e.wanted = e.wanted || !e.inFlight
}

// Review takes in what a new plan needs and wants read again, both sorted. It returns when one of
// those is next due for a retry, or the zero time.
func (c *Instances) Review(needed, again []string, now time.Time) time.Time {
	var next backoff.Alarm
	for _, id := range needed {
		e := c.entry(id)
		_, recheck := slices.BinarySearch(again, id)
		if !recheck {
			e.rechecks = backoff.Backoff{}
		}
		if e.inFlight || e.wanted || !recheck && !e.failure.Failing() {
			continue
		}
		due := e.rechecks.Retry
		if e.failure.Failing() {
			due = e.failure.Retry
		}
		if next.Await(due, now) {
			e.wanted = true
			if recheck {
				e.rechecks.Fail(nil, now, now, recheckRetry)
			}
		}
	}
	return next.At
}

// Sweep has the instances read that the plan needs, which are sorted, and forgets the others.
func (c *Instances) Sweep(needed []string) {
	for id, e := range c.entries {
		switch _, isNeeded := slices.BinarySearch(needed, id); {
		case e.inFlight:
		case isNeeded || e.changed:
			// One that EC2 does not know costs a request of its own, and is retried with backoff anyway.
			e.wanted = e.wanted || c.known[id].State != plan.NotFound
		default:
			delete(c.entries, id)
			delete(c.known, id)
		}
	}
}

// Wanted reports whether Start would return any instance.
func (c *Instances) Wanted() bool {
	for _, e := range c.entries {
		if e.wanted && !e.inFlight {
			return true
		}
	}
	return false
}

// Start returns the instances to read, with their zones, and marks them as being read.
func (c *Instances) Start(now time.Time) map[string]string {
	zones := map[string]string{}
	for id, e := range c.entries {
		if e.wanted && !e.inFlight {
			e.wanted, e.inFlight, e.sent = false, true, now
			zones[id] = e.zone
		}
	}
	return zones
}

func (c *Instances) finish(id string, now time.Time) *entry {
	e := c.entry(id)
	e.inFlight, e.read = false, Timing{Sent: e.sent, Answered: now}
	e.changed = e.changed && e.wanted
	return e
}

// Accept records the answer for an instance.
func (c *Instances) Accept(instance plan.Instance, now time.Time) {
	e := c.finish(instance.ID, now)
	if instance.Zone != "" {
		e.zone = instance.Zone
	}
	if old, ok := c.known[instance.ID]; ok && instance.Primary().ID == "" {
		// An instance that is gone shows no interfaces, but routes still name them.
		if old.State != plan.Terminated {
			old.State, old.Omitted = instance.State, instance.Omitted
		}
		old.Outdated = false
		instance = old
	}
	maps.DeleteFunc(e.checkOff, func(_ string, at time.Time) bool { return !e.sent.Before(at.Add(lagBound)) })
	for eni := range e.checkOff {
		instance = withCheckOff(instance, eni)
	}

	switch {
	case instance.State == plan.NotFound:
		if e.unknownSince.IsZero() {
			e.unknownSince = now
		}
		// A new instance is unknown to reads for a while, too.
		instance.Outdated = e.sent.Before(e.unknownSince.Add(lagBound))
		e.failure.Fail(nil, e.sent, now, unusableRetry)
	case instance.Primary().ID == "" && instance.State != plan.Terminated:
		e.failure.Fail(nil, e.sent, now, unusableRetry)
	default:
		e.failure, e.unknownSince = backoff.Backoff{}, time.Time{}
	}
	c.known[instance.ID] = instance
}

// Fail records a failed read, and reports whether the one before it did not fail.
func (c *Instances) Fail(id string, err error, now time.Time) (first bool) {
	e := c.finish(id, now)
	first = e.failure.Err == nil
	if first {
		e.failure = backoff.Backoff{}
	}
	e.failure.Fail(fmt.Errorf("reading instance %s: %w", id, err), e.sent, now, backoff.Usual)
	if instance, ok := c.known[id]; ok {
		instance.Outdated = true
		c.known[id] = instance
	}
	return first
}

// CheckTurnedOff records that an interface's source/destination check is off, whatever lagging reads say.
func (c *Instances) CheckTurnedOff(id, eni string, now time.Time) {
	instance, ok := c.known[id]
	if !ok {
		return
	}
	e := c.entry(id)
	if e.checkOff == nil {
		e.checkOff = map[string]time.Time{}
	}
	e.checkOff[eni] = now
	c.known[id] = withCheckOff(instance, eni)
}

func withCheckOff(instance plan.Instance, eni string) plan.Instance {
	instance.Interfaces = slices.Clone(instance.Interfaces)
	for i, attached := range instance.Interfaces {
		instance.Interfaces[i].SourceDestCheck = attached.SourceDestCheck && attached.ID != eni
	}
	return instance
}

// InstanceStatus is how the reads of an instance stand.
type InstanceStatus struct {
	// Tracked is false for an ID that is no instance that a plan has needed.
	Tracked bool
	// Last is the latest read that has ended, well or not.
	Last Timing
	// NodeChanged is set if the instance's Node has changed since that read was sent.
	NodeChanged bool
	// Failure has no Err if the reads succeed, but give nothing to route to.
	Failure backoff.Backoff
}

// Status returns how the reads of an instance stand.
func (c *Instances) Status(id string) InstanceStatus {
	e := c.entries[id]
	if e == nil {
		return InstanceStatus{}
	}
	return InstanceStatus{Tracked: true, Last: e.read, NodeChanged: e.changed, Failure: e.failure}
}
