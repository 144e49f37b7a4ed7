package render

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

type planReport struct {
	header
	Tables  []string      `json:"tables"`
	Changes []plan.Change `json:"changes"`
	// Deferred are the changes that would take traffic from a working route, and must not be made yet.
	Deferred []plan.Change     `json:"held"`
	Findings []plan.Finding    `json:"findings"`
	Progress diagnose.Progress `json:"progress"`

	all bool
}

// Plan shows the plan's changes, and the findings that they do not fix.
// Unless all is set, the text counts most of a long run that are alike.
func Plan(s *snapshot.Snapshot, findings []plan.Finding, flags Flags, all bool) Report {
	return &planReport{
		header: headerOf(s), Tables: s.ManagedIDs(), Progress: diagnose.ProgressOf(s, s.Nodes),
		Changes: orEmpty(s.Plan.Changes), Deferred: orEmpty(s.Plan.Deferred), Findings: flags.addToFixes(findings), all: all,
	}
}

func (r *planReport) text(p *page) {
	diff{r.header, r.Changes, r.Deferred, r.all}.text(p)
	r.writeFindings(p, r.Findings, r.all)
	writeProgress(p, r.Progress)
	p.item(plain, "", fmt.Sprintf("%s due now and %d deferred, in %s: %s.", phrase.Count(len(r.Changes), "change"), len(r.Deferred),
		phrase.Count(len(r.Tables), "managed table"), cmp.Or(r.namer()(phrase.Some(r.Tables)), "none")))
}

type diff struct {
	header
	due, deferred []plan.Change
	all           bool
}

// Diff lists changes by table and reason. Unless all is set, it counts most of a long run that are alike. It has only a text form.
func Diff(s *snapshot.Snapshot, changes []plan.Change, all bool) Report {
	return diff{header: headerOf(s), due: changes, all: all}
}

func (d diff) text(p *page) {
	isDeferred := map[plan.Change]bool{}
	for _, change := range d.deferred {
		isDeferred[change] = true
	}
	changes := slices.Concat(d.due, d.deferred)
	slices.SortStableFunc(changes, func(a, b plan.Change) int {
		return cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(a.Reason, b.Reason))
	})
	for _, ofTable := range runs(changes, func(c plan.Change) string { return c.Table }) {
		p.item(plain, "", cmp.Or(d.namer()(ofTable[0].Table), "Interfaces"))
		for _, ofReason := range runs(ofTable, func(c plan.Change) string { return c.Reason }) {
			p.item(plain, "  # ", ofReason[0].Reason)
			shown, folded := fold(ofReason, d.all)
			for _, change := range shown {
				writeChange(p, change, isDeferred[change])
			}
			if folded > 0 {
				p.item(plain, "    ", andMore(folded))
			}
		}
		p.end()
	}
}

// writeChange shows a deferred change as the route that stays.
func writeChange(p *page, change plan.Change, isDeferred bool) {
	before := fmt.Sprintf("%s -> %s", change.Destination, change.From)
	switch {
	case change.Op == plan.DisableCheck:
		p.item(yellow, "  ~ ", fmt.Sprintf("%s source/destination check off (%s)", change.Interface, change.Node))
	case isDeferred && change.Op == plan.Delete:
		p.item(plain, "    ", before)
	case isDeferred:
		p.item(plain, "    ", fmt.Sprintf("%s -> %s (assigned to %s)", change.Destination, cmp.Or(change.From, "no route"), change.Node))
	default:
		if change.From != "" {
			p.item(red, "  - ", before)
		}
		if change.Op != plan.Delete {
			p.item(green, "  + ", fmt.Sprintf("%s -> %s (%s)", change.Destination, change.Instance, change.Node))
		}
	}
}
