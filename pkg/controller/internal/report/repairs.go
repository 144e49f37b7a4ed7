package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/gate"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/observed"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// repairs tells a repair from the filling of a new table or Node, and counts each table's
// repairs into one finding. The source/destination checks count as one table, with no ID.
type repairs struct {
	// lost holds the changes that restore what was right and no longer is.
	lost   map[gate.Key]bool
	counts map[string]count
}

type count struct {
	writes int
	since  time.Time
}

func (r *repairs) findLost(previous, result *plan.Result, cache *observed.Tables) {
	lost := map[gate.Key]bool{}
	for i := range result.Changes {
		change := &result.Changes[i]
		if change.Op == plan.Delete {
			continue
		}
		key := gate.KeyOf(change)
		if r.lost[key] {
			lost[key] = true
		} else if wasCorrect(previous, change) {
			// A read that may lag behind a recent write can show a route, and the next one not.
			if upToDate, _ := cache.UpToDate(observed.SlotOf(change)); upToDate || change.Op == plan.DisableCheck {
				lost[key] = true
			}
		}
	}
	r.lost = lost
}

func wasCorrect(previous *plan.Result, change *plan.Change) bool {
	if previous == nil {
		return false
	}
	node := previous.Node(change.Node)
	if node == nil || node.Interface.ID != change.Interface {
		return false
	}
	if change.Op == plan.DisableCheck {
		return !node.Interface.SourceDestCheck
	}
	table, managed := slices.BinarySearchFunc(previous.Tables, change.Table, func(t *plan.ManagedTable, id string) int { return cmp.Compare(t.ID, id) })
	return managed && slices.ContainsFunc(node.CIDRs, func(c *plan.CIDRStatus) bool {
		return c.CIDR == change.Destination && c.Verdict == plan.Granted && c.Cells[table].State == plan.Correct
	})
}

// restored records that a change has been made, and reports whether that was a repair.
func (r *repairs) restored(key gate.Key, now time.Time) bool {
	if !r.lost[key] {
		return false
	}
	c := r.counts[key.Table]
	r.counts[key.Table] = count{c.writes + 1, cmp.Or(c.since, now)}
	return true
}

// finished returns a finding for each table whose repairs are over or have gone on for
// long, and starts its count again. It also returns when the next is due, or the zero time.
func (r *repairs) finished(now time.Time, long time.Duration) ([]plan.Finding, time.Time) {
	var findings []plan.Finding
	var next backoff.Alarm
	unfinished := map[string]bool{}
	for key := range r.lost {
		unfinished[key.Table] = true
	}
	for _, table := range slices.Sorted(maps.Keys(r.counts)) {
		c := r.counts[table]
		if unfinished[table] && !next.Await(c.since.Add(long), now) {
			continue
		}
		delete(r.counts, table)
		findings = append(findings, repaired(table, c.writes))
	}
	return findings, next.At
}

func repaired(table string, writes int) plan.Finding {
	if table == "" {
		return plan.Finding{
			Reason: plan.RouteRepaired, Severity: plan.Warning, Subject: checksSubject,
			Message: fmt.Sprintf("Something else turned the source/destination check of Nodes on again; turned %d off.", writes),
			Fix:     "Look for ModifyInstanceAttribute in CloudTrail. Terraform's aws_instance does this unless it has source_dest_check = false.",
		}
	}
	return plan.Finding{
		Reason: plan.RouteRepaired, Severity: plan.Warning, Subject: table, Tables: []string{table},
		Message: fmt.Sprintf("Pod routes in %s were removed or changed by something else; restored %d.", table, writes),
		Fix:     "Look for DeleteRoute in CloudTrail. Terraform removes them if the table has inline route blocks.",
	}
}
