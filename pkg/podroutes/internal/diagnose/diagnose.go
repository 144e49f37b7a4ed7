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

// Assess judges the tables, the instances, the Nodes and the controller, and is what status, plan, graph and doctor agree on.
// It uses nothing that only doctor reads, such as the pods or the CNI's settings.
//
// The worst finding comes first, and causes come before their effects. Work under way has the severity Info.
func Assess(s *snapshot.Snapshot) []plan.Finding {
	return assess(s, reach.New(s.Tables, s.Network)).finish(s).Findings
}

func assess(s *snapshot.Snapshot, vpc *reach.Network) *report {
	controller := FindController(s.Controllers)
	r := &report{work: findWorkUnderWay(s, controller), lists: map[string]*list{}}
	for _, f := range slices.Concat(s.Plan.Findings, s.Ranges.Findings) {
		r.add(f)
	}
	r.checkRoutes(s)
	r.checkStaleRoutes(s)
	r.checkProviderIDs(s)
	r.checkPodCIDRs(s)
	r.checkOverlapWithVPC(s)
	r.checkGateways(s)
	r.checkRoutesOfOthers(s)
	r.checkWaitingNodes(s)
	// These depend on what has been found so far.
	r.checkUndecidedNodes(s)
	r.checkDivertedRoutes(s, vpc)
	r.checkSharedVPC(s)
	r.markFullTables(s)
	r.checkController(s, controller)
	return r
}

// Diagnosis is the result of all checks.
type Diagnosis struct {
	// Findings is ordered as by Assess.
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
	vpc := reach.New(s.Tables, s.Network)
	r := assess(s, vpc)
	for _, problem := range s.SettingsProblems {
		r.skip("whether the settings are the controller's", problem)
	}
	r.skipOn(s.InstancesErr, "routes to some instances")
	r.skipOn(s.NodePodsErr, "whether pods use some routes")
	r.checkUnusedTables(s)
	r.checkOtherSubnets(s)
	r.checkFargateSubnets(s, vpc)
	r.checkTraffic(s, vpc)
	r.checkPods(s, vpc)
	r.checkCNI(s)
	r.checkServiceCIDRs(s)
	r.checkReusedNames(s)
	if s.Permissions != nil {
		r.checkPermissions(s)
	}
	return r.finish(s)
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
