package scenario

import (
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// onSecondInterface registers a Node whose InternalIP is on a second interface in the subnet, and returns that interface.
func (e *Env) onSecondInterface(m harness.Machine, subnet string) (second string) {
	e.Sim.Update(func(w *ec2sim.World) { second = w.AttachIn(w.Instance(m.Instance), subnet) })
	e.RegisterAs(e.addressesOf(second), m)
	return second
}

// addressesOf returns a change that makes the interfaces' addresses a Node's InternalIPs.
func (e *Env) addressesOf(interfaces ...string) func(*v1.Node) {
	return func(node *v1.Node) {
		for _, id := range interfaces {
			_, eni := e.Sim.World().Attached(id)
			node.Status.Addresses = append(node.Status.Addresses, v1.NodeAddress{Type: v1.NodeInternalIP, Address: eni.Address})
		}
	}
}

func (e *Env) checkIsOn(eni string) bool {
	_, attached := e.Sim.World().Attached(eni)
	return attached.SourceDestCheck
}

// shapes are clusters that are ordinary, but not like the simplest one.
var shapes = []Scenario{
	{"a cluster that has outgrown its range is routed in both", func(e *Env) {
		e.ClusterCIDR = ec2sim.ClusterCIDR + ",172.24.0.0/16"
		e.Running()
		late := e.Join("late", ec2sim.SubnetB, "172.24.0.0/24")
		e.Routed(late)
		e.SetState(late, "terminated")
		e.Delete(late)
		e.Gone(lagBound+e.Period, late)
	}},
	{"working routes to the interface with the InternalIP stay, and its subnet counts", func(e *Env) {
		m := harness.LaunchNth(e.Sim, 0)
		second := e.onSecondInterface(m, ec2sim.PublicSubnet)
		e.Put(m.CIDRs[0], second, Zones...)
		e.Start()
		e.Reported(harness.Routed, m)
		e.Event(plan.SubnetNotCovered, ec2sim.PublicSubnet)
		e.Settle()
		require.Empty(e, e.Writes(removals))
		require.False(e, e.checkIsOn(second))
		require.True(e, e.checkIsOn(m.Interface))
	}},
	{"a working route moves to another interface only once that one's source/destination check is off", func(e *Env) {
		m := harness.LaunchNth(e.Sim, 0)
		e.PutRoutes(m)
		second := e.onSecondInterface(m, ec2sim.SubnetA)
		e.Deny(ec2sim.UpstreamPolicy)
		e.Start()
		e.Event(plan.RouteWriteDenied, second)
		e.Settle()
		e.NeverCut(m)

		e.Deny(nil)
		m.Interface = second
		e.InTables(time.Minute+e.Period, m)
		require.False(e, e.checkIsOn(second))
	}},
	{"a Node that registers again keeps its routes while it has no address", func(e *Env) {
		m := harness.LaunchNth(e.Sim, 0)
		second := e.onSecondInterface(m, ec2sim.SubnetA)
		e.Start()
		e.Reported(harness.Routed, m)
		e.Settle()
		start := time.Now()
		for _, wait := range []time.Duration{3 * time.Second, time.Minute} {
			e.Delete(m)
			e.Register(m)
			time.Sleep(wait)
			e.EditStatus(m, e.addressesOf(second))
			e.Reported(harness.Routed, m)
			e.Settle()
		}
		require.Empty(e, e.Writes(ec2sim.Since(start)))
	}},
	{"with two network cards, new routes go to card 0 and working ones stay", func(e *Env) {
		fresh, routed := harness.LaunchNth(e.Sim, 0), harness.LaunchNth(e.Sim, 1)
		for _, m := range []harness.Machine{fresh, routed} {
			var onCard1 string
			e.Sim.Update(func(w *ec2sim.World) { onCard1 = w.AttachCard(w.Instance(m.Instance), 1) })
			e.RegisterAs(e.addressesOf(onCard1, m.Interface), m)
			if m.Name == routed.Name {
				e.Put(m.CIDRs[0], onCard1, Zones...)
				e.Sim.Update(func(w *ec2sim.World) { w.Instance(m.Instance).Interfaces[0].SourceDestCheck = false })
			}
		}
		kept := e.Keep()
		e.Start()
		e.Routed(fresh)
		e.Reported(harness.Routed, routed)
		e.Settle()
		kept()
	}},
	{"instances with an installer's own cluster ID are admitted by an alias", func(e *Env) {
		nodes := e.LaunchMany(0, 3)
		for _, m := range nodes {
			e.Sim.Update(func(w *ec2sim.World) { w.Instance(m.Instance).Tags = ec2sim.ClusterTags("c-m-x7k2p") })
		}
		e.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.PublicTable).Tags = ec2sim.ClusterTags("c-m-x7k2p") })
		e.Register(nodes...)
		e.Start()
		e.Event(plan.NodeNotRoutable, `ClusterAlias = "c-m-x7k2p"`)
		e.Kill()
		e.Start(`ClusterAlias = "c-m-x7k2p"`)
		e.Routed(nodes...)
		require.Empty(e, e.Writes(ec2sim.ToTable(ec2sim.PublicTable)), "an alias selects no table")
	}},
}
