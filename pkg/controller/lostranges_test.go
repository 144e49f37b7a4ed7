package controller_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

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
		time.Sleep(defaultDelay - pass)
		require.Empty(e, e.Events(plan.NodeHasNoRange))
		time.Sleep(3 * pass)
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

func TestWhatTakesARouteFromANodeWithNoRange(t *testing.T) {
	inEach(t, map[string]func(*scenario.Env, *rig, []harness.Machine){
		"a Node that claims the range": func(e *scenario.Env, r *rig, nodes []harness.Machine) {
			e.Routed(give(e, r, "cilium", e.Join("heir", ec2sim.SubnetA), nodes[0].CIDRs...))
		},
		"a table that needs the room": func(e *scenario.Env, r *rig, nodes []harness.Machine) {
			setRoom(e, len(nodes))
			e.Routed(give(e, r, "cilium", e.Join("late", ec2sim.SubnetA), apart(99)))
		},
		"the end of its instance": func(e *scenario.Env, _ *rig, nodes []harness.Machine) {
			e.SetState(nodes[0], "terminated")
			e.Gone(2*pass, nodes[0])
		},
		"the deletion of the Node": func(e *scenario.Env, _ *rig, nodes []harness.Machine) {
			e.Delete(nodes[0])
			e.Gone(defaultDelay+2*pass, nodes[0])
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

func TestBlockWithPodsKeepsItsRouteWithoutItsAffinity(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		m := give(e, r, "calico", e.Populate(1)[0], apart(0), apart(1))
		require.NoError(e, cni.Put(e.Context(), r.cni, cni.CalicoV1.Block(m.Name, apart(1), slices.Repeat([]string{m.Name}, 20)...)))
		e.Start("PodCIDRSource = calico")
		e.Routed(m)
		require.NoError(e, cni.Delete(e.Context(), r.cni, cni.CalicoV1.Affinity(m.Name, apart(1))))
		time.Sleep(2 * defaultDelay)
		e.NeverCut(m)

		e.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableA).Wipe() })
		e.InTables(2*pass, m)

		require.NoError(e, cni.Put(e.Context(), r.cni, cni.CalicoV1.Block(m.Name, apart(1))))
		e.Gone(defaultDelay+2*pass, with(m, apart(1)))
	})
}

func TestBlockThatIsGivenBackLosesItsRouteUnlessItWasTheLast(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		m := give(e, r, "calico", e.Populate(1)[0], apart(0), apart(1))
		e.Start("PodCIDRSource = calico")
		e.Routed(m)
		require.NoError(e, cni.Delete(e.Context(), r.cni, cni.CalicoV1.Claim(m.Name, apart(1))...))
		e.Gone(defaultDelay+2*pass, with(m, apart(1)))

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
		e.InTables(pass, taker)
		e.Says(time.Second, late, scenario.Ready)
	})
}

func TestCalicosNewerGroupIsReadOnceItListsBlocks(t *testing.T) {
	inEach(t, map[string]bool{"by the same leader": false, "after a restart": true}, func(e *scenario.Env, r *rig, restart bool) {
		m := give(e, r, "calico", e.Populate(1)[0], apart(0))
		e.Start("PodCIDRSource = calico")
		e.Routed(m)

		// The migration copies the objects, and leaves the old ones as they are.
		require.NoError(e, cni.Put(e.Context(), r.cni, cni.CalicoV3.Claim(m.Name, apart(0), m.Name)...))
		r.cni.Fail(cni.CalicoV3, nil)
		require.NoError(e, cni.Put(e.Context(), r.cni, cni.CalicoV3.Claim(m.Name, apart(1), m.Name)...))
		deadline := 6 * time.Minute
		if restart {
			e.Kill()
			e.Start("PodCIDRSource = calico")
			deadline = pass
		}
		e.InTables(deadline, with(m, apart(1)))
		require.NoError(e, cni.Put(e.Context(), r.cni, cni.CalicoV3.Claim(m.Name, apart(2), m.Name)...))
		e.InTables(time.Second, with(m, apart(2)))
		e.NeverCut(m)
	})
}

func TestErrorsOfCalicosNewerGroupChangeNothing(t *testing.T) {
	inEach(t, map[string]error{"refused": cni.ErrForbidden, "down": apierrors.NewServiceUnavailable("the aggregated API is down")}, func(e *scenario.Env, r *rig, err error) {
		r.cni.Fail(cni.CalicoV3, err)
		m := e.Populate(1)[0]
		e.Start("PodCIDRSource = calico")
		for n := range 2 {
			e.InTables(time.Second, give(e, r, "calico", m, apart(n)))
			time.Sleep(10 * time.Minute)
		}
		e.NoEvent(plan.ReadFailed)
	})
}
