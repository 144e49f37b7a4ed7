package scenario

import (
	"math/rand/v2"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

func (e *Env) setQuota(table string, routes int) {
	e.Sim.Configure(func(s *ec2sim.Settings) { s.Quotas = map[string]int{table: routes} })
}

// faulty sets a fault for the calls that match.
func (e *Env) faulty(fault ec2sim.Fault, match func(ec2sim.Call) bool) {
	e.Sim.Configure(func(s *ec2sim.Settings) {
		s.Fault = func(call ec2sim.Call) ec2sim.Fault {
			if match(call) {
				return fault
			}
			return ec2sim.NoFault
		}
	})
}

// heal ends whatever faulty began.
func (e *Env) heal() { e.Sim.Configure(func(s *ec2sim.Settings) { s.Fault = nil }) }

var faults = []Scenario{
	{"an impaired zone costs the others nothing", func(e *Env) {
		nodes := e.Running()
		e.Kill()
		e.Sim.Configure(func(s *ec2sim.Settings) { s.ImpairedZone = ec2sim.Region + "c" })
		e.SetState(nodes[2], "stopped")
		e.Delete(nodes[2])
		stranded := e.Join("stranded", ec2sim.SubnetC, "100.96.8.0/24")
		e.Start("RemovalDelay = 0")
		e.Routed(e.Join("elsewhere", ec2sim.SubnetB, "100.96.9.0/24"))
		e.Reported(harness.Unavailable, stranded)
		e.Settle()
		require.Empty(e, e.Writes(removals))

		e.Sim.Configure(func(s *ec2sim.Settings) { s.ImpairedZone = "" })
		e.Routed(stranded)
		e.Gone(time.Minute, nodes[2])
	}},
	{"nothing is removed while a page of tables cannot be read", func(e *Env) {
		nodes := e.Running()
		e.Settle()
		e.Sim.Configure(func(s *ec2sim.Settings) { s.PageSize = 2 })
		e.faulty(ec2sim.FailBefore, func(c ec2sim.Call) bool { return c.Action == "DescribeRouteTables" && c.Params.Has("NextToken") })
		time.Sleep(3 * time.Second)
		e.SetState(nodes[0], "terminated")
		e.Delete(nodes[0])
		e.Quiet()
		e.heal()
		e.Gone(2*e.Period, nodes[0])
	}},
	{"a full table stops only the new Node, until an entry is free", func(e *Env) {
		nodes := e.Running()
		e.Settle()
		e.setQuota(ec2sim.TableB, 4)
		late := e.Join("late", ec2sim.SubnetA, "100.96.9.0/24")
		e.Reported(harness.Unavailable, late)
		e.Event(plan.RouteTableFull, ec2sim.TableB)

		// The entries that a wipe frees belong to the Nodes that had them.
		e.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).Wipe() })
		e.InTables(2*e.Period, nodes...)
		e.Settle()
		e.Remained(harness.Unavailable, late)
		e.NeverReady(late)
		e.setQuota(ec2sim.TableB, 500)
		e.Routed(late)
		e.NeverUnavailable(nodes...)
	}},
	{"stale routes free their entries, the oldest first and no more than needed", func(e *Env) {
		nodes := e.Running("RemovalDelay = 1h")
		e.Settle()
		e.Delete(nodes[2])
		time.Sleep(e.Period)
		e.Delete(nodes[0])
		e.setQuota(ec2sim.TableB, 5)
		first, second := e.Join("first", ec2sim.SubnetB, "100.96.8.0/24"), e.Join("second", ec2sim.SubnetB, "100.96.9.0/24")
		e.Routed(first, second)
		e.Settle()
		w := e.Sim.World()
		require.NoError(e, nodes[2].GoneFrom(w, ec2sim.TableB))
		require.NoError(e, nodes[2].RoutedIn(w, ec2sim.TableA, ec2sim.TableC))
		e.NeverCut(nodes[0], nodes[1])
	}},
	{"a table that serves no Node and denies writes stops no Node", func(e *Env) {
		e.tag(ec2sim.PublicTable)
		e.Deny(ec2sim.ToTable(ec2sim.PublicTable))
		nodes := e.Populate(12)
		e.Start()
		e.Routed(nodes...)
		e.Event(plan.RouteWriteDenied, ec2sim.PublicTable, "ec2:CreateRoute")
		e.Settle()
		require.Less(e, len(e.Writes(ec2sim.ToTable(ec2sim.PublicTable))), len(nodes), "probed with backoff, not once per Node")
		require.Len(e, e.Events(plan.RouteWriteDenied), 1)
		e.NeverUnavailable(nodes...)

		e.Deny(nil)
		e.Tables = []string{ec2sim.PublicTable}
		e.InTables(time.Minute, nodes...)
	}},
	{"a new zone's table that denies writes stops only its own Node", func(e *Env) {
		nodes := e.Running()
		var subnet, table string
		e.Deny(ec2sim.ToTable("rtb-0000000d"))
		e.Sim.Update(func(w *ec2sim.World) { subnet, table = w.AddZone("d", "10.0.128.0/19") })
		e.Event(plan.RouteWriteDenied, table)
		pioneer, other := e.Join("pioneer", subnet, "100.96.8.0/24"), e.Join("other", ec2sim.SubnetA, "100.96.9.0/24")
		e.Reported(harness.Unavailable, pioneer)
		e.Routed(other)

		e.Deny(nil)
		e.Tables = append([]string{table}, Zones...)
		e.Routed(append(nodes, pioneer, other)...)
		e.NeverUnavailable(append(nodes, other)...)
	}},
	{"a new zone's Node waits until its own table reaches the others", func(e *Env) {
		nodes := e.Running()
		e.faulty(ec2sim.FailBefore, ec2sim.ToDestination(nodes[1].CIDRs[0]))
		var subnet, table string
		e.Sim.Update(func(w *ec2sim.World) { subnet, table = w.AddZone("d", "10.0.128.0/19") })
		pioneer := e.Join("pioneer", subnet, "100.96.8.0/24")
		e.Tables = append([]string{table}, Zones...)
		e.InTables(2*e.Period, pioneer)
		e.Reported(harness.Unavailable, pioneer)
		e.Event(plan.RouteWriteFailed, table, "InternalError")
		e.NeverReady(pioneer)
		e.heal()
		e.InTables(time.Minute, nodes...)
		e.Routed(pioneer)
	}},
	{"a Node that EC2 refuses as a target stops no other", func(e *Env) {
		e.Sim.Configure(func(s *ec2sim.Settings) { s.StoppedTargetFails = true })
		asleep := harness.LaunchNth(e.Sim, 9)
		e.SetState(asleep, "stopped")
		e.Register(asleep)
		e.NeverUnavailable(e.Running()...)
		e.Reported(harness.Unavailable, asleep)
		time.Sleep(2 * time.Minute) // By now its routes are retried only rarely.
		e.SetState(asleep, "running")
		e.InTables(e.Period+time.Second, asleep)
		e.Routed(asleep)
	}},
	{"a table whose writes hang delays no other", func(e *Env) {
		e.tag(ec2sim.PublicTable)
		e.faulty(ec2sim.Hang, ec2sim.ToTable(ec2sim.PublicTable))
		nodes := e.Populate(20)
		e.Start()
		e.InTables(5*time.Second, nodes...)
		e.Routed(nodes...)
		e.NeverBlocked(nodes...)
	}},
	{"server errors, lagging reads and hung calls delete no good route", func(e *Env) {
		nodes := e.Running()
		leaver := nodes[0]
		dice := rand.New(rand.NewPCG(3, 4))
		e.Sim.Configure(func(s *ec2sim.Settings) {
			s.Lag, s.Deny, s.DuplicateCreateFails = 5*time.Second, ec2sim.UpstreamPolicy, true
			calls := 0
			s.Fault = func(ec2sim.Call) ec2sim.Fault {
				if calls++; calls == 5 {
					return ec2sim.HangAfter
				}
				return []ec2sim.Fault{ec2sim.FailBefore, ec2sim.FailAfter, ec2sim.FailAfter, 9: ec2sim.NoFault}[dice.IntN(10)]
			}
			s.BeforeWrite = func(_ *ec2sim.World, _ *ec2sim.Table, old ec2sim.Route, call ec2sim.Call) {
				assert.Equal(e, leaver.Interface, old.Target, "%s %s", call.Action, call.Params)
			}
		})
		e.Delete(leaver)
		nodes[0] = e.Join("heir", ec2sim.SubnetC, leaver.CIDRs...)
		for n := 3; n < 12; n++ {
			nodes = append(nodes, harness.LaunchNth(e.Sim, n))
			e.Register(nodes[n])
		}
		e.InTables(5*time.Minute, nodes...)
		e.heal()
		e.Settle()
		e.Routed(nodes...)
		e.Quiet()
	}},
	{"a controller killed in mid-write is finished by the next", func(e *Env) {
		e.Deny(ec2sim.UpstreamPolicy)
		nodes := e.Running()
		e.Settle()
		e.faulty(ec2sim.HangAfter, ec2sim.Action("DeleteRoute"))
		e.Delete(nodes[0])
		heir := e.Join("heir", ec2sim.SubnetB, nodes[0].CIDRs...)
		e.Gone(e.Period, heir)
		e.Kill()
		e.heal()
		e.Start()
		e.Routed(heir, nodes[1], nodes[2])
	}},
	{"a new leader does not act on reads from before the old one's writes", func(e *Env) {
		e.Deny(ec2sim.UpstreamPolicy)
		nodes := e.Running()
		e.Settle()
		e.Sim.Configure(func(s *ec2sim.Settings) { s.Lag = 9 * time.Second })
		e.Delete(nodes[0])
		heir := e.Join("heir", ec2sim.SubnetB, nodes[0].CIDRs...)
		e.InTables(time.Minute, heir)
		handover := time.Now()
		for range 3 {
			e.Kill()
			e.Start()
			time.Sleep(time.Second)
		}
		e.Settle()
		require.Empty(e, e.Writes(ec2sim.Since(handover), removals))
	}},
}
