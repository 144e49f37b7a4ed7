package render

import (
	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

type cleanupReport struct {
	header
	Routes  []plan.Change `json:"routes"`
	Deleted int           `json:"deleted"`
	DryRun  bool          `json:"dryRun"`

	tables int
}

// Cleanup says how many of the routes in some tables were deleted.
func Cleanup(s *snapshot.Snapshot, routes []plan.Change, tables, deleted int, dryRun bool) Report {
	return &cleanupReport{header: headerOf(s), Routes: orEmpty(routes), Deleted: deleted, DryRun: dryRun, tables: tables}
}

func (r *cleanupReport) text(p *page) {
	routes, tables := phrase.Count(len(r.Routes), "pod route"), phrase.Count(r.tables, "table")
	if r.DryRun {
		p.line(plain, "Dry run: would delete %s in %s.", routes, tables)
	} else {
		p.line(plain, "Deleted %d of %s in %s.", r.Deleted, routes, tables)
	}
}
