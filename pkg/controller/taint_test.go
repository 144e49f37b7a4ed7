package controller_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/multiroute-ccm/multiroute/pkg/controller"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// Karpenter knows that the startup taint will go. For the pods of a Node that is marked NetworkUnavailable it would launch another Node, again and again.
func TestNodeWithTheStartupTaintIsNotMarkedUnavailable(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, _ *rig) {
		e.Running()
		e.Deny(ec2sim.Action("CreateRoute"))
		m := harness.LaunchNth(e.Sim, 3)
		e.RegisterAs(scenario.Tainted(scenario.StartupTaint), m)
		time.Sleep(5 * time.Minute)
		e.Says(0, m, scenario.Joining, "UnauthorizedOperation")
		e.NeverReady(m)

		e.Deny(nil)
		e.Routed(m)
		e.Settle()
		e.NeverMarkedUnavailable(m)
		require.False(e, e.HasTaint(m, scenario.StartupTaint))
	})
}

func TestNewLeaderTakesTheStartupTaintToMeanJoining(t *testing.T) {
	type story struct {
		mark func(*v1.Node)
		want string
	}
	inEach(t, map[string]story{
		"whatever its age":                       {func(*v1.Node) {}, scenario.Joining},
		"whatever a CNI says":                    {scenario.CNIIsUp, scenario.Joining},
		"and ends an earlier NetworkUnavailable": {scenario.Condition(v1.NodeNetworkUnavailable, v1.ConditionTrue, "NoRouteCreated"), scenario.Joining},
		"unless PodRoutesReady is True":          {scenario.Condition("PodRoutesReady", v1.ConditionTrue, "RouteCreated"), scenario.InService},
	}, func(e *scenario.Env, _ *rig, s story) {
		e.Running()
		e.Kill()
		e.Deny(ec2sim.Action("CreateRoute"))
		m := harness.LaunchNth(e.Sim, 3)
		e.RegisterAs(scenario.Tainted(scenario.StartupTaint), m)
		e.EditStatus(m, s.mark)
		time.Sleep(time.Hour)
		e.Start()
		e.Settle()
		e.Says(0, m, s.want)
		require.NotEqual(e, harness.Unavailable, e.Network(m))
		require.True(e, e.HasTaint(m, scenario.StartupTaint), "the Node has no routes")
	})
}

// webhook is a client whose patches of a Node's spec go through a function.
type webhook struct {
	corev1.NodeInterface
	intercept func(ctx context.Context, name string, send func() (*v1.Node, error)) (*v1.Node, error)
}

func (w webhook) Patch(ctx context.Context, name string, kind types.PatchType, data []byte, options metav1.PatchOptions, subresources ...string) (*v1.Node, error) {
	return w.intercept(ctx, name, func() (*v1.Node, error) {
		return w.NodeInterface.Patch(ctx, name, kind, data, options, subresources...)
	})
}

func TestTaintPatchesThatHangKeepNoNodeFromItsConditions(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		var fixed atomic.Bool
		r.adjust = func(o *controller.Options) {
			o.Taints = webhook{o.Taints, func(ctx context.Context, _ string, send func() (*v1.Node, error)) (*v1.Node, error) {
				if fixed.Load() {
					return send()
				}
				<-ctx.Done()
				return nil, ctx.Err()
			}}
		}
		e.Running()
		tainted := e.LaunchMany(3, 60)
		e.RegisterAs(scenario.Tainted(scenario.StartupTaint), tainted...)
		e.InTables(syncPeriod, tainted...)
		for _, m := range tainted {
			e.Says(time.Second, m, scenario.Ready)
		}
		e.Says(time.Second, e.Join("plain", ec2sim.SubnetA, "100.97.0.0/24"), scenario.Ready)
		e.Deny(ec2sim.Action("CreateRoute"))
		e.Says(2*time.Second, e.Join("denied", ec2sim.SubnetA, "100.97.1.0/24"), scenario.Joining)
		e.Event(plan.NodeUpdateFailed, "startup taint")

		fixed.Store(true)
		time.Sleep(time.Minute + syncPeriod)
		for _, m := range tainted {
			require.False(e, e.HasTaint(m, scenario.StartupTaint), m.Name)
		}
	})
}

func TestTaintThatKeepsComingBackIsRemovedOnceASync(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		m := harness.LaunchNth(e.Sim, 3)
		var removals atomic.Int32
		var fixed atomic.Bool
		r.adjust = func(o *controller.Options) {
			o.Taints = webhook{o.Taints, func(_ context.Context, name string, send func() (*v1.Node, error)) (*v1.Node, error) {
				node, err := send()
				if name == m.Name && err == nil && !fixed.Load() {
					removals.Add(1)
					time.AfterFunc(10*time.Millisecond, func() { e.Edit(m, scenario.Tainted(scenario.StartupTaint)) })
				}
				return node, err
			}}
		}
		defer fixed.Store(true)
		e.Running()
		e.RegisterAs(scenario.Tainted(scenario.StartupTaint), m)
		time.Sleep(2 * syncPeriod)
		quick := removals.Swap(0)
		require.Greater(e, quick, int32(2))
		require.LessOrEqual(e, quick, int32(10))
		time.Sleep(30 * syncPeriod)
		require.InDelta(e, 30, removals.Load(), 2)
		e.Event(plan.NodeUpdateFailed, "startup taint", m.Name)

		other := harness.LaunchNth(e.Sim, 4)
		e.RegisterAs(scenario.Tainted(scenario.StartupTaint), other)
		time.Sleep(time.Second)
		require.False(e, e.HasTaint(other, scenario.StartupTaint))

		fixed.Store(true)
		time.Sleep(2 * time.Minute)
		require.False(e, e.HasTaint(m, scenario.StartupTaint))
		require.Zero(e, findings(e, plan.NodeUpdateFailed))
	})
}
