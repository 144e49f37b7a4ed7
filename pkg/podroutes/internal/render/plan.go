package render

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/group"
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
	findings = slices.DeleteFunc(slices.Clone(findings), func(f plan.Finding) bool { return diagnose.AwaitsWrite(s, f) })
	return &planReport{
		header: headerOf(s), Tables: s.Plan.TableIDs(), Progress: diagnose.ProgressOf(s, s.Nodes),
		Changes: orEmpty(s.Plan.Changes), Deferred: orEmpty(s.Plan.Deferred), Findings: flags.addToFixes(findings), all: all,
	}
}

func (r *planReport) text(p *page) {
	diff{r.header, slices.Concat(r.Changes, r.Deferred), r.all}.text(p)
	r.writeFindings(p, r.Findings, r.all)
	writeProgress(p, r.Progress)
	p.item(plain, "", fmt.Sprintf("%s due now and %d deferred, in %s: %s.", phrase.Count(len(r.Changes), "change"), len(r.Deferred),
		phrase.Count(len(r.Tables), "managed table"), cmp.Or(r.namer()(phrase.Some(r.Tables)), "none")))
}

type diff struct {
	header
	changes []plan.Change
	all     bool
}

// Diff lists changes by table and reason. Unless all is set, it counts most of a long run that are alike. It has only a text form.
func Diff(s *snapshot.Snapshot, changes []plan.Change, all bool) Report {
	return diff{headerOf(s), slices.Clone(changes), all}
}

// kind is the same for changes that are alike. The reason of a deferred change may name a pod or a Node, so it is left out.
func kind(change plan.Change) string {
	if change.Deferral != 0 {
		return fmt.Sprint("deferred ", change.Deferral)
	}
	return change.Reason
}

func (d diff) text(p *page) {
	slices.SortStableFunc(d.changes, func(a, b plan.Change) int {
		return cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(a.Deferral, b.Deferral), cmp.Compare(a.Reason, b.Reason))
	})
	for _, ofTable := range group.By(d.changes, func(c plan.Change) string { return c.Table }) {
		p.item(plain, "", cmp.Or(d.namer()(ofTable[0].Table), "Interfaces"))
		for _, alike := range group.By(ofTable, kind) {
			shown, folded := fold(alike, d.all)
			for i, change := range shown {
				if i == 0 || change.Reason != shown[i-1].Reason {
					p.item(plain, "  # ", change.Reason)
				}
				writeChange(p, change)
			}
			if folded > 0 {
				p.item(plain, "    ", andMore(folded))
			}
		}
		p.end()
	}
}

// writeChange shows a deferred change as the route that stays.
func writeChange(p *page, change plan.Change) {
	before := fmt.Sprintf("%s -> %s", change.Destination, cmp.Or(change.From, "no route"))
	switch {
	case change.Op == plan.DisableCheck:
		p.item(yellow, "  ~ ", fmt.Sprintf("%s source/destination check off (%s)", change.Interface, change.Node))
	case change.Deferral != 0 && change.Op == plan.Delete:
		p.item(plain, "    ", before)
	case change.Deferral != 0:
		p.item(plain, "    ", before+" (assigned to "+change.Node+")")
	default:
		// A Create has a From if it lies inside a wider route, which stays.
		if change.Op != plan.Create {
			p.item(red, "  - ", before)
		}
		if change.Op != plan.Delete {
			p.item(green, "  + ", fmt.Sprintf("%s -> %s (%s)", change.Destination, change.Instance, change.Node))
		}
	}
}
