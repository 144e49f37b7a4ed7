package history

import (
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/gate"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// knowledge is the oracle's record of what one controller has been told. A controller is
// judged by the truth only where it could have known it.
type knowledge struct {
	told   map[string]nodes.Object
	ranges loop.Ranges
	// view is told and ranges together.
	view view
	// behindUntil is when the last watch event that was held up arrives.
	behindUntil time.Time
	// unavailableSince is when each Node was first seen with another's NetworkUnavailable=True.
	unavailableSince map[types.UID]time.Time
	// knownReady has the Nodes that it has ever seen with PodRoutesReady=True, or for which the API server took that from it.
	knownReady map[types.UID]bool

	inFlight []gate.Write
	// tablesAsked and tablesRead are when the latest read of all tables that was answered, and that succeeded, was sent.
	tablesAsked, tablesRead time.Time
	// instanceRead is when each instance was last described, and served when EC2 last carried out any request.
	instanceRead map[string]time.Time
	served       time.Time
	// full has the tables that have refused a route for lack of room, and refused those that have refused any write.
	full    map[string]fullness
	refused map[string]time.Time
	// troubled is when a write last failed, or an instance could not be read.
	troubled time.Time
	status   *loop.Status

	*term
}

// term is what starts afresh with each spell as the leader.
type term struct {
	started time.Time
	// lastClaimed is when each machine was last known to claim each range.
	lastClaimed map[claim]time.Time
	// markedReady has the Nodes that were marked ready at the start, and is nil until then.
	markedReady map[types.UID]bool
	// hasPlanned is set with the first plan. misread then has the Nodes whose routes show that the source is wrong.
	hasPlanned bool
	misread    map[types.UID]bool
	// inService holds the Nodes that must never be held, and foundReady those that the loop has found ready.
	inService, foundReady map[types.UID]bool
}

type claim struct {
	*machine
	cidr netip.Prefix
}

// fullness is when a table first and last refused a route for lack of room.
type fullness struct{ first, last time.Time }

func newKnowledge(now time.Time) knowledge {
	return knowledge{
		told: map[string]nodes.Object{}, unavailableSince: map[types.UID]time.Time{}, instanceRead: map[string]time.Time{},
		knownReady: map[types.UID]bool{}, full: map[string]fullness{}, refused: map[string]time.Time{}, status: &loop.Status{}, term: newTerm(now),
	}
}

func newTerm(now time.Time) *term {
	return &term{started: now, lastClaimed: map[claim]time.Time{}, inService: map[types.UID]bool{}, foundReady: map[types.UID]bool{}}
}

// view is the Nodes as a controller has been told of them. It is replaced, and never changed.
type view []viewedNode

// viewedNode is a Node with the ranges of the controller's source.
type viewedNode struct {
	nodes.Object
	machine *machine
}

// of returns a machine's Node, or nil.
func (v view) of(m *machine) *viewedNode {
	if i := slices.IndexFunc(v, func(n viewedNode) bool { return n.machine == m }); i >= 0 {
		return &v[i]
	}
	return nil
}

func (v view) claims(m *machine, cidr netip.Prefix) bool {
	node := v.of(m)
	return node != nil && slices.Contains(node.PodCIDRs, cidr)
}

// othersClaim reports whether the Node of a machine other than m, and no liar, claims a range that matches.
func (v view) othersClaim(m *machine, match func(netip.Prefix) bool) bool {
	return slices.ContainsFunc(v, func(n viewedNode) bool {
		return n.machine != m && !n.machine.liar && slices.ContainsFunc(n.PodCIDRs, match)
	})
}

func (v view) contested(n *viewedNode) bool {
	return slices.ContainsFunc(n.PodCIDRs, func(cidr netip.Prefix) bool { return v.othersClaim(n.machine, cidr.Overlaps) })
}

// remember notes what the loop is about to be told.
func (c *controller) remember(inputs []loop.Input) {
	now, nodesChanged := c.h.now, c.markedReady == nil
	for _, input := range inputs {
		switch in := input.(type) {
		case loop.NodeSeen:
			c.told[in.Name], nodesChanged = in.Object, true
			c.knownReady[in.UID] = c.knownReady[in.UID] || in.Marks.Routes == nodes.Ready
			if in.Marks.Network != nodes.OthersTrue {
				delete(c.unavailableSince, in.UID)
			} else if c.unavailableSince[in.UID].IsZero() {
				c.unavailableSince[in.UID] = now
			}
		case loop.NodeGone:
			delete(c.told, in.Name)
			nodesChanged = true
		case loop.NodePatched:
			c.knownReady[in.UID] = c.knownReady[in.UID] || in.Err == nil && in.Routes == nodes.Ready
		case loop.Ranges:
			c.ranges, nodesChanged = in, true
		case loop.TablesRead:
			if in.Err == nil {
				c.tablesRead, c.served = c.tablesAsked, now
			}
		case loop.InstancesRead:
			for _, instance := range in.Instances {
				c.instanceRead[instance.ID], c.served = now, now
				if instance.State == plan.NotFound {
					delete(c.instanceRead, instance.ID) // A read that lags can lose a new instance again.
				}
			}
			if in.Err != nil || slices.ContainsFunc(in.Instances, func(i plan.Instance) bool { return i.State == plan.NotFound }) {
				c.troubled = now
			}
		case loop.Written:
			c.rememberAnswer(in)
		}
	}
	if nodesChanged {
		c.review()
	}
}

func (c *controller) rememberAnswer(in loop.Written) {
	c.inFlight = slices.DeleteFunc(c.inFlight, func(w gate.Write) bool { return w == in.Write })
	now, table := c.h.now, in.Change.Table
	if in.Err != nil {
		c.troubled = now
	}
	switch codeOf(in.Err) {
	case "OK":
		c.served = now
	case "RouteLimitExceeded":
		full := c.full[table]
		if full.last = now; full.first.IsZero() {
			full.first = now
		}
		if c.refused[table] = now; in.Action == vpc.CreateRoute {
			c.full[table] = full
		}
	case "UnauthorizedOperation":
		c.refused[table] = now
	}
}

// review makes a new view. It does so once for each step, as the loop never sees a claim that comes and goes between two.
func (c *controller) review() {
	h := c.h
	for _, node := range c.view {
		for _, cidr := range node.PodCIDRs {
			c.lastClaimed[claim{node.machine, cidr}] = h.now
		}
	}
	first := c.markedReady == nil
	if first {
		c.markedReady = map[types.UID]bool{}
	}
	c.view = nil
	for _, m := range h.machines {
		node, told := c.told[m.name]
		if !told || node.Instance != m.instance {
			continue
		}
		if c.ranges.Apply != nil {
			c.ranges.Apply(&node.Node, node.UID)
		}
		c.view = append(c.view, viewedNode{node, m})

		marks := node.Marks
		if first && markedReady(marks) {
			c.markedReady[node.UID] = true
		}
		mayHavePods := marks.Network == nodes.OthersFalse || marks.Network != nodes.Held && h.now.Sub(node.Created) > 10*time.Minute
		if markedReady(marks) || !marks.Tainted && (marks.Routes == nodes.InService || first && mayHavePods && marks.Routes != nodes.Joining) {
			c.inService[node.UID] = true
		}
	}
}

// sentWrite is a write, with what its sender knew as it sent it.
type sentWrite struct {
	gate.Write
	by         *controller
	view       view
	tablesRead time.Time
	full       fullness
}

func (c *controller) sending(w gate.Write) sentWrite {
	return sentWrite{Write: w, by: c, view: c.view, tablesRead: c.tablesRead, full: c.full[w.Change.Table]}
}

// mayMissCheck reports whether the controller may not have seen that a machine's check was turned on again.
func (c *controller) mayMissCheck(m *machine) bool {
	return !m.checkTurnedOn.IsZero() && c.instanceRead[m.instance].Sub(m.checkTurnedOn) < c.h.chainAge()
}
