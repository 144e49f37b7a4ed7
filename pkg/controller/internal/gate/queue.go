package gate

import (
	"cmp"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// queue holds the Nodes that wait for scarce room, by name. All tables serve them in its order.
type queue map[string]*waiter

type waiter struct {
	rank rank
	// position counts from 0.
	position int
}

// rank is what a Node's position depends on first.
type rank uint8

const (
	// inService comes first, because a wiped route must not be lost to a new Node.
	inService rank = iota
	// halfRouted is for a joining Node that holds a scarce place, which is wasted until it has all.
	halfRouted
	unrouted
	// passedOver is for a joining Node that room alone would not make ready.
	passedOver
)

// newQueue puts the queued Nodes in order. Within its rank a Node keeps its turn, because the tables find their
// room at different times, and would otherwise give it to different Nodes. Newcomers to a rank go last, the oldest first.
func (c capacity) newQueue(result *plan.Result, queued, failing map[string]bool, before queue) queue {
	used := map[string]bool{}
	for _, node := range result.Nodes {
		used[node.Table] = true
	}
	var waiters []*waiter
	after := queue{}
	for _, node := range result.Nodes {
		if !queued[node.Name] {
			continue
		}
		w := &waiter{rank: c.rankOf(node, result.Tables, used, failing[node.Name]), position: len(before)}
		if old := before[node.Name]; old != nil && old.rank == w.rank {
			w.position = old.position
		}
		waiters, after[node.Name] = append(waiters, w), w
	}
	slices.SortStableFunc(waiters, func(a, b *waiter) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.position, b.position))
	})
	for position, w := range waiters {
		w.position = position
	}
	return after
}

// rankOf takes the plan's tables, which of them any Node uses, and whether a write for the Node fails for another cause than room.
func (c capacity) rankOf(node *plan.NodeStatus, tables []*plan.ManagedTable, used map[string]bool, failing bool) rank {
	stuck, holdsPlace := failing, false
	for _, claim := range node.CIDRs {
		stuck = stuck || claim.Verdict == plan.Refused
		for t, cell := range claim.Cells {
			scarce := c[plan.Quota{Table: tables[t].ID, Family: plan.FamilyOf(claim.CIDR)}] != nil
			stuck = stuck || used[tables[t].ID] && cell.State == plan.Conflict
			holdsPlace = holdsPlace || scarce && cell.State == plan.Correct
		}
	}
	switch {
	case node.InService:
		return inService
	case stuck:
		return passedOver
	case holdsPlace:
		return halfRouted
	}
	return unrouted
}
