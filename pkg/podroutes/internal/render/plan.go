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
	// Waiting are the changes that would take a working route away, and are not due.
	Waiting  []plan.Change  `json:"held"`
	Findings []plan.Finding `json:"findings"`

	all bool
}

// Plan shows the plan's changes, and the findings that they do not mend.
// Unless all is set, the text counts most of a long run that are alike.
func Plan(s *snapshot.Snapshot, findings []plan.Finding, flags Flags, all bool) Report {
	return &planReport{
		header: headerOf(s), Tables: s.ManagedIDs(),
		Changes: orEmpty(s.Plan.Changes), Waiting: orEmpty(s.Plan.Deferred), Findings: flags.addToRemedies(findings), all: all,
	}
}

func (r *planReport) text(p *page) {
	diff{r.header, r.Changes, r.Waiting, r.all}.text(p)
	r.writeFindings(p, r.Findings, r.all)
	waiting := "removal"
	if slices.ContainsFunc(r.Waiting, func(c plan.Change) bool { return c.Op != plan.Delete }) {
		waiting = "change"
	}
	p.item(plain, "", fmt.Sprintf("%s due now, %s held, in %s: %s.", phrase.Count(len(r.Changes), "change"), phrase.Count(len(r.Waiting), waiting),
		phrase.Count(len(r.Tables), "managed table"), cmp.Or(r.namer()(phrase.Some(r.Tables)), "none")))
}

type diff struct {
	header
	due, waiting []plan.Change
	all          bool
}

// Diff lists every change under its table, with each reason once for a run of them. It has only a text form.
func Diff(s *snapshot.Snapshot, changes []plan.Change) Report {
	return diff{header: headerOf(s), due: changes, all: true}
}

func (d diff) text(p *page) {
	waits := map[plan.Change]bool{}
	for _, change := range d.waiting {
		waits[change] = true
	}
	changes := slices.Concat(d.due, d.waiting)
	slices.SortStableFunc(changes, func(a, b plan.Change) int {
		return cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(a.Reason, b.Reason))
	})
	for _, ofTable := range runs(changes, func(c plan.Change) string { return c.Table }) {
		p.item(plain, "", cmp.Or(d.namer()(ofTable[0].Table), "Interfaces"))
		for _, ofReason := range runs(ofTable, func(c plan.Change) string { return c.Reason }) {
			p.item(plain, "  # ", ofReason[0].Reason)
			shown, folded := fold(ofReason, d.all)
			for _, change := range shown {
				writeChange(p, change, waits[change])
			}
			if folded > 0 {
				p.item(plain, "    ", andMore(folded))
			}
		}
		p.end()
	}
}

// writeChange shows a change that waits as the route that stays.
func writeChange(p *page, change plan.Change, waits bool) {
	before := fmt.Sprintf("%s -> %s", change.Destination, change.From)
	switch {
	case change.Op == plan.DisableCheck:
		p.item(yellow, "  ~ ", fmt.Sprintf("%s source/destination check off (%s)", change.Interface, change.Node))
	case waits && change.Op == plan.Delete:
		p.item(plain, "    ", before)
	case waits:
		p.item(plain, "    ", fmt.Sprintf("%s -> %s (claimed by %s)", change.Destination, cmp.Or(change.From, "no route"), change.Node))
	default:
		if change.From != "" {
			p.item(red, "  - ", before)
		}
		if change.Op != plan.Delete {
			p.item(green, "  + ", fmt.Sprintf("%s -> %s (%s)", change.Destination, change.Instance, change.Node))
		}
	}
}
