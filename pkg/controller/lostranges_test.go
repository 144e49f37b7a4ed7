package controller_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/cni"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// These tests take a CNI's objects away, as the CNI itself or a mistake does.

// withoutCiliumNodes routes ten Nodes by Cilium's ranges, and then deletes the CiliumNodes of the first five.
func withoutCiliumNodes(e *scenario.Env, r *rig) []harness.Machine {
	nodes := giveEach(e, r, "cilium", e.Populate(10), apart)
	e.Start("PodCIDRSource = cilium")
	e.Routed(nodes...)
	e.Settle()
	for _, m := range nodes[:5] {
		require.NoError(e, cni.Delete(e.Context(), r.cni, cni.CiliumNode(m.Name, "")))
	}
	return nodes
}

func TestNodeWithNoRangeKeepsItsWorkingRoutes(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		nodes := withoutCiliumNodes(e, r)
		time.Sleep(defaultDelay - syncPeriod)
		require.Empty(e, e.Events(plan.NodeHasNoRange))
		time.Sleep(3 * syncPeriod)
		e.NeverCut(nodes...)
		e.Event(plan.NodeHasNoRange, nodes[0].Name)

		e.Kill()
		e.Start("PodCIDRSource = cilium")
		time.Sleep(2 * defaultDelay)
		require.Positive(e, findings(e, plan.NodeHasNoRange))
		giveEach(e, r, "cilium", nodes, apart)
		e.Quiet()
		require.Zero(e, findings(e, plan.NodeHasNoRange))
		e.NeverCut(nodes...)
		e.NeverUnavailable(nodes...)
	})
}

func TestWhatEndsTheRouteOfANodeWithNoRange(t *testing.T) {
	inEach(t, map[string]func(*scenario.Env, *rig, []harness.Machine){
		"a Node that is given the range": func(e *scenario.Env, r *rig, nodes []harness.Machine) {
			e.Routed(give(e, r, "cilium", e.Join("heir", ec2sim.SubnetA), nodes[0].CIDRs...))
		},
		"a full table": func(e *scenario.Env, r *rig, nodes []harness.Machine) {
			limitRoutes(e, len(nodes))
			e.Routed(give(e, r, "cilium", e.Join("late", ec2sim.SubnetA), apart(99)))
		},
		"the end of its instance": func(e *scenario.Env, _ *rig, nodes []harness.Machine) {
			e.SetState(nodes[0], "terminated")
			e.Gone(2*syncPeriod, nodes[0])
		},
	}, func(e *scenario.Env, r *rig, take func(*scenario.Env, *rig, []harness.Machine)) {
		nodes := withoutCiliumNodes(e, r)
		time.Sleep(2 * defaultDelay)
		take(e, r, nodes)
		e.Settle()
		require.Len(e, e.Writes(ec2sim.Action("DeleteRoute", "ReplaceRoute")), len(scenario.Zones), "one route in each table")
		e.NeverCut(nodes[5:]...)
	})
}

func TestRunningPodsRouteDoesNotMakeWayInAFullTable(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		nodes := withoutCiliumNodes(e, r)
		var finish func()
		for _, m := range nodes[:5] {
			finish = e.RunPod(m, m.CIDRs[0])
		}
		limitRoutes(e, len(nodes))
		late := give(e, r, "cilium", e.Join("late", ec2sim.SubnetA), apart(99))
		time.Sleep(2 * defaultDelay)
		e.NeverCut(nodes...)
		e.NeverReady(late)
		finish()
		e.InTables(time.Minute+syncPeriod, late)
		e.NeverCut(nodes[:4]...)
	})
}

func TestRangePastTheLimitIsRefusedAndCostsNoWorkingRoute(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		var ranges []string
		for n := range plan.MaxPodCIDRs + 1 {
			ranges = append(ranges, apart(n))
		}
		m := give(e, r, "cilium", e.Populate(1)[0], ranges[1:]...)
		e.Start("PodCIDRSource = cilium", "RemovalDelay = 0")
		e.Routed(m)
		give(e, r, "cilium", m, ranges...)
		e.Event(plan.NodeNotRoutable, ranges[0], "more than 64")
		e.Settle()
		e.NeverCut(m)
		e.NeverRouted(with(m, ranges[0]))
	})
}

func TestBlockThatIsGivenBackLosesItsRouteUnlessItWasTheLast(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		m := give(e, r, "calico", e.Populate(1)[0], apart(0), apart(1))
		e.Start("PodCIDRSource = calico")
		e.Routed(m)
		require.NoError(e, cni.Delete(e.Context(), r.cni, cni.CalicoV1.Claim(m.Name, apart(1))...))
		e.Gone(defaultDelay+2*syncPeriod, with(m, apart(1)))

		require.NoError(e, cni.Delete(e.Context(), r.cni, cni.CalicoV1.Claim(m.Name, apart(0))...))
		time.Sleep(2 * defaultDelay)
		e.NeverCut(with(m, apart(0)))
	})
}

func TestBlockChangesHandsWhileOthersKeepGoing(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		nodes := e.Populate(3)
		var dwindling []string
		for n := range 20 {
			dwindling = append(dwindling, fmt.Sprintf("100.101.%d.0/26", n))
		}
		giver, taker := give(e, r, "calico", nodes[0], apart(0), apart(1), apart(2)), nodes[1]
		e.Start("PodCIDRSource = calico")
		e.Routed(giver, give(e, r, "calico", nodes[2], dwindling...))
		e.Settle()

		go func() {
			for _, block := range dwindling {
				assert.NoError(e, cni.Delete(e.Context(), r.cni, cni.CalicoV1.Claim(nodes[2].Name, block)...))
				time.Sleep(2 * time.Second)
			}
		}()
		time.Sleep(time.Second)
		require.NoError(e, cni.Delete(e.Context(), r.cni, slices.Concat(cni.CalicoV1.Claim(giver.Name, apart(1)), cni.CalicoV1.Claim(giver.Name, apart(2)))...))
		taker = give(e, r, "calico", taker, apart(1))
		late := e.Join("late", ec2sim.SubnetA)
		e.InTables(syncPeriod, taker)
		e.Says(time.Second, late, scenario.Ready)
	})
}
