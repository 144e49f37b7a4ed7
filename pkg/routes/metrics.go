package routes

import (
	"slices"
	"sync"
	"time"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"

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
	routeLatency = metrics.NewHistogram(&metrics.HistogramOpts{
		Namespace: namespace, Name: "route_latency_seconds",
		Help:    "Time from seeing a new Node with a pod CIDR and providerID to its last route being written.",
		Buckets: metrics.ExponentialBuckets(0.125, 2, 12),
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
	legacyregistry.MustRegister(routesMissing, tableRoutes, tableRouteQuota, openFindings, repairs, routeLatency, lastSync, ec2Requests, ec2Duration)
})

func observeRequest(action vpc.Action, code string, took time.Duration) {
	ec2Requests.WithLabelValues(string(action), code).Inc()
	ec2Duration.WithLabelValues(string(action)).Observe(took.Seconds())
}

func exportPlan(result *plan.Result, findings []plan.Finding, quota int) {
	tableRouteQuota.Set(float64(quota))
	for _, table := range result.Tables {
		routesMissing.WithLabelValues(table.ID).Set(float64(table.Missing))
		// A counter that first appears at 1 shows no increase.
		repairs.WithLabelValues(table.ID).Add(0)
		for family, used := range table.Used {
			tableRoutes.WithLabelValues(table.ID, string(family)).Set(float64(used))
		}
	}
	counts := map[plan.Reason]int{}
	for _, finding := range findings {
		counts[finding.Reason]++
	}
	for _, reason := range plan.Reasons() {
		openFindings.WithLabelValues(string(reason)).Set(float64(counts[reason]))
	}
}

// forgetTables drops the series of the tables that are no longer managed.
func forgetTables(before, after []string) {
	for _, table := range before {
		if slices.Contains(after, table) {
			continue
		}
		routesMissing.DeleteLabelValues(table)
		repairs.DeleteLabelValues(table)
		tableRoutes.DeleteLabelValues(table, string(plan.IPv4))
		tableRoutes.DeleteLabelValues(table, string(plan.IPv6))
	}
}
