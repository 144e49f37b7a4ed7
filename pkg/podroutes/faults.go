package podroutes

import (
	"fmt"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// The reasons that only the plugin gives. The controller mends most of these
// faults, and so has no cause to report them.
const (
	routeMissing           plan.Reason = "RouteMissing"
	routeWrongTarget       plan.Reason = "RouteWrongTarget"
	routeBlackhole         plan.Reason = "RouteBlackhole"
	routeStale             plan.Reason = "RouteStale"
	sourceDestCheckOn      plan.Reason = "SourceDestCheckOn"
	clusterCIDROverlapsVPC plan.Reason = "ClusterCIDROverlapsVPC"
	routeTableUnused       plan.Reason = "RouteTableUnused"
	securityGroupClosed    plan.Reason = "SecurityGroupClosed"
	noController           plan.Reason = "NoController"
)

// The states of a Node's route in a table.
const (
	stateOK        = "ok"
	stateMissing   = "missing"
	stateWrong     = "wrong target"
	stateBlackhole = "blackhole"
	stateConflict  = "conflict"
	stateUnknown   = "unknown"
)

func cellState(cell plan.Cell) string {
	switch {
	case cell.State == plan.Missing:
		return stateMissing
	case cell.State == plan.Conflict:
		return stateConflict
	case cell.State == plan.Unknown:
		return stateUnknown
	case cell.Route.Blackhole:
		return stateBlackhole
	case cell.State == plan.Wrong:
		return stateWrong
	}
	return stateOK
}

// findings returns, worst first, what the tables, instances and Nodes show to be wrong.
func (s *survey) findings() []plan.Finding {
	findings := slices.Concat(s.plan.Findings, s.routeFaults(), s.checkFaults(), s.staleRoutes())
	for i, finding := range findings {
		// Only a write can prove a table full, so the configured quota has to do.
		if finding.Reason == plan.RouteTableNearlyFull && s.atQuota(finding.Subject) {
			findings[i].Reason, findings[i].Severity = plan.RouteTableFull, plan.Error
			findings[i].Message += " At that quota it is full, and a new Node gets no route in it."
		}
	}
	for _, cidr := range s.Cluster.CIDRs {
		vpcCIDRs := plan.VPCCIDRs(s.Tables)
		if i := slices.IndexFunc(vpcCIDRs, cidr.Overlaps); i >= 0 && !s.onlyDelegated(plan.FamilyOf(cidr)) {
			findings = append(findings, plan.Finding{
				Reason: clusterCIDROverlapsVPC, Severity: plan.Error, Subject: cidr.String(), Destination: cidr,
				Message: fmt.Sprintf("The cluster CIDR %s overlaps %s of %s. A pod CIDR in the overlap is never routed.", cidr, vpcCIDRs[i], s.Cluster.VPC),
				Remedy:  "Set --cluster-cidr, here and where pod CIDRs are allocated, to a range outside the VPC, such as 100.96.0.0/11.",
			})
		}
	}
	plan.SortFindings(findings)
	return findings
}

func (s *survey) atQuota(subject string) bool {
	for _, table := range s.plan.Tables {
		for family, used := range table.Used {
			if subject == table.ID+" "+string(family) && used >= s.Policy.RouteQuota {
				return true
			}
		}
	}
	return false
}

// onlyDelegated reports whether a family's pod CIDRs are all prefixes delegated
// to the Nodes' interfaces, which come from the VPC's range by design.
func (s *survey) onlyDelegated(family plan.Family) bool {
	found := false
	for _, node := range s.plan.Nodes {
		for _, claim := range node.Claims {
			if plan.FamilyOf(claim.CIDR) == family {
				if claim.Verdict != plan.Unneeded {
					return false
				}
				found = true
			}
		}
	}
	return found
}

// routeFaults returns one finding for each table and kind of fault, however many Nodes have it.
func (s *survey) routeFaults() []plan.Finding {
	kinds := map[string]struct {
		reason plan.Reason
		phrase string
	}{
		stateMissing:   {routeMissing, "has no route for"},
		stateWrong:     {routeWrongTarget, "has the wrong target for"},
		stateBlackhole: {routeBlackhole, "has a blackhole for"},
	}
	var findings []plan.Finding
	for t, table := range s.plan.Tables {
		for state, kind := range kinds {
			finding := plan.Finding{Reason: kind.reason, Severity: plan.Error, Subject: table.ID, Tables: []string{table.ID}}
			var cidrs []string
			for _, node := range s.plan.Nodes {
				for _, claim := range node.Claims {
					if claim.Verdict != plan.Granted || cellState(claim.Cells[t]) != state {
						continue
					}
					if len(cidrs) == 0 {
						finding.Remedy = s.routeRemedy(table.ID, node, claim, claim.Cells[t])
					}
					cidrs = append(cidrs, describeCell(node, claim, claim.Cells[t]))
					finding.Nodes = append(finding.Nodes, node.Name)
				}
			}
			if len(cidrs) > 0 {
				finding.Nodes = slices.Compact(finding.Nodes)
				finding.Message = fmt.Sprintf("Route table %s %s %s.", table.ID, kind.phrase, some(cidrs))
				findings = append(findings, finding)
			}
		}
	}
	return findings
}

func describeCell(node *plan.NodeStatus, claim *plan.Claim, cell plan.Cell) string {
	if cell.Route == nil {
		return fmt.Sprintf("%s (Node %s)", claim.CIDR, node.Name)
	}
	return fmt.Sprintf("%s (Node %s, now to %s)", claim.CIDR, node.Name, cell.Route.Target())
}

func (s *survey) routeRemedy(table string, node *plan.NodeStatus, claim *plan.Claim, cell plan.Cell) string {
	instance := s.Instances[node.Instance]
	if cell.State == plan.Correct {
		return fmt.Sprintf("Instance %s is %s. Delete its Node, or start it: `aws ec2 start-instances --instance-ids %[1]s`", instance.ID, instance.State)
	}
	change := plan.Change{Op: plan.Create, Table: table, Destination: claim.CIDR, Interface: instance.Primary}
	if cell.State == plan.Wrong {
		change.Op = plan.Replace
	}
	return byHand(change)
}

func byHand(first plan.Change) string {
	return "A running controller mends this, or its events say why it cannot. By hand, for the first: `" + first.Command() + "`"
}

func (s *survey) checkFaults() []plan.Finding {
	finding := plan.Finding{Reason: sourceDestCheckOn, Severity: plan.Error, Subject: s.Cluster.VPC}
	var names []string
	for _, change := range s.plan.Changes {
		if change.Op != plan.DisableCheck {
			continue
		}
		if len(names) == 0 {
			finding.Remedy = byHand(change)
		}
		finding.Nodes = append(finding.Nodes, change.Node)
		names = append(names, fmt.Sprintf("%s (%s, %s)", change.Node, change.Instance, change.Interface))
	}
	if len(names) == 0 {
		return nil
	}
	finding.Message = "The source/destination check is on, and drops the pod traffic of " + some(names) + "."
	return []plan.Finding{finding}
}

func (s *survey) staleRoutes() []plan.Finding {
	var findings []plan.Finding
	for _, table := range s.plan.Tables {
		stale := slices.DeleteFunc(slices.Concat(s.plan.Changes, s.plan.Held), func(c plan.Change) bool { return c.Op != plan.Delete || c.Table != table.ID })
		if len(stale) == 0 {
			continue
		}
		var names []string
		for _, change := range stale {
			names = append(names, fmt.Sprintf("%s (to %s)", change.Destination, change.From))
		}
		findings = append(findings, plan.Finding{
			Reason: routeStale, Severity: plan.Warning, Subject: table.ID, Tables: []string{table.ID},
			Message: fmt.Sprintf("Route table %s has pod routes that no Node claims: %s.", table.ID, some(names)),
			Remedy:  byHand(stale[0]),
		})
	}
	return findings
}
