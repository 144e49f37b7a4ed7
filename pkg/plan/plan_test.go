package plan_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

var (
	cidr = netip.MustParsePrefix
	now  = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
)

// world builds an Input. Instance i-x has interface eni-x, and table rtb-x serves subnet-x.
type world struct{ plan.Input }

func newWorld(tables ...string) *world {
	w := &world{plan.Input{
		Cluster:   plan.Cluster{ID: "c", VPC: "vpc-1", CIDRs: []netip.Prefix{cidr("100.96.0.0/11"), cidr("fd00::/32")}},
		Policy:    plan.DefaultPolicy(),
		Instances: map[string]plan.Instance{},
		Pods:      map[string]plan.NodePods{},
		Memory:    plan.Memory{Now: now},
	}}
	for _, name := range tables {
		w.Tables = append(w.Tables, plan.Table{
			ID: "rtb-" + name, Subnets: []string{"subnet-" + name}, Tags: map[string]string{"kubernetes.io/cluster/c": "owned"},
			Routes: []plan.Route{{Destination: cidr("10.0.0.0/16"), Origin: plan.Local, Gateway: "local"}},
		})
	}
	return w
}

func (w *world) instance(name, subnet string, edits ...func(*plan.Instance)) {
	instance := plan.Instance{
		ID: "i-" + name, VPC: "vpc-1", State: plan.Running, Clusters: []string{"c"},
		Interfaces: []plan.Interface{{ID: "eni-" + name, Subnet: "subnet-" + subnet}},
	}
	for _, edit := range edits {
		edit(&instance)
	}
	w.Instances[instance.ID] = instance
}

// node adds a Node that is newer than those before it.
func (w *world) node(name, subnet, podCIDR string, edits ...func(*plan.Instance)) {
	w.instance(name, subnet, edits...)
	w.Nodes = append(w.Nodes, plan.Node{
		Name: name, Instance: "i-" + name, PodCIDRs: []netip.Prefix{cidr(podCIDR)}, Created: now.Add(time.Duration(len(w.Nodes))),
	})
}

func (w *world) route(table int, destination, name string) *plan.Route {
	t := &w.Tables[table]
	t.Routes = append(t.Routes, plan.Route{
		Destination: cidr(destination), Origin: plan.Static, Instance: "i-" + name, Interface: "eni-" + name,
		Blackhole: w.Instances["i-"+name].State == "stopped",
	})
	return &t.Routes[len(t.Routes)-1]
}

// compute plans as a caller does: Nodes have no pods unless the test has given them some.
func (w *world) compute() *plan.Result {
	for _, name := range plan.Compute(w.Input).PodsNeeded {
		if _, given := w.Pods[name]; !given {
			w.Pods[name] = plan.NodePods{}
		}
	}
	return plan.Compute(w.Input)
}

// learn has the memory take in a plan.
func (w *world) learn() { w.Memory.Learn(w.compute(), w.Policy.RemovalDelay) }

// podOnX gives Node x one pod.
func (w *world) podOnX(address string) {
	w.Pods["x"] = plan.NodePods{Pods: []plan.Pod{{Name: "default/web", Addresses: []netip.Addr{netip.MustParseAddr(address)}}}}
}

func state(s plan.State) func(*plan.Instance) { return func(i *plan.Instance) { i.State = s } }
func tagged(ids ...string) func(*plan.Instance) {
	return func(i *plan.Instance) { i.Clusters = ids }
}

func brief(changes []plan.Change) []string {
	var lines []string
	for _, c := range changes {
		lines = append(lines, fmt.Sprintf("%s %s %s %s%s", c.Op, c.Table, c.Destination, c.Instance, c.From))
	}
	return lines
}

func TestOwnership(t *testing.T) {
	dead := func(_ *world, r *plan.Route) { r.Instance, r.Blackhole = "", true }
	tests := map[string]struct {
		edit func(*world, *plan.Route)
		ours bool
	}{
		"tagged instance":       {func(w *world, _ *plan.Route) { w.instance("x", "a") }, true},
		"tagged for us and one": {func(w *world, _ *plan.Route) { w.instance("x", "a", tagged("b", "c")) }, true},
		"former Node": {func(w *world, _ *plan.Route) {
			w.node("x", "a", "100.96.0.0/24", tagged())
			w.learn()
			w.Nodes = w.Nodes[:1]
		}, true},
		"dead interface": {dead, true},
		"terminated neighbour": {func(w *world, r *plan.Route) {
			w.instance("x", "a", tagged("b"), state(plan.Terminated))
			r.Blackhole = true
		}, true},
		"unread instance":   {func(*world, *plan.Route) {}, false},
		"untagged instance": {func(w *world, _ *plan.Route) { w.instance("x", "a", tagged()) }, false},
		"neighbour named by a Node": {func(w *world, _ *plan.Route) {
			w.node("x", "a", "100.97.0.0/24", tagged("b"))
		}, false},
		"instance whose last read failed": {func(w *world, _ *plan.Route) {
			w.instance("x", "a", func(i *plan.Instance) { i.Outdated = true })
		}, false},
		"active route to an instance that EC2 does not know": {func(w *world, _ *plan.Route) {
			w.Instances["i-x"] = plan.Instance{ID: "i-x", State: plan.NotFound}
		}, false},
		"live interface of a service": {func(_ *world, r *plan.Route) { r.Instance = "" }, false},
		"wider than the cluster CIDR": {func(w *world, r *plan.Route) { dead(w, r); r.Destination = cidr("100.96.0.0/10") }, false},
		"propagated":                  {func(w *world, r *plan.Route) { dead(w, r); r.Origin = plan.Propagated }, false},
		"dead gateway":                {func(w *world, r *plan.Route) { dead(w, r); r.Interface, r.Gateway = "", "nat-1" }, false},
		"dead unknown target":         {func(w *world, r *plan.Route) { dead(w, r); r.Interface = "" }, false},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			w := newWorld("a")
			w.node("bystander", "a", "100.96.9.0/24")
			w.route(0, "100.96.9.0/24", "bystander")
			test.edit(w, w.route(0, "100.96.0.0/24", "x"))
			result := w.compute()
			require.Equal(t, test.ours, len(result.Changes)+len(result.Deferred) == 1)
		})
	}
}

// EC2 may show a terminated instance without its tags, and a lagging read may show its route as active.
func TestRouteToATerminatedInstanceIsNotAnothers(t *testing.T) {
	for destination, want := range map[string]plan.CellState{"100.96.0.0/24": plan.Unknown, "100.96.0.64/26": plan.Correct} {
		w := newWorld("a")
		w.node("heir", "a", "100.96.0.0/24")
		w.instance("x", "a", tagged(), state(plan.Terminated))
		nested := want == plan.Correct
		if nested {
			w.route(0, "100.96.0.0/24", "heir")
		}
		w.route(0, destination, "x")

		result := plan.Compute(w.Input)
		cell := result.Node("heir").CIDRs[0].Cells[0]
		require.Equal(t, want, cell.State, destination)
		require.Equal(t, nested, cell.Inside != nil, destination)
		require.Empty(t, result.Changes, destination)
		require.Empty(t, result.Findings, destination)
	}
}

func TestOverlappingPodCIDRs(t *testing.T) {
	const pods = "100.96.0.0/24"
	tests := map[string]struct {
		arrange func(*world)
		want    []string
	}{
		"the oldest running Node gets it": {func(w *world) {
			w.node("stopped", "a", pods, state("stopped"))
			w.node("old", "a", pods)
			w.node("new", "a", pods)
		}, []string{"create rtb-a 100.96.0.0/24 i-old", "create rtb-b 100.96.0.0/24 i-old"}},
		"a newer Node that has the route keeps it": {func(w *world) {
			w.node("old", "a", "100.96.0.0/23")
			w.node("new", "a", pods)
			w.route(1, pods, "new")
		}, []string{"create rtb-a 100.96.0.0/24 i-new"}},
		"a holder whose instance cannot be read keeps it": {func(w *world) {
			w.node("old", "a", pods)
			w.node("new", "a", pods)
			w.route(0, pods, "new")
			delete(w.Instances, "i-new")
		}, nil},
		"a split is settled for the older": {func(w *world) {
			w.node("old", "a", pods)
			w.node("new", "a", pods)
			w.route(0, pods, "new")
			w.route(1, pods, "old")
		}, []string{"replace rtb-a 100.96.0.0/24 i-oldi-new"}},
		"a running Node goes before an older one that is starting": {func(w *world) {
			w.node("old", "a", pods, state(plan.Pending))
			w.node("new", "a", pods)
		}, []string{"create rtb-a 100.96.0.0/24 i-new", "create rtb-b 100.96.0.0/24 i-new"}},
		"a starting Node takes nothing from a running one": {func(w *world) {
			w.node("old", "a", pods, state(plan.Pending))
			w.node("new", "a", pods)
			w.route(0, pods, "new")
			w.route(1, pods, "old")
		}, []string{"replace rtb-b 100.96.0.0/24 i-newi-old"}},
		"a stopping Node takes nothing from a running one": {func(w *world) {
			w.node("old", "a", pods, state(plan.Stopping))
			w.node("new", "a", pods)
			w.route(0, pods, "new")
			w.route(1, pods, "old")
		}, []string{"replace rtb-b 100.96.0.0/24 i-newi-old"}},
		"an interface that moves to a new instance takes the route along": {func(w *world) {
			w.node("old", "a", pods, state(plan.Terminated), func(i *plan.Instance) { i.Interfaces[0].ID = "eni-new" })
			w.node("new", "a", pods)
			w.route(0, pods, "new")
		}, []string{"create rtb-b 100.96.0.0/24 i-new"}},
		"a stopped loser's narrower route goes": {func(w *world) {
			w.node("stopped", "a", "100.96.0.0/25", state("stopped"))
			w.node("new", "a", pods)
			w.route(0, "100.96.0.0/25", "stopped")
			w.route(0, pods, "new")
			w.route(1, pods, "new")
		}, []string{"delete rtb-a 100.96.0.0/25 i-stopped"}},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			w := newWorld("a", "b")
			test.arrange(w)
			require.Equal(t, test.want, brief(w.compute().Changes))
		})
	}
}

func TestTagValuesAreText(t *testing.T) {
	w := newWorld("a", "b", "c")
	w.Tables[0].Tags = map[string]string{"tier": "priv*", "pods": ""}
	w.Tables[1].Tags = map[string]string{"tier": "private", "pods": ""}
	w.Tables[2].Tags = map[string]string{"tier": "priv*"}
	w.Policy.TableTags = []plan.Tag{{Key: "tier", Value: "priv*"}, {Key: "pods", AnyValue: true}}
	tables := plan.Compute(w.Input).Tables
	require.Len(t, tables, 1)
	require.Equal(t, "rtb-a", tables[0].ID)
}

// large returns a dual-stack cluster that is fully routed.
func large(nodes, tables int) *world {
	var names []string
	for i := range tables {
		names = append(names, fmt.Sprint(i))
	}
	w := newWorld(names...)
	w.Policy.RouteQuota = 0
	for n := range nodes {
		name, v4, v6 := fmt.Sprint(n), fmt.Sprintf("100.%d.%d.0/24", 96+n/256, n%256), fmt.Sprintf("fd00:0:0:%x::/64", n)
		w.node(name, names[n%tables], v4)
		w.Nodes[n].PodCIDRs = append(w.Nodes[n].PodCIDRs, cidr(v6))
		for table := range tables {
			w.route(table, v4, name)
			w.route(table, v6, name)
		}
	}
	return w
}

func TestPlanDoesNotDependOnOrder(t *testing.T) {
	w := large(30, 3)
	w.Nodes = w.Nodes[5:]
	w.Tables[1].Routes = w.Tables[1].Routes[:20]
	w.Tables[2].Routes[30].Gateway, w.Tables[2].Routes[30].Interface = "pcx-1", "eni-none"
	want := plan.Compute(w.Input)
	require.NotEmpty(t, want.Findings)

	rand.Shuffle(len(w.Nodes), func(i, j int) { w.Nodes[i], w.Nodes[j] = w.Nodes[j], w.Nodes[i] })
	slices.Reverse(w.Tables)
	slices.Reverse(w.Tables[0].Routes)
	got := plan.Compute(w.Input)
	require.Equal(t, want.Changes, got.Changes)
	require.Equal(t, want.Deferred, got.Deferred)
	require.Equal(t, want.Findings, got.Findings)
}

func BenchmarkCompute(b *testing.B) {
	for _, nodes := range []int{100, 1000} {
		b.Run(fmt.Sprintf("nodes=%d", nodes), func(b *testing.B) {
			w := large(nodes, 10)
			b.ReportAllocs()
			for b.Loop() {
				if result := plan.Compute(w.Input); len(result.Changes) > 0 {
					b.Fatal("the cluster is not converged")
				}
			}
		})
	}
}
