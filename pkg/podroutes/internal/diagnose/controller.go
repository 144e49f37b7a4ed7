package diagnose

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// eventLifetime is how long an event may speak of the present. The controller
// repeats the event of a lasting finding every half hour.
const eventLifetime = 35 * time.Minute

// restartTime is how long a controller may take to start, or to take over from another.
const restartTime = 2 * time.Minute

// Writers returns the evidence for each controller that is writing routes. If
// there is none, whyNone says so, or the error says why that cannot be told.
func Writers(c snapshot.Controllers) (writers []string, whyNone string, err error) {
	unexplained := maps.Clone(c.Leases)
	var idle, routesOff []string
	for _, w := range c.Workloads {
		holder, leads := unexplained[w.Lease]
		switch {
		case !w.Routes:
			routesOff = append(routesOff, w.Name+" has routes off")
			continue
		case w.DryRun:
			idle = append(idle, w.Name+" has DryRun = true")
		case w.Lease == "" && w.ReadyPods == 0:
			idle = append(idle, w.Name+" has no ready pod")
		case w.Lease == "":
			for pod := range w.ReadyPods {
				writers = append(writers, fmt.Sprintf("pod %d of %s is ready, with no leader election", pod+1, w.Name))
			}
		case leads:
			writers = append(writers, fmt.Sprintf("%q holds lease %s for %s", holder, w.Lease, w.Name))
		default:
			idle, err = append(idle, fmt.Sprintf("no pod of %s holds lease %s", w.Name, w.Lease)), c.LeasesErr
		}
		delete(unexplained, w.Lease)
	}
	// A controller may run where its workload cannot be seen, but its lease has a telling name.
	for _, lease := range slices.Sorted(maps.Keys(unexplained)) {
		if strings.Contains(lease, "multiroute") || strings.Contains(lease, "aws-custom-route-controller") {
			writers = append(writers, fmt.Sprintf("%q holds lease %s", unexplained[lease], lease))
		}
	}

	_, defaultHeld := c.Leases[snapshot.DefaultLease]
	switch {
	case len(writers) > 0:
		return writers, "", nil
	case len(idle) > 0:
		return nil, idle[0], err
	case len(routesOff) > 0:
		return nil, routesOff[0], cmp.Or(c.LeasesErr, c.WorkloadsErr)
	case defaultHeld:
		return nil, "", errors.New("lease " + snapshot.DefaultLease + " is held, but by a workload that cannot be seen, whose routes may be off")
	}
	return nil, "no cloud-controller-manager was found", cmp.Or(c.LeasesErr, c.WorkloadsErr)
}

func (d *Diagnosis) checkWriters(s *snapshot.Snapshot) {
	writers, whyNone, err := Writers(s.Controllers)
	switch {
	case err != nil:
		d.skip("whether a controller is running", err.Error())
	case len(writers) == 0:
		d.add(noController(s, whyNone))
	case len(writers) > 1:
		d.add(plan.Finding{
			Reason: SeveralControllers, Severity: plan.Warning, Subject: s.Cluster.ID,
			Message: fmt.Sprintf("%d controllers are writing routes, and may undo each other's work: %s.", len(writers), strings.Join(writers, "; ")),
			Fix:     "Leave one running. Give any other cloud-controller-manager --configure-cloud-routes=false, and keep leader election on.",
		})
	}
}

// noController is a warning, as the plugin is also used before an install and beside a dry
// run. It is an error once a controller that should write has been down for a while.
func noController(s *snapshot.Snapshot, whyNone string) plan.Finding {
	finding := plan.Finding{
		Reason: NoController, Severity: plan.Warning, Subject: s.Cluster.ID,
		Message: "No controller seems to be keeping the routes: " + whyNone + ".",
		Fix:     "Run Multiroute with --configure-cloud-routes=true and DryRun = false. If it is installed, read its pods' logs.",
	}
	for _, w := range s.Controllers.Workloads {
		renewed, hasLed := s.Controllers.Lapsed[w.Lease]
		_, leads := s.Controllers.Leases[w.Lease]
		downSince := cmp.Or(renewed, w.Created, s.Now)
		if !w.Routes || w.DryRun || leads || s.Now.Sub(downSince) < restartTime {
			continue
		}
		why := "it has no ready pod"
		if hasLed {
			why = fmt.Sprintf("its lease %s was last renewed %s ago", w.Lease, s.Now.Sub(renewed).Round(time.Second))
		} else if w.Lease != "" {
			why = "it has never taken its lease " + w.Lease
		}
		finding.Severity = plan.Error
		finding.Message = fmt.Sprintf("%s is installed with routes on, but %s. No new Node gets its routes, and no lost route is restored.", w.Name, why)
		finding.Fix = "Look at its pods, their events and their logs."
	}
	return finding
}

// quoteEvents reports what only the controller can know, such as how EC2 answers
// its requests. No event says that a finding has ended, so the severity comes
// from whether the controller is behind with its work now.
func (d *Diagnosis) quoteEvents(s *snapshot.Snapshot, underWay joining) {
	if s.EventsErr != nil {
		d.skip("the controller's events", s.EventsErr.Error())
		return
	}
	routesDue := underWay.writesDue(s.Plan.Changes)
	nodesWait := slices.ContainsFunc(s.Nodes, func(node plan.Node) bool {
		return len(waitingStates(s.Details[node.Name])) > 0 && !underWay.nodes[node.Name]
	})
	for _, kind := range []struct {
		reason plan.Reason
		// The finding is an error while the controller is behind, and otherwise has the severity beside it.
		behind    bool
		otherwise plan.Severity
	}{
		{plan.RouteWriteDenied, routesDue, plan.Warning},
		{plan.RouteWriteFailed, routesDue, plan.Info},
		{plan.RouteTableFull, routesDue, plan.Warning},
		{plan.ReadFailed, routesDue, plan.Warning},
		// Any large first install is throttled for a while.
		{plan.Throttled, routesDue, plan.Info},
		{plan.RouteRepaired, false, plan.Warning},
		{plan.NodeUpdateFailed, nodesWait, plan.Warning},
		{plan.ConditionContested, nodesWait, plan.Warning},
	} {
		events := slices.DeleteFunc(slices.Clone(s.Events), func(e snapshot.Event) bool {
			return e.Reason != kind.reason || s.Now.Sub(e.Last) > eventLifetime
		})
		if len(events) == 0 {
			continue
		}
		latest := slices.MaxFunc(events, func(a, b snapshot.Event) int { return a.Last.Compare(b.Last) })
		finding := plan.Finding{
			Reason: kind.reason, Severity: plan.Error, Subject: latest.Name,
			Message: fmt.Sprintf("%s ago the controller reported on %s %s: %q", s.Now.Sub(latest.Last).Round(time.Second), latest.Kind, latest.Name, latest.Message),
			Fix:     "Follow the controller's advice. This lists all such events: `kubectl get events -A --field-selector reason=" + string(kind.reason) + "`",
		}
		if !kind.behind {
			finding.Severity = kind.otherwise
			finding.Message += " It holds nothing up now, so it may be over."
		}
		d.add(finding)
	}
}

// WritesDue reports whether any of the changes is one that pod traffic waits for.
func WritesDue(changes []plan.Change) bool {
	return slices.ContainsFunc(changes, func(c plan.Change) bool { return c.Op != plan.Delete })
}

// waitingStates returns the signs that a Node waits for its routes.
func waitingStates(details snapshot.NodeDetails) []string {
	var states []string
	if details.Held {
		states = append(states, "held")
	}
	if details.Tainted {
		states = append(states, "has the startup taint")
	}
	if details.NotReady != "" {
		states = append(states, fmt.Sprintf("the controller says %q", details.NotReady))
	}
	return states
}

// quoteConditions reports the Nodes that the controller calls not ready, or that get no pods because of it.
func (d *Diagnosis) quoteConditions(s *snapshot.Snapshot) {
	finding := plan.Finding{Reason: NodeWaiting, Severity: plan.Warning, Subject: s.Cluster.ID}
	var descriptions []string
	for _, node := range s.Nodes {
		states := waitingStates(s.Details[node.Name])
		if len(states) > 0 {
			finding.Nodes = append(finding.Nodes, node.Name)
			descriptions = append(descriptions, fmt.Sprintf("%s (%s)", node.Name, strings.Join(states, "; ")))
		}
	}
	if len(descriptions) > 0 {
		finding.Message = "Still waiting for pod routes: " + phrase.Named("Node", descriptions) + "."
		finding.Fix = "A running controller releases a Node once it is ready. If none runs, and pods do not need the routes: `kubectl podroutes release`"
		d.add(finding)
	}
}
