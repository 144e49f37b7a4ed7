package scenario

import (
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

var lifecycle = []Scenario{
	{"Nodes join and leave", func(e *Env) {
		e.Deny(ec2sim.UpstreamPolicy)
		kept := e.Keep()
		nodes := e.Running()
		late := e.Join("late", ec2sim.SubnetB, "100.96.9.0/24")
		e.InTables(time.Second, late)
		e.Routed(late)
		require.Len(e, e.Writes(), 4*(3+1), "a route in each table, and the source/destination check")

		e.SetState(nodes[0], "terminated")
		e.Delete(nodes[0])
		e.Gone(lagBound+e.Period, nodes[0])
		e.Quiet()
		e.NeverUnavailable(nodes[1], nodes[2], late)
		e.NoEvent(plan.RouteRepaired)
		kept()
	}},
	{"existing routes are adopted and completed", func(e *Env) {
		whole := harness.Launch(e.Sim, "named.by.hand", ec2sim.SubnetA, "100.96.0.0/24")
		checked := harness.Launch(e.Sim, "ip-10-9-9-9", ec2sim.SubnetB, "100.96.1.0/24")
		partial := harness.Launch(e.Sim, whole.Instance, ec2sim.SubnetC, "100.96.2.0/24")
		checked.ProviderID, partial.ProviderID = "aws:///"+checked.Instance, partial.Instance
		e.Put(whole.CIDRs[0], whole.Interface, Zones...)
		e.Put(checked.CIDRs[0], checked.Interface, Zones...)
		e.Put(partial.CIDRs[0], partial.Interface, ec2sim.TableA)
		e.Sim.Update(func(w *ec2sim.World) {
			w.Instance(whole.Instance).Primary().SourceDestCheck = false
			w.Instance(partial.Instance).Primary().SourceDestCheck = false
		})
		e.Register(whole, checked, partial)
		e.Start()
		e.Routed(whole, checked, partial)
		e.Quiet()
		require.Len(e, e.Writes(), 3, "two routes and one check")
	}},
	{"a table tagged later is filled, and one untagged is left", func(e *Env) {
		nodes := e.Running()
		e.Sim.Update(func(w *ec2sim.World) {
			w.Table(ec2sim.PublicTable).Tags["KubernetesCluster"] = ec2sim.ClusterID
			w.Table(ec2sim.TableC).Tags = nil
		})
		e.Tables = []string{ec2sim.TableA, ec2sim.TableB, ec2sim.PublicTable}
		e.InTables(2*e.Period, nodes...)
		e.SetState(nodes[0], "terminated")
		e.Delete(nodes[0])
		e.Gone(lagBound+e.Period, nodes[0])
		e.NoEvent(plan.RouteRepaired)
		require.Empty(e, e.Writes(removals, ec2sim.ToTable(ec2sim.TableC)))
	}},
	{"a route that no pod uses goes after the delay, once its Node has another range", func(e *Env) {
		nodes := e.Running()
		e.Kill()
		moved := e.RegisterAgain(nodes[1], "100.96.9.0/24")
		e.RunPod(moved, moved.CIDRs[0])
		restart := time.Now()
		e.Start("RemovalDelay = 20s")
		e.Gone(20*time.Second+e.Period, nodes[1])
		require.GreaterOrEqual(e, e.Writes(removals)[0].Time.Sub(restart), 20*time.Second)
		e.NeverCut(nodes[0], moved, nodes[2])
	}},
	{"the routes of a deleted Node stay until its instance stops", func(e *Env) {
		nodes := e.Running("RemovalDelay = 0")
		e.Delete(nodes...)
		e.Quiet()
		e.SetState(nodes[0], "terminated")
		e.SetState(nodes[1], "stopped")
		e.Gone(2*e.Period, nodes[0], nodes[1])
		e.NeverCut(nodes[2])
	}},
	{"all Nodes are deleted by mistake and come back", func(e *Env) {
		nodes := e.Running()
		mistake := time.Now()
		e.Delete(nodes...)
		e.Settle()
		e.Register(nodes...)
		e.Routed(nodes...)
		e.Settle()
		require.Empty(e, e.Writes(ec2sim.Since(mistake)))
	}},
	{"an untagged instance is ours for having been a Node", func(e *Env) {
		m := harness.LaunchNth(e.Sim, 0)
		e.Sim.Update(func(w *ec2sim.World) { w.Instance(m.Instance).Tags = nil })
		other := harness.LaunchNth(e.Sim, 1)
		e.Register(m, other)
		e.Start("RemovalDelay = 0")
		e.Routed(m, other)
		e.Delete(m)
		e.Settle()
		e.SetState(m, "stopped")
		e.Gone(2*e.Period, m)
	}},
	{"a Node keeps its routes whatever state its instance is in", func(e *Env) {
		nodes := e.Running()
		start := time.Now()
		e.SetState(nodes[0], "stopped")
		e.SetState(nodes[1], "terminated")
		e.SetState(nodes[2], "stopping")
		e.Quiet()
		e.Kill()
		e.Start()
		e.Quiet()
		require.Empty(e, e.Writes(ec2sim.Since(start)))
		e.NeverUnavailable(nodes...)
	}},
	{"wiped routes and a source/destination check turned on are repaired", func(e *Env) {
		nodes := e.Running()
		e.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).Wipe() })
		e.InTables(2*e.Period, nodes...)
		e.Event(plan.RouteRepaired, ec2sim.TableB, "restored 3")

		e.Put(nodes[0].CIDRs[0], nodes[1].Interface, ec2sim.TableC)
		e.InTables(lagBound+2*e.Period, nodes...)
		e.Sim.Update(func(w *ec2sim.World) { w.Instance(nodes[0].Instance).Primary().SourceDestCheck = true })
		e.InTables(5*time.Minute, nodes...)
		e.NeverUnavailable(nodes...)
	}},
	{"an instance with several interfaces is routed by its primary", func(e *Env) {
		m := harness.LaunchNth(e.Sim, 0)
		var second string
		e.Sim.Update(func(w *ec2sim.World) {
			instance := w.Instance(m.Instance)
			second = w.Attach(instance)
			w.Attach(instance)
			instance.Interfaces[0].Device, instance.Interfaces[0].Card = 0, 1
		})
		e.Put(m.CIDRs[0], second, ec2sim.TableA)
		e.Register(m)
		e.Start()
		e.Routed(m)
		_, other := e.Sim.World().Attached(second)
		require.True(e, other.SourceDestCheck)
	}},
	{"dual-stack Nodes are routed in both families", func(e *Env) {
		e.ClusterCIDR = "fd00:10:96::/48," + ec2sim.ClusterCIDR
		e.Put("::/0", "eigw-00000001", Zones...)
		kept := e.Keep()
		four := e.Join("four-first", ec2sim.SubnetA, "100.96.0.0/24", "fd00:10:96::/64")
		six := e.Join("six-first", ec2sim.SubnetB, "fd00:10:96:1::/64", "100.96.1.0/24")
		e.Start()
		e.Routed(four, six)
		e.Quiet()
		e.SetState(six, "terminated")
		e.Delete(six)
		e.Gone(e.Period, six)
		kept()
	}},
	{"a delegated prefix or a family outside the cluster CIDR needs no route", func(e *Env) {
		half := e.Join("half", ec2sim.SubnetA, "100.96.0.0/24", "fd00:10:96::/64")
		delegated := harness.Launch(e.Sim, "delegated", ec2sim.SubnetB, "10.0.64.16/28")
		e.Sim.Update(func(w *ec2sim.World) { w.Instance(delegated.Instance).Primary().Prefixes = delegated.CIDRs })
		e.Register(delegated)
		e.Start()
		e.Reported(harness.Routed, half, delegated)
		e.NoEvent(plan.NodeNotRoutable)
		require.Len(e, e.Writes(), 4, "the IPv4 routes and the source/destination check of one Node")
	}},
	{"a Node is routed once it has a providerID, a pod CIDR and a visible instance", func(e *Env) {
		e.Running()
		m := harness.LaunchNth(e.Sim, 3)
		e.Sim.Update(func(w *ec2sim.World) { w.Instance(m.Instance).Account = "not yet visible" })
		e.Register(harness.Machine{Name: m.Name})
		e.Edit(m, func(node *v1.Node) { node.Spec.PodCIDR, node.Spec.PodCIDRs = m.CIDRs[0], m.CIDRs })
		time.Sleep(2 * e.Period)
		e.Remained("", m)

		e.Edit(m, func(node *v1.Node) { node.Spec.ProviderID = m.ProviderID })
		e.Reported(harness.Unavailable, m)
		e.Sim.Update(func(w *ec2sim.World) { w.Instance(m.Instance).Account = "" })
		e.Routed(m)
	}},
}
