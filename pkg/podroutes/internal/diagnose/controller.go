package diagnose

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

const (
	// eventLifetime is how long an event counts. The controller repeats a lasting finding every half hour.
	eventLifetime = 35 * time.Minute
	// restartTime is how long a controller may take to start, or to take over from another.
	restartTime = 2 * time.Minute
)

// onlyControllerSees are the findings that come from events. The plugin works out the others itself, from newer reads.
var onlyControllerSees = []plan.Reason{
	plan.RouteWriteDenied, plan.RouteWriteFailed, plan.RouteTableFull, plan.ReadFailed, plan.Throttled,
	plan.RouteRepaired, plan.NodeUpdateFailed, plan.ConditionContested,
}

// Controller is what the workloads and the leases show of whoever writes the routes.
type Controller struct {
	// Writers has the evidence for each controller that is writing routes. If
	// there is none, whyNone says so, or Err says why that cannot be told.
	Writers []string
	whyNone string
	Err     error
	// since is when the present leader acquired its lease, or the zero time if that is not known.
	since time.Time
}

// FindController works out which controllers are writing routes.
func FindController(all snapshot.Controllers) Controller {
	var c Controller
	unexplained := maps.Clone(all.Leases)
	var idle, routesOff []string
	for _, w := range all.Workloads {
		lease := unexplained[w.Lease]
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
				c.Writers = append(c.Writers, fmt.Sprintf("pod %d of %s is ready, with no leader election", pod+1, w.Name))
			}
		case lease.Holder != "":
			c.Writers = append(c.Writers, fmt.Sprintf("%q holds lease %s for %s", lease.Holder, w.Lease, w.Name))
			c.since = cmp.Or(c.since, lease.Acquired)
		default:
			idle, c.Err = append(idle, fmt.Sprintf("no pod of %s holds lease %s", w.Name, w.Lease)), all.LeasesErr
		}
		delete(unexplained, w.Lease)
	}
	// A controller whose workload cannot be seen can still be recognised by the name of its lease.
	for _, name := range slices.Sorted(maps.Keys(unexplained)) {
		lease := unexplained[name]
		if lease.Holder != "" && (strings.Contains(name, "multiroute") || strings.Contains(name, "aws-custom-route-controller")) {
			c.Writers = append(c.Writers, fmt.Sprintf("%q holds lease %s", lease.Holder, name))
			c.since = cmp.Or(c.since, lease.Acquired)
		}
	}

	switch byDefault := all.Leases[snapshot.DefaultLease]; {
	case len(c.Writers) > 0:
		c.Err = nil
	case len(idle) > 0:
		c.whyNone = idle[0]
	case len(routesOff) > 0:
		c.whyNone, c.Err = routesOff[0], cmp.Or(all.LeasesErr, all.WorkloadsErr)
	case byDefault.Holder != "":
		c.since = byDefault.Acquired
		c.Err = errors.New("lease " + snapshot.DefaultLease + " is held, but by a workload that cannot be seen, whose routes may be off")
	default:
		c.whyNone, c.Err = "no cloud-controller-manager was found", cmp.Or(all.LeasesErr, all.WorkloadsErr)
	}
	return c
}

// absent reports whether it is certain that no controller writes routes.
func (c Controller) absent() bool { return len(c.Writers) == 0 && c.Err == nil }

// latestEvents returns the present leader's latest event about each of its findings, ended or not.
// An earlier leader can no longer say that a finding has ended, and the present one raises again
// whatever is still true. RouteRepaired is about the past, so any leader's counts.
func (c Controller) latestEvents(s *snapshot.Snapshot) []snapshot.Event {
	latest := map[string]snapshot.Event{}
	for _, e := range s.Events {
		ofThisLeader := !c.absent() && !e.Last.Before(c.since.Truncate(time.Second))
		if !slices.Contains(onlyControllerSees, e.Reason) || s.Now.Sub(e.Last) > eventLifetime || !ofThisLeader && e.Reason != plan.RouteRepaired {
			continue
		}
		// A finding ends only after some seconds, but can come back at once. So within one second, the end came first.
		key := string(e.Reason) + " " + e.Subject
		if other, seen := latest[key]; !seen || e.Last.After(other.Last) || e.Last.Equal(other.Last) && other.Ended {
			latest[key] = e
		}
	}
	return slices.Collect(maps.Values(latest))
}

// checkController reports what is wrong with the controller, and those of its own findings that are not known yet.
func (r *report) checkController(s *snapshot.Snapshot, c Controller) {
	r.skipOn(c.Err, "whether a controller is running")
	r.skipOn(s.EventsErr, "the controller's events")
	behind := slices.ContainsFunc(r.Findings, func(f plan.Finding) bool { return f.Severity == plan.Error && AwaitsWrite(s, f) })
	if c.absent() {
		r.add(noController(s, c.whyNone, behind))
	}
	if len(c.Writers) > 1 {
		r.add(plan.Finding{
			Reason: SeveralControllers, Severity: plan.Warning, Subject: s.Cluster.ID,
			Message: fmt.Sprintf("%d controllers are writing routes, and may undo each other's work: %s.", len(c.Writers), strings.Join(c.Writers, "; ")),
			Fix:     "Leave one running. Give any other cloud-controller-manager --configure-cloud-routes=false, and keep leader election on.",
		})
	}
	for _, e := range c.latestEvents(s) {
		if e.Ended || slices.ContainsFunc(r.Findings, func(f plan.Finding) bool { return f.Reason == e.Reason && f.Subject == e.Subject }) {
			continue
		}
		// Any client can write an event, so its text is quoted, and never offered as a command to run.
		finding := plan.Finding{
			Reason: e.Reason, Severity: plan.Warning, Subject: e.Subject,
			Message: fmt.Sprintf("The controller reported %s ago: %q", s.Now.Sub(e.Last).Round(time.Second), e.Message),
			Fix:     "Follow the advice in that message. To list these events: `kubectl get events -A --field-selector reason=" + string(e.Reason) + "`",
		}
		if e.Reason == plan.Throttled && !behind {
			finding.Severity, finding.Fix = plan.Info, "This delays only Nodes that get no pods yet. "+r.work.progress
			if r.work.longestWait > longWait {
				finding.Severity = plan.Warning
			}
		} else if e.Severity == plan.Error {
			finding.Severity = plan.Error
		}
		r.add(finding)
	}
}

// noController is a warning, because the plugin is also used before an install and beside a dry run. It is an
// error if pod traffic waits for a write, or once a controller that should be writing has been down for a while.
func noController(s *snapshot.Snapshot, whyNone string, behind bool) plan.Finding {
	finding := plan.Finding{
		Reason: NoController, Severity: plan.Warning, Subject: s.Cluster.ID,
		Message: "No controller seems to be maintaining the routes: " + whyNone + ".",
		Fix:     "Run Multiroute with --configure-cloud-routes=true and DryRun = false. If it is installed, check that it is not paused or scaled to 0, and read its pods' logs.",
	}
	if behind {
		finding.Severity = plan.Error
	}
	for _, w := range s.Controllers.Workloads {
		lease := s.Controllers.Leases[w.Lease]
		downFor := s.Now.Sub(cmp.Or(lease.Renewed, w.Created, s.Now))
		if !w.Routes || w.DryRun || lease.Holder != "" || downFor < restartTime {
			continue
		}
		why := "it has no ready pod"
		if !lease.Renewed.IsZero() {
			why = fmt.Sprintf("its lease %s was last renewed %s ago", w.Lease, downFor.Round(time.Second))
		} else if w.Lease != "" {
			why = "it has never acquired its lease " + w.Lease
		}
		finding.Severity = plan.Error
		finding.Message = fmt.Sprintf("%s is installed with routes on, but %s. No new Node gets its routes, and no lost route is restored.", w.Name, why)
		finding.Fix = "Check that it is not paused or scaled to 0, and read its pods' events and logs. A pod that cannot reach EC2 does not try for the lease, and logs why."
	}
	return finding
}
