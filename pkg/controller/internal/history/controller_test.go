package history

import (
	"net/netip"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

const (
	removalDelay  = 45 * time.Second
	renewDeadline = 10 * time.Second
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
	// fork leaves the conditions to the stock controller, and has neither the lease nor a live list of the Nodes.
	fork bool
}

func (c config) ofLoop() loop.Config {
	cluster := plan.Cluster{ID: ec2sim.ClusterID, VPC: ec2sim.VPCID, CIDRs: prefixes(ec2sim.ClusterCIDR, "fd00:96::/32")}
	if c.wide {
		cluster.CIDRs[0] = netip.MustParsePrefix("0.0.0.0/1")
	}
	policy := plan.DefaultPolicy()
	policy.RemovalDelay = removalDelay
	return loop.Config{
		Cluster: cluster, Policy: policy, Period: c.period,
		PatchNodes: !c.fork, HoldNodes: c.holdNodes && !c.fork, NeedsLease: !c.fork, CanListNodes: !c.fork,
	}
}

// controller plays one process: the driver around a loop.
type controller struct {
	config
	h    *history
	core *loop.Loop
	// inputs wait for the next step, which is planned for wake.
	inputs []loop.Input
	wake   time.Time

	dead        bool
	pausedUntil time.Time
	// leaseEnds is zero for as long as the lease is being renewed.
	leaseEnds time.Time
	// The watches deliver in order, and nothing before these times.
	nodesArrive, rangesArrive time.Time

	knowledge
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
	settings := h.config.ofLoop()
	if h.misconfigure != nil {
		h.misconfigure(&settings)
	}
	c := &controller{config: h.config, h: h, core: loop.New(settings), knowledge: newKnowledge(h.now)}
	h.leader = c
	if c.source != fromSpec {
		c.tell(unknownRanges())
		c.rangesArrive = h.now.Add(oneOf(h, 0, 0, 2*time.Second))
		c.deliver(&c.rangesArrive, h.api.ranges())
	}
	for _, m := range h.machines {
		if m.node != nil {
			c.tell(loop.NodeSeen{Object: *m.node})
		}
	}
	c.tell(loop.NodesSynced{})
	// The oracle takes the Nodes of the first step for those that the leader found, so no later event may join them.
	c.stepBy(h.now)
}

// watchers returns the controllers that hear from the API server.
func (h *history) watchers() []*controller {
	return slices.DeleteFunc([]*controller{h.leader, h.sleeper}, func(c *controller) bool { return c == nil })
}

// deaf reports whether a watch has stopped for good.
func (c *controller) deaf() bool {
	soon := c.h.now.Add(forEver / 2)
	return c.nodesArrive.After(soon) || c.source != fromSpec && c.rangesArrive.After(soon)
}

func (c *controller) deliver(notBefore *time.Time, input loop.Input) {
	delay := max(c.h.upTo(30*time.Millisecond), notBefore.Sub(c.h.now))
	*notBefore = c.h.now.Add(delay)
	if delay > time.Second && delay < forEver/2 {
		c.behindUntil = latest(c.behindUntil, *notBefore)
	}
	c.h.after(delay, func() { c.tell(input) })
}

// tell hands the loop an input, alone or together with those that follow at once.
func (c *controller) tell(input loop.Input) {
	c.inputs = append(c.inputs, input)
	c.stepBy(c.h.now.Add(oneOf(c.h, 0, 0, 5*time.Millisecond)))
}

func (c *controller) stepBy(at time.Time) {
	if at.Before(c.pausedUntil) {
		at = c.pausedUntil
	}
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
	inputs := c.inputs
	c.inputs = nil
	c.remember(inputs)
	lease := c.leaseEnds
	if lease.IsZero() {
		lease = h.now.Add(renewDeadline)
	}
	out := c.core.Step(h.now, append(inputs, loop.LeaseRenewed{Until: lease})...)
	if h.tamper != nil {
		h.tamper(&out)
	}
	if !out.Wake.After(h.now) {
		h.violated("the loop asks to be woken at once, and so would spin")
	}
	if h.logging {
		for _, line := range out.Log {
			h.say("  %s %v %v", line.Message, line.Fields, line.Err)
		}
	}
	if out.Status != nil {
		h.judgeStatus(c, out.Status)
		c.noteWhoWaits(out.Status.Plan)
		c.status = out.Status
		if c.fork {
			h.api.playStockController(out.Status)
		}
	}
	c.startWrites(out)
	c.startReads(out)
	c.stepBy(out.Wake)
	if cause := out.StepDown; cause != nil {
		h.say("the leader steps down: %v", cause)
		h.judgeStepDown(c)
		if c.dead = true; c == h.leader {
			h.elect()
		}
	}
}

func (c *controller) startWrites(out loop.Output) {
	h := c.h
	for _, write := range out.Writes {
		h.say("  > %s %s %s %s, from %q", write.Action, write.Change.Table, write.Change.Destination, write.Change.Interface, write.Change.From)
		h.judgeWrite(c, write)
		c.inFlight = append(c.inFlight, write)
		h.ec2.write(c.sending(write), func(err error) { c.tell(loop.Written{Write: write, Err: err}) })
	}
	for _, patch := range out.Patches {
		h.say("  > patch %s %s %+v", patch.Name, patch.UID, patch.Patch)
		h.judgePatch(c, patch)
		h.after(h.upTo(50*time.Millisecond), func() {
			err := h.api.patch(patch)
			h.after(h.upTo(50*time.Millisecond), func() { c.tell(loop.NodePatched{Request: patch, Err: err}) })
		})
	}
}

func (c *controller) startReads(out loop.Output) {
	h := c.h
	sent := h.now
	if out.ReadTables {
		tables, took, err := h.ec2.readTables()
		h.say("  > read the tables: %s, %v", took, err)
		h.after(took, func() {
			c.tell(loop.TablesRead{Tables: tables, Err: err})
			c.tablesAsked = sent
		})
	}
	for _, id := range out.ReadTable {
		table, took, err := h.ec2.readTable(id)
		h.say("  > read %s: %s, %v", id, took, err)
		h.after(took, func() { c.tell(loop.TableRead{ID: id, Table: table, Err: err}) })
	}
	if len(out.ReadInstances) > 0 {
		h.say("  > read %v", out.ReadInstances)
		h.ec2.lookUp(out.ReadInstances, func(lookup vpc.Lookup) { c.tell(loop.InstancesRead{Lookup: lookup}) })
	}
	if out.ListNodes {
		answer := h.api.list(c.source)
		h.say("  > list the Nodes: %v", answer.Err)
		h.after(h.upTo(100*time.Millisecond+h.ec2.slowReads), func() { c.tell(answer) })
	}
}
