package scenario

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// PutRoutes gives machines their routes, as an earlier controller would have.
func (e *Env) PutRoutes(machines ...harness.Machine) {
	for _, m := range machines {
		e.Put(m.CIDRs[0], m.Interface, Zones...)
		e.Sim.Update(func(w *ec2sim.World) { w.Instance(m.Instance).Primary().SourceDestCheck = false })
	}
}

// mistakes are an operator's: a wrong flag, tag or API server.
var mistakes = []Scenario{
	{"an empty API server removes no route to a running instance", func(e *Env) {
		machines := e.LaunchMany(0, 50)
		e.PutRoutes(machines...)
		e.Start("RemovalDelay = 20s")
		e.Event(plan.RemovalPaused, "cleanup --stale")
		e.Quiet()
		e.SetState(machines[0], "terminated")
		e.Gone(2*e.Period, machines[0])

		// The Nodes come back slowly, and one never does.
		e.Register(machines[1:20]...)
		e.Settle()
		e.Register(machines[20:49]...)
		e.Settle()
		e.NeverCut(machines[1:]...)
		if !e.Foreign {
			require.Len(e, e.Ended(plan.RemovalPaused), 1)
		}
	}},
	{"another cluster's API server removes no route to a running instance", func(e *Env) {
		ours, theirs := e.LaunchMany(0, 2), e.LaunchMany(2, 12)
		e.PutRoutes(ours...)
		for _, m := range theirs {
			e.Sim.Update(func(w *ec2sim.World) { w.Instance(m.Instance).Tags = ec2sim.ClusterTags("other") })
		}
		e.Register(theirs...)
		e.Start("RemovalDelay = 0")
		e.Event(plan.RemovalPaused)
		e.Settle()
		require.Empty(e, e.Writes())
	}},
	{"a cluster CIDR that swallows the VPC spares a tagged appliance", func(e *Env) {
		e.ClusterCIDR = "100.96.0.0/1"
		for destination, state := range map[string]string{"10.20.0.0/16": "running", "10.30.0.0/16": "stopped"} {
			_, vpn := e.outsider(state, ec2sim.ClusterTags(ec2sim.ClusterID))
			e.Put(destination, vpn, Zones...)
		}
		kept := e.Keep()
		nodes := e.Running("RemovalDelay = 0")
		e.Delete(nodes[0])
		e.SetState(nodes[0], "stopped")
		e.Gone(lagBound+e.Period, nodes[0])
		e.Settle()
		kept()
	}},
	{"a cluster CIDR of the wrong family is one finding", func(e *Env) {
		e.ClusterCIDR = "fd00:10:96::/48"
		nodes := e.Populate(13)
		e.Start()
		e.Event(plan.NodeNotRoutable, "13 Nodes", "100.96.0.0/20")
		e.Reported(harness.Unavailable, nodes...)
		require.Empty(e, e.Writes())
	}},
	{"a refused Node makes no route ours", func(e *Env) {
		nodes := e.Running("RemovalDelay = 0")
		id, vpn := e.outsider("running", nil)
		e.Put("100.120.0.0/16", vpn, Zones...)
		e.Settle()
		start := time.Now()
		for _, cidrs := range [][]string{{"8.8.8.0/24"}, nodes[0].CIDRs, nil} {
			liar := harness.Machine{Name: "liar", ProviderID: id, CIDRs: cidrs}
			e.Register(liar)
			time.Sleep(2 * time.Second)
			e.Delete(liar)
			e.Settle()
		}
		require.Empty(e, e.Writes(ec2sim.Since(start)))
	}},
	{"a Node is routed soon after its instance's tag is corrected", func(e *Env) {
		e.Running()
		m := harness.LaunchNth(e.Sim, 3)
		retag := func(id string) {
			e.Sim.Update(func(w *ec2sim.World) { w.Instance(m.Instance).Tags = ec2sim.ClusterTags(id) })
		}
		retag("dmeo")
		e.Register(m)
		e.Event(plan.NodeNotRoutable, "tagged for cluster dmeo")
		time.Sleep(5 * time.Second)
		retag(ec2sim.ClusterID)
		e.InTables(e.Period, m)
	}},
}
