package scenario

import (
	"fmt"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// departed leaves the routes of a Node that is gone, and whose instance runs.
func (e *Env) departed(cidr string) harness.Machine {
	m := e.Join("departed", ec2sim.SubnetA, cidr)
	e.Routed(m)
	e.Settle()
	e.Delete(m)
	return m
}

// ranges are pod CIDRs that are nested, or too wide.
var ranges = []Scenario{
	{"a departed Node's range inside a new Node's goes before that Node is ready", func(e *Env) {
		e.Running("RemovalDelay = 1h")
		inner := e.departed("100.96.9.64/26")
		e.Deny(func(c ec2sim.Call) bool { return c.Action == "DeleteRoute" && c.Table() == ec2sim.TableB })
		outer := e.Join("outer", ec2sim.SubnetA, "100.96.9.0/24")
		e.Settle()
		e.NeverReady(outer)
		e.Says(0, outer, Joining, inner.CIDRs[0])
		require.NoError(e, inner.GoneFrom(e.Sim.World(), ec2sim.TableA, ec2sim.TableC))

		e.Deny(nil)
		e.Gone(time.Minute, inner)
		e.Routed(outer)
	}},
	{"a departed Node's range around a new Node's stays", func(e *Env) {
		e.Running("RemovalDelay = 0")
		outer := e.departed("100.96.9.0/24")
		inner := e.Join("inner", ec2sim.SubnetB, "100.96.9.64/26")
		e.Routed(inner)
		time.Sleep(time.Minute)
		e.NeverCut(outer)
		e.NeverUnavailable(inner)
	}},
	{"a range wider than /16, or /56 for IPv6, is refused and keeps no Node out", func(e *Env) {
		e.ClusterCIDR = ec2sim.ClusterCIDR + ",fd00:10::/32"
		e.Running()
		for i, c := range []struct{ tooWide, widest string }{
			{"100.112.0.0/12", "100.112.0.0/16"}, {"100.98.0.0/15", "100.98.0.0/16"}, {"fd00:10::/55", "fd00:10::/56"},
		} {
			greedy := e.Join(fmt.Sprint("greedy-", i), ec2sim.SubnetA, c.tooWide)
			e.Settle()
			e.NeverRouted(greedy)
			e.Event(plan.NodeNotRoutable, c.tooWide)
			e.Routed(e.Join(fmt.Sprint("modest-", i), ec2sim.SubnetB, c.widest))
			e.NeverReady(greedy)
			e.Delete(greedy)
		}
	}},
	{"a wide range that has a working route keeps it", func(e *Env) {
		wide := harness.Launch(e.Sim, "wide", ec2sim.SubnetA, "100.112.0.0/12")
		e.PutRoutes(wide)
		e.Register(wide)
		e.Running("RemovalDelay = 0")
		e.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).Remove(wide.CIDRs[0]) })
		e.NoEvent(plan.NodeNotRoutable)
		e.NeverCut(wide)
		e.NeverUnavailable(wide)
	}},
}
