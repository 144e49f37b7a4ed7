package diagnose

import (
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// Assessment is what status, plan, graph and doctor agree on.
type Assessment struct {
	// Findings has causes before their effects. Work under way has the severity Info.
	Findings []plan.Finding
	// Failed is set if a finding is an error.
	Failed bool
	// Joining are the Nodes that a controller is still routing.
	Joining []string
}

// Assess judges the routes and the controller. The snapshot needs the leases and the events.
func Assess(s *snapshot.Snapshot) Assessment {
	findings := Routes(s)
	return Assessment{Findings: findings, Failed: Count(findings, plan.Error) > 0}
}

// FullTables returns the route quotas that are used up.
func FullTables(s *snapshot.Snapshot) map[plan.Quota]bool {
	full := map[plan.Quota]bool{}
	for _, table := range s.Plan.Tables {
		for family, used := range table.Used {
			full[plan.Quota{Table: table.ID, Family: family}] = used == s.Policy.RouteQuota
		}
	}
	return full
}
