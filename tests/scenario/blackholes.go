package scenario

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// catchAll is a cluster CIDR that contains the VPC's, and so covers routes that are no pod routes.
const catchAll = "10.0.0.0/8"

// blackholes are routes that lead nowhere. Only some of them are ours to remove.
var blackholes = []Scenario{
	{"in a catch-all range, an appliance keeps its route while its interface is detached", func(e *Env) {
		e.ClusterCIDR = catchAll
		appliance, _ := e.outsider("running", nil)
		var tunnel string
		e.Sim.Update(func(w *ec2sim.World) { tunnel = w.Attach(w.Instance(appliance)) })
		e.Put("10.20.0.0/16", tunnel, Zones...)
		kept := e.Keep()
		e.Start("RemovalDelay = 0")
		e.Routed(e.Join("node", ec2sim.SubnetA, "10.100.0.0/24"))

		e.Sim.Update(func(w *ec2sim.World) { w.Instance(appliance).Interfaces = w.Instance(appliance).Interfaces[1:] })
		e.Quiet()
		e.Kill()
		e.Start("RemovalDelay = 0")
		e.Quiet()
		kept()
	}},
	{"in a catch-all range, a blackhole is ours by a Node's pod CIDR or its instance's tag", func(e *Env) {
		e.ClusterCIDR = catchAll
		e.Sim.Configure(func(s *ec2sim.Settings) { s.TerminatedKeepsID = true })
		tagged := harness.Launch(e.Sim, "tagged", ec2sim.SubnetA, "10.100.0.0/24")
		unknown := harness.Launch(e.Sim, "unknown", ec2sim.SubnetA, "10.100.1.0/24")
		registered := harness.Launch(e.Sim, "registered", ec2sim.SubnetA, "10.100.2.0/24")
		e.Sim.Update(func(w *ec2sim.World) {
			w.Instance(unknown.Instance).Tags, w.Instance(registered.Instance).Tags = nil, nil
		})
		e.PutRoutes(tagged, unknown)
		e.SetState(tagged, "terminated")
		e.SetState(unknown, "terminated")
		e.Register(registered)
		e.Start()
		e.Routed(registered, e.Join("other", ec2sim.SubnetB, "10.100.3.0/24"))

		e.SetState(registered, "terminated")
		e.Delete(registered)
		e.Gone(lagBound+e.Period, tagged, registered)
		e.Settle()
		e.NeverCut(unknown)
		e.Routed(e.Join("heir", ec2sim.SubnetB, unknown.CIDRs...))
	}},
	{"the routes of a terminated instance give way in a full table, though its Node lingers", func(e *Env) {
		nodes := e.Running()
		e.Settle()
		e.setQuota(ec2sim.TableC, 4)
		e.SetState(nodes[0], "stopped")
		e.SetState(nodes[1], "terminated")
		e.Routed(e.Join("replacement", ec2sim.SubnetB, "100.96.8.0/24"))
		e.Settle()
		e.Quiet()
		require.NoError(e, nodes[1].RoutedIn(e.Sim.World(), ec2sim.TableA, ec2sim.TableB), "only the full table needs the entry")

		// A stopped instance may start again.
		surplus := e.Join("surplus", ec2sim.SubnetB, "100.96.9.0/24")
		time.Sleep(time.Minute)
		e.NeverReady(surplus)
		e.NeverCut(nodes[0], nodes[2])
	}},
	{"an instance that EC2 leaves out is an ordinary answer, and proves no termination", func(e *Env) {
		nodes := e.Running()
		e.Kill()
		neighbour, neighbours := e.outsider("stopped", nil)
		guest, guests := e.outsider("stopped", nil)
		e.Put("100.110.0.0/24", neighbours, Zones...)
		e.Put("100.111.0.0/24", guests, Zones...)
		e.SetState(nodes[0], "terminated")
		e.Sim.Update(func(w *ec2sim.World) {
			w.Instance(guest).Account = "999999999999"
			for _, id := range []string{nodes[0].Instance, neighbour, guest} {
				w.Instance(id).Omitted = true
			}
		})
		kept := e.Keep()
		e.Start("RemovalDelay = 0")
		e.Routed(e.Join("late", ec2sim.SubnetA, "100.96.9.0/24"))
		time.Sleep(2 * time.Minute)
		e.NoEvent(plan.ReadFailed)
		kept()

		e.Delete(nodes[0])
		e.Gone(2*e.Period, nodes[0])
	}},
}
