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

func TestWhenRemovalsPause(t *testing.T) {
	for _, test := range []struct {
		nodes, refused, unclaimed int
		paused                    bool
	}{
		{0, 0, 0, false}, {0, 0, 1, true}, {0, 9, 1, true}, {1, 0, 2, false}, {2, 0, 3, true}, {3, 0, 3, false}, {3, 9, 4, true},
	} {
		w := newWorld("a")
		w.Policy.RemovalDelay = 0
		for n := range test.nodes {
			w.node(fmt.Sprint("node", n), "a", fmt.Sprintf("100.96.%d.0/24", n))
			w.route(0, fmt.Sprintf("100.96.%d.0/24", n), fmt.Sprint("node", n))
		}
		for n := range test.refused {
			w.node(fmt.Sprint("refused", n), "a", fmt.Sprintf("8.8.%d.0/24", n))
		}
		for n := range test.unclaimed {
			w.instance(fmt.Sprint("left", n), "a")
			w.route(0, fmt.Sprintf("100.97.%d.0/24", n), fmt.Sprint("left", n))
		}
		w.instance("dead", "a", state("stopped"))
		w.route(0, "100.98.0.0/24", "dead")

		result := plan.Compute(w.Input)
		require.Equal(t, test.paused, result.Paused, test)
		held := 0
		if test.paused {
			held = test.unclaimed
		}
		require.Len(t, result.Deferred, held, test)
		require.Len(t, result.Changes, 1+test.unclaimed-held, "the dead route goes in any case: %v", test)
	}
}

func TestNodeWithNoRangeKeepsItsWorkingRoutes(t *testing.T) {
	w := newWorld("a")
	w.node("n", "a", "100.96.0.0/24")
	w.route(0, "100.96.0.0/24", "n")
	kept := w.Nodes[0].PodCIDRs
	w.Nodes[0].PodCIDRs, w.Nodes[0].OnDemand = nil, true
	for age, reported := range map[time.Duration]bool{time.Minute: false, time.Hour: true} {
		w.Memory.Now = time.Unix(0, 0).Add(age)
		w.Memory.KeptSince = map[string]time.Time{"n": time.Unix(0, 0)}
		result := plan.Compute(w.Input)
		require.Empty(t, result.Changes)
		require.Empty(t, result.Orphans, "the delay begins only when the Node has a range again")
		require.Equal(t, kept, result.Node("n").KeptRoutes)
		require.Equal(t, reported, slices.ContainsFunc(result.Findings, func(f plan.Finding) bool { return f.Reason == plan.NodeHasNoRange }), age)
	}
}

// Each Node claims a range that has no route yet. Some have a working route inside the next Node's range.
func TestWrongSourcePausesRemovals(t *testing.T) {
	for name, test := range map[string]struct {
		nodes, suspects int
		change          func(*plan.Input)
		paused          bool
	}{
		"three, and most":           {5, 3, func(*plan.Input) {}, true},
		"only two":                  {3, 2, func(*plan.Input) {}, false},
		"only half":                 {6, 3, func(*plan.Input) {}, false},
		"one is left of a pause":    {6, 1, func(in *plan.Input) { in.Memory.WrongSource = true }, true},
		"none is":                   {6, 0, func(in *plan.Input) { in.Memory.WrongSource = true }, false},
		"the source is a CNI's own": {5, 3, func(in *plan.Input) { in.RangesFromCNI = true }, false},
		"one was not marked ready":  {5, 3, func(in *plan.Input) { in.Nodes[0].MarkedReady = false }, false},
	} {
		w := newWorld("a")
		for n := range test.nodes {
			w.node(fmt.Sprint(n), "a", fmt.Sprintf("100.96.%d.0/24", n))
			w.Nodes[n].MarkedReady = true
			if n < test.suspects {
				w.route(0, fmt.Sprintf("100.96.%d.0/26", n+1), fmt.Sprint(n))
			}
		}
		test.change(&w.Input)
		result := plan.Compute(w.Input)
		require.Equal(t, test.paused, result.WrongSource, name)
		if test.paused {
			require.Len(t, result.Deferred, test.suspects, name)
		} else {
			require.Empty(t, result.Deferred, name)
		}
	}
}

// In such a range, a route to a running instance is not ours until a Node claims its destination.
func TestWrongSourcePausesRemovalsInARangeThatContainsTheVPC(t *testing.T) {
	w := newWorld("a")
	w.Cluster.CIDRs = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/1")}
	for n := range 3 {
		w.node(fmt.Sprint(n), "a", fmt.Sprintf("100.96.%d.0/24", n))
		w.Nodes[n].MarkedReady = true
		w.route(0, fmt.Sprintf("100.96.%d.0/24", n+2), fmt.Sprint(n))
	}
	result := plan.Compute(w.Input)
	require.True(t, result.WrongSource)
	require.Len(t, result.Deferred, 1)
	require.Equal(t, plan.Replace, result.Deferred[0].Op)
}

func TestTagTextIsNeverLaidOutAsACommand(t *testing.T) {
	const id = "a`reboot`"
	w := newWorld("a", "b")
	w.Cluster.ID, w.Tables[0].Tags = "our"+id, map[string]string{"KubernetesCluster": "our" + id}
	w.node("uncovered", "b", "100.96.0.0/24", tagged())
	w.node("other", "a", "100.96.1.0/24", tagged(id))
	findings := plan.Compute(w.Input).Findings
	w.node("another", "a", "100.96.2.0/24", tagged(id))
	w.Policy.TableTags = []plan.Tag{{Key: id, AnyValue: true}}
	findings = append(findings, plan.Compute(w.Input).Findings...)
	require.Len(t, findings, 5)
	for _, f := range findings {
		require.NotContains(t, f.Message+f.Fix, "`reboot")
	}
}

func TestDelayStartsOverAfterAPause(t *testing.T) {
	for since, due := range map[time.Duration]int{time.Minute: 0, 5 * time.Minute: 1} {
		w := newWorld("a")
		w.node("n", "a", "100.96.0.0/24")
		w.route(0, "100.96.0.0/24", "n")
		w.instance("left", "a")
		w.route(0, "100.97.0.0/24", "left")
		w.Memory.UnclaimedSince = map[plan.Assignment]time.Time{{Destination: cidr("100.97.0.0/24"), Instance: "i-left"}: now.Add(-time.Hour)}
		w.Memory.LastPaused = now.Add(-since)
		require.Len(t, plan.Compute(w.Input).Changes, due)
	}
}

func TestClusterCIDRThatContainsTheVPC(t *testing.T) {
	const destination = "10.20.0.0/16"
	for name, test := range map[string]struct {
		arrange func(*world)
		ours    bool
	}{
		"a tagged instance":  {func(*world) {}, false},
		"a stopped one":      {func(w *world) { w.instance("x", "a", state("stopped")) }, false},
		"a terminated one":   {func(w *world) { w.instance("x", "a", state(plan.Terminated)) }, true},
		"a Node's other one": {func(w *world) { w.node("x", "a", "10.30.0.0/24") }, false},
		"claimed now":        {func(w *world) { w.node("heir", "a", destination) }, true},
		"claimed before": {func(w *world) {
			w.Memory.FormerClaims = map[plan.Assignment]bool{{Destination: cidr(destination), Instance: "i-x"}: true}
		}, true},
		"inside a further, true pod range": {func(w *world) { w.Cluster.CIDRs = append(w.Cluster.CIDRs, cidr("10.16.0.0/12")) }, true},
	} {
		w := newWorld("a")
		w.Cluster.CIDRs = []netip.Prefix{cidr("0.0.0.0/1")}
		w.instance("x", "a")
		test.arrange(w)
		w.route(0, destination, "x")
		removals, _ := plan.Removals(w.Input, []string{"rtb-a"})
		require.Equal(t, test.ours, len(removals) == 1, name)
	}
}

func TestOneSettingIsOneFinding(t *testing.T) {
	for want, arrange := range map[string]func(w *world, name string, n int){
		"their pod CIDRs lie in 172.24.0.0/22, outside": func(w *world, name string, n int) { w.node(name, "a", fmt.Sprintf("172.24.%d.0/24", n)) },
		"their pod CIDRs, in 10.0.0.0/22, overlap":      func(w *world, name string, n int) { w.node(name, "a", fmt.Sprintf("10.0.%d.0/24", n)) },
		`ClusterAlias = "b"`:                            func(w *world, name string, n int) { w.node(name, "a", fmt.Sprintf("100.96.%d.0/24", n), tagged("b")) },
		"outside the cluster CIDR [fd00::/32]": func(w *world, name string, n int) {
			w.Cluster.CIDRs = []netip.Prefix{cidr("fd00::/32")}
			w.node(name, "a", fmt.Sprintf("100.96.%d.0/24", n))
		},
	} {
		w := newWorld("a")
		for n := range 4 {
			arrange(w, fmt.Sprint("n", n), n)
		}
		result := plan.Compute(w.Input)
		require.Len(t, result.Findings, 1, want)
		require.Contains(t, result.Findings[0].Message, "4 Nodes (n0, n1, n2 and 1 more)")
		require.Contains(t, result.Findings[0].Message+result.Findings[0].Fix, want)
		require.NotContains(t, result.Findings[0].Fix, "delete node")
		require.Empty(t, result.Changes)
	}
}

func TestRefusedNodeBringsInNoTable(t *testing.T) {
	for name, refused := range map[string]string{"outside": "8.8.8.0/24", "overlapping": "100.96.0.0/24"} {
		w := newWorld("a", "b")
		w.Tables[1].Tags, w.Policy.FollowNodeSubnets = nil, true
		w.node("honest", "a", "100.96.0.0/24")
		w.node("liar", "b", refused)
		require.Len(t, plan.Compute(w.Input).Tables, 1, name)
	}
}

func TestRepairsGoBeforeJoiningNodes(t *testing.T) {
	w := newWorld("a", "b", "idle")
	w.node("joining", "b", "100.96.0.0/24")
	w.node("routed", "a", "100.96.1.0/24")
	w.Nodes[1].InService = true
	require.Equal(t, []string{
		"create rtb-a 100.96.1.0/24 i-routed",
		"create rtb-a 100.96.0.0/24 i-joining", "create rtb-b 100.96.0.0/24 i-joining", "create rtb-idle 100.96.0.0/24 i-joining",
		"create rtb-b 100.96.1.0/24 i-routed", "create rtb-idle 100.96.1.0/24 i-routed",
	}, brief(plan.Compute(w.Input).Changes))
}

func TestUnknownRangesRemoveAndReplaceNothing(t *testing.T) {
	w := newWorld("a", "b")
	w.RangesUnknown = true
	w.node("n", "a", "100.96.0.0/24")
	w.instance("dead", "a", state(plan.Terminated))
	w.route(0, "100.96.0.0/24", "dead").Blackhole = true
	w.route(0, "100.97.0.0/24", "dead").Blackhole = true
	require.Equal(t, []string{"create rtb-b 100.96.0.0/24 i-n"}, brief(plan.Compute(w.Input).Changes))
}

func TestRemediesWithoutConfigKeys(t *testing.T) {
	for _, tableIDs := range [][]string{nil, {"rtb-gone"}} {
		w := newWorld("a", "b")
		w.Cluster.ID, w.Tables[0].Tags = "it's; $(c)", map[string]string{"KubernetesCluster": "it's; $(c)"}
		w.Policy.NoConfigKeys, w.Policy.RouteQuota, w.Policy.TableIDs = true, 1, tableIDs
		w.node("uncovered", "b", "100.96.0.0/24", tagged())
		w.node("other", "a", "100.96.1.0/24", tagged("b"))
		findings := plan.Compute(w.Input).Findings
		require.GreaterOrEqual(t, len(findings), 3)
		require.NotContains(t, fmt.Sprint(findings), "[Routes]")
		if tableIDs == nil {
			require.Contains(t, fmt.Sprint(findings), `--tags 'Key=kubernetes.io/cluster/it'\''s; $(c),Value=shared'`)
		}
	}
}
