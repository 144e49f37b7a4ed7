package controller_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// These tests count requests and their order, in virtual time. Speed is measured by make bench.

func throttled(c ec2sim.Call) bool { return c.Code == "RequestLimitExceeded" }

func withFourTables(e *scenario.Env) {
	e.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.PublicTable).Tags = ec2sim.ClusterTags(ec2sim.ClusterID) })
	e.Tables = append([]string{ec2sim.PublicTable}, scenario.Zones...)
}

func TestBurstKeepsToTheBucketAndFinishesNodes(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, _ *rig) {
		withFourTables(e)
		e.Sim.Configure(func(s *ec2sim.Settings) { s.Throttle = true })
		e.Start()
		nodes := e.Populate(100)
		e.InTables(80*time.Second, nodes...)
		require.LessOrEqual(e, len(e.Sim.Calls(throttled)), 25)

		creates := e.Sim.Calls(ec2sim.Action("CreateRoute"), func(c ec2sim.Call) bool { return c.Code == "OK" })
		require.Len(e, creates, 400)
		started := map[string]bool{}
		for _, call := range creates[:200] {
			started[call.Destination()] = true
		}
		require.LessOrEqual(e, len(started), 53, "half of the writes finish half of the Nodes")
		e.Routed(nodes...)
		e.NeverBlocked(nodes...)
	})
}

func TestBurstIsMarkedAtOnceAndOpenedNodeByNode(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, _ *rig) {
		withFourTables(e)
		e.Sim.Configure(func(s *ec2sim.Settings) { s.Throttle = true })
		e.Start()
		nodes := e.Populate(100)
		time.Sleep(1500 * time.Millisecond)
		for range 30 {
			before := e.Sim.World()
			time.Sleep(300 * time.Millisecond)
			after := e.Sim.World()
			for _, m := range nodes {
				if m.RoutedIn(before, e.Tables...) == nil {
					require.Equal(e, harness.Routed, e.Network(m), m.Name)
				} else if m.RoutedIn(after, e.Tables...) != nil {
					require.Equal(e, harness.Unavailable, e.Network(m), m.Name)
				}
			}
		}
		require.Empty(e, e.Events("FailedToCreateRoute"), "waiting for its turn is no failure")
	})
}

func TestReadsHaveAFloorAndBackOff(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		r.period = 10 * time.Millisecond
		e.Sim.Configure(func(s *ec2sim.Settings) { s.Lag = 3 * time.Second })
		e.Running()
		start := time.Now()
		time.Sleep(15 * time.Second)
		require.LessOrEqual(e, len(e.Sim.Calls(ec2sim.Since(start))), 17)
		e.NoEvent(plan.RouteRepaired)
		require.Len(e, e.Writes(), 3*4)

		e.Deny(ec2sim.Action("DescribeRouteTables"))
		start = time.Now()
		time.Sleep(time.Minute)
		require.LessOrEqual(e, len(e.Sim.Calls(ec2sim.Since(start), ec2sim.Action("DescribeRouteTables"))), 12)
	})
}

func TestBurstSharesOneBucket(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, _ *rig) {
		e.Sim.Configure(func(s *ec2sim.Settings) { s.Throttle, s.SharedBucket = true, true })
		e.Start()
		e.InTables(100*time.Second, e.Populate(100)...)
		require.LessOrEqual(e, len(e.Sim.Calls(throttled)), 50)
	})
}

func TestJoiningNodeGoesFirst(t *testing.T) {
	chores := map[string]func(*scenario.Env, []harness.Machine){
		"backfill": func(e *scenario.Env, _ []harness.Machine) { withFourTables(e) },
		"scale-down": func(e *scenario.Env, nodes []harness.Machine) {
			for _, m := range nodes[3:] {
				e.SetState(m, "terminated")
				e.Delete(m)
			}
		},
	}
	for name, chore := range chores {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(e *scenario.Env, _ *rig) {
				nodes := e.Populate(200)
				e.Start()
				e.Routed(nodes...)
				e.Sim.Configure(func(s *ec2sim.Settings) { s.Throttle = true })
				chore(e, nodes)
				time.Sleep(syncPeriod + 5*time.Second)

				late := e.Join("late", ec2sim.SubnetA, "100.97.0.0/24")
				e.InTables(2*time.Second, late)
				joined := time.Now()
				time.Sleep(syncPeriod + 3*time.Second)
				require.Equal(e, harness.Routed, e.Network(late))
				require.NotEmpty(e, e.Writes(ec2sim.Since(joined)), "the chore was over too soon to test anything")
			})
		})
	}
}

func TestFreeEntriesAreCountedRightWhenAnswersOvertakeEachOther(t *testing.T) {
	for jitter := range time.Duration(12) {
		inVirtualTime(t, func(e *scenario.Env, _ *rig) {
			nodes := e.Running("RemovalDelay = 1h")
			e.Settle()
			e.Delete(nodes...)
			e.Sim.Configure(func(s *ec2sim.Settings) {
				s.Quotas, s.AnswerJitter = map[string]int{ec2sim.TableB: 6}, jitter*50*time.Millisecond
			})
			heirs := []harness.Machine{harness.LaunchNth(e.Sim, 3), harness.LaunchNth(e.Sim, 4), harness.LaunchNth(e.Sim, 5)}
			e.Register(heirs...)
			e.Routed(heirs...)
			require.Len(e, e.Writes(ec2sim.Action("DeleteRoute")), 1)
			e.NeverBlocked(heirs...)
		})
	}
}

func TestIdleClusterIsCheapAndSilent(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		nodes := e.Populate(30)
		e.Register(harness.Machine{Name: "phantom", ProviderID: "i-0123456789abcdef0", CIDRs: []string{"100.98.0.0/24"}})
		e.Start()
		e.Routed(nodes...)
		time.Sleep(10 * time.Minute)

		start, logged, patched := time.Now(), len(r.lines()), r.patches()
		for range 60 {
			for _, m := range nodes[:5] {
				node, err := e.Kube.CoreV1().Nodes().Get(e.Context(), m.Name, metav1.GetOptions{})
				require.NoError(e, err)
				node.Status.Conditions[0].LastHeartbeatTime = metav1.Now()
				_, err = e.Kube.CoreV1().Nodes().UpdateStatus(e.Context(), node, metav1.UpdateOptions{})
				require.NoError(e, err)
			}
			time.Sleep(syncPeriod)
		}
		require.LessOrEqual(e, len(e.Sim.Calls(ec2sim.Since(start))), 8*10)
		require.Empty(e, r.lines()[logged:])
		require.Equal(e, patched, r.patches())
	})
}

func TestEachChangeIsLoggedWithTableCIDRAndNode(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		nodes := e.Running("RemovalDelay = 0")
		e.RegisterAgain(nodes[1], "100.96.9.0/24")
		e.Gone(2*syncPeriod, nodes[1])
		for _, message := range []string{"Routed pod CIDR", "Deleted route"} {
			want := `"msg"="` + message + `" "table"="` + ec2sim.TableC + `" "cidr"="100.96.1.0/24" "node"="node-1"`
			require.True(e, slices.ContainsFunc(r.lines(), func(line string) bool { return strings.Contains(line, want) }), want)
		}
	})
}
