package history

import (
	"maps"
	"net/netip"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

const (
	removalDelay = 45 * time.Second
	// leaseDuration is how long the lease is valid after each renewal.
	leaseDuration = 10 * time.Second
	// forEver outlasts any history.
	forEver = 24 * time.Hour
)

// config is the operator's choices.
type config struct {
	period    time.Duration
	holdNodes bool
	source    source
	// wide is a cluster CIDR that contains the VPC's.
	wide bool
}

func (c config) settings() loop.Settings {
	cluster := plan.Cluster{ID: ec2sim.ClusterID, VPC: ec2sim.VPCID, CIDRs: prefixes(ec2sim.ClusterCIDR, "fd00:96::/32")}
	if c.wide {
		cluster.CIDRs[0] = netip.MustParsePrefix("0.0.0.0/1")
	}
	policy := plan.DefaultPolicy()
	policy.RemovalDelay = removalDelay
	return loop.Settings{Cluster: cluster, Policy: policy, Period: c.period, HoldNodes: c.holdNodes}
}

// controller plays one process: the driver around a loop.
type controller struct {
	config
	h    *history
	core *loop.Loop
	// inputs wait for the next step, which is planned for wake.
	inputs      []loop.Input
	wake        time.Time
	stepsAtOnce int

	dead        bool
	pausedUntil time.Time
	// leaseEnds is zero for as long as the lease is being renewed.
	leaseEnds time.Time
	// The two watches deliver in order, and nothing before nodesArrive and rangesArrive.
	nodesArrive, rangesArrive, watchesLateUntil time.Time

	// The rest is what the API server and EC2 have told this process, for the oracle.
	cache  map[string]loop.NodeSeen
	ranges loop.Ranges
	// These three are when the latest read of its kind that has succeeded was sent.
	tablesRead, nodesListed time.Time
	podsListed              map[string]time.Time
	// described holds the instances that EC2 showed when it was last asked for them.
	described map[string]bool
	// tableFull holds when each table last refused a route for lack of quota.
	tableFull map[string]time.Time
}

// restart kills the leader, whose requests in flight still arrive, and starts another.
func (h *history) restart() {
	if h.leader != nil {
		h.leader.dead = true
	}
	h.elect()
}

func (h *history) elect() {
	h.say("a leader starts with %+v", h.config)
	settings, log := h.config.settings(), logr.Discard()
	if h.misconfigure != nil {
		h.misconfigure(&settings.Policy)
	}
	if h.logging {
		log = funcr.New(func(_, line string) { h.say("  %s", line) }, funcr.Options{})
	}
	c := &controller{
		config: h.config, h: h, core: loop.New(settings, log),
		cache: map[string]loop.NodeSeen{}, described: map[string]bool{}, tableFull: map[string]time.Time{}, podsListed: map[string]time.Time{},
	}
	h.leader = c
	for _, m := range h.machines {
		if registered(m) {
			c.tell(*m.node)
		}
	}
	if c.source != fromSpec {
		c.tell(unknownRanges(false))
		c.rangesArrive = h.now.Add(oneOf(h, 0, 0, 2*time.Second))
	}
	c.deliver(&c.rangesArrive, h.api.ranges(c.source))
}

func (c *controller) watchHasStopped() bool { return c.nodesArrive.After(c.h.now.Add(forEver / 2)) }

// deliver sends an event through one of the watches.
func (c *controller) deliver(notBefore *time.Time, input loop.Input) {
	delay := max(c.h.upTo(30*time.Millisecond), notBefore.Sub(c.h.now))
	*notBefore = c.h.now.Add(delay)
	if delay < forEver/2 {
		c.watchesLateUntil = backoff.Later(c.watchesLateUntil, *notBefore)
		c.h.after(delay, func() { c.tell(input) })
	}
}

// tell hands the loop an input, alone or together with those that follow at once.
func (c *controller) tell(input loop.Input) {
	c.inputs = append(c.inputs, input)
	c.stepBy(c.h.now.Add(oneOf(c.h, 0, 0, 5*time.Millisecond)))
}

func (c *controller) stepBy(at time.Time) {
	at = backoff.Later(at, c.pausedUntil)
	if c.dead || !c.wake.IsZero() && !c.wake.After(at) {
		return
	}
	c.wake = at
	c.h.after(at.Sub(c.h.now), func() {
		if c.wake.Equal(at) {
			c.wake = time.Time{}
			c.step()
		}
	})
}

func (c *controller) step() {
	h := c.h
	if c.dead || h.now.Before(c.pausedUntil) {
		c.stepBy(h.now)
		return
	}
	lease := loop.Lease{ValidUntil: c.leaseEnds}
	if c.leaseEnds.IsZero() {
		lease.ValidUntil = h.now.Add(leaseDuration)
	}
	c.inputs = append(c.inputs, lease)
	for i, input := range c.inputs {
		if c.record(input); h.mislead != nil {
			c.inputs[i] = h.mislead(input)
		}
	}
	out := c.core.Step(h.now, c.inputs...)
	c.inputs = c.inputs[:0]
	c.startWrites(out)
	c.startReads(out)

	if c.stepsAtOnce++; out.Wake.After(h.now) {
		c.stepsAtOnce = 0
	}
	switch {
	case out.StepDown != nil:
		h.say("a leader steps down: %v", out.StepDown)
		if c.dead = true; c == h.leader && c.leaseEnds.IsZero() {
			h.elect()
		}
	case c.stepsAtOnce > 5:
		h.violated("the loop keeps asking to be woken at once")
	default:
		c.stepBy(out.Wake)
	}
}

// record notes what the process has been told.
func (c *controller) record(input loop.Input) {
	switch in := input.(type) {
	case loop.NodeSeen:
		c.cache[in.Node.Name] = in
	case loop.NodeGone:
		delete(c.cache, in.Name)
	case loop.Ranges:
		c.ranges = in
	case loop.InstancesRead:
		for _, instance := range in.Instances {
			c.described[instance.ID] = instance.State != plan.NotFound
		}
	case loop.Written:
		if in.Err != nil && vpc.Classify(in.Err) == vpc.TableFull {
			c.tableFull[in.Change.Table] = c.h.now
		}
	}
}

// watchedNode is a Node as a process's watches have shown it, with the pod CIDRs of its source.
type watchedNode struct {
	loop.NodeSeen
	*machine
}

// watched returns the Nodes that the watches have shown with a providerID.
func (c *controller) watched() (watched []watchedNode) {
	for _, m := range c.h.machines {
		if seen := c.cache[m.name]; seen.Node.Instance == m.instance {
			c.ranges.Apply(&seen.Node)
			watched = append(watched, watchedNode{seen, m})
		}
	}
	return watched
}

func (c *controller) startWrites(out loop.Output) {
	h := c.h
	for _, write := range out.Writes {
		h.say("  > %s %s %s %s: %s", write.Action, write.Change.Table, write.Change.Destination, write.Change.Interface, write.Change.Reason)
		sent := sentWrite{write.Action, write.Change.Table, write.Change.Destination, write.Change.Interface, c, c.watched(), c.tablesRead, c.nodesListed, maps.Clone(c.podsListed)}
		h.checkWrite(sent)
		h.ec2.write(write, func(carryOut func()) { h.checkEffect(sent, carryOut) }, func(err error) { c.tell(loop.Written{Write: write, Err: err}) })
	}
	for _, patch := range out.Patches {
		h.say("  > patch %s %s %+v", patch.Name, patch.UID, patch.Patch)
		h.checkPatch(c, patch)
		h.after(h.upTo(50*time.Millisecond), func() {
			err := h.api.patch(patch)
			h.after(h.upTo(50*time.Millisecond), func() { c.tell(loop.NodePatched{Request: patch, Err: err}) })
		})
	}
}

func (c *controller) startReads(out loop.Output) {
	h, sent := c.h, c.h.now
	answer := func(took time.Duration, input loop.Input, err error, succeeded func()) {
		h.after(took, func() {
			if c.tell(input); err == nil {
				succeeded()
			}
		})
	}
	if out.ReadTables {
		took, err := h.ec2.read(vpc.DescribeRouteTables)
		h.say("  > read the tables: %s, %v", took, err)
		answer(took, loop.TablesRead{Tables: h.ec2.managedTables(), Err: err}, err, func() { c.tablesRead = sent })
	}
	if len(out.ReadInstances) > 0 {
		h.say("  > read %v", out.ReadInstances)
		h.ec2.lookUp(out.ReadInstances, func(lookup vpc.Lookup) { c.tell(loop.InstancesRead{Lookup: lookup}) })
	}
	if out.ListNodes {
		list := h.api.listNodes()
		h.say("  > list the Nodes: %v", list.Err)
		answer(h.readTime(h.api.slowLists), list, list.Err, func() { c.nodesListed = sent })
	}
	for _, name := range out.ListPods {
		list := h.api.listPods(name)
		h.say("  > list the pods: %+v", list)
		answer(h.readTime(h.api.slowLists), list, list.Err, func() { c.podsListed[name] = sent })
	}
}

// readTime draws how long an answer takes, given the most that slowness adds.
func (h *history) readTime(slowness time.Duration) time.Duration {
	return 20*time.Millisecond + h.upTo(80*time.Millisecond) + slowness - h.upTo(slowness/3)
}

func (h *history) slowestRead() time.Duration {
	return 100*time.Millisecond + max(h.ec2.slowReads, h.api.slowLists)
}
