package controller_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/multiroute-ccm/multiroute/pkg/controller"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/cni"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

func TestLeaderWhoseLeaseHasLapsedWritesNothingAndStepsDown(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		until := time.Now().Add(time.Minute)
		r.adjust = func(o *controller.Options) { o.LeaseValidUntil = func() time.Time { return until } }
		e.Running()
		time.Sleep(time.Minute)

		lapsed, patched := time.Now(), r.patches()
		e.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableA).Wipe() })
		e.Join("late", ec2sim.SubnetA, "100.96.9.0/24")
		e.Settle()
		require.Empty(e, e.Writes(ec2sim.Since(lapsed)))
		require.Equal(e, patched, r.patches())
		require.EqualValues(e, 1, r.stepDowns.Load())
	})
}

func TestWorkingRouteIsReplacedOnlyIfTheAPIServerAgrees(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		// The cache misses that a Node is still there, as one whose watch is stuck would.
		truth := fake.NewSimpleClientset()
		r.adjust = func(o *controller.Options) { o.LiveNodes = truth.CoreV1().Nodes() }
		nodes := e.Running()
		require.NoError(e, nodes[0].Register(e.Context(), truth))
		e.Settle()
		e.Delete(nodes[0], nodes[1])
		heirs := []harness.Machine{e.Join("heir-0", ec2sim.SubnetA, nodes[0].CIDRs...), e.Join("heir-1", ec2sim.SubnetA, nodes[1].CIDRs...)}
		for _, heir := range heirs {
			require.NoError(e, truth.Tracker().Add(e.Node(heir)))
		}
		e.InTables(syncPeriod, heirs[1])
		time.Sleep(35 * time.Second)
		require.EqualValues(e, 1, r.stepDowns.Load(), "the difference lasts, so the watch has stopped")
		e.NeverCut(nodes[0])
	})
}

func TestCreatesAndDeadRoutesGoOnWhileNodesCannotBeListed(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		nodes := e.Running()
		e.Settle()
		allow := r.refuse("list", func(clienttesting.Action) bool { return true })
		e.SetState(nodes[1], "terminated")
		e.Delete(nodes[0], nodes[1])
		heir := e.Join("heir", ec2sim.SubnetA, nodes[0].CIDRs...)
		e.Routed(e.Join("late", ec2sim.SubnetA, "100.96.9.0/24"))
		e.Gone(syncPeriod, nodes[1])
		e.Event(plan.ReadFailed, "forbidden")
		e.NeverCut(nodes[0])
		allow()
		e.InTables(2*syncPeriod, heir)
	})
}

// The complete manager deletes such a Node as soon as it leads, before the first plan is made.
func TestBlackholesOfTheLastLeadersOwnNodeGo(t *testing.T) {
	inEach(t, map[string]bool{"terminated": false, "and left out of EC2's answers": true}, func(e *scenario.Env, r *rig, omitted bool) {
		e.ClusterCIDR = "10.0.0.0/8"
		e.Sim.Configure(func(s *ec2sim.Settings) { s.TerminatedKeepsID = omitted })
		old := harness.Launch(e.Sim, "old", ec2sim.SubnetA, "10.100.0.0/24")
		e.PutRoutes(old)
		e.Register(old)
		e.SetState(old, "terminated")
		e.Sim.Update(func(w *ec2sim.World) { w.Instance(old.Instance).Tags, w.Instance(old.Instance).Omitted = nil, omitted })
		r.cni.Delay(cni.Cilium, time.Second)
		e.Start()
		e.Delete(old)
		e.Gone(time.Minute, old)
	})
}
