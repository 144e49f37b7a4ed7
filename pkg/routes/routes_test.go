package routes_test

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	cloudprovider "k8s.io/cloud-provider"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/multiroute-ccm/multiroute/pkg/routes"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// instantCache is a cache of the Nodes that is never behind.
type instantCache struct {
	corelisters.NodeLister
	e *scenario.Env
}

func (c instantCache) List(labels.Selector) (nodes []*v1.Node, err error) {
	list, err := c.e.Kube.CoreV1().Nodes().List(c.e.Context(), metav1.ListOptions{})
	for i := range list.Items {
		nodes = append(nodes, &list.Items[i])
	}
	return nodes, err
}

// caller calls the three methods as the route controller does.
type caller struct {
	*scenario.Env
	routes *routes.Routes
}

// directly runs a test under upstream's IAM policy, with no controller.
func directly(t *testing.T, test func(caller)) {
	inVirtualTime(t, func(e *scenario.Env) {
		e.Deny(ec2sim.UpstreamPolicy)
		test(caller{e, newRoutes(e, instantCache{e: e}, "", ec2sim.ClusterCIDR)})
	})
}

// list returns the Node of each listed route, by its destination.
func (c caller) list() map[string]types.NodeName {
	list, err := c.routes.ListRoutes(c.Context(), "kubernetes")
	require.NoError(c, err)
	nodes := map[string]types.NodeName{}
	for _, route := range list {
		nodes[route.DestinationCIDR] = route.TargetNode
	}
	require.Len(c, nodes, len(list), "a route is listed twice")
	return nodes
}

func (c caller) create(m harness.Machine) error {
	return c.routes.CreateRoute(c.Context(), "kubernetes", "", &cloudprovider.Route{TargetNode: types.NodeName(m.Name), DestinationCIDR: m.CIDRs[0]})
}

func (c caller) delete(m harness.Machine) error {
	return c.routes.DeleteRoute(c.Context(), "kubernetes", &cloudprovider.Route{DestinationCIDR: m.CIDRs[0]})
}

func TestListRoutesAndDeleteRoute(t *testing.T) {
	directly(t, func(c caller) {
		m := c.LaunchMany(0, 5)
		routed, partial, checked, terminated, running := m[0], m[1], m[2], m[3], m[4]
		c.PutRoutes(m...)
		c.Register(routed, partial, checked, harness.Machine{Name: "metal", ProviderID: "metal3://rack/7", CIDRs: []string{"100.100.0.0/24"}})
		c.SetState(terminated, "terminated")
		c.Put("100.110.0.0/24", "pcx-00000001", ec2sim.TableA)
		c.Sim.Update(func(w *ec2sim.World) {
			w.Table(ec2sim.TableB).Remove(partial.CIDRs[0])
			w.Table(ec2sim.TableA).Remove(terminated.CIDRs[0])
			w.Instance(checked.Instance).Primary().SourceDestCheck = true
		})
		want := map[string]types.NodeName{routed.CIDRs[0]: "node-0", "100.100.0.0/24": "metal", terminated.CIDRs[0]: ""}
		require.Equal(t, want, c.list())
		require.ErrorContains(t, c.delete(running), "its instance runs")
		require.ErrorContains(t, c.delete(routed), "is a Node's pod CIDR")
		require.ErrorContains(t, c.delete(harness.Machine{CIDRs: []string{"100.110.0.0/24"}}), "not known to be this cluster's")
		require.Empty(t, c.Writes())

		c.Sim.Configure(func(s *ec2sim.Settings) { s.ReadLatency = 12 * time.Second })
		require.NoError(t, c.delete(terminated), "however slow the reads are")
		c.Gone(0, terminated)
	})
}

func TestACacheThatIsBehindCostsNoRoute(t *testing.T) {
	directly(t, func(c caller) {
		c.routes = newRoutes(c.Env, corelisters.NewNodeLister(cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)), "", ec2sim.ClusterCIDR)
		m := c.LaunchMany(0, 2)
		terminated, successor := m[0], m[1]
		successor.CIDRs = terminated.CIDRs
		c.PutRoutes(terminated)
		c.SetState(terminated, "terminated")
		c.Register(successor)
		require.Equal(t, map[string]types.NodeName{terminated.CIDRs[0]: ""}, c.list())
		require.ErrorContains(t, c.delete(terminated), "is a Node's pod CIDR")
		require.Empty(t, c.Writes())
	})
}

func TestCreateRouteTriesEveryTableAndFailsOnlyANodeThatTakesNoPods(t *testing.T) {
	directly(t, func(c caller) {
		m := c.LaunchMany(0, 4)
		joining, available, uninitialized, unmanaged := m[0], m[1], m[2], m[3]
		uninitialized.ProviderID, unmanaged.ProviderID = "", ""
		c.Register(joining, unmanaged)
		c.RegisterAs(scenario.CNIIsUp, available)
		c.RegisterAs(scenario.Tainted(cloudapi.TaintExternalCloudProvider), uninitialized)
		c.Deny(func(call ec2sim.Call) bool { return call.Table() == ec2sim.TableA || call.Table() == ec2sim.TableB })
		require.Regexp(t, ec2sim.TableA+".*UnauthorizedOperation.*\n.*"+ec2sim.TableB, c.create(joining))
		require.NoError(t, c.create(available))
		require.ErrorContains(t, c.create(uninitialized), "no providerID yet")
		require.NoError(t, c.create(unmanaged))
		c.Tables = []string{ec2sim.TableC}
		c.InTables(0, joining, available)
	})
}

func TestARouteWithAPodBehindItStays(t *testing.T) {
	directly(t, func(c caller) {
		old := harness.LaunchNth(c.Sim, 0)
		c.PutRoutes(old)
		renumbered := old
		renumbered.CIDRs = []string{"100.96.9.0/24"}
		c.Register(renumbered)
		pods := c.Kube.CoreV1().Pods("shop")
		_, err := pods.Create(t.Context(), &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: v1.PodSpec{NodeName: old.Name}, Status: v1.PodStatus{PodIPs: []v1.PodIP{{IP: "100.96.0.7"}}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		require.ErrorContains(t, c.delete(old), "pod shop/web")
		heir, part := c.Join("heir", ec2sim.SubnetB, old.CIDRs...), harness.Launch(c.Sim, "part", ec2sim.SubnetB, "100.96.0.0/25")
		require.ErrorContains(t, c.create(heir), "pod shop/web")
		c.Delete(heir)
		c.Register(part)
		require.ErrorContains(t, c.create(part), "pod shop/web")
		c.Delete(part)

		require.NoError(t, pods.Delete(t.Context(), "web", metav1.DeleteOptions{}))
		for range 10 {
			require.Empty(t, c.list(), "no timer removes a working route")
			time.Sleep(time.Minute)
		}
		c.NeverCut(old)
		c.Register(heir)
		require.NoError(t, c.create(heir))
		c.InTables(0, heir)
	})
}

func TestALaggingReadDoesNotDeleteTheNewRoute(t *testing.T) {
	directly(t, func(c caller) {
		c.Put("100.96.0.0/24", "eni-dead", scenario.Zones...)
		heir := c.Populate(1)[0]
		c.Sim.Configure(func(s *ec2sim.Settings) {
			s.Lag, s.ReadAge = time.Minute, func() time.Duration { return 9 * time.Second }
		})
		require.NoError(t, c.create(heir))
		routed := time.Now()
		require.Empty(t, c.list())
		require.Error(t, c.create(heir))
		require.Empty(t, c.Writes(ec2sim.Since(routed), ec2sim.Action("DeleteRoute")))
	})
}

// Half of the 200 calls delete a blackhole whose range the other half give to a Node that joined after the listing.
func TestTwoHundredCallsAtOnce(t *testing.T) {
	directly(t, func(c caller) {
		atOnce := func(machines []harness.Machine, calls ...func(harness.Machine) error) (tableReads int) {
			start := time.Now()
			var running sync.WaitGroup
			for _, m := range machines {
				for _, call := range calls {
					running.Go(func() { assert.NoError(t, call(m)) })
				}
			}
			running.Wait()
			return len(c.Sim.Calls(ec2sim.Since(start), ec2sim.Action("DescribeRouteTables")))
		}
		machines := c.Populate(200)
		require.Empty(t, c.list())
		require.Zero(t, atOnce(machines, c.create))
		c.InTables(0, machines...)
		require.Len(t, c.Writes(), 200*(3+1))

		c.Delete(machines...)
		for _, m := range machines {
			c.SetState(m, "terminated")
		}
		require.Len(t, c.list(), 200)
		require.Less(t, atOnce(machines[100:], c.delete), 10)
		c.Gone(0, machines[100:]...)

		heirs := c.LaunchMany(0, 100)
		c.Register(heirs...)
		refused := func(m harness.Machine) error {
			if c.delete(m) == nil {
				return errors.New("a Node's route was deleted")
			}
			return nil
		}
		require.Less(t, atOnce(heirs, refused, c.create), 20)
		c.InTables(0, heirs...)
	})
}

// EC2's bucket holds 50 requests, and gains 5 a second. So 200 routes take 30 s at the least.
func TestThrottlingCostsLittleMoreThanEC2sRate(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env) {
		e.Sim.Configure(func(s *ec2sim.Settings) { s.Throttle = true })
		e.Tables = scenario.Zones[:1]
		machines, start := e.Populate(200), time.Now()
		e.Start("TableID = " + ec2sim.TableA)
		e.Routed(machines...)
		require.Less(t, time.Since(start), 35*time.Second)
	})
}
