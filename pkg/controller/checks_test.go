package controller_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// Terraform does this on every apply, unless the instance sets source_dest_check to false.
func TestSourceDestChecksThatAreTurnedOnAgainAreOffWithinAMinute(t *testing.T) {
	const counter = "multiroute_check_repairs_total"
	inVirtualTime(t, func(e *scenario.Env, _ *rig) {
		e.Start()
		before := metric(e, counter)
		nodes := e.Populate(450)
		time.Sleep(time.Minute)
		e.Routed(nodes...)
		idle := time.Now()
		time.Sleep(5 * time.Minute)
		require.LessOrEqual(e, len(e.Sim.Calls(ec2sim.Since(idle))), 5*8, "idle calls")
		require.Equal(e, before, metric(e, counter), "a new Node's check is no repair")

		for round := 1; round <= 2; round++ {
			e.Sim.Update(func(w *ec2sim.World) {
				for _, m := range nodes {
					w.Instance(m.Instance).Primary().SourceDestCheck = true
				}
			})
			time.Sleep(time.Minute + syncPeriod)
			e.InTables(0, nodes...)
			e.Event(plan.RouteRepaired, "source/destination check")
			require.Equal(e, before+round*len(nodes), metric(e, counter))
		}
		require.LessOrEqual(e, len(e.Events(plan.RouteRepaired)), 2, "one event for all Nodes")
	})
}
