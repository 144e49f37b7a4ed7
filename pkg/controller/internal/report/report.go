// Package report turns what the loop plans and does into log lines, events and
// measurements. It says each thing once, and nothing that the loop decides depends on it.
package report

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/gate"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/observed"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// Line is a line of the log. It is an error if Err is set.
type Line struct {
	Verbosity int
	Err       error
	Message   string
	// Fields are pairs of key and value.
	Fields []any
}

// Output is what there is to say.
type Output struct {
	Log    []Line
	Events []plan.Finding
	// Repaired has the table of each route that has been restored, and "" for each check that is off again.
	Repaired []string
	// Routed and Ready have the time that each joining Node took to get that far.
	Routed, Ready []time.Duration
}

// Config holds the settings of a Reporter.
type Config struct {
	DryRun bool
	// Gather is how long a table's repairs are counted into one event, and how long a finding must be gone to have ended.
	Gather time.Duration
	// Repeat is how often the event of a lasting finding is sent.
	Repeat time.Duration
}

// Reporter collects an Output.
type Reporter struct {
	config Config
	out    Output

	previous  *plan.Result
	announced map[findingKey]announcement
	// logged holds the changes that have been logged as put off, or as those of a dry run.
	logged  map[gate.Key]bool
	joining map[string]joiner
	repairs repairs
	// lastNode is the Node that each destination was routed to, for the log of its removal.
	lastNode map[netip.Prefix]string
}

// New returns a Reporter that has said nothing.
func New(config Config) *Reporter {
	return &Reporter{config: config, announced: map[findingKey]announcement{}, repairs: repairs{counts: map[string]count{}}}
}

// Take returns what there is to say, and starts afresh.
func (r *Reporter) Take() Output {
	out := r.out
	r.out = Output{}
	return out
}

// Info logs a line.
func (r *Reporter) Info(message string, fields ...any) { r.Error(nil, message, fields...) }

// Error logs an error.
func (r *Reporter) Error(err error, message string, fields ...any) {
	r.out.Log = append(r.out.Log, Line{Err: err, Message: message, Fields: fields})
}

// Planned takes in a plan, and returns when it has more to say even if nothing changes, or the zero time.
func (r *Reporter) Planned(result *plan.Result, cache *observed.Tables, now time.Time) time.Time {
	if ids := tableIDs(result); !slices.Equal(ids, tableIDs(r.previous)) {
		r.Info("Managed route tables changed", "tables", ids)
	}
	r.timeJoiners(result, now)
	r.rememberNodes(result)
	r.logWaiting(result)
	r.repairs.findLost(r.previous, result, cache)
	r.previous = result
	finished, next := r.repairs.finished(now, r.config.Gather)
	for _, finding := range finished {
		r.announce(finding)
	}
	return next
}

func tableIDs(result *plan.Result) (ids []string) {
	if result != nil {
		for _, table := range result.Tables {
			ids = append(ids, table.ID)
		}
	}
	return ids
}

func (r *Reporter) rememberNodes(result *plan.Result) {
	lastNode := make(map[netip.Prefix]string, len(r.lastNode))
	for _, orphan := range result.Orphans {
		lastNode[orphan.Destination] = r.lastNode[orphan.Destination]
	}
	for _, node := range result.Nodes {
		for _, cidr := range node.KeptRoutes {
			lastNode[cidr] = node.Name
		}
		for _, cidr := range node.PodCIDRs {
			lastNode[cidr] = node.Name
		}
	}
	r.lastNode = lastNode
}

// logWaiting logs, once each, the changes that are planned but not being made.
func (r *Reporter) logWaiting(result *plan.Result) {
	logged := map[gate.Key]bool{}
	once := func(message string, key gate.Key, change *plan.Change) {
		logged[key] = true
		if !r.logged[key] {
			r.Info(message, append([]any{"op", string(change.Op)}, r.describe(change)...)...)
		}
	}
	for _, change := range result.Deferred {
		once("Keeping an unclaimed route for now", gate.Key{Table: change.Table, Destination: change.Destination}, &change)
	}
	if r.config.DryRun {
		for _, change := range result.Changes {
			once("Dry run: would make a change", gate.KeyOf(&change), &change)
		}
	}
	r.logged = logged
}

func (r *Reporter) describe(change *plan.Change) []any {
	if change.Op == plan.DisableCheck {
		return []any{"node", change.Node, "instance", change.Instance, "interface", change.Interface}
	}
	fields := []any{"table", change.Table, "cidr", change.Destination.String()}
	if change.Op == plan.Delete {
		fields = append(fields, "node", r.lastNode[change.Destination])
	} else {
		fields = append(fields, "node", change.Node, "instance", change.Instance)
	}
	if change.From != "" {
		fields = append(fields, "from", change.From)
	}
	return append(fields, "reason", change.Reason)
}

// Wrote takes in a write that has succeeded.
func (r *Reporter) Wrote(action vpc.Action, change *plan.Change, now time.Time) {
	message := "Turned source/destination check off"
	switch action {
	case vpc.CreateRoute, vpc.ReplaceRoute:
		message = "Routed pod CIDR"
		r.wroteFor(change.Node, now)
	case vpc.DeleteRoute:
		message = "Deleted route"
	default:
	}
	if action != vpc.DeleteRoute && r.repairs.restored(gate.KeyOf(change), now) {
		r.out.Repaired = append(r.out.Repaired, change.Table)
	}
	r.Info(message, r.describe(change)...)
}

// WriteFailed logs the first failure of a kind, and the later ones only on request.
func (r *Reporter) WriteFailed(change *plan.Change, err error, first bool) {
	switch {
	case !first:
		r.out.Log = append(r.out.Log, Line{Verbosity: 4, Message: "Write failed again", Fields: append(r.describe(change), "err", err)})
	case vpc.Classify(err) == vpc.ClientFailure:
		r.Error(err, "Writes do not reach EC2; retrying one at a time")
	default:
		r.Error(err, "Write failed; retrying with backoff", r.describe(change)...)
	}
}

// Patched logs a patch of a Node that has succeeded. Why a Node is not ready is in its
// condition and in a finding, and would be the same line for every Node of a burst.
func (r *Reporter) Patched(patch nodes.Request) {
	line := Line{Fields: []any{"node", patch.Name}}
	switch {
	case patch.RemoveTaint:
		line.Message = "Removed the startup taint"
	case patch.Routes == nodes.Ready:
		line.Message = "Node is ready"
	case patch.SetNetwork && patch.Network != nodes.Held:
		line.Message = "Cleared NetworkUnavailable"
	case patch.SetNetwork:
		line.Message, line.Verbosity = "Holding Node", 3
	default:
		line.Message, line.Verbosity = "Node is not ready", 3
	}
	r.out.Log = append(r.out.Log, line)
}

type findingKey struct {
	reason   plan.Reason
	severity plan.Severity
	subject  string
}

// announcement is when a finding was last sent as an event, and when it was first missed since.
type announcement struct{ sent, gone time.Time }

// Found takes in all findings that hold now, and returns when an event is next due, or the zero time.
func (r *Reporter) Found(findings []plan.Finding, now time.Time) time.Time {
	var next backoff.Alarm
	// A finding that is gone for only a moment has not ended.
	maps.DeleteFunc(r.announced, func(_ findingKey, a announcement) bool { return !a.gone.IsZero() && now.Sub(a.gone) > r.config.Gather })
	for key, a := range r.announced {
		if a.gone.IsZero() {
			r.announced[key] = announcement{a.sent, now}
		}
	}
	for _, finding := range findings {
		key := findingKey{finding.Reason, finding.Severity, finding.Subject}
		a, known := r.announced[key]
		switch {
		case !known:
			r.announce(finding)
			a.sent = now
		case now.Sub(a.sent) >= r.config.Repeat:
			r.out.Events = append(r.out.Events, finding)
			a.sent = now
		}
		r.announced[key] = announcement{sent: a.sent}
		next.Set(a.sent.Add(r.config.Repeat))
	}
	return next.At
}

func (r *Reporter) announce(f plan.Finding) {
	r.Info("Found a problem", "reason", string(f.Reason), "severity", string(f.Severity), "message", f.Message, "remedy", f.Fix)
	r.out.Events = append(r.out.Events, f)
}
