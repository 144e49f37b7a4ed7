package plan_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

const oldRange = "100.96.0.0/24"

// leftOver returns a cluster in which Node x has a new range, and a working route for its old one.
func leftOver() *world {
	w := newWorld("a")
	w.node("x", "a", "100.97.0.0/24")
	w.route(0, "100.97.0.0/24", "x")
	w.route(0, oldRange, "x")
	return w
}

func TestWhatBecomesOfAWorkingRouteThatIsNoLongerAssigned(t *testing.T) {
	wants := []struct {
		name    string
		arrange func(*world)
	}{
		{"nothing", func(*world) {}},
		{"the delay", func(w *world) { w.learn(); w.Memory.Now = now.Add(w.Policy.RemovalDelay) }},
		{"a Node with the range", func(w *world) { w.node("heir", "a", oldRange) }},
		{"a Node with a part of it", func(w *world) { w.node("heir", "a", "100.96.0.0/25") }},
		{"a Node with a range around it", func(w *world) { w.node("heir", "a", "100.96.0.0/23") }},
		{"a full table", func(w *world) {
			w.node("heir", "a", "100.98.0.0/24")
			w.Memory.Full = map[plan.Quota]bool{{Table: "rtb-a", Family: plan.IPv4}: true}
		}},
	}
	// Each letter says whether the route loses traffic to one of wants.
	for name, test := range map[string]struct {
		arrange func(*world)
		loses   string
	}{
		"a pod uses it":                     {func(w *world) { w.podOnX("100.96.0.7") }, "nnnnnn"},
		"a pod uses its other half":         {func(w *world) { w.podOnX("100.96.0.200") }, "nnnynn"},
		"a pod of a Node with no pod CIDR":  {func(w *world) { w.podOnX("100.96.0.7"); w.Nodes[0].PodCIDRs = nil }, "nnnnnn"},
		"a pod of a Node with no instance":  {func(w *world) { w.podOnX("100.96.0.7"); w.Nodes[0].Instance = "" }, "nnnnnn"},
		"no pod uses it":                    {func(w *world) { w.podOnX("100.97.0.7") }, "nyyyyy"},
		"the instance has no Node":          {func(w *world) { w.Nodes = nil }, "nnyyyy"},
		"the Node has no pod CIDR":          {func(w *world) { w.Nodes[0].PodCIDRs = nil }, "nnyyyy"},
		"pods may not be listed":            {func(w *world) { w.Pods["x"] = plan.NodePods{Forbidden: true} }, "nnyyyy"},
		"a CNI that may be in use gives it": {func(w *world) { w.Nodes[0].PossibleCIDRs = []netip.Prefix{cidr(oldRange)} }, "nnnnnn"},
	} {
		for i, want := range wants {
			w := leftOver()
			w.Tables[0].Routes = slices.Delete(w.Tables[0].Routes, 1, 2) // A full table would give up the other route first.
			test.arrange(w)
			want.arrange(w)
			loses := slices.ContainsFunc(w.compute().Changes, func(c plan.Change) bool { return c.From == "i-x" })
			require.Equal(t, test.loses[i] == 'y', loses, "%s, and %s wants it", name, want.name)
		}
	}
}

func TestPodsAreAskedForOnlyBehindSuchARouteAndNothingGoesMeanwhile(t *testing.T) {
	w := leftOver()
	w.node("heir", "a", oldRange)
	w.Nodes = append(w.Nodes, plan.Node{Name: "uninitialized"})
	result := plan.Compute(w.Input)
	require.Equal(t, []string{"x"}, result.PodsNeeded)
	require.Empty(t, result.Changes)
	require.Equal(t, plan.PodsUnread, result.Deferred[0].Deferral)

	w.Nodes = w.Nodes[2:]
	require.Empty(t, plan.Compute(w.Input).PodsNeeded, "an instance that outlives its Node is ordinary")
}

func TestDelayBeginsOnlyOnceTheNodeHasAnotherPodCIDR(t *testing.T) {
	w := leftOver()
	given := w.Nodes[0].PodCIDRs
	w.Nodes[0].PodCIDRs = nil
	w.learn()
	require.Empty(t, w.compute().Findings)
	w.Memory.Now = now.Add(time.Hour)
	require.Equal(t, plan.NodeHasNoRange, w.compute().Findings[0].Reason)
	w.learn()
	w.Nodes[0].PodCIDRs = given
	require.Equal(t, w.Memory.Now.Add(w.Policy.RemovalDelay), w.Memory.Learn(w.compute(), w.Policy.RemovalDelay))
	require.Empty(t, w.compute().Changes)
}

func TestFullTableGivesUpTheDeadThenTheUnusedThenTheUnknown(t *testing.T) {
	w := leftOver()
	w.instance("left", "a")
	w.route(0, "100.95.255.0/24", "left") // It is outside the cluster CIDR.
	w.route(0, "100.96.1.0/24", "left")
	w.instance("dead", "a", state(plan.ShuttingDown))
	w.route(0, "100.96.2.0/24", "dead")
	w.Memory.Full = map[plan.Quota]bool{{Table: "rtb-a", Family: plan.IPv4}: true}
	want := []string{"delete rtb-a 100.96.2.0/24 i-dead", "delete rtb-a 100.96.0.0/24 i-x", "delete rtb-a 100.96.1.0/24 i-left"}
	for n := 1; n <= 4; n++ {
		w.node(fmt.Sprint(n), "a", fmt.Sprintf("100.98.%d.0/24", n))
		changes := brief(w.compute().Changes)
		require.Equal(t, want[:min(n, 3)], changes[:len(changes)-n])
	}
}

func TestBlackholeOnAPodCIDRIsReplacedUnlessItIsAnotherClusters(t *testing.T) {
	for name, test := range map[string]struct {
		arrange  func(*world, *plan.Route)
		replaced bool
	}{
		"a stopped, untagged instance": {func(w *world, _ *plan.Route) { w.instance("x", "a", tagged(), state("stopped")) }, true},
		"one that EC2 leaves out":      {func(w *world, _ *plan.Route) { w.Instances["i-x"] = plan.Instance{State: plan.NotFound, Omitted: true} }, true},
		"a deleted peering":            {func(_ *world, r *plan.Route) { r.Instance, r.Interface, r.Gateway = "", "", "pcx-1" }, true},
		"another cluster's instance":   {func(w *world, _ *plan.Route) { w.instance("x", "a", tagged("b"), state("stopped")) }, false},
		"one that is starting again":   {func(w *world, _ *plan.Route) { w.instance("x", "a", tagged(), state(plan.Pending)) }, false},
	} {
		w := newWorld("a")
		w.node("heir", "a", oldRange)
		route := w.route(0, oldRange, "x")
		route.Blackhole = true
		test.arrange(w, route)
		require.Equal(t, test.replaced, len(w.compute().Changes) == 1, name)
	}
}

// The last leader ran on that instance, so no leader has seen the Node alive.
func TestBlackholeOfANodeWhoseInstanceWasAlreadyGoneIsOurs(t *testing.T) {
	w := newWorld("a")
	w.Cluster.CIDRs = []netip.Prefix{cidr("10.0.0.0/8")}
	w.node("x", "a", "10.20.0.0/24", state(plan.Terminated), tagged())
	for _, destination := range []string{"10.20.0.0/24", "10.30.0.0/24"} {
		route := w.route(0, destination, "x")
		route.Instance, route.Interface, route.Blackhole = "", "eni-gone", true
	}
	w.learn()
	w.Nodes = nil
	require.Equal(t, []string{"delete rtb-a 10.20.0.0/24 eni-gone"}, brief(w.compute().Changes))
}

func TestRouteInsideANodesOwnWiderOneKeepsItsPodsReachable(t *testing.T) {
	w := newWorld("a")
	address := netip.MustParseAddr("10.0.0.9")
	w.node("x", "a", "100.96.5.0/24", func(i *plan.Instance) {
		i.Interfaces[0].SourceDestCheck, i.Interfaces[0].Addresses = true, []netip.Addr{address}
		i.Interfaces = append(i.Interfaces, plan.Interface{ID: "eni-second", Subnet: "subnet-a", Device: 1})
	})
	w.route(0, "100.96.4.0/23", "x").Interface = "eni-second"
	require.Equal(t, "eni-second", w.compute().Changes[0].Interface, "with no address yet, the working route shows the interface")
	w.Nodes[0].Address = address
	require.Equal(t, []string{"disable-source-dest-check  invalid Prefix i-x"}, brief(w.compute().Changes), "the route waits for that")

	instance := w.Instances["i-x"]
	instance.Interfaces[0].SourceDestCheck = false
	require.True(t, w.compute().Changes[0].ReachesNode(), "the move takes fresh reads, like any that takes traffic")
	instance.Outdated = true
	w.Instances["i-x"] = instance
	require.Empty(t, w.compute().Changes, "the source/destination check may be on again")
}
