package loop

import (
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/reads"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/tables"
)

// The questions in this file change nothing. Each answers whether the reads so far
// justify a write, and otherwise names the one read that could change the answer.

// need is a read that a write is waiting for. The zero value asks for none.
type need struct {
	// tablesFrom asks for a read of all tables that is sent at that time or later.
	tablesFrom      time.Time
	table, instance string
	liveNodes       bool
}

func (n *needs) add(one need) {
	n.tablesFrom.set(one.tablesFrom)
	n.liveNodes = n.liveNodes || one.liveNodes
	if one.table != "" {
		n.tables = append(n.tables, one.table)
	}
	if one.instance != "" {
		n.instances = append(n.instances, one.instance)
	}
}

// justified reports whether the reads so far justify a change.
func (l *Loop) justified(change *plan.Change, now time.Time) (bool, need) {
	if safe, from := l.tables.SafeToWrite(tables.SlotOf(change)); !safe {
		return false, need{tablesFrom: from}
	}
	switch {
	case change.From != "":
		return l.safeToRemove(change, now)
	case l.capacity.Competes(change):
		// The room may have come free because the route of a Node in service was wiped.
		fresh := reads.Next([]reads.Read{l.tables.LastRead(change.Table)}, now, freshness) == 1
		return fresh, need{table: change.Table}
	}
	return true, need{}
}

// safeToRemove reports whether the route in a change's slot may be deleted or replaced.
// EC2 does that whatever the slot holds by then. So it takes three reads in a row, the
// table's last: of the Nodes, if the route may carry traffic; of its instance, if it has
// one; and of the table.
func (l *Loop) safeToRemove(change *plan.Change, now time.Time) (bool, need) {
	if l.reading.allTables.Failure.Failing() {
		return false, need{} // That read is being retried in any case.
	}
	if upToDate, from := l.tables.UpToDate(tables.SlotOf(change)); !upToDate {
		// The read that is wanted may have been made, and have lagged.
		return false, need{tablesFrom: later(from, l.reading.allTables.Last.Sent.Add(ShortestPeriod))}
	}

	var chain []reads.Read
	var wanted []need
	confirm := change.Live && l.config.CanListNodes
	if confirm {
		chain, wanted = append(chain, l.reading.liveNodes.Last), append(wanted, need{liveNodes: true})
	}
	if instance := l.instances.Status(change.From); instance.Tracked {
		chain, wanted = append(chain, instance.Last), append(wanted, need{instance: change.From})
	}
	chain, wanted = append(chain, l.tables.LastRead(change.Table)), append(wanted, need{table: change.Table})

	next := reads.Next(chain, now, freshness)
	if confirm && next > 0 && !l.cacheConfirmed(change) {
		next = 0
	}
	if next < len(chain) {
		return false, wanted[next]
	}
	return true, need{}
}

// cacheConfirmed reports whether the last live read of the Nodes agrees with the cache on
// the Nodes that a change concerns: those that claim its destination, or are on its old target.
func (l *Loop) cacheConfirmed(change *plan.Change) bool {
	concerned := func(nodes []plan.Node) []plan.Node {
		var found []plan.Node
		for i := range nodes {
			if nodes[i].Instance == change.From || slices.ContainsFunc(nodes[i].PodCIDRs, change.Destination.Overlaps) {
				found = append(found, nodes[i])
			}
		}
		return found
	}
	cached, live := concerned(l.current.nodes), concerned(l.reading.listed)
	return len(cached) == len(live) && !slices.ContainsFunc(cached, func(a plan.Node) bool {
		return !slices.ContainsFunc(live, func(b plan.Node) bool { return sameClaims(a, b) })
	})
}
