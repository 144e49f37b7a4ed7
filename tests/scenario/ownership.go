package scenario

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

var ownership = []Scenario{
	{"others' routes are kept", func(e *Env) {
		_, nat := e.outsider("running", ec2sim.ClusterTags(ec2sim.ClusterID))
		_, vpn := e.outsider("stopped", nil)
		_, neighbour := e.outsider("running", ec2sim.ClusterTags("other"))
		guest, guestInterface := e.outsider("stopped", nil)
		e.Sim.Update(func(w *ec2sim.World) {
			w.Instance(guest).Account = "999999999999"
			for _, id := range Zones {
				table := w.Table(id)
				table.Put("0.0.0.0/0", nat)
				table.Routes = append(table.Routes, []ec2sim.Route{
					{Destination: "172.16.0.0/12", Target: vpn},
					{Destination: "100.120.0.0/16", Target: "pcx-00000001"},
					{Destination: "100.122.0.0/24", Target: "tgw-00000001", State: "blackhole"},
					{Destination: "100.64.0.0/10", Target: "eni-dead"},
					{Destination: "100.110.0.0/24", Target: neighbour},
					{Destination: "100.111.0.0/24", Target: vpn},
					{Destination: "100.112.0.0/24", Target: guestInterface},
					{Destination: "pl-00000001", Target: "vpce-00000001"},
					{Destination: "pl-00000002", Target: "eni-dead"},
				}...)
			}
		})
		kept := e.Keep()
		e.Put("100.113.0.0/24", "eni-dead", Zones...)
		e.Running("RemovalDelay = 0")
		e.Gone(lagBound+e.Period, harness.Machine{CIDRs: []string{"100.113.0.0/24"}})
		e.Quiet()
		kept()
		e.NoEvent(plan.RouteConflict)
	}},
	{"others' tables are not touched", func(e *Env) {
		const neighbours, elsewhere, edge = "rtb-000000e1", "rtb-000000e2", "rtb-000000e3"
		e.Sim.Update(func(w *ec2sim.World) {
			w.VPCs = append(w.VPCs, ec2sim.VPC{ID: "vpc-00000002", CIDRs: []string{"10.1.0.0/16"}})
			w.Tables = append(w.Tables,
				&ec2sim.Table{ID: neighbours, VPC: ec2sim.VPCID, Tags: ec2sim.ClusterTags(ec2sim.ClusterID + "-2")},
				&ec2sim.Table{ID: elsewhere, VPC: "vpc-00000002", Tags: ec2sim.ClusterTags(ec2sim.ClusterID)},
				&ec2sim.Table{ID: edge, VPC: ec2sim.VPCID, Tags: ec2sim.ClusterTags(ec2sim.ClusterID), Gateway: "igw-00000001"})
		})
		e.Put("100.96.0.0/24", "eni-dead", neighbours, elsewhere, ec2sim.MainTable)
		e.Running()
		e.Settle()
		for _, table := range []string{neighbours, elsewhere, edge, ec2sim.MainTable, ec2sim.PublicTable} {
			require.Empty(e, e.Writes(ec2sim.ToTable(table)))
		}
	}},
	{"another's route on or inside a pod CIDR is reported, and never overwritten", func(e *Env) {
		id, neighbour := e.outsider("running", ec2sim.ClusterTags("other"))
		e.Put("100.110.0.0/24", neighbour, ec2sim.TableB)
		e.Put("100.96.1.128/25", "pcx-00000001", ec2sim.TableC)
		kept := e.Keep()
		all := e.Populate(3)
		halved, nodes := all[1], []harness.Machine{all[0], all[2]}
		e.Start()
		e.Routed(nodes...)
		e.Event(plan.RouteConflict, "100.96.1.128/25", "pcx-00000001", ec2sim.TableC)

		occupied := e.Join("occupied", ec2sim.SubnetA, "100.110.0.0/24")
		e.Event(plan.RouteConflict, "100.110.0.0/24", id, ec2sim.TableB)
		e.Reported(harness.Unavailable, occupied)
		after := e.Join("after", ec2sim.SubnetB, "100.96.9.0/24")
		e.Routed(after)
		e.Quiet()
		kept()
		e.NeverUnavailable(append(nodes, after)...)
		e.NeverReady(halved, occupied)
		e.EventCount(plan.RouteConflict, 2)

		e.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).Remove("100.110.0.0/24") })
		e.Routed(occupied)
	}},
	{"a route that changes hands just before its removal is spared", func(e *Env) {
		nodes := e.Running()
		e.Settle()
		e.Put(nodes[0].CIDRs[0], "tgw-00000001", ec2sim.TableA)
		time.Sleep(3 * time.Second) // Only a read this fresh is relied on.
		e.SetState(nodes[0], "terminated")
		e.Delete(nodes[0])
		e.Tables = Zones[1:]
		e.Gone(e.Period, nodes[0])
		e.Settle()
		require.Empty(e, e.Writes(removals, ec2sim.ToTable(ec2sim.TableA)))
	}},
	{"propagated routes, unknown values and empty pages do no harm", func(e *Env) {
		e.Sim.Configure(func(s *ec2sim.Settings) { s.PageSize, s.EmptyPages = 2, true })
		e.Sim.Update(func(w *ec2sim.World) {
			table := w.Table(ec2sim.TableA)
			table.Routes = append(table.Routes, []ec2sim.Route{
				{Destination: "100.96.0.0/24", Target: "vgw-00000001", Origin: "EnableVgwRoutePropagation"},
				{Destination: "100.96.1.0/24", Target: "10.0.0.9", Origin: "Advertisement", State: "filtered"},
				{Destination: "100.97.0.0/24", Target: "eni-dead", Origin: "SomethingNew"},
				{Destination: "100.98.0.0/24", Target: "eni-dead", State: "somethingnew"},
				{Destination: "not a CIDR", Target: "eni-dead"},
			}...)
		})
		kept := e.Keep()
		e.Running("RemovalDelay = 0")
		e.Quiet()
		kept()
	}},
}
