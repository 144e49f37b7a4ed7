package controller_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	clienttesting "k8s.io/client-go/testing"

	"github.com/multiroute-ccm/multiroute/pkg/controller"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// actAsCilium sets NetworkUnavailable=False on every update of a Node that has anything else.
func actAsCilium(e *scenario.Env) (stop func()) {
	nodes := e.Kube.CoreV1().Nodes()
	watch, err := nodes.Watch(e.Context(), metav1.ListOptions{})
	require.NoError(e, err)
	go func() {
		for event := range watch.ResultChan() {
			if node := event.Object.(*v1.Node); harness.Network(node) != "False/CiliumIsUp" {
				patch := `{"status":{"conditions":[{"type":"NetworkUnavailable","status":"False","reason":"CiliumIsUp"}]}}`
				_, _ = nodes.PatchStatus(e.Context(), node.Name, []byte(patch)) // The Node may be gone.
			}
		}
	}()
	return watch.Stop
}

func TestCNIThatRewritesTheConditionCostsNoPatches(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		e.Start()
		defer actAsCilium(e)()
		nodes := e.Populate(3)
		e.Says(time.Second, nodes[2], scenario.Ready)
		e.Deny(ec2sim.Action("CreateRoute"))
		late := e.Join("late", ec2sim.SubnetA, "100.96.9.0/24")
		e.Event(plan.ConditionContested, "late", "startup taint")
		e.Settle()

		before := r.patches()
		time.Sleep(10 * time.Minute)
		require.Equal(e, before, r.patches())
		require.Equal(e, 2, strings.Count(strings.Join(r.lines(), "\n"), "Marked Node NetworkUnavailable"))
		e.Deny(nil)
		e.Says(time.Minute, late, scenario.Ready)
	})
}

func TestConditionsDoNotFollowThePeriod(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		r.period = time.Hour
		e.Running()
		time.Sleep(time.Minute)
		var subnet string
		e.Sim.Update(func(w *ec2sim.World) { subnet, _ = w.AddZone("d", "10.0.128.0/19") })
		e.Says(time.Second, e.Join("pioneer", subnet, "100.96.8.0/24"), scenario.Ready)
		e.Deny(ec2sim.Action("CreateRoute"))
		e.Says(2*time.Second, e.Join("denied", subnet, "100.96.9.0/24"), scenario.Joining, "UnauthorizedOperation")
	})
}

// slowPatches are on their way for a while.
type slowPatches struct{ corev1.NodeInterface }

func (s slowPatches) PatchStatus(ctx context.Context, name string, data []byte) (*v1.Node, error) {
	time.Sleep(500 * time.Millisecond)
	return s.NodeInterface.PatchStatus(ctx, name, data)
}

func TestNodeReplacedUnderItsNameInheritsNothing(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		r.adjust = func(o *controller.Options) { o.Conditions = slowPatches{o.Conditions} }
		e.Running()
		old := e.Join("reused", ec2sim.SubnetA, "100.96.8.0/24")
		time.Sleep(400 * time.Millisecond)
		e.InTables(0, old)
		e.Deny(ec2sim.Action("CreateRoute"))
		e.Delete(old)
		next := e.Join("reused", ec2sim.SubnetA, "100.96.9.0/24")
		time.Sleep(500 * time.Millisecond)
		e.Reported(harness.Unavailable, next)
		e.NeverReady(next)
	})
}

func TestTaintThatCannotBeRemovedIsSaidOnce(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		allow := r.refuse("patch", func(a clienttesting.Action) bool { return a.GetSubresource() == "" })
		nodes := e.LaunchMany(0, 20)
		e.RegisterAs(scenario.Tainted(scenario.StartupTaint), nodes...)
		e.Start()
		e.Routed(nodes...)
		time.Sleep(10 * time.Minute)
		require.Len(e, e.Events(plan.NodeUpdateFailed, "startup taint", "forbidden"), 1)
		require.Equal(e, 1, strings.Count(strings.Join(r.lines(), "\n"), "forbidden"))

		allow()
		time.Sleep(time.Minute)
		require.False(e, e.HasTaint(nodes[0], scenario.StartupTaint))
	})
}

func TestTakingOverFromAStockControllerWritesNoRoute(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		nodes := e.LaunchMany(0, 3)
		e.PutRoutes(nodes...)
		e.RegisterAs(scenario.Condition(v1.NodeNetworkUnavailable, v1.ConditionFalse, "RouteCreated"), nodes...)
		upgrade, patched := time.Now(), r.patches()
		e.Start()
		e.Settle()
		for _, m := range nodes {
			e.Says(0, m, scenario.Ready)
		}
		e.NeverUnavailable(nodes...)
		require.Empty(e, e.Writes(ec2sim.Since(upgrade)))
		require.Equal(e, patched+len(nodes), r.patches())
	})
}

func TestDryRunPatchesNoNode(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		e.RegisterAs(scenario.Tainted(scenario.StartupTaint), harness.LaunchNth(e.Sim, 0), harness.Machine{Name: "metal", ProviderID: "metal3://7"})
		e.Start("DryRun = true")
		e.Quiet()
		require.Zero(e, r.patches())
	})
}

func TestMetricsSayWhichTableLosesTraffic(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, _ *rig) {
		e.Running()
		e.Deny(ec2sim.ToTable(ec2sim.TableB))
		e.Join("late", ec2sim.SubnetA, "100.96.9.0/24")
		e.Settle()
		require.Equal(e, 1, metric(e, "multiroute_table_findings", "RouteWriteDenied", "error", ec2sim.TableB))
		require.Zero(e, metric(e, "multiroute_routes_broken", ec2sim.TableB), "only a joining Node lacks its route")

		e.Sim.Update(func(w *ec2sim.World) {
			w.Table(ec2sim.TableB).Wipe()
			w.Subnet(ec2sim.SubnetC).Table = ""
		})
		e.Settle()
		require.Equal(e, 3, metric(e, "multiroute_routes_broken", ec2sim.TableB))
		require.Equal(e, 1, metric(e, "multiroute_routes_broken", ec2sim.MainTable))
	})
}
