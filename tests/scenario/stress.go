package scenario

import (
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// LaunchMany launches the machines from the first to just before the last. Their Nodes are not registered.
func (e *Env) LaunchMany(first, last int) []harness.Machine {
	var machines []harness.Machine
	for n := first; n < last; n++ {
		machines = append(machines, harness.LaunchNth(e.Sim, n))
	}
	return machines
}

// addUnusedTables adds tagged tables that no subnet uses.
func (e *Env) addUnusedTables(n int) (isOne func(ec2sim.Call) bool) {
	unused := map[string]bool{}
	e.Sim.Update(func(w *ec2sim.World) {
		for i := range n {
			id := fmt.Sprintf("rtb-1000000%d", i)
			unused[id] = true
			w.Tables = append(w.Tables, &ec2sim.Table{ID: id, VPC: ec2sim.VPCID, Tags: ec2sim.ClusterTags(ec2sim.ClusterID)})
		}
	})
	return func(c ec2sim.Call) bool { return unused[c.Table()] }
}

// stress is EC2 at its worst: slow, hanging, throttling, or not EC2 at all.
var stress = []Scenario{
	{"removals converge however slow the reads are", func(e *Env) {
		nodes := e.Populate(6)
		e.Start("RemovalDelay = 0")
		e.Routed(nodes...)
		for i, latency := range []time.Duration{3 * time.Second, 12 * time.Second} {
			e.Sim.Configure(func(s *ec2sim.Settings) { s.ReadLatency = latency })
			e.Settle()
			leaver, replaced := nodes[2*i], nodes[2*i+1]
			e.RegisterAgain(leaver, fmt.Sprintf("100.97.%d.0/24", i))
			e.Delete(replaced)
			heir := e.Join("heir-of-"+replaced.Name, ec2sim.SubnetA, replaced.CIDRs...)
			e.Gone(6*latency, leaver)
			e.InTables(6*latency, heir)
		}
	}},
	{"a route that changes hands during a slow page is spared", func(e *Env) {
		nodes := e.Running()
		e.Settle()
		// Table a is on the first page, and the pages after it take 6 s.
		e.Sim.Configure(func(s *ec2sim.Settings) { s.PageSize, s.LaterPageLatency = 2, 6*time.Second })
		e.SetState(nodes[0], "terminated")
		start := time.Now()
		e.Delete(nodes[0])
		e.Within(2*e.Period, func() error {
			if len(e.Sim.Calls(ec2sim.Since(start), func(c ec2sim.Call) bool { return c.Params.Has("NextToken") })) == 0 {
				return fmt.Errorf("no later page has been asked for since %s", start)
			}
			return nil
		})
		e.Put(nodes[0].CIDRs[0], "pcx-00000001", ec2sim.TableA)
		e.Tables = Zones[1:]
		e.Gone(3*e.Period, nodes[0])
		e.Settle()
		require.Equal(e, "pcx-00000001", e.Sim.World().Table(ec2sim.TableA).Target(nodes[0].CIDRs[0]))
	}},
	{"a repair goes before a throttled burst of new Nodes", func(e *Env) {
		nodes := e.Running()
		e.Settle()
		e.Sim.Configure(func(s *ec2sim.Settings) { s.Throttle = true })
		burst := e.LaunchMany(3, 103)
		e.Register(burst...)
		time.Sleep(3 * time.Second)
		e.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).Remove(nodes[0].CIDRs[0]) })
		e.InTables(2*e.Period, nodes[0])
		waiting := slices.ContainsFunc(burst, func(m harness.Machine) bool { return m.RoutedIn(e.Sim.World(), Zones...) != nil })
		require.True(e, waiting, "the burst was over too soon to test anything")
		e.Event(plan.Throttled, "RequestLimitExceeded")
	}},
	{"a repair that hangs or fails delays no new Node", func(e *Env) {
		nodes := e.Populate(8)
		e.Start()
		e.Routed(nodes...)
		e.Settle()
		for i, fault := range []ec2sim.Fault{ec2sim.Hang, ec2sim.FailBefore} {
			late := harness.Launch(e.Sim, fmt.Sprint("late-", i), ec2sim.SubnetA, fmt.Sprintf("100.97.%d.0/24", i))
			e.faulty(fault, func(c ec2sim.Call) bool { return c.Table() == ec2sim.TableB && c.Destination() != late.CIDRs[0] })
			e.Sim.Update(func(w *ec2sim.World) {
				for _, m := range nodes {
					w.Table(ec2sim.TableB).Remove(m.CIDRs[0])
				}
			})
			time.Sleep(e.Period + 2*time.Second)
			e.Register(late)
			e.InTables(time.Second, late)
		}
	}},
	{"writes that hang in three unused tables delay no Node", func(e *Env) {
		e.faulty(ec2sim.Hang, e.addUnusedTables(3))
		e.Start()
		nodes := e.Populate(24)
		e.InTables(3*time.Second, nodes...)
		for _, m := range nodes {
			e.Says(time.Second, m, Ready)
		}
		e.Event(plan.RouteWriteFailed, "rtb-1000000")
	}},
	{"a failure of the whole client is one finding, and excuses no Node", func(e *Env) {
		e.Running()
		for i, fault := range []ec2sim.Fault{ec2sim.RequestExpired, ec2sim.ProxyForbidden, ec2sim.ProxyAuthRequired} {
			e.Settle()
			start := time.Now()
			e.faulty(fault, ec2sim.Call.Write)
			nodes := e.LaunchMany(3+40*i, 43+40*i)
			e.Register(nodes...)
			time.Sleep(12 * time.Second)
			require.LessOrEqual(e, len(e.Writes(ec2sim.Since(start))), 30)
			e.Reported(harness.Unavailable, nodes...)
			if !e.Foreign {
				require.Len(e, e.Events(plan.RouteWriteFailed), i+1)
				require.True(e, e.StockConditions || len(e.Events("FailedToCreateRoute")) == 0)
			}
			e.heal()
			e.Routed(nodes...)
		}
	}},
	{"reads that fail are reported in EC2's words", func(e *Env) {
		nodes := e.Running()
		e.Deny(func(ec2sim.Call) bool { return true })
		e.Event(plan.ReadFailed, "ec2:DescribeRouteTables: UnauthorizedOperation")
		e.Deny(nil)

		e.Kill()
		e.Sim.Configure(func(s *ec2sim.Settings) { s.ImpairedZone = ec2sim.Region + "c" })
		e.Start()
		e.Event(plan.ReadFailed, nodes[2].Instance, "Unavailable")
		e.NeverUnavailable(nodes...)
	}},
	{"an answer that cannot be EC2's is no evidence", func(e *Env) {
		nodes := e.Running("RemovalDelay = 0")
		e.Settle()
		start := time.Now()
		e.faulty(ec2sim.EmptyAnswer, ec2sim.Action("DescribeInstances"))
		e.Delete(nodes[0])
		e.Settle()
		for _, fault := range []ec2sim.Fault{ec2sim.EmptyAnswer, ec2sim.ProxyLoginPage, ec2sim.NoLocalRoutes, ec2sim.EndlessPages} {
			e.faulty(fault, func(c ec2sim.Call) bool { return fault != ec2sim.NoLocalRoutes || c.Action == "DescribeRouteTables" })
			e.Settle()
		}
		e.Event(plan.ReadFailed, "cannot be EC2's")
		require.Empty(e, e.Writes(ec2sim.Since(start)))

		e.faulty(ec2sim.EmptyAnswer, ec2sim.Call.Write)
		late := e.Join("late", ec2sim.SubnetA, "100.96.9.0/24")
		e.Settle()
		e.Remained(harness.Unavailable, late)
		e.NeverReady(late)
		e.heal()
		e.Routed(late)
	}},
	{"a table that shows no local route puts no other in doubt", func(e *Env) {
		e.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.PublicTable).NoLocalRoute = true })
		nodes := e.Running()
		e.SetState(nodes[0], "terminated")
		e.Delete(nodes[0])
		e.Gone(lagBound+e.Period, nodes[0])
		e.NoEvent(plan.ReadFailed)

		e.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).NoLocalRoute = true })
		e.Event(plan.ReadFailed, ec2sim.TableB)
		e.Routed(e.Join("late", ec2sim.SubnetA, "100.96.9.0/24"))
		e.SetState(nodes[1], "terminated")
		e.Delete(nodes[1])
		e.Settle()
		require.NoError(e, nodes[1].GoneFrom(e.Sim.World(), ec2sim.TableA, ec2sim.TableC))
		require.NoError(e, nodes[1].RoutedIn(e.Sim.World(), ec2sim.TableB))

		e.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).NoLocalRoute = false })
		e.Gone(2*e.Period, nodes[1])
	}},
}
