package controller

import (
	"slices"
	"sync"
	"time"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/report"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

const namespace = "multiroute"

var (
	routesMissing = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Namespace: namespace, Name: "routes_missing",
		Help: "Pod CIDRs that should lead to their Node in a managed table, and do not.",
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
		Help: "Routes of ours, in all managed tables, that no Node claims.",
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
	legacyregistry.MustRegister(dryRun, checkRepairs, routesMissing, tableRoutes, tableRouteQuota, openFindings, repairs, routeLatency,
		readyLatency, nodesByState, routesUnclaimed, lastSync, ec2Requests, ec2Duration)
})

func exportDryRun(on bool) {
	if on {
		dryRun.Set(1)
	} else {
		dryRun.Set(0)
	}
}

func observeRequest(action vpc.Action, code string, took time.Duration) {
	ec2Requests.WithLabelValues(string(action), code).Inc()
	ec2Duration.WithLabelValues(string(action)).Observe(took.Seconds())
}

func exportMeasurements(out report.Output) {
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
}

func exportStatus(previous, status *loop.Status, quota int) {
	tableRouteQuota.Set(float64(quota))
	if !status.TablesRead.IsZero() {
		lastSync.Set(float64(status.TablesRead.Unix()))
	}
	findings := map[plan.Reason]int{}
	for _, finding := range status.Findings {
		findings[finding.Reason]++
	}
	for _, reason := range plan.Reasons() {
		openFindings.WithLabelValues(string(reason)).Set(float64(findings[reason]))
	}
	nodes := map[string]int{"ready": 0, "waiting": 0, "refused": 0, "ignored": 0}
	for _, node := range status.Nodes {
		nodes[stateOf(node, status.Plan)]++
	}
	for state, count := range nodes {
		nodesByState.WithLabelValues(state).Set(float64(count))
	}
	if status.Plan != nil {
		exportTables(previous.Plan, status.Plan)
	}
}

func stateOf(node loop.NodeStatus, result *plan.Result) string {
	refused := func(c *plan.CIDRStatus) bool { return c.Verdict == plan.Refused }
	switch {
	case node.Instance == "":
		return "ignored"
	case result != nil && slices.ContainsFunc(result.Node(node.Name).CIDRs, refused):
		return "refused"
	case node.Ready:
		return "ready"
	}
	return "waiting"
}

// exportTables also drops the series of the tables that only the previous plan, which may be nil, managed.
func exportTables(previous, result *plan.Result) {
	unclaimed := 0
	for _, changes := range [][]plan.Change{result.Changes, result.Deferred} {
		for i := range changes {
			if changes[i].Op == plan.Delete {
				unclaimed++
			}
		}
	}
	routesUnclaimed.Set(float64(unclaimed))

	managed := map[string]bool{}
	for _, table := range result.Tables {
		managed[table.ID] = true
		routesMissing.WithLabelValues(table.ID).Set(float64(table.Missing))
		// A counter that first appears at 1 shows no increase.
		repairs.WithLabelValues(table.ID).Add(0)
		for family, used := range table.Used {
			tableRoutes.WithLabelValues(table.ID, string(family)).Set(float64(used))
		}
	}
	if previous == nil {
		return
	}
	for _, table := range previous.Tables {
		if !managed[table.ID] {
			routesMissing.DeleteLabelValues(table.ID)
			repairs.DeleteLabelValues(table.ID)
			tableRoutes.DeleteLabelValues(table.ID, string(plan.IPv4))
			tableRoutes.DeleteLabelValues(table.ID, string(plan.IPv6))
		}
	}
}
