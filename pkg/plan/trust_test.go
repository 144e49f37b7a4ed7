package plan_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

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

	w.Cluster.ID, w.Tables[0].Tags, w.Policy.TableTags = "it's; $(c)", map[string]string{"KubernetesCluster": "it's; $(c)"}, nil
	require.Contains(t, fmt.Sprint(plan.Compute(w.Input).Findings), `--tags 'Key=kubernetes.io/cluster/it'\''s; $(c),Value=shared'`)
}

func TestClusterCIDRThatContainsTheVPC(t *testing.T) {
	const destination = "10.20.0.0/16"
	for name, test := range map[string]struct {
		arrange func(*world)
		ours    bool
	}{
		"a tagged instance":                {func(*world) {}, false},
		"a stopped one":                    {func(w *world) { w.instance("x", "a", state("stopped")) }, false},
		"a terminated one":                 {func(w *world) { w.instance("x", "a", state(plan.Terminated)) }, true},
		"a Node's other one":               {func(w *world) { w.node("x", "a", "10.30.0.0/24") }, false},
		"a Node's pod CIDR now":            {func(w *world) { w.node("heir", "a", destination) }, true},
		"a Node's pod CIDR before":         {func(w *world) { w.node("x", "a", destination); w.learn(); w.Nodes = nil }, true},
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
		"lie in 172.24.0.0/22. For example, 172.24.0.0/24 is refused because it is outside": func(w *world, name string, n int) { w.node(name, "a", fmt.Sprintf("172.24.%d.0/24", n)) },
		"lie in 10.0.0.0/22. For example, 10.0.0.0/24 is refused because it overlaps":       func(w *world, name string, n int) { w.node(name, "a", fmt.Sprintf("10.0.%d.0/24", n)) },
		`ClusterAlias = "b"`: func(w *world, name string, n int) { w.node(name, "a", fmt.Sprintf("100.96.%d.0/24", n), tagged("b")) },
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
