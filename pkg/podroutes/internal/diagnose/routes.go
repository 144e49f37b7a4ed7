package diagnose

import (
	"fmt"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/reach"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// State is the state of a Node's route in a table.
type State string

// The states.
const (
	OK          State = "ok"
	Missing     State = "missing"
	WrongTarget State = "wrong target"
	Blackhole   State = "blackhole"
	Conflict    State = "conflict"
	Unknown     State = "unknown"
)

// StateOf returns the state of a cell of the plan.
func StateOf(cell plan.Cell) State {
	switch {
	case cell.State == plan.Missing:
		return Missing
	case cell.State == plan.Conflict:
		return Conflict
	case cell.State == plan.Unknown:
		return Unknown
	case cell.Route.Blackhole:
		return Blackhole
	case cell.State == plan.Wrong:
		return WrongTarget
	}
	return OK
}

// eachCell visits the routes of every granted pod CIDR in the t-th managed table.
func eachCell(s *snapshot.Snapshot, t int, visit func(*plan.NodeStatus, *plan.CIDRStatus, plan.Cell)) {
	for _, node := range s.Plan.Nodes {
		for _, claim := range node.CIDRs {
			if claim.Verdict == plan.Granted {
				visit(node, claim, claim.Cells[t])
			}
		}
	}
}

// routeFaults returns one finding for each table and kind of fault, however many Nodes have it.
func routeFaults(s *snapshot.Snapshot) []plan.Finding {
	var findings []plan.Finding
	for t, table := range s.Plan.Tables {
		for _, kind := range []struct {
			state  State
			reason plan.Reason
			op     plan.Op
			has    string
		}{
			{Missing, RouteMissing, plan.Create, "no route"},
			{WrongTarget, RouteWrongTarget, plan.Replace, "the wrong target"},
			{Blackhole, RouteBlackhole, plan.Replace, "a blackhole"},
		} {
			finding := plan.Finding{Reason: kind.reason, Severity: plan.Error, Subject: table.ID, Tables: []string{table.ID}}
			var cidrs []string
			eachCell(s, t, func(node *plan.NodeStatus, claim *plan.CIDRStatus, cell plan.Cell) {
				if cell.State == plan.Correct || StateOf(cell) != kind.state {
					return
				}
				if len(cidrs) == 0 {
					finding.Fix = byHand(plan.Change{Op: kind.op, Table: table.ID, Destination: claim.CIDR, Interface: node.Interface.ID})
				}
				cidrs, finding.Nodes = append(cidrs, describeCell(node, claim, cell)), append(finding.Nodes, node.Name)
			})
			if len(cidrs) > 0 {
				finding.Nodes = slices.Compact(finding.Nodes)
				finding.Message = fmt.Sprintf("Route table %s has %s for %s.", table.ID, kind.has, phrase.Some(cidrs))
				findings = append(findings, finding)
			}
		}
	}
	return findings
}

func describeCell(node *plan.NodeStatus, claim *plan.CIDRStatus, cell plan.Cell) string {
	if cell.Route == nil {
		return fmt.Sprintf("%s (Node %s)", claim.CIDR, node.Name)
	}
	return fmt.Sprintf("%s (Node %s, now to %s)", claim.CIDR, node.Name, cell.Route.Target())
}

func byHand(first plan.Change) string {
	return "A running controller mends this, or its events say why it cannot. By hand, for the first: `" + first.Command() + "`"
}

// stoppedInstances reports the routes that lead to the right interface, and are
// blackholes because its instance does not run. No write to a table mends them.
func stoppedInstances(s *snapshot.Snapshot) []plan.Finding {
	finding := plan.Finding{Reason: RouteBlackhole, Severity: plan.Error, Subject: s.Cluster.VPC}
	var descriptions []string
	listed := map[string]bool{}
	for t, table := range s.Plan.Tables {
		eachCell(s, t, func(node *plan.NodeStatus, _ *plan.CIDRStatus, cell plan.Cell) {
			if cell.State != plan.Correct || !cell.Route.Blackhole {
				return
			}
			finding.Tables = append(finding.Tables, table.ID)
			if len(listed) == 0 {
				finding.Fix = "Delete the Node, or start its instance: `aws ec2 start-instances --instance-ids " + node.Instance + "`"
			}
			if !listed[node.Name] {
				listed[node.Name], finding.Nodes = true, append(finding.Nodes, node.Name)
				descriptions = append(descriptions, fmt.Sprintf("%s (instance %s is %s)", node.Name, node.Instance, s.Instances[node.Instance].State))
			}
		})
	}
	if len(listed) == 0 {
		return nil
	}
	finding.Tables = slices.Compact(finding.Tables)
	finding.Message = "The routes to " + phrase.Named("Node", descriptions) + " are blackholes."
	return []plan.Finding{finding}
}

func checksOn(s *snapshot.Snapshot) []plan.Finding {
	finding := plan.Finding{Reason: SourceDestCheckOn, Severity: plan.Error, Subject: s.Cluster.VPC}
	var names []string
	for _, change := range s.Plan.Changes {
		if change.Op != plan.DisableCheck {
			continue
		}
		if len(names) == 0 {
			finding.Fix = byHand(change)
		}
		finding.Nodes = append(finding.Nodes, change.Node)
		names = append(names, fmt.Sprintf("%s (%s, %s)", change.Node, change.Instance, change.Interface))
	}
	if len(names) == 0 {
		return nil
	}
	finding.Message = "The source/destination check is on, and drops the pod traffic of " + phrase.Some(names) + "."
	return []plan.Finding{finding}
}

// staleRoutes leaves out the routes that keptRoutes reports.
func staleRoutes(s *snapshot.Snapshot) []plan.Finding {
	var findings []plan.Finding
	kept := map[plan.Assignment]bool{}
	for _, node := range s.Plan.Nodes {
		for _, destination := range node.KeptRoutes {
			kept[plan.Assignment{Destination: destination, Instance: node.Instance}] = true
		}
	}
	unclaimed := slices.DeleteFunc(snapshot.Unclaimed(s.Plan), func(c plan.Change) bool { return kept[plan.Assignment{Destination: c.Destination, Instance: c.From}] })
	for _, table := range s.Plan.Tables {
		var names []string
		for _, change := range unclaimed {
			if change.Table == table.ID {
				names = append(names, fmt.Sprintf("%s (to %s)", change.Destination, change.From))
			}
		}
		if len(names) > 0 {
			findings = append(findings, plan.Finding{
				Reason: RouteStale, Severity: plan.Warning, Subject: table.ID, Tables: []string{table.ID},
				Message: fmt.Sprintf("Route table %s has pod routes that no Node claims: %s.", table.ID, phrase.Some(names)),
				Fix:     "A running controller removes them, at the latest after RemovalDelay, unless it has paused removals. To remove them now: `kubectl podroutes cleanup --stale`",
			})
		}
	}
	return findings
}

// keptRoutes reports the working routes of Nodes that have no pod CIDR. The
// controller first waits for RemovalDelay, but one look cannot tell how long it has been so.
func keptRoutes(s *snapshot.Snapshot) []plan.Finding {
	finding := plan.Finding{Reason: plan.NodeHasNoRange, Severity: plan.Warning, Subject: s.Cluster.VPC}
	var descriptions []string
	for _, node := range s.Plan.Nodes {
		if len(node.KeptRoutes) > 0 {
			finding.Nodes = append(finding.Nodes, node.Name)
			descriptions = append(descriptions, fmt.Sprintf("%s (%s)", node.Name, phrase.Some(phrase.Strings(node.KeptRoutes))))
		}
	}
	if len(descriptions) == 0 {
		return nil
	}
	finding.Message = fmt.Sprintf("With PodCIDRSource = %s there is no pod CIDR for %s. The working routes stay, because pods may still use them.",
		s.Ranges.Source, phrase.Named("Node", descriptions))
	finding.Fix = "Check PodCIDRSource, and that the CNI's objects for those Nodes exist. If no pod uses the routes: `kubectl podroutes cleanup --stale`"
	return []plan.Finding{finding}
}

// divertedRoutes follows every table that a Node uses to every Node and its
// pods, and reports what fails there although no known error accounts for it.
// The planner has no finding for a narrower route of ours, which it removes. It
// does not see a prefix list, or what an unmanaged table does.
func divertedRoutes(s *snapshot.Snapshot, known []plan.Finding) []plan.Finding {
	type pair struct{ table, node string }
	explained := map[pair]bool{}
	for _, f := range known {
		if f.Severity != plan.Error {
			continue
		}
		for _, table := range f.Tables {
			if f.Reason == plan.SubnetNotCovered {
				explained[pair{table: table}] = true
			}
			for _, node := range f.Nodes {
				explained[pair{table, node}] = true
			}
		}
	}

	var findings []plan.Finding
	vpc := reach.New(s.Tables, s.Network)
	pods, hosts := nodeEndpoints(s)
	for _, user := range tableUsers(s) {
		finding := plan.Finding{Reason: RouteDiverted, Severity: plan.Error, Subject: user.Table, Tables: []string{user.Table}}
		var first string
		for _, to := range slices.Concat(pods, hosts) {
			if explained[pair{table: user.Table}] || explained[pair{user.Table, to.Node}] {
				continue
			}
			hop := vpc.Route(user.Interface.Subnet, to)
			if hop.Outcome != reach.Fails {
				continue
			}
			if first == "" {
				first, finding.Destination = hop.Text, to.Range
			}
			explained[pair{user.Table, to.Node}], finding.Nodes = true, append(finding.Nodes, to.Node)
		}
		if first != "" {
			finding.Message = fmt.Sprintf("Route table %s does not deliver all traffic for %s. %s", user.Table, phrase.Named("Node", finding.Nodes), first)
			finding.Fix = fmt.Sprintf("Remove or correct that route. If it is the cluster's own, a running controller does. This shows the whole way: `kubectl podroutes trace %s %s`", user.Name, finding.Nodes[0])
			findings = append(findings, finding)
		}
	}
	return findings
}

// tableUsers returns one Node for each table that Nodes use.
func tableUsers(s *snapshot.Snapshot) []*plan.NodeStatus {
	var users []*plan.NodeStatus
	for _, node := range s.Plan.Nodes {
		if node.Table != "" && !slices.ContainsFunc(users, func(other *plan.NodeStatus) bool { return other.Table == node.Table }) {
			users = append(users, node)
		}
	}
	return users
}
