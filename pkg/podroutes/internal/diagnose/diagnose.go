// Package diagnose turns a snapshot into findings and traces. It does no I/O and reads no clock.
//
// Assess judges the routes and the controller, for every command. Doctor adds the
// checks of security groups, network ACLs, pods and the CNI.
package diagnose

import (
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/reach"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// Assessment is what status, plan, graph and doctor agree on.
type Assessment struct {
	// Findings has the worst first, and causes before their effects. Work under way has the severity Info.
	Findings []plan.Finding
	// Failed is set if a finding is an error.
	Failed bool
	// Joining are the Nodes that get no pods yet, and that a controller is still routing.
	Joining []string
}

// Assess judges the tables, the instances, the Nodes and the controller. It
// uses nothing that only doctor reads, such as the pods or the CNI's settings.
func Assess(s *snapshot.Snapshot) Assessment {
	findings := slices.Concat(
		s.Plan.Findings, s.Ranges.Findings,
		wrongRoutes(s), sourceDestChecks(s), stoppedInstances(s), staleRoutes(s), keptRoutes(s),
		nodesWithoutInstance(s), missingPodCIDRs(s), overlapWithVPC(s), goneGateways(s), routesInClusterCIDR(s),
	)
	findings = append(findings, undecidedNodes(s, findings)...)
	findings = append(findings, divertedRoutes(s, findings)...)
	findings = explainSharedVPC(s, findings)
	markFullTables(s, findings)

	controller := findController(s.Controllers)
	work := findWorkUnderWay(s, controller)
	findings = append(findings, waitingNodes(s, work)...)
	work.lowerSeverities(s, findings)
	findings = append(findings, controller.findings(s, findings)...)

	sortFindings(s, findings)
	return Assessment{Findings: findings, Failed: Count(findings, plan.Error) > 0, Joining: work.names}
}

// BeyondPlan returns those of Assess's findings that the plan's changes do not already show.
func BeyondPlan(s *snapshot.Snapshot) []plan.Finding {
	return slices.DeleteFunc(Assess(s).Findings, func(f plan.Finding) bool { return awaitsWrite(s, f) })
}

// Diagnosis is the result of all checks.
type Diagnosis struct {
	// Findings is ordered as in an Assessment.
	Findings []plan.Finding
	Skipped  []Skipped
}

// Skipped is a check that could not run. It has neither succeeded nor failed.
type Skipped struct {
	Check string `json:"check"`
	Why   string `json:"why"`
}

// Doctor runs every check.
func Doctor(s *snapshot.Snapshot) Diagnosis {
	d := Diagnosis{Findings: Assess(s).Findings}
	for _, problem := range s.SettingsProblems {
		d.skip("whether the settings are the controller's", problem)
	}
	d.skipOn(s.InstancesErr, "routes to some instances")
	d.skipOn(s.NodePodsErr, "whether pods use some routes")
	d.skipOn(findController(s.Controllers).err, "whether a controller is running")
	d.skipOn(s.EventsErr, "the controller's events")

	d.checkUnusedTables(s)
	d.checkOtherSubnets(s)
	vpc := reach.New(s.Tables, s.Network)
	d.checkFargateSubnets(s, vpc)
	d.checkTraffic(s, vpc)
	d.checkPods(s, vpc)
	d.checkCNI(s)
	d.checkServiceCIDRs(s)
	d.checkReusedNames(s)
	if s.Permissions != nil {
		d.checkPermissions(s)
	}
	sortFindings(s, d.Findings)
	return d
}

func (d *Diagnosis) add(f plan.Finding) { d.Findings = append(d.Findings, f) }

func (d *Diagnosis) skip(check, why string) {
	if !slices.Contains(d.Skipped, Skipped{check, why}) {
		d.Skipped = append(d.Skipped, Skipped{check, why})
	}
}

// skipOn records a check as skipped if err is not nil.
func (d *Diagnosis) skipOn(err error, check string) {
	if err != nil {
		d.skip(check, err.Error())
	}
}

// Count returns the number of findings of a severity.
func Count(findings []plan.Finding, severity plan.Severity) int {
	n := 0
	for _, f := range findings {
		if f.Severity == severity {
			n++
		}
	}
	return n
}

// nodesIn returns the set of the Nodes that the findings with a reason name.
func nodesIn(findings []plan.Finding, reason plan.Reason) map[string]bool {
	named := map[string]bool{}
	for _, f := range findings {
		if f.Reason == reason {
			for _, node := range f.Nodes {
				named[node] = true
			}
		}
	}
	return named
}
