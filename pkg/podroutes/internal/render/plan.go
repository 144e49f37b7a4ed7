package render

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

type planReport struct {
	header
	Tables  []string      `json:"tables"`
	Changes []plan.Change `json:"changes"`
	// Held are the removals that are not due yet.
	Held     []plan.Change  `json:"held"`
	Findings []plan.Finding `json:"findings"`
}

// Plan shows the plan's changes, and the findings that they do not mend.
func Plan(s *snapshot.Snapshot, findings []plan.Finding, flags Flags) Report {
	return &planReport{
		header: headerOf(s), Tables: s.ManagedIDs(),
		Changes: orEmpty(s.Plan.Changes), Held: orEmpty(s.Plan.Held), Findings: flags.addToRemedies(findings),
	}
}

func (r *planReport) text(p *page) {
	diff{r.header, r.Changes, r.Held}.text(p)
	r.writeFindings(p, r.Findings)
	p.item(plain, "", fmt.Sprintf("%s due now, %s held, in %s: %s.", phrase.Count(len(r.Changes), "change"), phrase.Count(len(r.Held), "removal"),
		phrase.Count(len(r.Tables), "managed table"), cmp.Or(r.namer()(phrase.Some(r.Tables)), "none")))
}

type diff struct {
	header
	changes, held []plan.Change
}

// Diff lists changes under their tables, with each reason once for a run of them. It has only a text form.
func Diff(s *snapshot.Snapshot, changes []plan.Change) Report {
	return diff{header: headerOf(s), changes: changes}
}

func (d diff) text(p *page) {
	held := map[plan.Change]bool{}
	for _, change := range d.held {
		held[change] = true
	}
	all := slices.Concat(d.changes, d.held)
	slices.SortStableFunc(all, func(a, b plan.Change) int {
		return cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(a.Reason, b.Reason))
	})
	for i, change := range all {
		newTable := i == 0 || all[i-1].Table != change.Table
		if newTable {
			p.item(plain, "", cmp.Or(d.namer()(change.Table), "Interfaces"))
		}
		if newTable || all[i-1].Reason != change.Reason {
			p.item(plain, "  # ", change.Reason)
		}
		switch {
		case change.Op == plan.DisableCheck:
			p.item(yellow, "  ~ ", fmt.Sprintf("%s source/destination check off (%s)", change.Interface, change.Node))
		case held[change]:
			p.item(plain, "    ", fmt.Sprintf("%s -> %s", change.Destination, change.From))
		case change.From != "":
			p.item(red, "  - ", fmt.Sprintf("%s -> %s", change.Destination, change.From))
		}
		if change.Op == plan.Create || change.Op == plan.Replace {
			p.item(green, "  + ", fmt.Sprintf("%s -> %s (%s)", change.Destination, change.Instance, change.Node))
		}
		if i == len(all)-1 || all[i+1].Table != change.Table {
			p.end()
		}
	}
}
