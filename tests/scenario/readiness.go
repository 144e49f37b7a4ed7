package scenario

import (
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// onOverlay registers Nodes whose CNI has made them available without any route.
func (e *Env) onOverlay(n int) []harness.Machine {
	machines := e.LaunchMany(0, n)
	e.RegisterAs(CNIIsUp, machines...)
	return machines
}

// nobodyIsKeptEmpty is for a cluster on an overlay, where the controller can route nothing.
func (e *Env) nobodyIsKeptEmpty(nodes []harness.Machine, reason plan.Reason, words ...string) {
	e.Helper()
	e.Event(reason, words...)
	late := e.Join("late", ec2sim.SubnetA, "100.96.99.0/24")
	e.Settle()
	e.Remained("False/CiliumIsUp", nodes...)
	e.Remained("", late)
	e.Says(0, nodes[0], InService)
	e.Says(0, late, InService)
	if !e.Foreign {
		all := 0
		for _, reason := range plan.Reasons() {
			all += len(e.Events(reason))
		}
		require.Equal(e, 1, all, "one finding says what is wrong")
	}
}

// readiness is what Nodes are told.
var readiness = []Scenario{
	{"a Node is ready as soon as it is routed", func(e *Env) {
		e.Running()
		time.Sleep(e.Period / 3)
		late := e.Join("late", ec2sim.SubnetA, "100.96.9.0/24")
		e.Says(400*time.Millisecond, late, Ready)
		require.Equal(e, harness.Routed, e.Network(late))
	}},
	{"one Node's hung write keeps no other waiting", func(e *Env) {
		e.Running()
		e.faulty(ec2sim.Hang, ec2sim.ToDestination("100.96.8.0/24"))
		stuck, other := e.Join("stuck", ec2sim.SubnetA, "100.96.8.0/24"), e.Join("other", ec2sim.SubnetA, "100.96.9.0/24")
		e.Says(400*time.Millisecond, other, Ready)
		e.Says(time.Second, stuck, Joining, "being written")
		e.Reported(harness.Unavailable, stuck)
		e.Says(2*e.Period, stuck, Joining, "routing 100.96.8.0/24 in", "ec2:CreateRoute")
	}},
	{"the startup taint goes when the Node is ready, and no other", func(e *Env) {
		m, metal := harness.LaunchNth(e.Sim, 0), harness.Machine{Name: "metal", ProviderID: "metal3://rack/7"}
		uninitialised := harness.Machine{Name: "uninitialised"}
		e.RegisterAs(Tainted("example.com/first", StartupTaint, "example.com/last"), m, metal, uninitialised)
		e.Deny(ec2sim.Action("CreateRoute"))
		e.Start()
		e.Says(e.Period+time.Second, m, Joining, "UnauthorizedOperation")
		e.Event("FailedToCreateRoute", m.Name, "UnauthorizedOperation")
		require.True(e, e.HasTaint(m, StartupTaint))
		require.False(e, e.HasTaint(metal, StartupTaint))
		e.Says(0, metal, "")

		e.Deny(nil)
		e.Routed(m)
		e.Settle()
		require.False(e, e.HasTaint(m, StartupTaint))
		require.True(e, e.HasTaint(m, "example.com/first") && e.HasTaint(m, "example.com/last") && e.HasTaint(uninitialised, StartupTaint))
	}},
	{"a CNI's False proves nothing and is left alone, and its True is cleared in the end", func(e *Env) {
		nodes := e.Running()
		e.Deny(ec2sim.ToTable(ec2sim.TableB))
		fresh := harness.LaunchNth(e.Sim, 3)
		e.RegisterAs(CNIIsUp, fresh)
		e.EditStatus(nodes[0], CNIIsUp)
		e.EditStatus(nodes[1], Condition(v1.NodeNetworkUnavailable, v1.ConditionTrue, "CalicoIsDown"))
		e.Reported(harness.Unavailable, fresh)
		time.Sleep(time.Minute)
		e.Reported(harness.Routed, nodes[1])
		e.Remained("False/CiliumIsUp", nodes[0])
	}},
	{"a new leader marks no Node in service, though a table is broken", func(e *Env) {
		nodes := e.Running()
		e.Deny(ec2sim.ToTable(ec2sim.TableB))
		joining := e.Join("joining", ec2sim.SubnetA, "100.96.9.0/24")
		e.Reported(harness.Unavailable, joining)
		e.Kill()
		unmarked := harness.LaunchNth(e.Sim, 4)
		e.RegisterAs(CNIIsUp, unmarked)
		for _, m := range append(nodes, joining) {
			e.EditStatus(m, CNIIsUp)
		}
		e.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).Wipe() })
		e.Start()
		e.Reported(harness.Unavailable, joining)
		e.Settle()
		e.Remained("False/CiliumIsUp", append(nodes, unmarked)...)
		e.Says(0, unmarked, InService, ec2sim.TableB)
	}},
	{"a wrong cluster CIDR takes no overlay cluster down", func(e *Env) {
		e.ClusterCIDR = "172.24.0.0/16"
		nodes := e.onOverlay(13)
		e.Start()
		e.nobodyIsKeptEmpty(nodes, plan.NodeNotRoutable, "13 Nodes", "100.96.0.0/20")
	}},
	{"a role that cannot write takes no overlay cluster down", func(e *Env) {
		e.Deny(ec2sim.Call.Write)
		nodes := e.onOverlay(13)
		e.Start()
		e.nobodyIsKeptEmpty(nodes, plan.RouteWriteDenied, "none of the managed route tables")
		e.Deny(nil)
		e.Routed(nodes...)
	}},
	{"a role that cannot read takes no overlay cluster down", func(e *Env) {
		e.Deny(func(c ec2sim.Call) bool { return c.Action == "DescribeRouteTables" })
		nodes := e.onOverlay(3)
		e.Start()
		e.nobodyIsKeptEmpty(nodes, plan.ReadFailed, "UnauthorizedOperation")
	}},
	{"HoldNodes = false lets pods onto the waiting Nodes, and marks no other", func(e *Env) {
		e.Running()
		e.Deny(ec2sim.Action("CreateRoute"))
		waiting := e.Join("waiting", ec2sim.SubnetA, "100.96.8.0/24")
		e.Reported(harness.Unavailable, waiting)
		e.Kill()
		e.Start("HoldNodes = false")
		late, tainted := e.Join("late", ec2sim.SubnetA, "100.96.9.0/24"), harness.LaunchNth(e.Sim, 3)
		e.RegisterAs(Tainted(StartupTaint), tainted)
		e.Says(2*time.Second, late, Joining)
		e.Reported("", waiting)
		e.Settle()
		e.NeverReady(waiting, late, tainted)

		e.Deny(nil)
		e.Says(time.Minute, waiting, Ready)
		e.Settle()
		require.Equal(e, []string{"", harness.Unavailable, ""}, e.Networks(waiting))
		e.Remained("", late, tainted)
		require.False(e, e.HasTaint(tainted, StartupTaint))
	}},
	{"a Node with no pod CIDR is not waiting, and not ready", func(e *Env) {
		e.Running()
		m := e.Join("bare", ec2sim.SubnetA)
		e.Says(2*time.Second, m, Joining, "no pod CIDR")
		e.Settle()
		e.Remained("", m)
		e.NeverReady(m)
	}},
}
