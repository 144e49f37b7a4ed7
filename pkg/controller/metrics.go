package controller

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// The counters and histograms are updated as things happen.
var (
	repairs = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "multiroute_repairs_total", Help: "Pod routes restored after something else removed or changed them.",
	}, []string{"table"})
	checkRepairs = metrics.NewCounter(&metrics.CounterOpts{
		Name: "multiroute_check_repairs_total", Help: "Source/destination checks turned off after something else turned them on again.",
	})
	routeLatency = metrics.NewHistogram(&metrics.HistogramOpts{
		Name: "multiroute_route_latency_seconds", Buckets: metrics.ExponentialBuckets(0.125, 2, 12),
		Help: "Time from seeing a new Node with a pod CIDR and providerID to its last route being written.",
	})
	readyLatency = metrics.NewHistogram(&metrics.HistogramOpts{
		Name: "multiroute_ready_latency_seconds", Buckets: metrics.ExponentialBuckets(0.125, 2, 12),
		Help: "Time from seeing a new Node with a pod CIDR and providerID to finding it ready.",
	})
	ec2Requests = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "multiroute_ec2_requests_total", Help: "EC2 requests made for routes, by outcome: OK, EC2's error code, or NoResponse.",
	}, []string{"action", "code"})
	ec2Duration = metrics.NewHistogramVec(&metrics.HistogramOpts{
		Name: "multiroute_ec2_request_duration_seconds", Buckets: metrics.ExponentialBuckets(0.025, 2, 11),
		Help: "Duration of EC2 requests made for routes.",
	}, []string{"action"})
)

// The gauges are worked out from the latest status at each scrape, so a series ends with its table or finding.
var (
	routesMissing   = gauge("routes_missing", "Pod CIDRs that should lead to their Node in a managed table, and do not.", "table")
	routesBroken    = gauge("routes_broken", "Pod CIDRs of Nodes in service that other Nodes in service cannot reach by a table. It is 1 for an unmanaged table that lacks any.", "table")
	routesUnclaimed = gauge("routes_unclaimed", "Routes of ours, in all managed tables, that are assigned to no Node.")
	tableRoutes     = gauge("table_routes", "Routes that are not propagated in a managed table, whoever owns them.", "table", "family")
	tableRouteQuota = gauge("table_route_quota", "The configured quota of routes per table and family.")
	openFindings    = gauge("findings", "Findings that hold now.", "reason")
	tableFindings   = gauge("table_findings", "Findings that hold now, under each route table that they name.", "reason", "severity", "table")
	nodesByState    = gauge("nodes", "Nodes that are ready, waiting, refused, or ignored because they are no EC2 instance.", "state")
	dryRun          = gauge("dry_run", "1 if the controller only logs what it would change, and otherwise 0.")
	lastSync        = gauge("last_sync_timestamp_seconds", "Unix time of the last complete read of the route tables.")
)

// gauges is the collector of the gauges.
var gauges = &collector{}

type collector struct {
	metrics.BaseStableCollector
	described []*metrics.Desc
	status    atomic.Pointer[loop.Status]
}

func gauge(name, help string, labels ...string) *metrics.Desc {
	desc := metrics.NewDesc("multiroute_"+name, help, labels, nil, metrics.ALPHA, "")
	gauges.described = append(gauges.described, desc)
	return desc
}

// registerMetrics is called by Run, so a replica that does not lead exports none of them.
var registerMetrics = sync.OnceFunc(func() {
	legacyregistry.MustRegister(checkRepairs, repairs, routeLatency, readyLatency, ec2Requests, ec2Duration)
	legacyregistry.CustomMustRegister(gauges)
})

func observeRequest(action vpc.Action, code string, took time.Duration) {
	ec2Requests.WithLabelValues(string(action), code).Inc()
	ec2Duration.WithLabelValues(string(action)).Observe(took.Seconds())
}

func exportMetrics(out loop.Output) {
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
	if out.Status != nil {
		gauges.status.Store(out.Status)
		for _, table := range out.Status.Plan.Tables {
			repairs.WithLabelValues(table.ID).Add(0) // A counter that first appears at 1 shows no increase.
		}
	}
}

func (c *collector) DescribeWithStability(ch chan<- *metrics.Desc) {
	for _, desc := range c.described {
		ch <- desc
	}
}

func (c *collector) CollectWithStability(ch chan<- metrics.Metric) {
	status := c.status.Load()
	if status == nil {
		return
	}
	set := func(desc *metrics.Desc, value int, labels ...string) {
		ch <- metrics.NewLazyConstMetric(desc, metrics.GaugeValue, float64(value), labels...)
	}
	set(tableRouteQuota, status.Policy.RouteQuota)
	set(dryRun, map[bool]int{true: 1}[status.DryRun])
	set(lastSync, int(max(status.TablesRead.Unix(), 0)))
	set(routesUnclaimed, len(status.Plan.Deletes()))
	for state, count := range status.Nodes {
		set(nodesByState, count, state)
	}

	byReason, byTable, broken := map[plan.Reason]int{}, map[[3]string]int{}, map[string]int{}
	inService := func(name string) bool { return status.Plan.Node(name).InService }
	for _, f := range status.Findings {
		byReason[f.Reason]++
		for _, table := range f.Tables {
			byTable[[3]string{string(f.Reason), string(f.Severity), table}]++
		}
		if f.Reason == plan.SubnetNotCovered && f.Severity == plan.Error && slices.ContainsFunc(f.Nodes, inService) {
			broken[f.Tables[0]] = 1
		}
	}
	for _, reason := range plan.Reasons() {
		set(openFindings, byReason[reason], string(reason))
	}
	for labels, count := range byTable {
		set(tableFindings, count, labels[:]...)
	}
	for table, count := range broken {
		set(routesBroken, count, table)
	}
	for _, table := range status.Plan.Tables {
		set(routesBroken, table.Broken, table.ID)
		set(routesMissing, table.Missing, table.ID)
		for family, used := range table.Used {
			set(tableRoutes, used, table.ID, string(family))
		}
	}
}
