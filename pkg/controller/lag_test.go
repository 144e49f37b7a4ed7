package controller_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// After a create has failed, its slot may be taken. A read that goes backwards shows
// the dead route that was there before, and deleting that would delete the new one.
func TestBackwardReadAfterAFailedCreate(t *testing.T) {
	const lag = 8 * time.Second
	for name, foreign := range map[string]bool{"it took effect": false, "another's route was there first": true} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(e *scenario.Env, _ *rig) {
				e.Deny(ec2sim.UpstreamPolicy)
				nodes := e.Running()
				e.Settle()
				time.Sleep(syncPeriod / 2)
				old, bystander := nodes[0], nodes[1]
				next := harness.Launch(e.Sim, "next", ec2sim.SubnetA, old.CIDRs...)
				e.SetState(old, "terminated")
				e.SetState(bystander, "terminated")

				var age time.Duration
				var lost []string
				e.Sim.Configure(func(s *ec2sim.Settings) {
					s.Lag, s.ReadAge = lag, func() time.Duration { return age }
					s.Fault = func(c ec2sim.Call) ec2sim.Fault {
						if c.Action == "CreateRoute" && c.Table() == ec2sim.TableB && !foreign {
							return ec2sim.FailAfter
						}
						return ec2sim.NoFault
					}
					s.BeforeWrite = func(_ *ec2sim.World, _ *ec2sim.Table, route ec2sim.Route, _ ec2sim.Call) {
						if route.Target != old.Interface && route.Target != bystander.Interface {
							lost = append(lost, route.Target)
						}
					}
				})
				e.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).Wipe() })
				e.Delete(old)
				e.Register(next)
				creates := func() int {
					return len(e.Writes(ec2sim.Action("CreateRoute"), ec2sim.ToTable(ec2sim.TableB), ec2sim.ToDestination(next.CIDRs[0])))
				}
				for before := creates(); creates() == before; {
					time.Sleep(10 * time.Millisecond)
				}
				if foreign {
					e.Put(old.CIDRs[0], "pcx-00000001", ec2sim.TableB)
				}
				e.Sim.Configure(func(*ec2sim.Settings) { age = lag })

				// Its routes call for a fresh read, which shows the table as it was before the wipe.
				time.Sleep(3 * time.Second)
				e.Delete(bystander)
				e.Gone(time.Minute, bystander)
				e.Settle()
				require.Empty(e, lost)
			})
		})
	}
}
