package history

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/aws/smithy-go"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/gate"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// oracle is what the judges remember of the world. They follow the manual, and share no code with the planner.
type oracle struct {
	wiped map[string]time.Time
	// lastWipe and lastRemoval are when routes last went, by another's hand and by ours.
	lastWipe, lastRemoval, retagged time.Time
	// written is when a controller last changed each route.
	written map[slot]time.Time
	// crowded is when the calm tables were filled, and scarce has the places given out since in one that had refused a route.
	crowded time.Time
	scarce  map[slot]bool
	// still is set once the world has stood still for so long that nothing may be written.
	still bool
}

type slot struct {
	table string
	cidr  netip.Prefix
}

func newOracle() oracle {
	return oracle{wiped: map[string]time.Time{}, written: map[slot]time.Time{}, scarce: map[slot]bool{}}
}

const lagBound = 10 * time.Second

// staleness is the oldest that the table's read for a removal can be, lag and the requests themselves included.
func (h *history) staleness() time.Duration { return lagBound + 2*time.Second + h.ec2.slowReads }

// chainAge is the same for the first of the three reads in a row that a removal rests on.
func (h *history) chainAge() time.Duration { return lagBound + 3*(3*time.Second+h.ec2.slowReads) }

func codeOf(err error) string {
	var refusal smithy.APIError
	if err == nil {
		return "OK"
	} else if errors.As(err, &refusal) {
		return refusal.ErrorCode()
	}
	return ""
}

func destinationOf(route ec2sim.Route) netip.Prefix { return netip.MustParsePrefix(route.Destination) }

// around returns a test for the ranges that equal or contain inner.
func around(inner netip.Prefix) func(netip.Prefix) bool {
	return func(outer netip.Prefix) bool { return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr()) }
}

// behind returns the machine that an interface belongs to, or nil.
func (h *history) behind(eni string) *machine {
	if instance := holderOf(h.ec2.Truth(), eni); instance != nil {
		return h.machineOn(instance.ID)
	}
	return nil
}

func (h *history) machineOn(instance string) *machine {
	if i := slices.IndexFunc(h.machines, func(m *machine) bool { return m.instance == instance }); i >= 0 {
		return h.machines[i]
	}
	return nil
}

// runsSince reports whether a machine has been running without a break since before t.
func (m *machine) runsSince(t time.Time) bool {
	return m.state == "running" && m.stateChanged.Before(t)
}

// mayCarry reports whether a machine's routes may be taken for working ones.
func (m *machine) mayCarry() bool {
	return m.state == "running" || m.state == "pending" || m.state == "stopping"
}

// podRoute is a route to a machine that is no liar.
type podRoute struct {
	slot
	to      *machine
	managed bool
}

func (h *history) podRoutes() (routes []podRoute) {
	for _, table := range h.ec2.Truth().Tables {
		for _, route := range table.Routes {
			if m := h.behind(route.Target); m != nil && !m.liar {
				routes = append(routes, podRoute{slot{table.ID, destinationOf(route)}, m, isManaged(table)})
			}
		}
	}
	return routes
}

func (c *controller) leads() bool { return c.leaseEnds.IsZero() || c.h.now.Before(c.leaseEnds) }

// judgeWrite is called as a write is sent, whatever becomes of it.
func (h *history) judgeWrite(c *controller, w gate.Write) {
	change := w.Change
	target := h.machineOn(change.Instance)
	// A liar whose range has not been seen yet is like any Node that waits for its first pod.
	unmasked := target != nil && target.liar && (change.Op != plan.DisableCheck || c.source != fromCalico)
	switch {
	case !c.leads():
		h.violated("%s was sent without the lease", w.Action)
	case h.oracle.still && (target == nil || target.state == "running"):
		h.violated("%s of %s in %s was sent after the world stood still", w.Action, change.Destination, change.Table)
	case change.Op != plan.Delete && target == nil, unmasked:
		h.violated("%s was sent for %s, which is no Node of the cluster", w.Action, change.Instance)
	case (change.Op == plan.Create || change.Op == plan.Replace) && !c.view.claims(target, change.Destination):
		h.violated("%s was sent for %s, which %s does not claim", w.Action, change.Destination, target.name)
	case (change.Op == plan.Delete || change.Op == plan.Replace) && c.ranges.Unknown:
		h.violated("%s was sent while the Nodes' ranges were unknown", w.Action)
	case (change.Op == plan.Delete || change.Op == plan.Replace) && h.now.Sub(c.started) < lagBound:
		h.violated("%s was sent before reads must show what the previous leader wrote", w.Action)
	}
	for _, other := range c.inFlight {
		rivals := other.Change.Interface != change.Interface
		if change.Table != "" && other.Change.Destination == change.Destination && (other.Change.Table == change.Table || rivals) {
			h.violated("writes raced for %s: %s in %s and %s in %s", change.Destination, other.Action, other.Change.Table, w.Action, change.Table)
		}
	}
}

// judgeStepDown is called as a leader gives up.
func (h *history) judgeStepDown(c *controller) {
	cutOff := !c.served.IsZero() && h.now.Sub(c.served) >= 2*time.Minute
	if watchStopped := c.deaf() || h.now.Sub(c.behindUntil) < h.staleness(); !cutOff && !watchStopped {
		h.violated("the leader stepped down, though EC2 serves it and its watches work")
	}
}

// checkStepsDown gives a leader whose watch has stopped a Node to miss.
func (h *history) checkStepsDown() {
	deaf := h.leader
	h.joinWith(h.unusedRange())
	switch h.pass(6*time.Minute + h.staleness()); {
	case h.leader != deaf:
	case deaf.ranges.Unknown:
		h.restart() // It has no cache to compare with a list. The operator acts on the finding that the source cannot be read.
	default:
		h.violated("the leader has not stepped down, though a watch has stopped")
	}
}
