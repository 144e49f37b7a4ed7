package controller_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/cni"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

func TestCiliumsRangesAreRouted(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		nodes := e.Populate(2)
		give(e, r, "cilium", nodes[0], "100.100.0.0/24")
		require.NoError(e, cni.Put(e.Context(), r.cni, cni.CiliumNode(nodes[1].Name, "an earlier Node's", "100.100.1.0/24")))
		e.Start("PodCIDRSource = cilium")
		e.Routed(with(nodes[0], "100.100.0.0/24"))
		e.Says(2*time.Second, nodes[1], scenario.Joining, "no pod CIDR")
		e.Settle()
		e.Remained("", nodes[1])
		e.NeverRouted(nodes[0], nodes[1], with(nodes[1], "100.100.1.0/24"))

		e.Deny(ec2sim.Action("CreateRoute"))
		give(e, r, "cilium", nodes[1], "100.100.2.0/24", "100.100.3.0/24")
		e.Reported(harness.Unavailable, nodes[1])
		e.Event("FailedToCreateRoute", "100.100.2.0/24")
		e.Deny(nil)
		e.Routed(with(nodes[1], "100.100.2.0/24", "100.100.3.0/24"))

		e.Deny(ec2sim.Action("CreateRoute"))
		liar := harness.LaunchNth(e.Sim, 2)
		e.Register(liar)
		give(e, r, "cilium", liar, "100.100.0.0/24", "8.8.8.0/24")
		e.Event(plan.NodeNotRoutable, "8.8.8.0/24")
		e.Quiet()
	})
}

func TestCNIsRangesAreFoundWithNoSetting(t *testing.T) {
	inEach(t, map[string]string{"cilium": "cilium", "calico": "calico"}, func(e *scenario.Env, r *rig, source string) {
		// Each Node is given the range that is in the next one's spec.
		nodes := giveEach(e, r, source, e.Running(), func(n int) string { return fmt.Sprintf("100.96.%d.0/24", (n+1)%3) })
		for _, m := range nodes {
			e.RunPod(m, m.CIDRs[0])
		}
		e.InTables(2*time.Minute, nodes...)

		e.Settle()
		found := time.Now()
		e.Kill()
		e.Start()
		time.Sleep(2 * defaultDelay)
		require.Empty(e, e.Writes(ec2sim.Since(found)), "the next leader comes to the same conclusion")
	})
}

func TestCalicosBlocksAreRouted(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		const block = "100.100.0.0/26"
		nodes := e.Populate(2)
		e.Start("PodCIDRSource = calico")
		e.Routed(with(nodes[0]), with(nodes[1]))
		require.Len(e, e.Writes(), 2, "the source/destination checks go off before the first block")
		e.Settle()

		require.NoError(e, cni.Put(e.Context(), r.cni, cni.CalicoV1.Claim(nodes[0].Name, block, nodes[0].Name)...))
		e.InTables(400*time.Millisecond, with(nodes[0], block))

		require.NoError(e, cni.Delete(e.Context(), r.cni, cni.CalicoV1.Affinity(nodes[0].Name, block)))
		require.NoError(e, cni.Put(e.Context(), r.cni, cni.CalicoV1.Claim(nodes[1].Name, block, nodes[1].Name, nodes[0].Name)...))
		e.InTables(syncPeriod, with(nodes[1], block))
		e.Event(plan.AddressBorrowed, "strictAffinity")
	})
}

func TestNothingIsRemovedOrMarkedWhileTheSourceIsMissing(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		r.cni.Fail(cni.Cilium, cni.ErrNotInstalled)
		nodes := e.Populate(2)
		e.Put("100.100.0.0/24", nodes[0].Interface, scenario.Zones...)
		e.Put("100.100.9.0/24", "eni-dead", scenario.Zones...)
		e.Start("PodCIDRSource = cilium", "RemovalDelay = 0")
		e.Event(plan.ReadFailed, "ciliumnodes")
		e.Quiet()
		e.Remained("", nodes...)
		e.NoEvent(plan.RemovalPaused)

		require.NoError(e, cni.Put(e.Context(), r.cni, cni.CiliumNode(nodes[0].Name, e.Node(nodes[0]).UID, "100.100.0.0/24")))
		r.cni.Fail(cni.Cilium, nil)
		e.Routed(with(nodes[0], "100.100.0.0/24"))
		e.Gone(syncPeriod, with(nodes[0], "100.100.9.0/24"))
	})
}
