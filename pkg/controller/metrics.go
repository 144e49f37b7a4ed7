package controller

import (
	"slices"
	"sync"
	"time"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

const namespace = "multiroute"

var (
	routesMissing = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Namespace: namespace, Name: "routes_missing",
		Help: "Pod CIDRs that should lead to their Node in a managed table, and do not.",
	}, []string{"table"})
	routesBroken = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Namespace: namespace, Name: "routes_broken",
		Help: "Pod CIDRs of Nodes in service that other Nodes in service cannot reach by a table. It is 1 for an unmanaged table that lacks any.",
	}, []string{"table"})
	tableRoutes = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Namespace: namespace, Name: "table_routes",
		Help: "Routes that are not propagated in a managed table, whoever owns them.",
	}, []string{"table", "family"})
	tableRouteQuota = metrics.NewGauge(&metrics.GaugeOpts{
		Namespace: namespace, Name: "table_route_quota",
		Help: "The configured quota of routes per table and family.",
	})
	openFindings = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Namespace: namespace, Name: "findings",
		Help: "Findings that hold now.",
	}, []string{"reason"})
	tableFindings = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Namespace: namespace, Name: "table_findings",
		Help: "Findings that hold now, under each route table that they name.",
	}, []string{"reason", "severity", "table"})
	repairs = metrics.NewCounterVec(&metrics.CounterOpts{
		Namespace: namespace, Name: "repairs_total",
		Help: "Pod routes restored after something else removed or changed them.",
	}, []string{"table"})
	checkRepairs = metrics.NewCounter(&metrics.CounterOpts{
		Namespace: namespace, Name: "check_repairs_total",
		Help: "Source/destination checks turned off after something else turned them on again.",
	})
	dryRun = metrics.NewGauge(&metrics.GaugeOpts{
		Namespace: namespace, Name: "dry_run",
		Help: "1 if the controller only logs what it would change, and otherwise 0.",
	})
	routeLatency = metrics.NewHistogram(&metrics.HistogramOpts{
		Namespace: namespace, Name: "route_latency_seconds",
		Help:    "Time from seeing a new Node with a pod CIDR and providerID to its last route being written.",
		Buckets: metrics.ExponentialBuckets(0.125, 2, 12),
	})
	readyLatency = metrics.NewHistogram(&metrics.HistogramOpts{
		Namespace: namespace, Name: "ready_latency_seconds",
		Help:    "Time from seeing a new Node with a pod CIDR and providerID to finding it ready.",
		Buckets: metrics.ExponentialBuckets(0.125, 2, 12),
	})
	nodesByState = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Namespace: namespace, Name: "nodes",
		Help: "Nodes that are ready, waiting, refused, or ignored because they are no EC2 instance.",
	}, []string{"state"})
	routesUnclaimed = metrics.NewGauge(&metrics.GaugeOpts{
		Namespace: namespace, Name: "routes_unclaimed",
		Help: "Routes of ours, in all managed tables, that are assigned to no Node.",
	})
	lastSync = metrics.NewGauge(&metrics.GaugeOpts{
		Namespace: namespace, Name: "last_sync_timestamp_seconds",
		Help: "Unix time of the last complete read of the route tables.",
	})
	ec2Requests = metrics.NewCounterVec(&metrics.CounterOpts{
		Namespace: namespace, Name: "ec2_requests_total",
		Help: "EC2 requests made for routes, by outcome: OK, EC2's error code, or NoResponse.",
	}, []string{"action", "code"})
	ec2Duration = metrics.NewHistogramVec(&metrics.HistogramOpts{
		Namespace: namespace, Name: "ec2_request_duration_seconds",
		Help:    "Duration of EC2 requests made for routes.",
		Buckets: metrics.ExponentialBuckets(0.025, 2, 11),
	}, []string{"action"})
)

// registerMetrics is called by New, so a replica that does not lead exports none of them.
var registerMetrics = sync.OnceFunc(func() {
	legacyregistry.MustRegister(dryRun, checkRepairs, routesMissing, routesBroken, tableFindings, tableRoutes, tableRouteQuota, openFindings, repairs, routeLatency,
		readyLatency, nodesByState, routesUnclaimed, lastSync, ec2Requests, ec2Duration)
})

func exportSettings(settings Settings) {
	tableRouteQuota.Set(float64(settings.Policy.RouteQuota))
	dryRun.Set(0)
	if settings.DryRun {
		dryRun.Set(1)
	}
}

func observeRequest(action vpc.Action, code string, took time.Duration) {
	ec2Requests.WithLabelValues(string(action), code).Inc()
	ec2Duration.WithLabelValues(string(action)).Observe(took.Seconds())
}

// gauges remembers which series name a table, so that it can drop those that no longer apply.
type gauges struct {
	tables        map[string]bool
	tableFindings map[[3]string]int
}

func (g *gauges) export(out loop.Output) {
	for _, table := range out.Repaired {
		if table == "" {
			checkRepairs.Inc()
		} else {
			repairs.WithLabelValues(table).Inc()
		}
	}
	for _, took := range out.Routed {
		routeLatency.Observe(took.Seconds())
	}
	for _, took := range out.Ready {
		readyLatency.Observe(took.Seconds())
	}
	if out.Status == nil {
		return
	}
	if !out.Status.TablesRead.IsZero() {
		lastSync.Set(float64(out.Status.TablesRead.Unix()))
	}
	for state, count := range out.Status.Nodes {
		nodesByState.WithLabelValues(state).Set(float64(count))
	}
	g.exportFindings(out.Status.Findings)
	if out.Status.Plan != nil {
		g.exportTables(out.Status.Plan)
	}
}

func (g *gauges) exportFindings(findings []plan.Finding) {
	byReason, byTable := map[plan.Reason]int{}, map[[3]string]int{}
	for _, finding := range findings {
		byReason[finding.Reason]++
		for _, table := range finding.Tables {
			byTable[[3]string{string(finding.Reason), string(finding.Severity), table}]++
		}
	}
	for _, reason := range plan.Reasons() {
		openFindings.WithLabelValues(string(reason)).Set(float64(byReason[reason]))
	}
	for labels, count := range byTable {
		tableFindings.WithLabelValues(labels[:]...).Set(float64(count))
	}
	for labels := range g.tableFindings {
		if byTable[labels] == 0 {
			tableFindings.DeleteLabelValues(labels[:]...)
		}
	}
	g.tableFindings = byTable
}

func (g *gauges) exportTables(result *plan.Result) {
	unassigned := 0
	for _, changes := range [][]plan.Change{result.Changes, result.Deferred} {
		for i := range changes {
			if changes[i].Op == plan.Delete {
				unassigned++
			}
		}
	}
	routesUnclaimed.Set(float64(unassigned))

	exported := map[string]bool{}
	inService := func(name string) bool { return result.Node(name).InService }
	for _, f := range result.Findings {
		if f.Reason == plan.SubnetNotCovered && f.Severity == plan.Error && slices.ContainsFunc(f.Nodes, inService) {
			exported[f.Tables[0]] = true
			routesBroken.WithLabelValues(f.Tables[0]).Set(1)
		}
	}
	for _, table := range result.Tables {
		exported[table.ID] = true
		routesMissing.WithLabelValues(table.ID).Set(float64(table.Missing))
		routesBroken.WithLabelValues(table.ID).Set(float64(table.Broken))
		// A counter that first appears at 1 shows no increase.
		repairs.WithLabelValues(table.ID).Add(0)
		for family, used := range table.Used {
			tableRoutes.WithLabelValues(table.ID, string(family)).Set(float64(used))
		}
	}
	for id := range g.tables {
		if !exported[id] {
			routesBroken.DeleteLabelValues(id)
		}
		if !slices.ContainsFunc(result.Tables, func(t *plan.ManagedTable) bool { return t.ID == id }) {
			routesMissing.DeleteLabelValues(id)
			repairs.DeleteLabelValues(id)
			tableRoutes.DeleteLabelValues(id, string(plan.IPv4))
			tableRoutes.DeleteLabelValues(id, string(plan.IPv6))
		}
	}
	g.tables = exported
}
