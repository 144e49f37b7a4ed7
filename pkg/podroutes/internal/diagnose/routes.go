package diagnose

import (
	"fmt"
	"net/netip"
	"slices"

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
	// A narrower route is a conflict too, even if the Node's own is in place.
	case cell.State == plan.Conflict, cell.Inside != nil:
		return Conflict
	case cell.State == plan.Missing:
		return Missing
	case cell.State == plan.Unknown:
		return Unknown
	case cell.Route.Blackhole:
		return Blackhole
	case cell.State == plan.Wrong:
		return WrongTarget
	}
	return OK
}

// AwaitsWrite reports whether a finding is about changes in the plan.
func AwaitsWrite(s *snapshot.Snapshot, f plan.Finding) bool {
	ofStoppedInstance := f.Reason == RouteBlackhole && f.Subject == s.Cluster.VPC
	return slices.Contains([]plan.Reason{RouteMissing, RouteWrongTarget, RouteBlackhole, SourceDestCheckOn, RouteStale}, f.Reason) && !ofStoppedInstance
}

// mustWait reports whether a change could cut off a pod. The plan cannot rule that out
// if the user's role may not list pods, because the controller may see some.
func mustWait(s *snapshot.Snapshot, change plan.Change) bool {
	return change.Deferral != 0 || change.Live && !podsKnown(s, change.From)
}

// podsKnown reports whether the plan has seen all pods that may be on an instance.
func podsKnown(s *snapshot.Snapshot, instance string) bool {
	return !slices.ContainsFunc(s.Plan.NodesAskedAbout(instance), func(node string) bool {
		pods, listed := s.Input.Pods[node]
		return !listed || pods.Forbidden
	})
}

// leaveRoute is the advice for a route that pods may depend on.
const leaveRoute = "Leave the route that is there, because pods may still use it. The controller changes it once that is safe. RemovalPaused names any such pod."

// checkRoutes reports the pod CIDRs that a managed table or an interface does not deliver.
func (r *report) checkRoutes(s *snapshot.Snapshot) {
	due := map[entry]plan.Change{}
	for _, change := range s.Plan.Changes {
		if change.Op == plan.DisableCheck {
			r.addItem(plan.Finding{
				Reason: SourceDestCheckOn, Severity: plan.Error, Subject: s.Cluster.VPC, Nodes: []string{change.Node},
				Message: "The source/destination check is on, and drops the pod traffic of {}.", Fix: byHand(s, change),
			}, "Node", fmt.Sprintf("%s (%s, %s)", change.Node, change.Instance, change.Interface))
		} else if !mustWait(s, change) {
			due[entry{change.Table, change.Destination}] = change
		}
	}
	for _, node := range s.Plan.Nodes {
		for _, podCIDR := range node.CIDRs {
			for t, cell := range podCIDR.Cells {
				r.checkRoute(s, node, entry{s.Plan.Tables[t].ID, podCIDR.CIDR}, cell, due)
			}
		}
	}
}

// entry is a destination in a table.
type entry struct {
	table       string
	destination netip.Prefix
}

func (r *report) checkRoute(s *snapshot.Snapshot, node *plan.NodeStatus, at entry, cell plan.Cell, due map[entry]plan.Change) {
	finding := plan.Finding{Severity: plan.Error, Subject: at.table, Tables: []string{at.table}, Nodes: []string{node.Name}}
	var problem, target string
	switch {
	case cell.State == plan.Missing:
		finding.Reason, problem = RouteMissing, "no route"
	case cell.State == plan.Wrong && cell.Route.Blackhole:
		finding.Reason, problem, target = RouteBlackhole, "a blackhole", ", now to "+cell.Route.Target()
	case cell.State == plan.Wrong:
		finding.Reason, problem, target = RouteWrongTarget, "the wrong target", ", now to "+cell.Route.Target()
	case cell.State == plan.Correct && cell.Route.Blackhole:
		// The route is right, and its instance does not run. No write to a table fixes that.
		finding.Reason, finding.Subject, finding.Message = RouteBlackhole, s.Cluster.VPC, "The routes to {} are blackholes."
		finding.Fix = "Delete the Node, or start its instance: `aws ec2 start-instances --instance-ids " + node.Instance + "`"
		r.addItem(finding, "Node", fmt.Sprintf("%s (instance %s is %s)", node.Name, node.Instance, s.Instances[node.Instance].State))
		return
	default:
		return
	}
	finding.Message, finding.Fix = "Route table "+at.table+" has "+problem+" for {}.", leaveRoute
	if change, safe := due[at]; safe {
		finding.Fix = byHand(s, change)
	} else {
		finding.Message += " That cannot be corrected yet."
	}
	r.addItem(finding, "", fmt.Sprintf("%s (Node %s%s)", at.destination, node.Name, target))
}

func byHand(s *snapshot.Snapshot, first plan.Change) string {
	return "A running controller fixes this, or reports why it cannot." + mayMissRanges(s) + " To fix one of them by hand: `" + first.Command() + "`"
}

// mayMissRanges returns a sentence about the one failure that the controller does not report, or "" if it cannot have happened.
func mayMissRanges(s *snapshot.Snapshot) string {
	if !s.Ranges.Auto || s.Ranges.Source == podcidr.Node {
		return ""
	}
	return fmt.Sprintf(" Check that its role may list and watch the objects of %s: if not, PodCIDRSource = auto silently uses spec.podCIDRs.", s.Ranges.Source)
}

// checkStaleRoutes reports our routes that are assigned to no Node. RemovalPaused has those that stay for a pod.
func (r *report) checkStaleRoutes(s *snapshot.Snapshot) {
	paused := r.nodesWith(plan.RemovalPaused)
	hasNoPodCIDR := map[string]bool{}
	for _, node := range s.Plan.Nodes {
		hasNoPodCIDR[node.Instance] = len(node.KeptRoutes) > 0
		if len(node.KeptRoutes) == 0 || paused[node.Name] {
			continue
		}
		// The controller reports this only after RemovalDelay, but the plugin cannot tell when the pod CIDR was lost.
		finding := plan.Finding{
			Reason: plan.NodeHasNoRange, Severity: plan.Warning, Subject: s.Cluster.VPC, Nodes: []string{node.Name},
			Message: fmt.Sprintf("The source %s has no pod CIDR for {}. The working routes stay, because the CNI may still give pods addresses there.", s.Ranges.Source),
			Fix:     "Check PodCIDRSource. If the CNI's object for a Node has been deleted, restart the CNI's agent on that Node.",
		}
		if podsKnown(s, node.Instance) {
			finding.Fix += " No pod uses the routes now, so if the CNI has given the ranges back: `kubectl podroutes cleanup --stale`"
		}
		r.addItem(finding, "Node", fmt.Sprint(node.Name, " ", node.KeptRoutes))
	}

	for _, change := range s.Plan.Deletes() {
		if change.Deferral == plan.PodInRange || hasNoPodCIDR[change.From] {
			continue
		}
		finding := plan.Finding{
			Reason: RouteStale, Severity: plan.Warning, Subject: change.Table, Tables: []string{change.Table},
			Message: "Route table " + change.Table + " has pod routes that are assigned to no Node: {}.",
			Fix:     "A running controller deletes them. To do it without one: `kubectl podroutes cleanup --stale`",
		}
		if mustWait(s, change) {
			finding.Severity, finding.Fix = plan.Info, "Nothing needs doing. Such a route stays while pods may use it, and goes at the latest when its instance stops."
		}
		r.addItem(finding, "", fmt.Sprintf("%s (to %s)", change.Destination, change.From))
	}
}

// checkDivertedRoutes follows each table that a Node uses to every Node and its pods, and reports the
// failures that no finding explains yet. The planner has no finding for a narrower route of ours,
// since it deletes that. Nor does it see prefix lists, or look inside a table that is not managed.
func (r *report) checkDivertedRoutes(s *snapshot.Snapshot, vpc *reach.Network) {
	type pair struct{ table, node string }
	explained, obstacleStays := map[pair]bool{}, map[string]bool{}
	for _, f := range r.Findings {
		for _, table := range distinct(f.Tables) {
			explained[pair{table: table}] = explained[pair{table: table}] || f.Reason == plan.SubnetNotCovered && f.Severity == plan.Error
			for _, node := range f.Nodes {
				explained[pair{table, node}] = explained[pair{table, node}] || f.Severity != plan.Warning
			}
		}
	}
	for _, change := range s.Plan.Deletes() {
		obstacleStays[change.Table] = obstacleStays[change.Table] || change.Obstructs != "" && mustWait(s, change)
	}

	endpoints := nodeEndpoints(s)
	for _, user := range tableUsers(s) {
		fix := "Remove or correct that route. If it is the cluster's own, a running controller does."
		if obstacleStays[user.Table] {
			fix = leaveRoute
		}
		for _, to := range endpoints {
			if explained[pair{table: user.Table}] || explained[pair{user.Table, to.Node}] {
				continue
			}
			if hop := vpc.Route(user.Interface.Subnet, to); hop.Outcome == reach.NotFollowed {
				r.skip("traffic between Nodes that passes an appliance", hop.Text)
			} else if hop.Outcome == reach.Fails {
				explained[pair{user.Table, to.Node}] = true
				r.addItem(plan.Finding{
					Reason: RouteDiverted, Severity: plan.Error, Subject: user.Table, Tables: []string{user.Table}, Nodes: []string{to.Node}, Destination: to.Range,
					Message: "Route table " + user.Table + " does not deliver all traffic for {}. " + hop.Text,
					Fix:     fmt.Sprintf("%s To see every hop: `kubectl podroutes trace %s %s`", fix, user.Name, to.Node),
				}, "Node", to.Node)
			}
		}
	}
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
