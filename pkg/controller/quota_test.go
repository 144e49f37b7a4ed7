package controller_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clienttesting "k8s.io/client-go/testing"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// limitRoutes lets every table take that many routes besides its default route.
func limitRoutes(e *scenario.Env, routes int) {
	quotas := map[string]int{}
	for _, table := range e.Sim.World().Tables {
		quotas[table.ID] = 1 + routes
	}
	e.Sim.Configure(func(s *ec2sim.Settings) { s.Quotas = quotas })
}

// jitters make writes that are sent together take effect in another order in each table.
var jitters = map[string]time.Duration{"in step": 0, "a little apart": 20 * time.Millisecond, "far apart": 300 * time.Millisecond}

func TestFreeEntriesGoToTheSameNodeInEveryTable(t *testing.T) {
	inEach(t, jitters, func(e *scenario.Env, _ *rig, jitter time.Duration) {
		subnets := []string{ec2sim.SubnetA, ec2sim.SubnetB, ec2sim.SubnetC}
		e.Sim.Update(func(w *ec2sim.World) {
			subnet, table := w.AddZone("d", "10.0.128.0/19")
			subnets, e.Tables = append(subnets, subnet), append([]string{table}, scenario.Zones...)
		})
		e.Sim.Configure(func(s *ec2sim.Settings) { s.WriteJitter = jitter })
		limitRoutes(e, 3)
		e.Start()
		var nodes []harness.Machine
		for n := range 20 {
			nodes = append(nodes, e.Join(fmt.Sprint("node-", n), subnets[n%4], fmt.Sprintf("100.96.%d.0/24", n)))
		}
		for routes := 4; routes <= 11; routes++ {
			time.Sleep(time.Minute)
			limitRoutes(e, routes)
		}
		time.Sleep(2 * time.Minute)
		ready := slices.DeleteFunc(nodes, func(m harness.Machine) bool { return e.Network(m) != harness.Routed })
		require.Len(e, ready, 11)
		e.NeverCut(ready...)
	})
}

func TestTaintedNodesThatJoinedWithNoControllerTakeTheFreeEntries(t *testing.T) {
	inEach(t, map[string]int{"in a new cluster": 0, "beside Nodes in service": 3}, func(e *scenario.Env, _ *rig, inService int) {
		if inService > 0 {
			e.Running()
			e.Kill()
		}
		limitRoutes(e, inService+10)
		nodes := e.LaunchMany(inService, inService+12)
		e.RegisterAs(scenario.Tainted(scenario.StartupTaint), nodes...)
		for _, m := range nodes {
			e.EditStatus(m, scenario.CNIIsUp)
		}
		e.Start()
		time.Sleep(2 * time.Minute)
		ready := slices.DeleteFunc(nodes, func(m harness.Machine) bool { return e.HasTaint(m, scenario.StartupTaint) })
		require.InDelta(e, 9, len(ready), 1, "the creates that were in flight at the first refusal may strand an entry or two")
		e.NeverCut(ready...)
	})
}

func TestFreeEntrySkipsANodeThatCannotUseIt(t *testing.T) {
	inEach(t, map[string]func(*scenario.Env, harness.Machine){
		"EC2 refuses it as a target": func(e *scenario.Env, m harness.Machine) {
			e.Sim.Configure(func(s *ec2sim.Settings) { s.StoppedTargetFails = true })
			e.SetState(m, "stopped")
		},
		"its routes meet server errors": func(e *scenario.Env, m harness.Machine) {
			e.Sim.Configure(func(s *ec2sim.Settings) { s.Fault = ec2sim.Always(ec2sim.FailBefore, ec2sim.ToDestination(m.CIDRs[0])) })
		},
		"another's route occupies its range in one table": func(e *scenario.Env, m harness.Machine) {
			e.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).Remove("0.0.0.0/0") })
			e.Put(m.CIDRs[0], "pcx-00000001", ec2sim.TableB)
		},
	}, func(e *scenario.Env, _ *rig, block func(*scenario.Env, harness.Machine)) {
		e.Running()
		limitRoutes(e, 3)
		// The first is ahead by its age, its name and its pod CIDR.
		first, second := harness.LaunchNth(e.Sim, 3), harness.LaunchNth(e.Sim, 4)
		block(e, first)
		for _, m := range []harness.Machine{first, second} {
			e.Register(m)
			time.Sleep(time.Minute)
		}
		limitRoutes(e, 4)
		e.Says(2*time.Minute, second, scenario.Ready)
		e.NeverReady(first)
	})
}

func TestWaitingNodesCostNoLogLinesOrEventsAsTimeGoesBy(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		e.Running()
		limitRoutes(e, 3)
		waiting := e.LaunchMany(3, 203)
		e.Register(waiting...)
		time.Sleep(time.Minute)
		e.Reported(harness.Unavailable, waiting...)
		require.NotEmpty(e, e.Events("FailedToCreateRoute", "RouteLimitExceeded"))
		require.Equal(e, len(scenario.Zones), findings(e, plan.RouteTableFull))

		start, before := time.Now(), len(r.lines())
		r.kube.ClearActions()
		time.Sleep(3 * time.Minute)
		require.Len(e, r.lines(), before)
		require.Empty(e, slices.DeleteFunc(r.kube.Actions(), func(a clienttesting.Action) bool { return a.GetVerb() == "list" }))
		require.LessOrEqual(e, len(e.Writes(ec2sim.Since(start))), 5*len(scenario.Zones), "one create in each table for each backoff")
	})
}
