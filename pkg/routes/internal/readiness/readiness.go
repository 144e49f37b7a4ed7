// Package readiness decides whether a Node is ready for pods. It is pure.
//
// A Node is ready when its source/destination check is off, each of its ranges is in its
// own table and in the tables of all Nodes in service, and its own table leads to all
// Nodes in service. So any two ready Nodes reach each other. A Node that is still
// joining is not waited for, because it is itself held until the two reach each other.
//
// The exception is a route of a Node in service that cannot be made at all, because another's
// is in its place or EC2 refuses its target. Waiting for it would hold a whole zone for the
// fault of one Node. So a Node with such a route in a joining Node's table is not found ready.
package readiness

import (
	"errors"
	"fmt"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/tables"
)

// Verdict is where a Node stands. The zero value is ready.
type Verdict struct {
	// Cause says why the Node is not ready.
	Cause error
	// Blocked is set if that is a fault, and not just work that is under way.
	Blocked bool
}

// Ready reports whether the Node is ready.
func (v Verdict) Ready() bool { return v.Cause == nil }

// Waiting returns the verdict for work that is under way.
func Waiting(cause error) Verdict { return Verdict{Cause: cause} }

func blocked(format string, args ...any) Verdict {
	return Verdict{Cause: fmt.Errorf(format, args...), Blocked: true}
}

// worse returns the verdict that matters more, or else the first.
func worse(a, b Verdict) Verdict {
	if a.Ready() || b.Blocked && !a.Blocked {
		return b
	}
	return a
}

// Facts is what a plan does not show.
type Facts interface {
	// Failure returns the lasting error that keeps a change from being made, or nil.
	Failure(*plan.Change) error
	// Stalled reports whether a change has failed at all, or writes to its table hang.
	Stalled(*plan.Change) bool
	// TargetRejected reports whether EC2 refuses a change because of the change's own Node.
	TargetRejected(*plan.Change) bool
	// Unsettled reports whether a delete or replace may be about to empty a slot, or may have.
	Unsettled(tables.Slot) bool
	// Unusable reports whether an instance has been unreadable or unknown for long, with the error if there is one.
	Unusable(instance string) (bool, error)
}

// ErrOwnTable is the cause for a Node that waits for the routes of others, which may be many.
var ErrOwnTable = errors.New("the Node's own route table is still being filled")

var (
	errNoRange   = errors.New("the Node has no pod CIDR yet")
	errUnderWay  = errors.New("the Node's routes are being written")
	errUnsettled = errors.New("a removal of one of the Node's routes is not settled yet")
)

// Judge gives the verdicts for one plan.
type Judge struct {
	plan  *plan.Result
	facts Facts
	// byInstance holds the changes that lead traffic to each instance.
	byInstance map[string][]*plan.Change
	// used holds the tables that any Node uses, and required those that Nodes in service use.
	used, required map[string]bool
	// gaps holds, by table, why it does not lead to all Nodes in service.
	gaps map[string]Verdict
}

// NewJudge returns a Judge for a plan in which Node.Routed marks the Nodes in service.
func NewJudge(result *plan.Result, facts Facts) *Judge {
	j := &Judge{
		plan: result, facts: facts, byInstance: map[string][]*plan.Change{},
		used: map[string]bool{}, required: map[string]bool{}, gaps: map[string]Verdict{},
	}
	for i := range result.Changes {
		if change := &result.Changes[i]; change.Op != plan.Delete {
			j.byInstance[change.Instance] = append(j.byInstance[change.Instance], change)
		}
	}
	for _, node := range result.Nodes {
		j.used[node.Table] = j.used[node.Table] || node.Admitted
		if node.Routed {
			j.PutInService(node)
		}
	}
	return j
}

// PutInService makes a Node count for the verdicts that follow. Call it for each Node that is found ready.
func (j *Judge) PutInService(node *plan.NodeStatus) {
	if !node.Admitted {
		return
	}
	j.required[node.Table] = true
	for _, change := range j.byInstance[node.Instance] {
		// That EC2 refuses this Node as a target is no fault of the others.
		if change.Op == plan.DisableCheck || j.gaps[change.Table].Blocked || j.facts.TargetRejected(change) {
			continue
		}
		j.gaps[change.Table] = Waiting(ErrOwnTable)
		if err := j.facts.Failure(change); err != nil {
			j.gaps[change.Table] = blocked("the Node's own route table is incomplete: %s: %w", describe(change), err)
		}
	}
}

// Verdict returns where a Node stands.
func (j *Judge) Verdict(node *plan.NodeStatus) Verdict {
	var verdict Verdict
	routed := node.OnDemand
	for _, claim := range node.Claims {
		switch claim.Verdict {
		case plan.Unneeded:
		case plan.Refused:
			return blocked("pod CIDR %s is not routed: %s", claim.CIDR, claim.Why)
		case plan.Undecided:
			verdict = worse(verdict, j.waitFor(node.Instance, fmt.Sprintf("pod CIDR %s is not routed: %s", claim.CIDR, claim.Why)))
		case plan.Granted:
			routed = true
			verdict = worse(verdict, j.ofClaim(node, claim))
		}
	}
	switch {
	case len(node.Claims) == 0 && !node.OnDemand:
		return Waiting(errNoRange)
	case !node.Admitted:
		return worse(verdict, j.waitFor(node.Instance, node.Why))
	case !routed:
		return verdict
	case len(j.plan.Tables) == 0:
		return blocked("no route table is managed")
	case node.Interface.SourceDestCheck:
		verdict = worse(verdict, j.ofChange(node, func(c *plan.Change) bool { return c.Op == plan.DisableCheck }))
	}
	verdict = worse(verdict, j.gaps[node.Table])
	// The tables that no Node uses get their chance too, so that on a good day a ready Node
	// is in all of them. A load balancer's subnet may use one.
	if verdict.Ready() && slices.ContainsFunc(j.byInstance[node.Instance], func(c *plan.Change) bool { return !j.facts.Stalled(c) }) {
		return Waiting(errUnderWay)
	}
	return verdict
}

// waitFor is the verdict for a Node that waits for a read of an instance.
func (j *Judge) waitFor(instance, why string) Verdict {
	unusable, err := j.facts.Unusable(instance)
	if err != nil {
		return Verdict{fmt.Errorf("%s: %w", why, err), unusable}
	}
	return Verdict{errors.New(why), unusable}
}

func (j *Judge) ofClaim(node *plan.NodeStatus, claim *plan.Claim) Verdict {
	var required, best Verdict
	somewhere := false
	for i, cell := range claim.Cells {
		slot := tables.Slot{Table: j.plan.Tables[i].ID, Destination: claim.CIDR}
		mustHave := j.required[slot.Table] || slot.Table == node.Table || j.used[slot.Table] && j.cannotBeMade(node, slot, cell)
		if somewhere && !mustHave {
			continue
		}
		verdict := j.ofCell(node, slot, cell)
		somewhere = somewhere || verdict.Ready()
		if mustHave {
			required = worse(required, verdict)
		}
		if best.Ready() || best.Blocked && !verdict.Blocked {
			best = verdict
		}
	}
	if somewhere {
		return required
	}
	return worse(required, best)
}

// cannotBeMade reports whether a route is one that other Nodes would not wait for, were its Node in service.
func (j *Judge) cannotBeMade(node *plan.NodeStatus, slot tables.Slot, cell plan.Cell) bool {
	rejected := func(c *plan.Change) bool { return tables.SlotOf(c) == slot && j.facts.TargetRejected(c) }
	return cell.State == plan.Conflict || cell.State == plan.Unknown || slices.ContainsFunc(j.byInstance[node.Instance], rejected)
}

func (j *Judge) ofCell(node *plan.NodeStatus, slot tables.Slot, cell plan.Cell) Verdict {
	switch cell.State {
	case plan.Correct:
		if j.facts.Unsettled(slot) {
			return Waiting(errUnsettled)
		}
		return Verdict{}
	case plan.Conflict:
		return blocked("%s has a route for %s to %s, which is not this cluster's", slot.Table, slot.Destination, cell.Route.Target())
	case plan.Unknown:
		return j.waitFor(cell.Route.Instance, fmt.Sprintf("%s has a route for %s to %s, which is not known to be this cluster's", slot.Table, slot.Destination, cell.Route.Target()))
	default:
		return j.ofChange(node, func(c *plan.Change) bool { return tables.SlotOf(c) == slot })
	}
}

// ofChange is the verdict for a Node that waits for one of its own changes.
func (j *Judge) ofChange(node *plan.NodeStatus, match func(*plan.Change) bool) Verdict {
	for _, change := range j.byInstance[node.Instance] {
		if !match(change) {
			continue
		}
		if err := j.facts.Failure(change); err != nil {
			return blocked("%s: %w", describe(change), err)
		}
		break
	}
	return Waiting(errUnderWay)
}

func describe(change *plan.Change) string {
	if change.Op == plan.DisableCheck {
		return "turning off the source/destination check of " + change.Interface
	}
	return fmt.Sprintf("routing %s in %s", change.Destination, change.Table)
}
