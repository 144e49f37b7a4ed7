package nodes

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/gate"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/observed"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// Readiness is where a Node stands. The zero value is ready.
type Readiness struct {
	// Cause says why the Node is not ready.
	Cause error
	// Blocked is set if that is a fault, and not just work that is under way.
	Blocked bool
}

// Ready reports whether the Node is ready.
func (r Readiness) Ready() bool { return r.Cause == nil }

// Waiting returns the readiness for work that is under way.
func Waiting(cause error) Readiness { return Readiness{Cause: cause} }

func blocked(format string, args ...any) Readiness {
	return Readiness{Cause: fmt.Errorf(format, args...), Blocked: true}
}

// worse returns the readiness that matters more, or else the first.
func worse(a, b Readiness) Readiness {
	if a.Ready() || b.Blocked && !a.Blocked {
		return b
	}
	return a
}

// Facts is what a plan does not show.
type Facts struct {
	Now time.Time
	// Tables are all of the VPC's, and Policy is the plan's.
	Tables []plan.Table
	Policy plan.Policy
	// Waits holds the gate's answer for each of the plan's changes, in their order.
	Waits []gate.Wait
	// Unsettled holds the slots that a delete or replace may be about to empty, or may have emptied.
	Unsettled map[observed.Slot]bool
	// Unusable holds the instances that are unreadable or unknown. Cause is the error,
	// if there is one, and Blocked is set once that has lasted.
	Unusable map[string]Readiness
}

// pending is a change that has not been made, and why.
type pending struct {
	*plan.Change
	*gate.Wait
}

// ErrOwnTable is the cause for a Node that waits for the routes of others, which may be many.
var ErrOwnTable = errors.New("the Node's own route table is still being filled")

var (
	errNoRange   = errors.New("the Node has no pod CIDR yet")
	errUnderWay  = errors.New("the Node's routes are being written")
	errUnsettled = errors.New("a removal of one of the Node's routes is not settled yet")
)

// Judge says which Nodes are ready, for one plan. It is pure.
//
// A Node is ready when its source/destination check is off, each of its ranges is in its
// own table and in the tables of all Nodes in service, and its own table leads to all
// Nodes in service. So any two ready Nodes reach each other. A Node that is still
// joining is not waited for, because it is itself held until the two reach each other.
//
// The exception is a route of a Node in service that cannot be made at all, because another's
// is in its place or EC2 refuses its target. Waiting for it would hold a whole zone for the
// fault of one Node. So a Node with such a route in a joining Node's table is not found ready.
type Judge struct {
	plan  *plan.Result
	facts Facts
	// byInstance holds the changes that lead traffic to each instance, or clear its way.
	byInstance map[string][]pending
	// used holds the tables that any Node uses, and required those that Nodes in service use.
	used, required map[string]bool
	// gaps holds, by table, why it does not lead to all Nodes in service.
	gaps map[string]Readiness
	// refusals holds, by table, the error of a route that it has no room for, or denies.
	refusals map[string]error
	// putOff holds the creates and replaces that the plan does not want made yet.
	putOff map[observed.Slot]*plan.Change
	// inService are the Nodes in service.
	inService []*plan.NodeStatus
}

// NewJudge returns a Judge for a plan in which Node.Routed marks the Nodes in service.
func NewJudge(result *plan.Result, facts Facts) *Judge {
	j := &Judge{
		plan: result, facts: facts, byInstance: map[string][]pending{},
		used: map[string]bool{}, required: map[string]bool{}, gaps: map[string]Readiness{},
		refusals: map[string]error{}, putOff: map[observed.Slot]*plan.Change{},
	}
	for i := range result.Changes {
		change := pending{&result.Changes[i], &facts.Waits[i]}
		if id := cmp.Or(change.Instance, change.Obstructs); id != "" {
			j.byInstance[id] = append(j.byInstance[id], change)
		}
		refused := change.Class == vpc.TableFull || change.Class == vpc.Denied
		if refused && change.Op == plan.Create && !change.TargetRejected && j.refusals[change.Table] == nil {
			j.refusals[change.Table] = change.Err
		}
	}
	for i := range result.Deferred {
		if change := &result.Deferred[i]; change.Op != plan.Delete {
			j.putOff[observed.SlotOf(change)] = change
		}
	}
	for _, node := range result.Nodes {
		j.used[node.Table] = j.used[node.Table] || node.Admitted
		if node.InService {
			j.PutInService(node)
		}
	}
	return j
}

// PutInService makes a Node count for the Nodes that are judged after it. Call it for each Node that is found ready.
func (j *Judge) PutInService(node *plan.NodeStatus) {
	if !node.Admitted {
		return
	}
	j.required[node.Table], j.inService = true, append(j.inService, node)
	for _, change := range j.byInstance[node.Instance] {
		// That EC2 refuses this Node as a target is no fault of the others.
		if change.Op == plan.DisableCheck || j.gaps[change.Table].Blocked || change.TargetRejected {
			continue
		}
		j.gaps[change.Table] = Waiting(ErrOwnTable)
		if change.Blocked {
			j.gaps[change.Table] = blocked("the Node's own route table is incomplete: %s: %w", describe(change.Change), change.Err)
		}
	}
}

// Readiness returns where a Node stands.
func (j *Judge) Readiness(node *plan.NodeStatus) Readiness {
	var readiness Readiness
	needsRoutes := node.OnDemand
	for _, claim := range node.CIDRs {
		switch claim.Verdict {
		case plan.Unneeded:
		case plan.Refused:
			return blocked("pod CIDR %s is not routed: %s", claim.CIDR, claim.Why)
		case plan.Undecided:
			readiness = worse(readiness, j.waitFor(node.Instance, fmt.Sprintf("pod CIDR %s is not routed: %s", claim.CIDR, claim.Why)))
		case plan.Granted:
			needsRoutes = true
			readiness = worse(readiness, j.ofClaim(node, claim))
		}
	}
	switch {
	case len(node.CIDRs) == 0 && !node.OnDemand:
		return Waiting(errNoRange)
	case !node.Admitted:
		return worse(readiness, j.waitFor(node.Instance, node.Why))
	case !needsRoutes:
		return readiness
	case len(j.plan.Tables) == 0:
		return blocked("no route table is managed")
	case node.Interface.SourceDestCheck:
		readiness = worse(readiness, j.ofChange(node, func(c *plan.Change) bool { return c.Op == plan.DisableCheck }))
	}
	readiness = worse(readiness, j.gaps[node.Table])
	readiness = worse(readiness, j.ofUnmanagedTable(node))
	if len(node.CIDRs) == 0 {
		readiness = worse(readiness, j.ofFirstRange(node))
	}
	// The tables that no Node uses get their chance too, so that on a good day a ready Node
	// is in all of them. A load balancer's subnet may use one.
	if readiness.Ready() && slices.ContainsFunc(j.byInstance[node.Instance], j.worthWaitingFor) {
		return Waiting(errUnderWay)
	}
	return readiness
}

func (j *Judge) worthWaitingFor(change pending) bool {
	return change.StalledFrom.IsZero() || j.facts.Now.Before(change.StalledFrom)
}

// ofFirstRange is for a Node that gets its range with its first pod. It has no route to try
// before that, so it goes by how other Nodes' routes fare in the tables that it will need.
func (j *Judge) ofFirstRange(node *plan.NodeStatus) Readiness {
	for _, table := range j.plan.Tables {
		if err := j.refusals[table.ID]; err != nil && (j.required[table.ID] || table.ID == node.Table) {
			return blocked("%s would refuse the Node's first route: %w", table.ID, err)
		}
	}
	return Readiness{}
}

// waitFor is the readiness for a Node that waits for a read of an instance.
func (j *Judge) waitFor(instance, why string) Readiness {
	read := j.facts.Unusable[instance]
	if read.Cause != nil {
		return Readiness{fmt.Errorf("%s: %w", why, read.Cause), read.Blocked}
	}
	return Readiness{errors.New(why), read.Blocked}
}

func (j *Judge) ofClaim(node *plan.NodeStatus, claim *plan.CIDRStatus) Readiness {
	var required, best Readiness
	somewhere := false
	for i, cell := range claim.Cells {
		slot := observed.Slot{Table: j.plan.Tables[i].ID, Destination: claim.CIDR}
		mustHave := j.required[slot.Table] || slot.Table == node.Table || j.used[slot.Table] && j.cannotBeMade(node, slot, cell)
		if somewhere && !mustHave {
			continue
		}
		readiness := j.ofCell(node, slot, cell)
		somewhere = somewhere || readiness.Ready()
		if mustHave {
			required = worse(required, readiness)
		}
		if best.Ready() || best.Blocked && !readiness.Blocked {
			best = readiness
		}
	}
	if somewhere {
		return required
	}
	return worse(required, best)
}

// cannotBeMade reports whether a route is one that other Nodes would not wait for, were its Node in service.
func (j *Judge) cannotBeMade(node *plan.NodeStatus, slot observed.Slot, cell plan.Cell) bool {
	rejected := func(c pending) bool { return observed.SlotOf(c.Change) == slot && c.TargetRejected }
	return cell.State == plan.Conflict || cell.State == plan.Unknown || j.putOff[slot] != nil ||
		cell.Inside != nil || slices.ContainsFunc(j.byInstance[node.Instance], rejected)
}

func (j *Judge) ofCell(node *plan.NodeStatus, slot observed.Slot, cell plan.Cell) Readiness {
	if change := j.putOff[slot]; change != nil {
		return blocked("%s: %s", describe(change), change.Reason)
	}
	switch cell.State {
	case plan.Correct:
		if cell.Inside != nil {
			return j.ofRouteInside(node, slot.Table, cell.Inside)
		}
		if j.facts.Unsettled[slot] {
			return Waiting(errUnsettled)
		}
		return Readiness{}
	case plan.Conflict:
		return blocked("%s has a route for %s to %s, which is not this cluster's", slot.Table, slot.Destination, cell.Route.Target())
	case plan.Unknown:
		return j.waitFor(cell.Route.Instance, fmt.Sprintf("%s has a route for %s to %s, which is not known to be this cluster's", slot.Table, slot.Destination, cell.Route.Target()))
	default:
		return j.ofChange(node, func(c *plan.Change) bool { return observed.SlotOf(c) == slot })
	}
}

// ofRouteInside is for a Node that waits for the removal of a route which takes a part of its range elsewhere.
func (j *Judge) ofRouteInside(node *plan.NodeStatus, table string, route *plan.Route) Readiness {
	why := fmt.Sprintf("%s has a route for %s to %s, which takes a part of the Node's pod CIDR", table, route.Destination, route.Target())
	for _, change := range j.byInstance[node.Instance] {
		switch {
		case change.Table != table || change.Destination != route.Destination:
		case change.Blocked:
			return blocked("%s, and cannot be removed: %w", why, change.Err)
		default:
			return Waiting(errors.New(why + ", and is being removed"))
		}
	}
	readiness := j.waitFor(route.Instance, why)
	readiness.Blocked = readiness.Blocked || j.plan.WrongSource
	return readiness
}

// ofChange is the readiness for a Node that waits for one of its own changes.
func (j *Judge) ofChange(node *plan.NodeStatus, match func(*plan.Change) bool) Readiness {
	for _, change := range j.byInstance[node.Instance] {
		if !match(change.Change) {
			continue
		}
		if change.Blocked {
			return blocked("%s: %w", describe(change.Change), change.Err)
		}
		break
	}
	return Waiting(errUnderWay)
}

func describe(change *plan.Change) string {
	switch change.Op {
	case plan.DisableCheck:
		return "turning off the source/destination check of " + change.Interface
	case plan.Delete:
		return fmt.Sprintf("removing %s from %s", change.Destination, change.Table)
	default:
		return fmt.Sprintf("routing %s in %s", change.Destination, change.Table)
	}
}
