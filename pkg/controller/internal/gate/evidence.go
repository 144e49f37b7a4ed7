package gate

import (
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/observed"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// Freshness is how soon a write that takes traffic from a route must follow the reads that justify it.
const Freshness = 2 * time.Second

// justified reports whether the reads so far justify a change. If not, it names the one read that could.
func (g *Gate) justified(change *plan.Change, now time.Time) (bool, observed.Read) {
	if safe, from := g.seen.Tables.SafeToWrite(observed.SlotOf(change)); !safe {
		return false, observed.Read{TablesFrom: from}
	}
	switch {
	case change.From != "":
		return g.safeToTakeTraffic(change, now)
	case g.quotaOf(change) != nil && change.Priority == plan.Joining:
		// The entry may be free because the route of a Node in service was wiped.
		return now.Sub(g.seen.Tables.Last.Answered) <= Freshness, observed.Read{TablesFrom: now}
	}
	return true, observed.Read{}
}

// safeToTakeTraffic is for a delete, a replace, or a create inside a working route. It takes these
// reads in a row: of the Nodes, if the route works; of its instance; of the pods behind it; and of the
// tables. The tables come last, because EC2 deletes and replaces whatever the slot holds by then.
func (g *Gate) safeToTakeTraffic(change *plan.Change, now time.Time) (bool, observed.Read) {
	tables := g.seen.Tables
	if tables.Failure.Failing() {
		return false, observed.Read{} // That read is being retried in any case.
	}
	if upToDate, from := tables.UpToDate(observed.SlotOf(change)); !upToDate && removes(change) {
		// The read that is wanted may have been made already, and have lagged.
		return false, observed.Read{TablesFrom: backoff.Later(from, now)}
	}

	var chain []observed.Timing
	var reads []observed.Read
	need := func(last observed.Timing, read observed.Read) {
		chain, reads = append(chain, last), append(reads, read)
	}
	if change.Live {
		need(g.seen.Nodes.Last, observed.Read{Nodes: true})
	}
	if _, isInstance := g.seen.Instances.Known()[change.From]; isInstance {
		need(g.seen.Instances.Status(change.From).Last, observed.Read{Instance: change.From})
	}
	if change.Live {
		for _, name := range g.plan.NodesAskedAbout(change.From) {
			need(g.seen.Pods[name].Last, observed.Read{PodsOf: name})
		}
	}
	need(tables.Last, observed.Read{TablesFrom: now})

	next := observed.NextInChain(chain, now, Freshness)
	if change.Live && next > 0 && !g.seen.Nodes.Confirm(change) {
		next = 0
	}
	if next < len(chain) {
		return false, reads[next]
	}
	return true, observed.Read{}
}
