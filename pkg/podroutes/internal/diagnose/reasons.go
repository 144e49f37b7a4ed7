package diagnose

import (
	"cmp"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// The reasons that only the plugin gives. The controller either fixes these
// problems itself, or does not read what shows them.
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
	NoEC2Node              plan.Reason = "NoEC2Node"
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

// CausalOrder has every reason, the controller's included, before the reasons that it can lead to.
var CausalOrder = []plan.Reason{
	NoController, SeveralControllers, RouteTableNotOwned, plan.ReadFailed, ProviderIDNotEC2, NoEC2Node, plan.NoRouteTable,
	PodTrafficMasqueraded, DirectNodeRoutes, SecurityGroupClosed, NetworkACLClosed, plan.SubnetNotCovered, GatewayGone,
	PoolOutsideClusterCIDR, ClusterCIDROverlapsVPC, ServiceCIDROverlap, ClusterCIDRFull, NodeNameReused, plan.NodeNotRoutable,
	NoPodCIDR, StrictAffinityOff, plan.AddressBorrowed, plan.NodeHasNoRange, plan.RemovalPaused, PodAddressNotRouted,
	plan.RouteWriteDenied, plan.RouteWriteFailed, plan.RouteTableFull, plan.Throttled, plan.RouteConflict,
	RouteMissing, RouteWrongTarget, RouteBlackhole, RouteDiverted, SourceDestCheckOn, plan.NodeUpdateFailed, plan.ConditionContested,
	plan.RouteRepaired, PortsClosed, NATOutgoingOff, plan.RouteTableNearlyFull, ClusterCIDRNearlyFull, RouteInClusterCIDR,
	RouteStale, RouteTableUnused, SubnetWithoutPodRoutes, OverlayOn, NodeWaiting,
}

// unwritten are the effects of a controller that cannot write.
var unwritten = []plan.Reason{RouteMissing, RouteWrongTarget, RouteBlackhole, RouteDiverted, SourceDestCheckOn}

// effects has what each cause leads to. A cause does as much harm as the worst of its effects.
var effects = map[plan.Reason][]plan.Reason{
	plan.ReadFailed: unwritten, plan.RouteWriteDenied: unwritten, plan.RouteWriteFailed: unwritten, plan.RouteTableFull: unwritten, plan.Throttled: unwritten,
	plan.NodeUpdateFailed: {NodeWaiting}, plan.ConditionContested: {NodeWaiting},
	PoolOutsideClusterCIDR: {plan.NodeNotRoutable, PodAddressNotRouted},
	NoPodCIDR:              {PodAddressNotRouted}, plan.AddressBorrowed: {PodAddressNotRouted}, ProviderIDNotEC2: {NoEC2Node},
}

// sortFindings orders findings by severity, then by how many pods they cut off, and then with
// causes first. Findings with one reason stay together, so that a long run of them can be folded.
func sortFindings(s *snapshot.Snapshot, findings []plan.Finding) {
	type kind struct {
		severity plan.Severity
		reason   plan.Reason
	}
	// Harm is counted in pairs of a Node and a table from which the Node's pods cannot be reached.
	tables := max(len(s.Plan.Tables), 1)
	wholeCluster := max(len(s.Plan.Nodes), 1) * tables
	ownHarm := map[kind]int{}
	for _, f := range findings {
		switch k := (kind{f.Severity, f.Reason}); {
		case f.Reason == NodeWaiting: // Such a Node has no pods to cut off.
		case len(f.Nodes) == 0 && effects[f.Reason] == nil:
			ownHarm[k] = wholeCluster
		case len(f.Tables) > 0 && f.Reason != plan.SubnetNotCovered:
			ownHarm[k] += len(f.Nodes) * len(f.Tables)
		default:
			ownHarm[k] += len(f.Nodes) * tables
		}
	}
	harm := func(f plan.Finding) int {
		worst := ownHarm[kind{f.Severity, f.Reason}]
		for _, effect := range effects[f.Reason] {
			worst = max(worst, ownHarm[kind{f.Severity, effect}])
		}
		return min(worst, wholeCluster)
	}

	severities := []plan.Severity{plan.Error, plan.Warning, plan.Info}
	slices.SortFunc(findings, func(a, b plan.Finding) int {
		return cmp.Or(
			cmp.Compare(slices.Index(severities, a.Severity), slices.Index(severities, b.Severity)),
			cmp.Compare(harm(b), harm(a)),
			cmp.Compare(slices.Index(CausalOrder, a.Reason), slices.Index(CausalOrder, b.Reason)),
			cmp.Compare(len(b.Nodes), len(a.Nodes)), cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Message, b.Message),
		)
	})
}
