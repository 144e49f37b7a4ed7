package diagnose

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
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
		for _, podCIDR := range node.CIDRs {
			if podCIDR.Verdict == plan.Granted {
				visit(node, podCIDR, podCIDR.Cells[t])
			}
		}
	}
}

// awaitsWrite reports whether a finding is about changes in the plan.
func awaitsWrite(s *snapshot.Snapshot, f plan.Finding) bool {
	ofStoppedInstance := f.Reason == RouteBlackhole && f.Subject == s.Cluster.VPC
	return slices.Contains([]plan.Reason{RouteMissing, RouteWrongTarget, RouteBlackhole, SourceDestCheckOn, RouteStale}, f.Reason) && !ofStoppedInstance
}

// podsKnown reports whether the plan has seen all pods that may be on an instance. The
// user's role may be unable to list pods that the controller is keeping a route for.
func podsKnown(s *snapshot.Snapshot, instance string) bool {
	return !slices.ContainsFunc(s.Plan.NodesAskedAbout(instance), func(node string) bool {
		pods, listed := s.Input.Pods[node]
		return !listed || pods.Forbidden
	})
}

// leaveRoute is the advice for a route that pods may depend on.
const leaveRoute = "Leave the route that is there, because pods may still use it. The controller changes it once that is safe. RemovalPaused names any such pod."

// wrongRoutes returns one finding for each table and kind of problem, however many Nodes have it.
func wrongRoutes(s *snapshot.Snapshot) []plan.Finding {
	type entry struct {
		table       string
		destination netip.Prefix
	}
	safe := map[entry]*plan.Change{}
	for i, change := range s.Plan.Changes {
		if !change.Live || podsKnown(s, change.From) {
			safe[entry{change.Table, change.Destination}] = &s.Plan.Changes[i]
		}
	}
	reasons := map[State]plan.Reason{Missing: RouteMissing, WrongTarget: RouteWrongTarget, Blackhole: RouteBlackhole}
	problems := map[plan.Reason]string{RouteMissing: "no route", RouteWrongTarget: "the wrong target", RouteBlackhole: "a blackhole"}

	var findings []plan.Finding
	for t, table := range s.Plan.Tables {
		// Routes that must not be changed yet get a finding of their own, with other advice.
		type kind struct {
			reason plan.Reason
			safe   bool
		}
		nodes, descriptions, fixes := map[kind][]string{}, map[kind][]string{}, map[kind]string{}
		eachCell(s, t, func(node *plan.NodeStatus, podCIDR *plan.CIDRStatus, cell plan.Cell) {
			if cell.State != plan.Missing && cell.State != plan.Wrong {
				return
			}
			change := safe[entry{table.ID, podCIDR.CIDR}]
			k := kind{reasons[StateOf(cell)], change != nil}
			if change != nil && fixes[k] == "" {
				fixes[k] = byHand(s, *change)
			}
			nodes[k], descriptions[k] = append(nodes[k], node.Name), append(descriptions[k], describeCell(node, podCIDR, cell))
		})
		for k := range nodes {
			findings = append(findings, plan.Finding{
				Reason: k.reason, Severity: plan.Error, Subject: table.ID, Tables: []string{table.ID}, Nodes: slices.Compact(nodes[k]),
				Message: fmt.Sprintf("Route table %s has %s for %s.", table.ID, problems[k.reason], phrase.Some(descriptions[k])),
				Fix:     cmp.Or(fixes[k], leaveRoute),
			})
		}
	}
	return findings
}

func describeCell(node *plan.NodeStatus, podCIDR *plan.CIDRStatus, cell plan.Cell) string {
	if cell.Route == nil {
		return fmt.Sprintf("%s (Node %s)", podCIDR.CIDR, node.Name)
	}
	return fmt.Sprintf("%s (Node %s, now to %s)", podCIDR.CIDR, node.Name, cell.Route.Target())
}

func byHand(s *snapshot.Snapshot, first plan.Change) string {
	return "A running controller fixes this, or reports why it cannot." + mayMissRanges(s) + " To fix the first one by hand: `" + first.Command() + "`"
}

// mayMissRanges returns a sentence about the one failure that the controller does not report, or "" if it cannot have happened.
func mayMissRanges(s *snapshot.Snapshot) string {
	if !s.Ranges.Auto || s.Ranges.Source == podcidr.Node {
		return ""
	}
	return fmt.Sprintf(" Check that its role may list and watch the objects of %s: if not, PodCIDRSource = auto silently uses spec.podCIDRs.", s.Ranges.Source)
}

// stoppedInstances reports the routes that lead to the right interface, and are
// blackholes because its instance does not run. No write to a table fixes them.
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

func sourceDestChecks(s *snapshot.Snapshot) []plan.Finding {
	finding := plan.Finding{Reason: SourceDestCheckOn, Severity: plan.Error, Subject: s.Cluster.VPC}
	var names []string
	for _, change := range s.Plan.Changes {
		if change.Op != plan.DisableCheck {
			continue
		}
		if len(names) == 0 {
			finding.Fix = byHand(s, change)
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

// staleRoutes reports our routes that are assigned to no Node. It leaves those that stay
// for a pod to RemovalPaused, and those of a Node with no pod CIDR to keptRoutes.
func staleRoutes(s *snapshot.Snapshot) []plan.Finding {
	hasKeptRoutes := map[string]bool{}
	for _, node := range s.Plan.Nodes {
		hasKeptRoutes[node.Instance] = len(node.KeptRoutes) > 0
	}
	type kind struct {
		table string
		stays bool
	}
	routes := map[kind][]string{}
	for _, change := range slices.Concat(s.Plan.Changes, s.Plan.Deferred) {
		if change.Op == plan.Delete && change.Deferral != plan.PodInRange && !hasKeptRoutes[change.From] {
			k := kind{change.Table, change.Deferral != 0 || !podsKnown(s, change.From)}
			routes[k] = append(routes[k], fmt.Sprintf("%s (to %s)", change.Destination, change.From))
		}
	}
	var findings []plan.Finding
	for k := range routes {
		finding := plan.Finding{
			Reason: RouteStale, Severity: plan.Warning, Subject: k.table, Tables: []string{k.table},
			Message: fmt.Sprintf("Route table %s has pod routes that are assigned to no Node: %s.", k.table, phrase.Some(routes[k])),
			Fix:     "A running controller deletes them. To do it without one: `kubectl podroutes cleanup --stale`",
		}
		if k.stays {
			finding.Severity = plan.Info
			finding.Fix = "Nothing needs doing. Such a route stays while pods may use it, and goes at the latest when its instance stops."
		}
		findings = append(findings, finding)
	}
	return findings
}

// keptRoutes reports the working routes of Nodes that have no pod CIDR, unless RemovalPaused names a pod behind
// them. The controller first waits for RemovalDelay, but the plugin cannot tell how long ago the pod CIDR was lost.
func keptRoutes(s *snapshot.Snapshot) []plan.Finding {
	finding := plan.Finding{Reason: plan.NodeHasNoRange, Severity: plan.Warning, Subject: s.Cluster.VPC}
	paused, unused := nodesIn(s.Plan.Findings, plan.RemovalPaused), true
	var descriptions []string
	for _, node := range s.Plan.Nodes {
		if len(node.KeptRoutes) > 0 && !paused[node.Name] {
			finding.Nodes, unused = append(finding.Nodes, node.Name), unused && podsKnown(s, node.Instance)
			descriptions = append(descriptions, fmt.Sprintf("%s (%s)", node.Name, phrase.Some(phrase.Strings(node.KeptRoutes))))
		}
	}
	if len(descriptions) == 0 {
		return nil
	}
	finding.Message = fmt.Sprintf("The source %s has no pod CIDR for %s. The working routes stay, because the CNI may still give pods addresses there.",
		s.Ranges.Source, phrase.Named("Node", descriptions))
	finding.Fix = "Check PodCIDRSource. If the CNI's object for a Node has been deleted, restart the CNI's agent on that Node."
	if unused {
		finding.Fix += " No pod uses the routes now, so if the CNI has given the ranges back: `kubectl podroutes cleanup --stale`"
	}
	return []plan.Finding{finding}
}

// divertedRoutes follows each table that a Node uses to every Node and its pods, and reports the
// failures that no known error explains. The planner has no finding for a narrower route of ours,
// since it deletes that. Nor does it see prefix lists, or look inside a table that is not managed.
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
			finding.Fix = "Remove or correct that route. If it is the cluster's own, a running controller does."
			if slices.ContainsFunc(slices.Concat(s.Plan.Changes, s.Plan.Deferred), func(c plan.Change) bool {
				return c.Table == user.Table && c.Obstructs != "" && (c.Deferral != 0 || !podsKnown(s, c.From))
			}) {
				finding.Fix = leaveRoute
			}
			finding.Fix += fmt.Sprintf(" To see every hop: `kubectl podroutes trace %s %s`", user.Name, finding.Nodes[0])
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
