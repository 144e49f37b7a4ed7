package scenario

import (
	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

func (e *Env) untagAll() {
	e.Sim.Update(func(w *ec2sim.World) {
		for _, table := range w.Tables {
			table.Tags = ec2sim.Tags{"Name": table.Tags["Name"]}
		}
	})
}

var selection = []Scenario{
	{"with no table, the message says what was searched", func(e *Env) {
		e.untagAll()
		nodes := e.Populate(1)
		e.Start()
		e.Event(plan.NoRouteTable, ec2sim.VPCID, "kubernetes.io/cluster/demo", "KubernetesCluster=demo", "FollowNodeSubnets")
		e.Quiet()
		e.NeverReady(nodes...)
		e.Says(0, nodes[0], Joining, "no route table is managed")
		e.tag(ec2sim.TableA)
		e.Tables = Zones[:1]
		e.Routed(nodes...)
	}},
	{"a named table that is missing stops no other", func(e *Env) {
		e.Tables = Zones[:2]
		nodes := e.Populate(2)
		e.Start("TableID = rtb-0000dead, "+ec2sim.TableA, "TableID = "+ec2sim.TableB)
		e.Routed(nodes...)
		e.Event(plan.NoRouteTable, "rtb-0000dead")

		unlisted := e.Join("unlisted", ec2sim.SubnetC, "100.96.9.0/24")
		e.InTables(e.Period, unlisted)
		e.Reported(harness.Unavailable, unlisted)
		e.Event(plan.SubnetNotCovered, ec2sim.SubnetC, ec2sim.TableC, "TableID = "+ec2sim.TableC)
		require.Empty(e, e.Writes(ec2sim.ToTable(ec2sim.TableC)))
	}},
	{"a subnet that falls back to the main table is reported, and stays ready", func(e *Env) {
		nodes := e.Running()
		e.Sim.Update(func(w *ec2sim.World) { w.Subnet(ec2sim.SubnetB).Table = "" })
		e.Event(plan.SubnetNotCovered, ec2sim.SubnetB, "main route table "+ec2sim.MainTable, "FollowNodeSubnets")
		late := e.Join("late", ec2sim.SubnetB, "100.96.9.0/24")
		e.Routed(late)
		e.NeverUnavailable(append(nodes, late)...)
		e.EventCount(plan.SubnetNotCovered, 1)
	}},
	{"followed tables change with the VPC", func(e *Env) {
		e.untagAll()
		nodes := e.Running("FollowNodeSubnets = yes", "ExcludeTableID = "+ec2sim.PublicTable)

		const recreated, newMain = "rtb-000000a2", "rtb-000000a3"
		e.Sim.Update(func(w *ec2sim.World) {
			*w.Table(ec2sim.TableA) = ec2sim.Table{ID: recreated, VPC: ec2sim.VPCID}
			w.Subnet(ec2sim.SubnetA).Table = recreated
			w.Subnet(ec2sim.SubnetB).Table = ""
		})
		e.Tables = []string{recreated, ec2sim.MainTable}
		e.InTables(2*e.Period, nodes...)
		e.Sim.Update(func(w *ec2sim.World) {
			w.Table(ec2sim.MainTable).Main = false
			w.Tables = append(w.Tables, &ec2sim.Table{ID: newMain, VPC: ec2sim.VPCID, Main: true})
		})
		e.Tables = []string{newMain}
		e.InTables(2*e.Period, nodes...)

		// Zone c, scaled to zero, stays current.
		e.SetState(nodes[2], "terminated")
		e.Delete(nodes[2])
		e.Tables = []string{recreated, newMain, ec2sim.TableC}
		e.Routed(e.Join("public", ec2sim.PublicSubnet, "100.96.9.0/24"))
		e.Gone(lagBound+e.Period, nodes[2])
		e.Event(plan.SubnetNotCovered, ec2sim.PublicSubnet, "ExcludeTableID")
		require.Empty(e, e.Writes(ec2sim.ToTable(ec2sim.PublicTable)))
	}},
	{"a table is nearly full at 90% of the quota", func(e *Env) {
		nodes := e.Populate(6) // With the local and default routes, 8 of 10.
		e.Start("RouteQuota = 10")
		e.Routed(nodes...)
		e.NoEvent(plan.RouteTableNearlyFull)
		more := []harness.Machine{harness.LaunchNth(e.Sim, 6), harness.LaunchNth(e.Sim, 7), harness.LaunchNth(e.Sim, 8)}
		e.Register(more[0])
		e.Event(plan.RouteTableNearlyFull, ec2sim.TableA, "9 ipv4 routes")
		e.Register(more[1:]...)
		e.Routed(more...)
	}},
}
