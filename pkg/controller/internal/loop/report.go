package loop

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// This file writes the log and the events. It says each thing once.

const (
	// repeatEvents keeps the event of a lasting finding alive: the API server drops events after an hour.
	repeatEvents = 30 * time.Minute
	// endedAfter is how long a finding must be gone to have ended, so that one that flickers is not announced again and again.
	endedAfter = 5 * time.Second
)

// FailedToCreateRoute is the event on a Node that a failure keeps from its routes. Kubernetes' route controller has the same one.
const FailedToCreateRoute plan.Reason = "FailedToCreateRoute"

type findingKey struct {
	reason  plan.Reason
	subject string
}

type announcement struct {
	// finding is as it was last sent.
	finding plan.Finding
	// gone is when the finding was first missed since.
	sent, gone time.Time
}

// announce takes in all findings that hold now, and sends an event for each that has begun or ended.
func (s *step) announce(findings []plan.Finding) {
	holds := map[findingKey]bool{}
	for _, finding := range findings {
		key := findingKey{finding.Reason, finding.Subject}
		a, known := s.announced[key]
		isNew := !known || a.finding.Severity != finding.Severity
		if isNew {
			s.logFinding(finding)
		}
		if isNew || s.now.Sub(a.sent) >= repeatEvents {
			s.emit(finding)
			a.finding, a.sent = finding, s.now
		}
		holds[key], s.announced[key] = true, announcement{finding: a.finding, sent: a.sent}
		s.nextPlan.Set(a.sent.Add(repeatEvents))
	}

	byName := func(a, b findingKey) int {
		return cmp.Or(cmp.Compare(a.reason, b.reason), cmp.Compare(a.subject, b.subject))
	}
	for _, key := range slices.SortedFunc(maps.Keys(s.announced), byName) {
		if holds[key] {
			continue
		}
		a := s.announced[key]
		a.gone = cmp.Or(a.gone, s.now)
		s.announced[key] = a
		if s.nextPlan.Await(a.gone.Add(endedAfter), s.now) {
			delete(s.announced, key)
			s.out.Events = append(s.out.Events, Event{Finding: a.finding, Ended: true})
			s.log.Info("A problem has ended", "reason", key.reason, "subject", key.subject)
		}
	}
}

func (s *step) logFinding(f plan.Finding) {
	s.log.Info("Found a problem", "reason", f.Reason, "severity", f.Severity, "message", f.Message, "remedy", f.Fix)
}

func (s *step) emit(finding plan.Finding) {
	s.out.Events = append(s.out.Events, Event{Finding: finding})
}

type loggedChange struct {
	message string
	key     Key
}

// logPlan logs a change of the managed tables, and once each, the changes that are planned but not being made.
func (s *step) logPlan(previous *plan.Result) {
	if ids := s.plan.TableIDs(); !slices.Equal(ids, cmp.Or(previous, &plan.Result{}).TableIDs()) {
		s.log.Info("Managed route tables changed", "tables", ids)
	}
	logged := map[loggedChange]bool{}
	once := func(message string, change *plan.Change) {
		key := loggedChange{message, KeyOf(change)}
		if logged[key] = true; !s.logged[key] {
			s.log.Info(message, append([]any{"op", change.Op}, describe(change)...)...)
		}
	}
	for _, change := range s.plan.Deferred {
		if change.Deferral != plan.PodsUnread {
			once("Leaving a route as it is for now", &change)
		}
	}
	if s.settings.DryRun {
		for _, change := range s.plan.Changes {
			once("Dry run: would make a change", &change)
		}
	}
	s.logged = logged
}

func describe(change *plan.Change) []any {
	if change.Table == "" {
		return []any{"node", change.Node, "instance", change.Instance, "interface", change.Interface}
	}
	fields := []any{"table", change.Table, "cidr", change.Destination.String(), "node", cmp.Or(change.Node, change.FormerNode)}
	if change.Instance != "" {
		fields = append(fields, "instance", change.Instance)
	}
	if change.From != "" {
		fields = append(fields, "from", change.From)
	}
	return append(fields, "reason", change.Reason)
}

// reportPatch is for a patch of a Node that has succeeded. Why a Node waits is in its
// condition and in a finding, and would be the same line for every Node of a burst.
func (s *step) reportPatch(patch nodes.Request) {
	log := s.log.WithValues("node", patch.Name)
	switch {
	case patch.RemoveTaint:
		log.Info("Removed the startup taint")
	case patch.Routes == nodepatch.Ready:
		log.Info("Node is ready")
	case patch.SetNetwork && patch.Network != nodepatch.NoRouteCreated:
		log.Info("Cleared NetworkUnavailable")
	case patch.SetNetwork:
		log.V(3).Info("Marked Node NetworkUnavailable")
	default:
		log.V(3).Info("Node is not ready")
	}
	// A failure of the whole EC2 client is one finding, and nothing to tell each Node.
	if node := s.nodes.Node(patch.Name); patch.Cause != "" && node != nil && node.Verdict != nil && node.Verdict.Blocked && vpc.Classify(node.Verdict.Cause) != vpc.ClientFailure {
		s.emit(plan.Finding{Reason: FailedToCreateRoute, Nodes: []string{patch.Name}, Message: "Could not route Node " + patch.Name + ": " + node.Verdict.Cause.Error()})
	}
}
