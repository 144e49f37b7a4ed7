// Package diagnose turns a snapshot into findings and traces. It does no I/O
// and reads no clock.
package diagnose

import (
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/reach"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// The reasons that only the plugin gives. The controller either mends these
// faults, or does not read what shows them.
const (
	RouteMissing           plan.Reason = "RouteMissing"
	RouteWrongTarget       plan.Reason = "RouteWrongTarget"
	RouteBlackhole         plan.Reason = "RouteBlackhole"
	RouteDiverted          plan.Reason = "RouteDiverted"
	RouteStale             plan.Reason = "RouteStale"
	RouteInClusterCIDR     plan.Reason = "RouteInClusterCIDR"
	RouteTableUnused       plan.Reason = "RouteTableUnused"
	RouteTableNotOwned     plan.Reason = "RouteTableNotOwned"
	GatewayGone            plan.Reason = "GatewayGone"
	SubnetWithoutPodRoutes plan.Reason = "SubnetWithoutPodRoutes"
	SourceDestCheckOn      plan.Reason = "SourceDestCheckOn"
	SecurityGroupClosed    plan.Reason = "SecurityGroupClosed"
	NetworkACLClosed       plan.Reason = "NetworkACLClosed"
	PortsClosed            plan.Reason = "PortsClosed"
	ClusterCIDROverlapsVPC plan.Reason = "ClusterCIDROverlapsVPC"
	ClusterCIDRFull        plan.Reason = "ClusterCIDRFull"
	ClusterCIDRNearlyFull  plan.Reason = "ClusterCIDRNearlyFull"
	NoPodCIDR              plan.Reason = "NoPodCIDR"
	PodAddressNotRouted    plan.Reason = "PodAddressNotRouted"
	ProviderIDNotEC2       plan.Reason = "ProviderIDNotEC2"
	NodeWaiting            plan.Reason = "NodeWaiting"
	NoController           plan.Reason = "NoController"
	SeveralControllers     plan.Reason = "SeveralControllers"
	NodeNameReused         plan.Reason = "NodeNameReused"
	ServiceCIDROverlap     plan.Reason = "ServiceCIDROverlap"
	OverlayOn              plan.Reason = "OverlayOn"
	DirectNodeRoutes       plan.Reason = "DirectNodeRoutes"
	PoolOutsideClusterCIDR plan.Reason = "PoolOutsideClusterCIDR"
	NATOutgoingOff         plan.Reason = "NATOutgoingOff"
	StrictAffinityOff      plan.Reason = "StrictAffinityOff"
	PodTrafficMasqueraded  plan.Reason = "PodTrafficMasqueraded"
)

// Reasons lists the reasons above.
func Reasons() []plan.Reason {
	return []plan.Reason{
		RouteMissing, RouteWrongTarget, RouteBlackhole, RouteDiverted, RouteStale, RouteInClusterCIDR, RouteTableUnused,
		RouteTableNotOwned, GatewayGone, SubnetWithoutPodRoutes, SourceDestCheckOn, SecurityGroupClosed, NetworkACLClosed,
		PortsClosed, ClusterCIDROverlapsVPC, ClusterCIDRFull, ClusterCIDRNearlyFull, NoPodCIDR, PodAddressNotRouted,
		ProviderIDNotEC2, NodeWaiting, NoController, SeveralControllers, NodeNameReused, ServiceCIDROverlap,
		OverlayOn, DirectNodeRoutes, PoolOutsideClusterCIDR, NATOutgoingOff, StrictAffinityOff, PodTrafficMasqueraded,
	}
}

// Skipped is a check that could not run. It is neither a pass nor a failure.
type Skipped struct {
	Check string `json:"check"`
	Why   string `json:"why"`
}

// Diagnosis is what some checks have found.
type Diagnosis struct {
	// Findings has the worst first.
	Findings []plan.Finding
	Skipped  []Skipped
}

func (d *Diagnosis) add(f plan.Finding) { d.Findings = append(d.Findings, f) }

func (d *Diagnosis) skip(check, why string) {
	if !slices.Contains(d.Skipped, Skipped{check, why}) {
		d.Skipped = append(d.Skipped, Skipped{check, why})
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

// Routes returns what the tables, the instances and the Nodes show to be wrong.
func Routes(s *snapshot.Snapshot) []plan.Finding {
	findings := slices.Concat(lasting(s), mendable(s))
	findings = append(findings, divertedRoutes(s, findings)...)
	plan.SortFindings(findings)
	return findings
}

// BeyondPlan returns those of Routes' findings that the plan's changes do not already show.
func BeyondPlan(s *snapshot.Snapshot) []plan.Finding {
	findings := lasting(s)
	findings = append(findings, divertedRoutes(s, slices.Concat(findings, mendable(s)))...)
	plan.SortFindings(findings)
	return findings
}

// mendable returns the faults that a running controller mends.
func mendable(s *snapshot.Snapshot) []plan.Finding {
	return slices.Concat(routeFaults(s), checksOn(s), staleRoutes(s))
}

// lasting returns the faults that need an operator.
func lasting(s *snapshot.Snapshot) []plan.Finding {
	findings := slices.Concat(
		s.Plan.Findings, s.Ranges.Findings,
		stoppedInstances(s), keptRoutes(s), foreignProviderIDs(s), missingRanges(s), overlapWithVPC(s), goneGateways(s), routesInClusterCIDR(s),
	)
	findings = append(findings, undecidedNodes(s, findings)...)
	markFullTables(s, findings)
	return explainSharedVPC(s, findings)
}

// Doctor runs every check.
func Doctor(s *snapshot.Snapshot) Diagnosis {
	d := Diagnosis{Findings: Routes(s)}
	for _, problem := range s.SettingsProblems {
		d.skip("whether the settings are the controller's", problem)
	}
	if s.InstancesErr != nil {
		d.skip("routes to some instances", s.InstancesErr.Error())
	}
	d.checkUnusedTables(s)
	d.checkOtherSubnets(s)
	vpc := reach.New(s.Tables, s.Network)
	d.checkNodesWithoutInstance(s, vpc)
	d.checkTraffic(s, vpc)
	d.checkPods(s)
	d.checkCNI(s)
	d.checkServiceCIDRs(s)
	d.checkReusedNames(s)
	d.checkWriters(s)
	underWay := findJoining(s)
	d.quoteEvents(s, underWay)
	d.quoteConditions(s)
	if s.Permissions != nil {
		d.checkPermissions(s)
	}
	underWay.lowerSeverities(s, d.Findings)
	plan.SortFindings(d.Findings)
	return d
}
