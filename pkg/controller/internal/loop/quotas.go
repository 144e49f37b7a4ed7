package loop

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// quotas follows each route quota from when EC2 refuses a route for it, until no route waits for it.
//
// Meanwhile, creates go out for the Nodes in service, and then for one joining Node at a time. A Node is
// ready only with its routes in all tables, so the tables must not give their free entries to different Nodes.
type quotas map[plan.Quota]*quota

type quota struct {
	// failure is EC2's refusal. While the table is full, one create is retried with its backoff.
	failure
	// limit is how many routes the table is known to take, and full is set while it has that many.
	limit int
	full  bool

	// next is the joining Node whose turn it is in the current plan. It is empty while a Node in service waits.
	next string
	// freeing is set while the current plan deletes a route from the table.
	freeing bool
}

// refused records that EC2 has refused a create for lack of quota, and reports whether that is news.
func (q quotas) refused(write Write, err error, now time.Time) (first bool) {
	key := write.Change.Quota()
	if first = q[key] == nil; first {
		q[key] = &quota{}
	}
	q[key].limit, q[key].full = write.used, true
	q[key].failTogether(err, write.Sent, now, untilFixed)
	return first
}

// created records a successful create. One that fitted into a full table shows that the quota has been raised.
func (q quotas) created(write Write) {
	if s := q[write.Change.Quota()]; s != nil && write.used >= s.limit && write.Sent.After(s.failedAt) {
		s.limit = math.MaxInt
	}
}

// Full takes in the tables that the next plan is made from, and returns the quotas that are used up.
func (g *Gate) Full(tables []plan.Table) map[plan.Quota]bool {
	full := map[plan.Quota]bool{}
	for key, s := range g.quotas {
		if i := slices.IndexFunc(tables, func(t plan.Table) bool { return t.ID == key.Table }); i >= 0 {
			// EC2 has counted the creates that were in flight with the refused one, and routes that we had not read yet.
			used := tables[i].QuotaUsed()[key.Family]
			s.limit = max(s.limit, used)
			s.full = used == s.limit
			full[key] = s.full
		}
	}
	return full
}

// used returns how many routes count against a quota in the current plan.
func (g *Gate) used(key plan.Quota) int {
	if table := g.plan.Table(key.Table); table != nil {
		return table.Used[key.Family]
	}
	return 0
}

// chooseWhoGetsFreeEntries picks, for each quota, the oldest joining Node that nothing else blocks.
// If all are blocked it picks the oldest, since only a create can show that the quota has been raised.
func (g *Gate) chooseWhoGetsFreeEntries() {
	if len(g.quotas) == 0 {
		return
	}
	for _, s := range g.quotas {
		s.next, s.freeing = "", false
	}
	blocked := g.blockedNodes()
	wanted, inServiceWaits := map[plan.Quota]bool{}, map[plan.Quota]bool{}
	for i := range g.plan.Changes { // Those of the joining Nodes are in the order of their age.
		change := &g.plan.Changes[i]
		key := change.Quota()
		switch s := g.quotas[key]; {
		case s == nil:
		case change.Op == plan.Delete:
			s.freeing = s.freeing || !g.failures.cause(change).Failing()
		case change.Op != plan.Create, g.failures.targetRejected(change):
		case change.Priority != plan.Joining:
			wanted[key], inServiceWaits[key], s.next = true, true, ""
		case !inServiceWaits[key] && (s.next == "" || blocked[s.next] && !blocked[change.Node]):
			wanted[key], s.next = true, change.Node
		}
	}
	maps.DeleteFunc(g.quotas, func(key plan.Quota, _ *quota) bool { return !wanted[key] })
}

// blockedNodes returns the Nodes that free entries alone would not make ready.
func (g *Gate) blockedNodes() map[string]bool {
	blocked, usedTables := map[string]bool{}, map[string]bool{}
	for _, change := range g.plan.Changes {
		blocked[change.Node] = blocked[change.Node] || g.failures.cause(&change).Failing()
	}
	for _, change := range g.plan.Deferred {
		blocked[change.Node] = true
	}
	for _, node := range g.plan.Nodes {
		usedTables[node.Table] = true
	}
	for _, node := range g.plan.Nodes {
		for _, podCIDR := range node.CIDRs {
			blocked[node.Name] = blocked[node.Name] || podCIDR.Verdict == plan.Refused
			for i, cell := range podCIDR.Cells {
				inTheWay := cell.State == plan.Conflict || cell.Inside != nil
				blocked[node.Name] = blocked[node.Name] || inTheWay && usedTables[g.plan.Tables[i].ID]
			}
		}
	}
	return blocked
}

// quotaOf returns the quota that a change competes for, or nil.
func (g *Gate) quotaOf(change *plan.Change) *quota {
	if change.Op != plan.Create {
		return nil
	}
	return g.quotas[change.Quota()]
}

// mayCompete reports whether it is a change's turn. A create that fails for a cause of
// its own is retried out of turn, as only that can show that the cause is gone.
func (g *Gate) mayCompete(change *plan.Change) bool {
	s := g.quotaOf(change)
	return s == nil || change.Priority != plan.Joining || s.next == change.Node || g.failures.own(change).Failing()
}

// waitsForEntry reports whether a create must wait for a free entry. If time alone can end that, it also returns when.
func (g *Gate) waitsForEntry(change *plan.Change, now time.Time) (bool, time.Time) {
	switch s := g.quotaOf(change); {
	case !g.mayCompete(change):
		return true, time.Time{}
	case s == nil || !s.full:
		return false, time.Time{}
	case g.inFlight.has(groupOf(change)):
		return true, time.Time{}
	default:
		return now.Before(s.Retry), s.Retry
	}
}
