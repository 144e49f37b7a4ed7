package routes

import (
	"fmt"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// repairLog tells a repair from the filling of a new table or Node, and counts
// each table's repairs into one finding.
type repairLog struct {
	// lost holds the slots whose route was right and no longer is.
	lost    map[slot]bool
	tallies map[string]tally
}

type tally struct {
	count int
	since time.Time
}

func (l *repairLog) track(previous, result *plan.Result) {
	lost := map[slot]bool{}
	for _, change := range result.Changes {
		if change.Op == plan.Create || change.Op == plan.Replace {
			if at := slotOf(change); l.lost[at] || wasCorrect(previous, change) {
				lost[at] = true
			}
		}
	}
	l.lost = lost
}

func wasCorrect(previous *plan.Result, change plan.Change) bool {
	if previous == nil {
		return false
	}
	node := previous.Node(change.Node)
	table := slices.IndexFunc(previous.Tables, func(t *plan.ManagedTable) bool { return t.ID == change.Table })
	return node != nil && node.Instance == change.Instance && table >= 0 && slices.ContainsFunc(node.Claims, func(c *plan.Claim) bool {
		return c.CIDR == change.Destination && c.Verdict == plan.Granted && c.Cells[table].State == plan.Correct
	})
}

func (l *repairLog) wrote(change plan.Change, now time.Time) {
	if !l.lost[slotOf(change)] {
		return
	}
	repairs.WithLabelValues(change.Table).Inc()
	if l.tallies == nil {
		l.tallies = map[string]tally{}
	}
	t, known := l.tallies[change.Table]
	if !known {
		t.since = now
	}
	t.count++
	l.tallies[change.Table] = t
}

// finished returns a finding for each table whose repairs are over, or have gone
// on for a period, and starts its count again.
func (l *repairLog) finished(now time.Time, period time.Duration) []plan.Finding {
	unfinished := map[string]bool{}
	for at := range l.lost {
		unfinished[at.table] = true
	}
	var findings []plan.Finding
	for table, t := range l.tallies {
		if unfinished[table] && now.Sub(t.since) < period {
			continue
		}
		delete(l.tallies, table)
		findings = append(findings, plan.Finding{
			Reason: plan.RouteRepaired, Severity: plan.Warning, Subject: table, Tables: []string{table},
			Message: fmt.Sprintf("Pod routes in %s were removed or changed by something else; restored %d.", table, t.count),
			Remedy:  "Look for DeleteRoute in CloudTrail. Terraform removes them if the table has inline route blocks.",
		})
	}
	return findings
}
