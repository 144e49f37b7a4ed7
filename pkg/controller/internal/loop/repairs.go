package loop

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// repairs tells a repair from the filling of a new table or Node, and counts each table's
// repairs into one finding. The source/destination checks count as one table, with no ID.
type repairs struct {
	// lost holds the changes that restore what was right and no longer is.
	lost   map[Key]bool
	counts map[string]int
}

// countRepairs notes which of a new plan's changes are repairs, and reports the tables whose repairs are over.
func (s *step) countRepairs(previous *plan.Result) {
	lost, unfinished := map[Key]bool{}, map[string]bool{}
	for i := range s.plan.Changes {
		change := &s.plan.Changes[i]
		key := KeyOf(change)
		isRepair := s.repairs.lost[key]
		if !isRepair && wasCorrect(previous, change) {
			// A read that may lag behind a recent write can show a route, and the next one not.
			upToDate, _ := s.seen.Tables.UpToDate(SlotOf(change))
			isRepair = upToDate || change.Op == plan.DisableCheck
		}
		if isRepair {
			lost[key], unfinished[change.Table] = true, true
		}
	}
	s.repairs.lost = lost

	for _, table := range slices.Sorted(maps.Keys(s.repairs.counts)) {
		if !unfinished[table] {
			finding := repaired(table, s.repairs.counts[table])
			delete(s.repairs.counts, table)
			s.logFinding(finding)
			s.emit(finding)
		}
	}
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

// countRepair takes in a change that has been made.
func (s *step) countRepair(change *plan.Change) {
	if s.repairs.lost[KeyOf(change)] {
		s.repairs.counts[change.Table]++
		s.out.Repaired = append(s.out.Repaired, change.Table)
	}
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
