package gate

import (
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/observed"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// The questions in this file change nothing. Each answers whether the reads so far
// justify a write, and otherwise names the one read that could change the answer.

// justified reports whether the reads so far justify a change.
func (g *Gate) justified(change *plan.Change, now time.Time) (bool, observed.Read) {
	if safe, from := g.seen.Tables.SafeToWrite(observed.SlotOf(change)); !safe {
		return false, observed.Read{TablesFrom: from}
	}
	switch {
	case change.From != "":
		return g.safeToRemove(change, now)
	case g.capacity.competes(change) && change.Priority == plan.Joining:
		// The room may have come free because the route of a Node in service was wiped.
		fresh := observed.NextInChain([]observed.Timing{g.seen.Tables.LastRead(change.Table)}, now, g.config.Freshness) == 1
		return fresh, observed.Read{Table: change.Table}
	}
	return true, observed.Read{}
}

// safeToRemove reports whether the route in a change's slot may be deleted or replaced.
// EC2 does that whatever the slot holds by then. So it takes three reads in a row, the
// table's last: of the Nodes, if the route may carry traffic; of its instance, if it has
// one; and of the table.
func (g *Gate) safeToRemove(change *plan.Change, now time.Time) (bool, observed.Read) {
	if g.seen.AllTables.Failure.Failing() {
		return false, observed.Read{} // That read is being retried in any case.
	}
	if upToDate, from := g.seen.Tables.UpToDate(observed.SlotOf(change)); !upToDate {
		// The read that is wanted may have been made, and have lagged.
		return false, observed.Read{TablesFrom: backoff.Later(from, g.seen.AllTables.Last.Sent.Add(g.config.ReadGap))}
	}

	var chain []observed.Timing
	var wanted []observed.Read
	confirm := change.Live && g.config.CanListNodes
	if confirm {
		chain, wanted = append(chain, g.seen.NodeList.Last), append(wanted, observed.Read{Nodes: true})
	}
	if instance := g.seen.Instances.Status(change.From); instance.Tracked {
		chain, wanted = append(chain, instance.Last), append(wanted, observed.Read{Instance: change.From})
	}
	chain, wanted = append(chain, g.seen.Tables.LastRead(change.Table)), append(wanted, observed.Read{Table: change.Table})

	next := observed.NextInChain(chain, now, g.config.Freshness)
	if confirm && next > 0 && !g.seen.CacheConfirmed(change) {
		next = 0
	}
	if next < len(chain) {
		return false, wanted[next]
	}
	return true, observed.Read{}
}
