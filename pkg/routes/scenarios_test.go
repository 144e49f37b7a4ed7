package routes_test

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/cloud-provider/controllers/route"
	"k8s.io/component-base/metrics/prometheus/controllers"
	_ "k8s.io/controller-manager/pkg/features/register" // The route controller reads a feature gate.
	"k8s.io/klog/v2"
	netutils "k8s.io/utils/net"

	"github.com/multiroute-ccm/multiroute/pkg/config"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/routes"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	utilruntime.ErrorHandlers = nil // One of them sleeps by a clock that all bubbles would share.
	watch.DefaultChanSize = 10000   // The fake API server panics on a full watch.
	os.Exit(m.Run())
}

func newRoutes(e *scenario.Env, cached corelisters.NodeLister, cloudConfig, clusterCIDR string) *routes.Routes {
	cfg, err := config.Read(strings.NewReader(cloudConfig))
	require.NoError(e, err)
	cidrs, _, err := config.ParseClusterCIDRs(clusterCIDR)
	require.NoError(e, err)
	return routes.New(routes.Options{
		EC2: vpc.NewClient(e.Sim.Client(), ec2sim.VPCID), Cluster: plan.Cluster{ID: ec2sim.ClusterID, VPC: ec2sim.VPCID, CIDRs: cidrs},
		Policy: cfg.Policy, CachedNodes: cached, LiveNodes: e.Kube.CoreV1().Nodes(), ListPods: podcidr.NewPodLister(e.Kube.CoreV1()),
	})
}

// inVirtualTime runs a test whose controller is Kubernetes' own, over our Routes. That
// acts only once a period, so Env.Virtual stays false, which makes the deadlines generous.
func inVirtualTime(t *testing.T, test func(*scenario.Env)) {
	synctest.Test(t, func(t *testing.T) {
		e := &scenario.Env{T: t, Sim: ec2sim.New(ec2sim.ThreeZones()), Kube: fake.NewSimpleClientset(), Period: 10 * time.Second, Foreign: true, StockConditions: true}
		e.Sim.Configure(func(s *ec2sim.Settings) { s.ReadLatency, s.WriteLatency = 50*time.Millisecond, 150*time.Millisecond })
		t.Cleanup(func() { time.Sleep(time.Minute) }) // The context has ended by then, and whatever still sleeps runs out.
		e.Launch = func(cloudConfig, clusterCIDR string) (kill func()) {
			ctx, cancel := context.WithCancel(t.Context())
			cidrs, err := netutils.ParseCIDRs(strings.Split(clusterCIDR, ","))
			require.NoError(t, err)
			factory := informers.NewSharedInformerFactory(e.Kube, 0)
			nodes := factory.Core().V1().Nodes()
			controller, err := route.New(newRoutes(e, nodes.Lister(), cloudConfig, clusterCIDR), e.Kube, nodes, "kubernetes", cidrs)
			require.NoError(t, err)
			go controller.Run(ctx, e.Period, controllers.NewControllerManagerMetrics("test"))
			factory.Start(ctx.Done())
			synctest.Wait()
			return cancel
		}
		test(e)
	})
}

// notApplicable lists, by reason, the scenarios that only our own controller can pass.
var notApplicable = map[string][]string{
	"Routes removes no working route on a timer, and frees no entry of a full table": {
		"a route that no pod uses goes after the delay, once its Node has another range",
		"a route stays for a pod whose Node has registered again, and goes after it",
		"removals converge however slow the reads are",
		"stale routes free their entries, the oldest first and no more than needed",
		"the routes of a terminated instance give way in a full table, though its Node lingers",
	},
	"Kubernetes' controller sets the condition of every Node that has a pod CIDR": {
		"a Node is routed once it has a providerID, a pod CIDR and a visible instance",
		"bare-metal and Fargate Nodes are left alone",
	},
	"a joining Node waits for its own routes in every managed table, and for nothing else": {
		"a table that serves no Node and denies writes stops no Node",
		"a new zone's table that denies writes stops only its own Node",
		"a table whose writes hang delays no other",
		"a new zone's Node waits until its own table reaches the others",
		"a named table that is missing stops no other",
	},
	"Kubernetes' controller asks for every missing route at every sync": {
		"a failure of the whole client is one finding, and excuses no Node",
	},
	"a standard main does not give its lease up, so the next leader starts later than reads can lag": {
		"a new leader does not act on reads from before the old one's writes",
	},
}

func TestScenarios(t *testing.T) {
	scenarios := scenario.OfRoutes()
	for _, names := range notApplicable {
		for _, name := range names {
			i := slices.IndexFunc(scenarios, func(s scenario.Scenario) bool { return s.Name == name })
			require.NotEqual(t, -1, i, "there is no scenario %q", name)
			scenarios = slices.Delete(scenarios, i, i+1)
		}
	}
	for _, s := range scenarios {
		t.Run(s.Name, func(t *testing.T) { inVirtualTime(t, s.Run) })
	}
}
