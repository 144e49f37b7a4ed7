package routes

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// repeatEvery keeps the event of a lasting finding alive: the API server drops
// events after an hour.
const repeatEvery = 30 * time.Minute

type findingKey struct {
	reason   plan.Reason
	severity plan.Severity
	subject  string
}

func findingKeyOf(f plan.Finding) findingKey { return findingKey{f.Reason, f.Severity, f.Subject} }

// announcement is when a finding was last sent as an event, and last seen.
type announcement struct{ sent, seen time.Time }

// joiner is a Node that is not routed yet.
type joiner struct {
	since time.Time
	// wrote is set from our first write for it until its latency is recorded.
	wrote bool
}

// reporter turns plans into logs, events and metrics. It says each thing once.
type reporter struct {
	opts Options
	uid  func(node string) types.UID

	tables    []string
	announced map[findingKey]announcement
	logged    map[changeKey]bool
	joining   map[string]joiner
	repairs   repairLog
	// lastNode is the Node that each destination was routed to, for the log of its removal.
	lastNode map[netip.Prefix]string
}

func newReporter(opts Options, uid func(string) types.UID) reporter {
	return reporter{opts: opts, uid: uid, announced: map[findingKey]announcement{}}
}

// report is given the previous plan, which may be nil, the new one, and all findings.
func (r *reporter) report(ctx context.Context, now time.Time, previous, result *plan.Result, findings []plan.Finding) {
	logger := klog.FromContext(ctx)
	tables := make([]string, len(result.Tables))
	for i, table := range result.Tables {
		tables[i] = table.ID
	}
	if !slices.Equal(tables, r.tables) {
		logger.Info("Managed route tables changed", "tables", tables)
		forgetTables(r.tables, tables)
		r.tables = tables
	}

	exportPlan(result, findings, r.opts.Policy.RouteQuota)
	r.trackNodes(now, result)
	r.logWaiting(logger, result)
	r.repairs.track(previous, result)
	for _, finding := range r.repairs.finished(now, r.opts.Period) {
		r.announce(logger, finding)
	}
	r.announceFindings(logger, now, findings)
}

func (r *reporter) describe(change plan.Change) []any {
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

// wrote notes a route that has been created or replaced.
func (r *reporter) wrote(change plan.Change, now time.Time) {
	if j, ok := r.joining[change.Node]; ok {
		r.joining[change.Node] = joiner{since: j.since, wrote: true}
	}
	r.repairs.wrote(change, now)
}

// trackNodes times joining Nodes, and remembers whose each destination was.
func (r *reporter) trackNodes(now time.Time, result *plan.Result) {
	unfinished := map[string]bool{}
	for _, change := range result.Changes {
		unfinished[change.Node] = true
	}
	joining, lastNode := map[string]joiner{}, make(map[netip.Prefix]string, len(r.lastNode))
	for _, orphan := range result.Orphans {
		lastNode[orphan.Destination] = r.lastNode[orphan.Destination]
	}
	for _, node := range result.Nodes {
		for _, cidr := range node.PodCIDRs {
			lastNode[cidr] = node.Name
		}
		j, known := r.joining[node.Name]
		if !known {
			j.since = now
		}
		if j.wrote && !unfinished[node.Name] {
			routeLatency.Observe(now.Sub(j.since).Seconds())
			j.wrote = false
		}
		if len(node.PodCIDRs) > 0 && (!node.Routed || j.wrote) {
			joining[node.Name] = j
		}
	}
	r.joining, r.lastNode = joining, lastNode
}

// logWaiting logs, once each, the changes that are planned but not being made.
func (r *reporter) logWaiting(logger klog.Logger, result *plan.Result) {
	logged := map[changeKey]bool{}
	once := func(message string, key changeKey, change plan.Change) {
		if logged[key] = true; !r.logged[key] {
			logger.Info(message, append([]any{"op", string(change.Op)}, r.describe(change)...)...)
		}
	}
	for _, change := range result.Held {
		once("Keeping an unclaimed route for now", changeKey{slot: slotOf(change)}, change)
	}
	if r.opts.DryRun {
		for _, change := range result.Changes {
			once("Dry run: would make a change", keyOf(change), change)
		}
	}
	r.logged = logged
}

func (r *reporter) announceFindings(logger klog.Logger, now time.Time, findings []plan.Finding) {
	for _, finding := range findings {
		a, known := r.announced[findingKeyOf(finding)]
		switch {
		case !known:
			r.announce(logger, finding)
			a.sent = now
		case now.Sub(a.sent) >= repeatEvery:
			r.event(finding)
			a.sent = now
		}
		a.seen = now
		r.announced[findingKeyOf(finding)] = a
	}
	// A finding that is gone for only a moment has not ended.
	maps.DeleteFunc(r.announced, func(_ findingKey, a announcement) bool { return now.Sub(a.seen) > r.opts.Period })
}

func (r *reporter) announce(logger klog.Logger, f plan.Finding) {
	logger.Info("Found a problem", "reason", string(f.Reason), "severity", string(f.Severity), "message", f.Message, "remedy", f.Remedy)
	r.event(f)
}

// event goes to the first Node concerned, and to the table or VPC if there is none.
func (r *reporter) event(f plan.Finding) {
	if r.opts.Recorder == nil {
		return
	}
	object := &v1.ObjectReference{Kind: "VPC", Name: r.opts.Cluster.VPC}
	if len(f.Nodes) > 0 {
		object = &v1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: f.Nodes[0], UID: r.uid(f.Nodes[0])}
	} else if len(f.Tables) > 0 {
		object = &v1.ObjectReference{Kind: "RouteTable", Name: f.Tables[0]}
	}
	r.opts.Recorder.Event(object, v1.EventTypeWarning, string(f.Reason), f.Message+" "+f.Remedy)
}
