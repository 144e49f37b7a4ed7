package podroutes

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

type planReport struct {
	Settings settings      `json:"settings"`
	Tables   []string      `json:"tables"`
	Changes  []plan.Change `json:"changes"`
	// Held are the removals that wait for RemovalDelay.
	Held     []plan.Change  `json:"held"`
	Findings []plan.Finding `json:"findings"`
}

func planCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "plan",
		Short: "Show what the controller would change now, and why",
		Example: `  kubectl podroutes plan

  # Preview a new cloud config
  kubectl podroutes plan --cloud-config new.conf`,
		Args: cobra.NoArgs,
		RunE: o.surveyed(func(_ context.Context, s *survey, _ []string) error {
			r := &planReport{
				Settings: s.settings, Tables: s.managedIDs(),
				Changes: orEmpty(s.plan.Changes), Held: orEmpty(s.plan.Held), Findings: orEmpty(s.plan.Findings),
			}
			return cmp.Or(o.print(r, r.write), verdict(s.findings()))
		}),
	}
}

func (s *survey) managedIDs() []string {
	ids := []string{}
	for _, table := range s.plan.Tables {
		ids = append(ids, table.ID)
	}
	return ids
}

func (r *planReport) write(p *page) {
	writeDiff(p, r.Changes, r.Held)
	writeFindings(p, r.Findings)
	p.item(plain, "", fmt.Sprintf("%s due now, %s held, in %s: %s.",
		count(len(r.Changes), "change"), count(len(r.Held), "removal"), count(len(r.Tables), "managed table"), cmp.Or(some(r.Tables), "none")))
}

// writeDiff lists changes under their tables, with each reason once for a run of them.
func writeDiff(p *page, changes, held []plan.Change) {
	all := slices.Concat(changes, held)
	slices.SortStableFunc(all, func(a, b plan.Change) int {
		return cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(a.Reason, b.Reason))
	})
	for i, change := range all {
		newTable := i == 0 || all[i-1].Table != change.Table
		if newTable {
			p.line(plain, "%s", cmp.Or(change.Table, "Interfaces"))
		}
		if newTable || all[i-1].Reason != change.Reason {
			p.item(plain, "  # ", change.Reason)
		}
		switch {
		case change.Op == plan.DisableCheck:
			p.item(yellow, "  ~ ", fmt.Sprintf("%s source/destination check off (%s)", change.Interface, change.Node))
		case slices.Contains(held, change):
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
