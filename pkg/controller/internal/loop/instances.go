package loop

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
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

// Reading is how the reads of one instance stand.
type Reading struct {
	// Last is the latest read that has ended, well or not.
	Last Timing
	// NodeChanged is set from a change of the instance's Node until a request that was sent after it has been answered.
	NodeChanged bool
	// Failure counts the reads that have failed. It has no Err if they succeed, but give nothing to route to.
	Failure backoff.Backoff
}

type entry struct {
	Reading
	zone string
	// sent is the latest request, and wanted is set until the next one.
	sent             time.Time
	inFlight, wanted bool
	// rechecks counts the reads that plans have prompted.
	rechecks backoff.Backoff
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
	e.wanted, e.NodeChanged = true, true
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
		if e.inFlight || e.wanted || !recheck && !e.Failure.Failing() {
			continue
		}
		due := e.rechecks.Retry
		if e.Failure.Failing() {
			due = e.Failure.Retry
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
		case isNeeded || e.NodeChanged:
			// One that EC2 does not know costs a request of its own, and is retried with backoff anyway.
			e.wanted = e.wanted || c.known[id].State != plan.NotFound
		default:
			delete(c.entries, id)
			delete(c.known, id)
		}
	}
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
	e.inFlight, e.Last = false, Timing{Sent: e.sent, Answered: now}
	e.NodeChanged = e.NodeChanged && e.wanted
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
	maps.DeleteFunc(e.checkOff, func(_ string, at time.Time) bool { return !e.sent.Before(at.Add(vpc.ReadLag)) })
	for eni := range e.checkOff {
		instance = withCheckOff(instance, eni)
	}

	switch {
	case instance.State == plan.NotFound:
		if e.unknownSince.IsZero() {
			e.unknownSince = now
		}
		// A new instance is unknown to reads for a while, too.
		instance.Outdated = e.sent.Before(e.unknownSince.Add(vpc.ReadLag))
		e.Failure.Fail(nil, e.sent, now, unusableRetry)
	case instance.Primary().ID == "" && instance.State != plan.Terminated:
		e.Failure.Fail(nil, e.sent, now, unusableRetry)
	default:
		e.Failure, e.unknownSince = backoff.Backoff{}, time.Time{}
	}
	c.known[instance.ID] = instance
}

// Fail records a failed read.
func (c *Instances) Fail(id string, err error, now time.Time) {
	e := c.finish(id, now)
	if e.Failure.Err == nil {
		e.Failure = backoff.Backoff{}
	}
	e.Failure.Fail(fmt.Errorf("reading instance %s: %w", id, err), e.sent, now, backoff.Usual)
	if instance, ok := c.known[id]; ok {
		instance.Outdated = true
		c.known[id] = instance
	}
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

// Status returns how the reads of an instance stand.
func (c *Instances) Status(id string) Reading {
	if e := c.entries[id]; e != nil {
		return e.Reading
	}
	return Reading{}
}
