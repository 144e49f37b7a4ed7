package controller_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	clienttesting "k8s.io/client-go/testing"

	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/cni"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

func TestWaitingNodeWhileTheSourceCannotBeRead(t *testing.T) {
	const cilium = "PodCIDRSource = cilium"
	type story struct {
		err error
		// restart is the config of the next leader, if there is one.
		restart []string
		// change is made to the waiting Node before that leader starts.
		change      func(*v1.Node)
		staysMarked bool
	}
	inEach(t, map[string]story{
		"a slow list":                         {restart: []string{cilium}, staysMarked: true},
		"a refusal":                           {err: cni.ErrForbidden, staysMarked: true},
		"a refusal under a new leader":        {err: cni.ErrForbidden, restart: []string{cilium}, staysMarked: true},
		"no CRDs":                             {err: cni.ErrNotInstalled},
		"no CRDs under a new leader":          {err: cni.ErrNotInstalled, restart: []string{cilium}},
		"a refusal, with HoldNodes off":       {err: cni.ErrForbidden, restart: []string{cilium, "HoldNodes = false"}},
		"a refusal, with the Node in service": {err: cni.ErrForbidden, restart: []string{cilium}, change: scenario.Condition("PodRoutesReady", v1.ConditionFalse, "InService")},
	}, func(e *scenario.Env, r *rig, s story) {
		nodes := giveEach(e, r, "cilium", e.Populate(3), apart)
		e.Start(cilium)
		e.Routed(nodes...)
		e.Deny(ec2sim.Action("CreateRoute"))
		waiting := give(e, r, "cilium", e.Join("waiting", ec2sim.SubnetA), apart(9))
		e.Reported(harness.Unavailable, waiting)

		r.cni.Fail(cni.Cilium, s.err)
		if s.restart != nil {
			e.Kill()
			if s.change != nil {
				e.EditStatus(waiting, s.change)
			}
			r.cni.Delay(cni.Cilium, 2*time.Second)
			e.Start(s.restart...)
		}
		time.Sleep(2 * time.Minute)
		if s.staysMarked {
			e.Remained(harness.Unavailable, waiting)
		} else {
			require.Equal(e, []string{"", harness.Unavailable, ""}, e.Networks(waiting))
		}
		e.NeverReady(waiting)
		e.NeverUnavailable(nodes...)
	})
}

func TestReleaseChangesOnlyTheNodeThatItNames(t *testing.T) {
	inEach(t, map[string]bool{"under the same leader": false, "and under the next": true}, func(e *scenario.Env, _ *rig, restart bool) {
		e.Deny(ec2sim.Action("CreateRoute"))
		e.Start()
		nodes := e.Populate(4)
		e.Reported(harness.Unavailable, nodes...)
		require.NoError(e, nodepatch.Release(e.Context(), e.Kube.CoreV1().Nodes(), e.Node(nodes[0])))
		time.Sleep(time.Hour)
		if restart {
			e.Kill()
			e.Start()
		}
		late := e.Join("late", ec2sim.SubnetA, "100.96.9.0/24")
		e.Settle()
		e.Says(0, nodes[0], scenario.InService, "UnauthorizedOperation")
		require.Equal(e, []string{"", harness.Unavailable, ""}, e.Networks(nodes[0]))
		e.Remained(harness.Unavailable, append(nodes[1:], late)...)
	})
}

// The Node has its routes, but cannot be told so yet. Then it loses them.
func TestNodeIsJudgedAgainUntilItHasBeenTold(t *testing.T) {
	for _, refused := range []string{"all patches", "the taint's"} {
		inEach(t, map[string]func(*ec2sim.World, harness.Machine){
			refused + ", wiped routes":             func(w *ec2sim.World, m harness.Machine) { w.Table(ec2sim.TableB).Remove(m.CIDRs[0]) },
			refused + ", source/destination check": func(w *ec2sim.World, m harness.Machine) { w.Instance(m.Instance).Primary().SourceDestCheck = true },
			refused + ", peering": func(w *ec2sim.World, _ harness.Machine) {
				w.Table(ec2sim.TableB).Put("100.96.3.128/25", "pcx-00000001")
			},
		}, func(e *scenario.Env, r *rig, breakIt func(*ec2sim.World, harness.Machine)) {
			e.Running()
			allow := r.refuse("patch", func(a clienttesting.Action) bool { return refused == "all patches" || a.GetSubresource() == "" })
			m := harness.LaunchNth(e.Sim, 3)
			e.RegisterAs(scenario.Tainted(scenario.StartupTaint), m)
			e.Settle()
			e.InTables(0, m)

			e.Deny(ec2sim.Call.Write)
			e.Sim.Update(func(w *ec2sim.World) { breakIt(w, m) })
			time.Sleep(syncPeriod + time.Second)
			allow()
			time.Sleep(5 * time.Minute)
			require.True(e, e.HasTaint(m, scenario.StartupTaint))
			require.Equal(e, v1.ConditionFalse, nodepatch.Condition(e.Node(m), nodepatch.PodRoutesReady).Status)

			e.Deny(nil)
			e.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).Remove("100.96.3.128/25") })
			time.Sleep(time.Minute)
			require.False(e, e.HasTaint(m, scenario.StartupTaint))
		})
	}
}

func TestKnownFailureIsMarkedAtOnceAndPatchedOnce(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		e.Running()
		e.Deny(ec2sim.Action("CreateRoute"))
		nodes := []harness.Machine{e.Join("refused", ec2sim.SubnetA, "8.8.8.0/24"), e.Join("denied", ec2sim.SubnetA, "100.96.9.0/24")}
		time.Sleep(400 * time.Millisecond)
		e.Remained(harness.Unavailable, nodes...)
		e.Settle()
		before := r.patches()
		time.Sleep(10 * time.Minute)
		require.Equal(e, before, r.patches())
	})
}

func TestCalicosNewNodeWaitsForWhatWouldKeepItsFirstPodUnreachable(t *testing.T) {
	type story struct{ quota, tag, cause string }
	inEach(t, map[string]story{
		"an instance of another cluster":    {"500", "other", "tagged for cluster other"},
		"a table with RouteQuota routes":    {"5", ec2sim.ClusterID, "raise the route quota"},
		"or that many beside the local one": {"4", ec2sim.ClusterID, "raise the route quota"},
		"but not a table with more of them": {"3", ec2sim.ClusterID, ""},
	}, func(e *scenario.Env, r *rig, s story) {
		nodes := giveEach(e, r, "calico", e.Populate(3), apart)
		e.Start("PodCIDRSource = calico", "RouteQuota = "+s.quota)
		e.Routed(nodes...)
		m := harness.Launch(e.Sim, "late", ec2sim.SubnetA)
		e.Sim.Update(func(w *ec2sim.World) { w.Instance(m.Instance).Tags = ec2sim.ClusterTags(s.tag) })
		e.Register(m)
		if s.cause == "" {
			e.Says(time.Second, m, scenario.Ready)
			return
		}
		e.Says(400*time.Millisecond, m, scenario.Joining, s.cause)
		e.Settle()
		e.Remained(harness.Unavailable, m)
	})
}

// Calico gives a Node its first block with its first pod, so a new Node has no route of its own to wait for.
func TestCalicosNewNodeWaitsWhileATableRefusesRoutes(t *testing.T) {
	inEach(t, map[string]func(*ec2sim.Settings){
		"full":   func(s *ec2sim.Settings) { s.Quotas = map[string]int{ec2sim.TableB: 1 + 3} },
		"denied": func(s *ec2sim.Settings) { s.Deny = ec2sim.ToTable(ec2sim.TableB) },
	}, func(e *scenario.Env, r *rig, refuse func(*ec2sim.Settings)) {
		nodes := giveEach(e, r, "calico", e.Populate(3), apart)
		e.Start("PodCIDRSource = calico")
		e.Routed(nodes...)
		e.Sim.Configure(refuse)
		give(e, r, "calico", nodes[0], apart(9))
		time.Sleep(syncPeriod)

		plain, tainted := e.Join("plain", ec2sim.SubnetA), harness.Launch(e.Sim, "tainted", ec2sim.SubnetA)
		e.RegisterAs(scenario.Tainted(scenario.StartupTaint), tainted)
		time.Sleep(5 * time.Minute)
		e.NeverReady(plain, tainted)
		e.Remained(harness.Unavailable, plain)
		e.NeverMarkedUnavailable(tainted)
		e.Says(0, plain, scenario.Joining, ec2sim.TableB)

		e.Sim.Configure(func(s *ec2sim.Settings) { s.Quotas, s.Deny = nil, nil })
		e.Says(time.Minute, plain, scenario.Ready)
		e.Routed(plain, tainted)
		e.NeverUnavailable(nodes...)
	})
}

func TestCalicosNewNodeDoesNotWaitForATableThatNoNodeUses(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		withFourTables(e)
		e.Deny(ec2sim.ToTable(ec2sim.PublicTable))
		giveEach(e, r, "calico", e.Populate(3), apart)
		e.Start("PodCIDRSource = calico")
		e.Event(plan.RouteWriteDenied, ec2sim.PublicTable)
		e.Says(time.Second, e.Join("late", ec2sim.SubnetA), scenario.Ready)
	})
}

func TestAnothersUnavailableStandsForAMinute(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, _ *rig) {
		m := e.Running()[0]
		down := scenario.Condition(v1.NodeNetworkUnavailable, v1.ConditionTrue, "CalicoIsDown")
		// calico-node restarts, and comes back.
		e.Settle()
		e.EditStatus(m, down)
		time.Sleep(40 * time.Second)
		e.EditStatus(m, scenario.Condition(v1.NodeNetworkUnavailable, v1.ConditionFalse, "CalicoIsUp"))
		time.Sleep(syncPeriod)

		// It restarts with its backend off, and so never takes the condition back.
		e.EditStatus(m, down)
		time.Sleep(59 * time.Second)
		require.Equal(e, []string{"", harness.Routed, "True/CalicoIsDown", "False/CalicoIsUp", "True/CalicoIsDown"}, e.Networks(m))
		time.Sleep(2 * time.Second)
		require.Equal(e, harness.Routed, e.Network(m))
	})
}

func TestWindowsNodeIsIgnoredOnlyBesideCilium(t *testing.T) {
	inEach(t, map[string]string{"cilium": "cilium", "calico": "calico", "node": "node"}, func(e *scenario.Env, r *rig, source string) {
		m := harness.LaunchNth(e.Sim, 0)
		e.RegisterAs(func(node *v1.Node) {
			node.Labels = map[string]string{v1.LabelOSStable: "windows"}
			scenario.Tainted(scenario.StartupTaint)(node)
		}, m)
		e.Start("PodCIDRSource = " + source)
		switch source {
		case "calico":
			e.Routed(give(e, r, source, m, apart(0)))
		case "node":
			e.Routed(m)
		default:
			time.Sleep(2 * defaultDelay)
			e.Says(0, m, "")
			e.Remained("", m)
			require.Empty(e, e.Writes())
			require.Equal(e, 1, metric(e, "multiroute_nodes", "ignored"))
			require.Zero(e, metric(e, "multiroute_findings"))
		}
		e.Settle()
		require.False(e, e.HasTaint(m, scenario.StartupTaint))
	})
}
