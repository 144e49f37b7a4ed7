package loop

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// unusableRetry is for an instance with nothing to route to, which is asked for as long as its Node exists.
var unusableRetry = backoff.Schedule{First: backoff.Usual.First, Longest: 4 * time.Minute}

// Instances holds the EC2 instances that plans depend on.
type Instances struct {
	// Known are those that have been read.
	Known    map[string]plan.Instance
	readings map[string]*Reading
}

// Reading is how the reads of one instance stand. Its Failure has no Err if they succeed, but give nothing to route to.
type Reading struct {
	Tracker
	// nodeChanged is when the instance's Node last came, went or changed.
	nodeChanged time.Time
	// checkOff holds, by interface, when we turned the source/destination check off.
	checkOff map[string]time.Time
}

// Unread reports whether no read of the instance has ended yet, well or not.
func (r *Reading) Unread() bool { return r.Last.Sent.IsZero() && r.Failure.Err == nil }

// Awaited reports whether the instance has yet to be read, for the first time or since its Node has changed. Nothing waits for a read that fails.
func (r *Reading) Awaited() bool {
	return r.Unread() || r.Last.Sent.Before(r.nodeChanged) && r.Failure.Err == nil
}

// Reading returns how the reads of an instance stand. It is read from then on, until a sweep finds that no plan needs it.
func (c *Instances) Reading(id string) *Reading {
	if c.readings[id] == nil {
		c.readings[id] = &Reading{checkOff: map[string]time.Time{}}
	}
	return c.readings[id]
}

// Sweep has the instances read that the plan needs, which are sorted, and forgets the others.
func (c *Instances) Sweep(needed []string, now time.Time) {
	for id, r := range c.readings {
		switch _, isNeeded := slices.BinarySearch(needed, id); {
		case !isNeeded && !r.InFlight && !r.Awaited():
			delete(c.readings, id)
			delete(c.Known, id)
		case !r.Failure.Failing(): // One that EC2 does not know costs a request of its own, and is retried with backoff anyway.
			r.Want(now)
		}
	}
}

// StartDue returns the instances to read now, and sets wake for the others.
func (c *Instances) StartDue(now time.Time, wake *backoff.Alarm) (ids []string) {
	for id, r := range c.readings {
		if r.Awaited() {
			r.Want(now)
		}
		if r.StartIfDue(now, wake) {
			ids = append(ids, id)
		}
	}
	return ids
}

// Accept records the answer for an instance.
func (c *Instances) Accept(instance plan.Instance, now time.Time) {
	r := c.Reading(instance.ID)
	if old, ok := c.Known[instance.ID]; ok && instance.Primary().ID == "" {
		// An instance that is gone shows no interfaces, but routes still name them.
		if old.State != plan.Terminated {
			old.State, old.Omitted = instance.State, instance.Omitted
		}
		instance = old
	}
	failure := r.Failure
	r.Succeed(now)
	if instance.State == plan.NotFound || instance.Primary().ID == "" && instance.State != plan.Terminated {
		if failure.Err == nil {
			r.Failure = failure
		}
		r.Fail(nil, now, unusableRetry)
	}
	// A new instance is unknown to reads for a while, too.
	instance.Outdated = instance.State == plan.NotFound && !r.mustShow(r.Failure.Since)

	maps.DeleteFunc(r.checkOff, func(_ string, at time.Time) bool { return r.mustShow(at) })
	c.store(instance)
}

// Fail records a failed read.
func (c *Instances) Fail(id string, err error, now time.Time) {
	r := c.Reading(id)
	if r.Failure.Err == nil {
		r.Failure = backoff.Backoff{}
	}
	r.Fail(fmt.Errorf("reading instance %s: %w", id, err), now, backoff.Usual)
	if instance, ok := c.Known[id]; ok {
		instance.Outdated = true
		c.Known[id] = instance
	}
}

// CheckTurnedOff records that an interface's source/destination check is off, whatever lagging reads say.
func (c *Instances) CheckTurnedOff(id, eni string, now time.Time) {
	if instance, ok := c.Known[id]; ok {
		c.Reading(id).checkOff[eni] = now
		c.store(instance)
	}
}

// store keeps an instance with our recent writes laid over it.
func (c *Instances) store(instance plan.Instance) {
	instance.Interfaces = slices.Clone(instance.Interfaces)
	for i, eni := range instance.Interfaces {
		instance.Interfaces[i].SourceDestCheck = eni.SourceDestCheck && c.Reading(instance.ID).checkOff[eni.ID].IsZero()
	}
	c.Known[instance.ID] = instance
}
