package render

import (
	"fmt"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

type doctorReport struct {
	header
	Findings []plan.Finding     `json:"findings"`
	Skipped  []diagnose.Skipped `json:"skipped"`
	Progress diagnose.Progress  `json:"progress"`
	// Identity is the ARN whose permissions were tried.
	Identity string `json:"identity,omitempty"`

	nodes, tables int
	all           bool
}

// Doctor lists findings with their fixes, and the checks that were skipped.
// Unless all is set, the text counts most of a long run of findings of one kind.
func Doctor(s *snapshot.Snapshot, d diagnose.Diagnosis, flags Flags, all bool) Report {
	r := &doctorReport{
		header: headerOf(s), Findings: flags.addToFixes(d.Findings), Skipped: orEmpty(d.Skipped), Progress: diagnose.ProgressOf(s, s.Nodes),
		nodes: len(s.Plan.Nodes), tables: len(s.Plan.Tables), all: all,
	}
	if s.Permissions != nil {
		r.Identity = s.Permissions.Identity
	}
	return r
}

func (r *doctorReport) text(p *page) {
	r.writeFindings(p, r.Findings, r.all)
	for _, skip := range r.Skipped {
		p.item(yellow, "SKIPPED  ", skip.Check+": "+skip.Why)
		p.end()
	}
	if r.Identity != "" {
		p.item(plain, "", "Permissions were tried as "+r.Identity+", which may not be the controller's identity.")
	}
	writeProgress(p, r.Progress)
	p.item(plain, "", fmt.Sprintf("Checked %s in %s: %s, %s, %s skipped.", phrase.Count(r.nodes, "Node"), phrase.Count(r.tables, "table"),
		phrase.Count(diagnose.Count(r.Findings, plan.Error), "error"), phrase.Count(diagnose.Count(r.Findings, plan.Warning), "warning"),
		phrase.Count(len(r.Skipped), "check")))
}
