package loop

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// waiting returns the verdict for work that is under way.
func waiting(cause error) nodes.Verdict { return nodes.Verdict{Cause: cause} }

func blocked(format string, args ...any) nodes.Verdict {
	return nodes.Verdict{Cause: fmt.Errorf(format, args...), Blocked: true}
}

// worse returns the verdict that matters more, or else the first.
func worse(a, b nodes.Verdict) nodes.Verdict {
	if a.Ready() || b.Blocked && !a.Blocked {
		return b
	}
	return a
}

// pending is a change that has not been made, and why.
type pending struct {
	*plan.Change
	*Wait
}

var (
	errOwnTable  = errors.New("the Node's own route table is still being filled")
	errNoRange   = errors.New("the Node has no pod CIDR yet")
	errUnderWay  = errors.New("the Node's routes are being written")
	errUnsettled = errors.New("an earlier write to the Node's pod CIDR is not settled yet")
)

// Judge says which Nodes are ready, for one plan.
//
// A Node is ready when its source/destination check is off, each of its ranges is in its
// own table and in the tables of all Nodes in service, and its own table leads to all
// Nodes in service. So any two ready Nodes reach each other. A Node that is still
// joining is not waited for, because it itself waits until the two reach each other.
//
// The exception is a route of a Node in service that cannot be made at all, because another's
// occupies its destination or EC2 refuses its target. Waiting for it would keep pods off a whole zone for the
// sake of one Node. So a Node with such a route in a joining Node's table is not found ready.
type Judge struct {
	*step
	// byInstance holds the changes that lead traffic to each instance, or clear its way.
	byInstance map[string][]pending
	// used holds the tables that any Node uses, and required those that Nodes in service use.
	used, required map[string]bool
	// gaps holds, by table, why it does not lead to all Nodes in service.
	gaps map[string]nodes.Verdict
	// refusals holds, by table, the error of a route that it has no free entry for, or denies.
	refusals map[string]error
	// bySlot holds the changes to routes, with those that the plan has deferred.
	bySlot map[Slot]pending
	// checks holds, by interface, the changes that turn a source/destination check off.
	checks map[string]pending
	// inService are the Nodes in service.
	inService []*plan.NodeStatus
}

func newJudge(s *step) *Judge {
	result := s.plan
	j := &Judge{
		step: s, byInstance: map[string][]pending{},
		used: map[string]bool{}, required: map[string]bool{}, gaps: map[string]nodes.Verdict{},
		refusals: map[string]error{}, checks: map[string]pending{}, bySlot: make(map[Slot]pending, len(result.Changes)),
	}
	for i := range result.Changes {
		change := pending{&result.Changes[i], &s.waits[i]}
		if id := cmp.Or(change.Instance, change.Obstructs); id != "" {
			j.byInstance[id] = append(j.byInstance[id], change)
		}
		if change.Op == plan.DisableCheck {
			j.checks[change.Interface] = change
		} else {
			j.bySlot[SlotOf(change.Change)] = change
		}
		refused := change.Class == vpc.TableFull || change.Class == vpc.Denied
		if refused && change.Op == plan.Create && !change.TargetRejected && j.refusals[change.Table] == nil {
			j.refusals[change.Table] = change.Err
		}
	}
	for i := range result.Deferred {
		change := &result.Deferred[i]
		j.bySlot[SlotOf(change)] = pending{change, &Wait{Err: errors.New(change.Reason), Blocked: change.Deferral != plan.PodsUnread}}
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
	for _, podCIDR := range node.CIDRs {
		for i := range podCIDR.Cells {
			// What the table seems to hold for the Node, its own route or one that is in the way, may be gone.
			if table := j.plan.Tables[i].ID; j.gaps[table].Ready() && j.gate.Unsettled(Slot{table, podCIDR.CIDR}) {
				j.gaps[table] = waiting(errOwnTable)
			}
		}
	}
	for _, change := range j.byInstance[node.Instance] {
		// The others wait neither for a route that reaches this Node by another interface, nor for one whose target EC2 refuses.
		if change.Op == plan.DisableCheck || change.ReachesNode() || j.gaps[change.Table].Blocked || change.TargetRejected {
			continue
		}
		j.gaps[change.Table] = waiting(errOwnTable)
		if change.Blocked {
			j.gaps[change.Table] = blocked("the Node's own route table is incomplete: %s: %w", nameOf(change.Change), change.Err)
		}
	}
}

// Verdict says whether a Node is ready.
func (j *Judge) Verdict(node *plan.NodeStatus) nodes.Verdict {
	var verdict nodes.Verdict
	needsRoutes := node.OnDemand
	for _, podCIDR := range node.CIDRs {
		switch podCIDR.Verdict {
		case plan.Unneeded:
		case plan.Refused:
			return blocked("pod CIDR %s is not routed: %s", podCIDR.CIDR, podCIDR.Why)
		case plan.Undecided:
			verdict = worse(verdict, j.waitFor(node.Instance, fmt.Sprintf("pod CIDR %s is not routed: %s", podCIDR.CIDR, podCIDR.Why)))
		case plan.Granted:
			needsRoutes = true
			verdict = worse(verdict, j.ofPodCIDR(node, podCIDR))
		}
	}
	switch {
	case len(node.CIDRs) == 0 && !node.OnDemand:
		return waiting(errNoRange)
	case node.InstanceVerdict == plan.Refused:
		return blocked("the Node is not routed: %s", node.Why)
	case !node.Admitted:
		return worse(verdict, j.waitFor(node.Instance, node.Why))
	case !needsRoutes:
		return verdict
	case len(j.plan.Tables) == 0:
		return blocked("no route table is managed")
	case node.Interface.SourceDestCheck:
		verdict = worse(verdict, ofChange(j.checks[node.Interface.ID]))
	}
	verdict = worse(verdict, j.gaps[node.Table])
	verdict = worse(verdict, j.ofUnmanagedTable(node))
	if len(node.CIDRs) == 0 {
		verdict = worse(verdict, j.ofFirstRange(node))
	}
	// The tables that no Node uses get their chance too, so that on a good day a ready Node
	// is in all of them. A load balancer's subnet may use one.
	if verdict.Ready() && slices.ContainsFunc(j.byInstance[node.Instance], j.worthWaitingFor) {
		return waiting(errUnderWay)
	}
	return verdict
}

func (j *Judge) worthWaitingFor(change pending) bool {
	return change.StalledFrom.IsZero() || j.now.Before(change.StalledFrom)
}

// ofFirstRange is for a Node that gets its range with its first pod. It has no route to try
// before that, so it goes by how other Nodes' routes fare in the tables that it will need.
func (j *Judge) ofFirstRange(node *plan.NodeStatus) nodes.Verdict {
	for _, table := range j.plan.Tables {
		if !j.required[table.ID] && table.ID != node.Table {
			continue
		}
		if err := j.refusals[table.ID]; err != nil {
			return blocked("%s would refuse the Node's first route: %w", table.ID, err)
		}
		// A table with more routes than RouteQuota evidently has a higher quota.
		if quota := j.input.Policy.RouteQuota; table.AtQuota(quota) {
			return blocked("%s is at its quota of %d routes, so the Node's first route would not fit; raise the route quota, or [Routes] RouteQuota if the quota is higher", table.ID, quota)
		}
	}
	return nodes.Verdict{}
}

// waitFor is the verdict for a Node that waits for a read of an instance.
func (j *Judge) waitFor(instance, why string) nodes.Verdict {
	failure := cmp.Or(j.seen.Instances.readings[instance], &Reading{}).Failure
	if failure.Err != nil {
		return nodes.Verdict{Cause: fmt.Errorf("%s: %w", why, failure.Err), Blocked: failure.Lasts(j.now)}
	}
	return nodes.Verdict{Cause: errors.New(why), Blocked: failure.Lasts(j.now)}
}

func (j *Judge) ofPodCIDR(node *plan.NodeStatus, podCIDR *plan.CIDRStatus) (verdict nodes.Verdict) {
	needs := func(table *plan.ManagedTable) bool { return j.required[table.ID] || table.ID == node.Table }
	// If neither this Node nor one in service uses a managed table, nothing says which of them matter.
	needsAll := !slices.ContainsFunc(j.plan.Tables, needs)
	for i, cell := range podCIDR.Cells {
		table := j.plan.Tables[i]
		slot := Slot{Table: table.ID, Destination: podCIDR.CIDR}
		if needsAll || needs(table) || cell.Inside != nil || j.used[table.ID] && j.cannotBeMade(slot, cell) {
			verdict = worse(verdict, j.ofCell(slot, cell))
		}
	}
	return verdict
}

// cannotBeMade reports whether a route is one that other Nodes would not wait for, were its Node in service.
func (j *Judge) cannotBeMade(slot Slot, cell plan.Cell) bool {
	change, planned := j.bySlot[slot]
	return cell.State == plan.Conflict || cell.State == plan.Unknown || planned && (change.Deferral != 0 || change.TargetRejected)
}

func (j *Judge) ofCell(slot Slot, cell plan.Cell) nodes.Verdict {
	inTheWay := cell.Inside
	switch {
	case cell.State == plan.Missing, cell.State == plan.Wrong:
		return ofChange(j.bySlot[slot])
	case cell.State != plan.Correct:
		inTheWay = cell.Route
	case inTheWay == nil && j.gate.Unsettled(slot):
		return waiting(errUnsettled)
	case inTheWay == nil:
		return nodes.Verdict{}
	}
	if change, planned := j.bySlot[Slot{Table: slot.Table, Destination: inTheWay.Destination}]; planned {
		return ofChange(change)
	}
	why := fmt.Sprintf("%s has a route for %s to %s, which takes the Node's traffic, and is not known to be this cluster's", slot.Table, inTheWay.Destination, inTheWay.Target())
	if _, read := j.input.Instances[inTheWay.Instance]; cell.State == plan.Unknown || inTheWay.Instance != "" && !read {
		return j.waitFor(inTheWay.Instance, why)
	}
	return blocked("%s", why)
}

// ofChange is the verdict for a Node that waits for a change. The change is empty if it can be planned only after another.
func ofChange(change pending) nodes.Verdict {
	if change.Wait != nil && change.Blocked {
		return blocked("%s: %w", nameOf(change.Change), change.Err)
	}
	return waiting(errUnderWay)
}

func nameOf(change *plan.Change) string {
	switch change.Op {
	case plan.DisableCheck:
		return "turning off the source/destination check of " + change.Interface
	case plan.Delete:
		return fmt.Sprintf("removing %s from %s", change.Destination, change.Table)
	default:
		return fmt.Sprintf("routing %s in %s", change.Destination, change.Table)
	}
}
