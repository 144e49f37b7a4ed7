package diagnose

import (
	"net/netip"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// Progress says how many of the Nodes that need routes have them.
type Progress struct {
	Nodes  int `json:"nodes"`
	Routed int `json:"routed"`
	// Waiting are the Nodes that lack a route, or that the controller has not yet opened to pods.
	Waiting []string `json:"-"`
}

// ProgressOf counts some of the snapshot's Nodes. It leaves out those that will never be routed, such as Nodes outside EC2.
func ProgressOf(s *snapshot.Snapshot, nodes []plan.Node) Progress {
	// A Node may have its routes, and still wait for its source/destination check to be turned off.
	changeDue := map[string]bool{}
	for _, change := range s.Plan.Changes {
		changeDue[change.Node] = true
	}
	vpcCIDRs := plan.VPCCIDRs(s.Tables)
	var progress Progress
	for _, node := range nodes {
		details := s.Details[node.Name]
		inVPC := slices.ContainsFunc(details.InternalIPs, func(address netip.Addr) bool { return inAny(vpcCIDRs, address) })
		if node.Ignored || node.Instance == "" && len(details.InternalIPs) > 0 && !inVPC {
			continue
		}
		progress.Nodes++
		if !hasRoutes(s.Plan.Node(node.Name)) || changeDue[node.Name] || details.Unavailable || details.Tainted || details.NotReady != "" {
			progress.Waiting = append(progress.Waiting, node.Name)
		} else {
			progress.Routed++
		}
	}
	return progress
}

// hasRoutes reports whether every managed table delivers all of a Node's pod CIDRs to it.
func hasRoutes(node *plan.NodeStatus) bool {
	if node == nil || !node.Admitted || len(node.CIDRs) == 0 && !node.OnDemand {
		return false
	}
	broken := func(cell plan.Cell) bool { return StateOf(cell) != OK }
	return !slices.ContainsFunc(node.CIDRs, func(cidr *plan.CIDRStatus) bool {
		// A pod CIDR has no cells if it is refused, or if no table is managed.
		return cidr.Verdict != plan.Unneeded && (len(cidr.Cells) == 0 || slices.ContainsFunc(cidr.Cells, broken))
	})
}

// WaitingFor returns what keeps status --wait from succeeding, or "" if nothing does.
func WaitingFor(s *snapshot.Snapshot, findings []plan.Finding, progress Progress) string {
	c := FindController(s.Controllers)
	// Gardener and hosted control planes run the controller outside the cluster, where only its lease shows.
	leaseHeld := s.Controllers.Leases[snapshot.DefaultLease].Holder != ""
	running := len(c.Writers) > 0 || leaseHeld && len(s.Controllers.Workloads) == 0
	failure := slices.IndexFunc(findings, func(f plan.Finding) bool {
		// Once every Node is routed, a full table matters only to Nodes that have yet to come.
		return f.Severity == plan.Error && (f.Reason != plan.RouteTableFull || len(progress.Waiting) > 0)
	})
	switch {
	case !running && c.Err != nil:
		return "a controller (" + c.Err.Error() + ")"
	case !running:
		return "a controller (" + c.whyNone + ")"
	case failure >= 0:
		return "the error " + string(findings[failure].Reason) + " to end"
	case len(progress.Waiting) > 0:
		return phrase.Named("Node", progress.Waiting)
	case progress.Nodes == 0:
		return "a Node that is an EC2 instance"
	}
	return ""
}
