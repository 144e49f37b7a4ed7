package routes_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"
	"pgregory.net/rapid"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

const removalDelay = 90 * time.Second

// Few CIDRs, so that they are reused and contested often.
var (
	podCIDRs = [][]string{
		{"100.96.0.0/24"}, {"100.96.1.0/24"}, {"100.96.2.0/24", "fd00:96:0:2::/64"}, {"fd00:96:0:3::/64", "100.96.3.0/24"},
	}
	subnets   = []string{ec2sim.SubnetA, ec2sim.SubnetB, ec2sim.SubnetC}
	allTables = []string{ec2sim.TableA, ec2sim.TableB, ec2sim.TableC, ec2sim.PublicTable}
	pauses    = []time.Duration{0, 0, 20 * time.Millisecond, 120 * time.Millisecond, 400 * time.Millisecond, 3 * time.Second, 11 * time.Second, 40 * time.Second}
)

// TestHistoriesThroughTheSDK plays a few random histories against the whole controller: the
// driver, the real SDK and the stock controller. The oracle checks every write as EC2 carries
// it out. The many histories, which replay exactly, are those of internal/history.
func TestHistoriesThroughTheSDK(outer *testing.T) {
	var first sync.Once
	rapid.Check(outer, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			h := &history{rig: newRig(t), oracle: newOracle()}
			ctx, cancel := context.WithCancel(context.Background())
			h.ctx = ctx
			defer func() {
				cancel()
				h.stop()
				log := strings.Join(slices.Concat(h.lines(), h.oracle.verdicts()), "\n")
				t.Log(log)
				// A seed does not fix the order of goroutines, and rapid shows only its replay, which may pass.
				if t.Failed() {
					first.Do(func() { outer.Log("The first failure:\n" + log) })
				}
			}()

			h.quirks = rapid.Make[ec2sim.Quirks]().Draw(t, "quirks")
			h.fork = rapid.Bool().Draw(t, "wired as a fork")
			h.restrictedIAM = rapid.Bool().Draw(t, "upstream's IAM policy")
			lag := rapid.SampledFrom([]time.Duration{0, 2 * time.Second, 8 * time.Second}).Draw(t, "lag")
			h.sim.Configure(func(s *ec2sim.Settings) {
				s.Quirks, s.Lag, s.Throttle = h.quirks, lag, true
				s.WriteJitter, s.AnswerJitter = 400*time.Millisecond, 200*time.Millisecond
				s.BeforeWrite = h.oracle.judge
			})
			h.mend(t)
			h.restart(t)
			time.Sleep(2 * pass)

			t.Repeat(map[string]func(*rapid.T){
				"join": h.join, "join too": h.join, "leave": h.leave, "come back": h.comeBack, "hand over": h.handOver,
				"instance state": h.changeState, "attach": h.attach, "liar": h.liar,
				"foreign route": h.addForeign, "wipe": h.wipe, "retag": h.retag,
				"break": h.breakEC2, "mend": h.mend, "restart": h.restart, "stray call": h.strayCall,
				"": func(t *rapid.T) {
					time.Sleep(rapid.SampledFrom(pauses).Draw(t, "pause"))
					synctest.Wait()
					require.Empty(t, h.oracle.verdicts())
				},
			})

			h.mend(t)
			time.Sleep(5 * time.Minute)
			require.Empty(t, h.oracle.verdicts())
			require.Empty(t, races(h.sim.Calls(ec2sim.Call.Write)))
			h.checkConverged(t)
			settled := time.Now()
			time.Sleep(5 * time.Minute)
			refused := func(c ec2sim.Call) bool { return c.Code == "IncorrectInstanceState" || c.Code == "" }
			require.Empty(t, slices.DeleteFunc(h.sim.Calls(ec2sim.Since(settled), ec2sim.Call.Write), refused), "writes after convergence")
		})
	})
}

type history struct {
	*rig
	ctx           context.Context
	oracle        *oracle
	quirks        ec2sim.Quirks
	restrictedIAM bool
	liars         int
}

func (h *history) pick(t *rapid.T, match func(*machine) bool) *machine {
	var choices []*machine
	for _, m := range h.oracle.machines {
		if match(m) {
			choices = append(choices, m)
		}
	}
	if len(choices) == 0 {
		t.Skip("no such machine")
	}
	m := choices[rapid.IntRange(0, len(choices)-1).Draw(t, "machine")]
	t.Log(time.Now().Format("04:05.000"), m.Machine)
	return m
}

func (h *history) launch(t *rapid.T, cidrs []string) {
	name := fmt.Sprintf("node-%d", len(h.oracle.machines))
	m := &machine{Machine: harness.Launch(h.sim, name, rapid.SampledFrom(subnets).Draw(t, "subnet"), cidrs...), state: "running"}
	t.Log(time.Now().Format("04:05.000"), m.Machine)
	h.oracle.update(func() { h.oracle.machines = append(h.oracle.machines, m) })
	h.register(t, m)
}

func (h *history) register(t *rapid.T, m *machine) {
	require.NoError(t, m.Register(h.ctx, h.kube))
	h.oracle.update(func() { m.registered, m.joined = true, time.Now() })
}

func (h *history) deregister(t *rapid.T, m *machine) {
	h.oracle.update(func() { m.registered, m.left = false, time.Now() })
	require.NoError(t, h.kube.CoreV1().Nodes().Delete(h.ctx, m.Name, metav1.DeleteOptions{}))
}

func (h *history) join(t *rapid.T) { h.launch(t, rapid.SampledFrom(podCIDRs).Draw(t, "CIDRs")) }

func (h *history) leave(t *rapid.T) {
	h.deregister(t, h.pick(t, func(m *machine) bool { return m.registered }))
}

func (h *history) comeBack(t *rapid.T) {
	h.register(t, h.pick(t, func(m *machine) bool { return !m.registered && m.state == "running" }))
}

// handOver is a rolling update: the CIDR is reused while its old routes are being removed.
func (h *history) handOver(t *rapid.T) {
	m := h.pick(t, func(m *machine) bool { return m.registered })
	h.setState(m, "terminated")
	h.deregister(t, m)
	time.Sleep(rapid.SampledFrom(pauses[:5]).Draw(t, "gap"))
	h.launch(t, m.CIDRs)
}

func (h *history) changeState(t *rapid.T) {
	m := h.pick(t, func(m *machine) bool { return m.state != "terminated" })
	next := map[string][]string{
		"running": {"stopping", "stopped", "shutting-down", "terminated"}, "stopping": {"stopped"},
		"stopped": {"pending", "running", "terminated"}, "pending": {"running"}, "shutting-down": {"terminated"},
	}
	h.setState(m, rapid.SampledFrom(next[m.state]).Draw(t, "state"))
}

func (h *history) setState(m *machine, state string) {
	h.oracle.update(func() { m.state, m.changed = state, time.Now() })
	h.sim.Update(func(w *ec2sim.World) { w.Instance(m.Instance).State = state })
}

func (h *history) attach(t *rapid.T) {
	if h.restrictedIAM {
		t.Skip("that needs more permissions")
	}
	m := h.pick(t, func(m *machine) bool { return m.state == "running" })
	h.sim.Update(func(w *ec2sim.World) {
		w.Attach(w.Instance(m.Instance))
		w.Instance(m.Instance).Primary().SourceDestCheck = true
	})
}

// liar registers a Node that must get no write: its CIDR is not the cluster's, or its instance is not.
func (h *history) liar(t *rapid.T) {
	h.liars++
	cidr := rapid.SampledFrom([]string{"0.0.0.0/1", "8.8.8.0/24", "10.0.64.0/19", "100.96.0.0/24"}).Draw(t, "CIDR")
	m := harness.Machine{Name: fmt.Sprintf("liar-%d", h.liars), CIDRs: []string{cidr}}
	h.sim.Update(func(w *ec2sim.World) {
		tags := ec2sim.ClusterTags(ec2sim.ClusterID)
		if strings.HasPrefix(cidr, "100.") {
			tags = ec2sim.ClusterTags("other")
		}
		m.ProviderID = w.Launch(ec2sim.SubnetA, tags).ID
	})
	require.NoError(t, m.Register(h.ctx, h.kube))
}

func (h *history) addForeign(t *rapid.T) {
	table := rapid.SampledFrom(allTables).Draw(t, "table")
	destination := rapid.SampledFrom([]string{"100.96.0.0/24", "100.96.1.128/25", "100.96.9.0/24", "100.64.0.0/10", "172.16.0.0/12"}).Draw(t, "destination")
	kind := rapid.SampledFrom([]string{"peering", "dead gateway", "neighbour", "stopped neighbour", "untagged"}).Draw(t, "kind")
	if kind == "peering" && !strings.HasPrefix(destination, "100.96.") {
		kind = "dead interface" // Inside the cluster CIDR, that would be ours.
	}
	// EC2's deletes are unconditional, so nothing can protect a route that takes the
	// place of one of ours, behind our back, sooner than a read can show it.
	if h.sim.World().Table(table).Target(destination) != "" || time.Since(h.oracle.wiped[table]) < staleness {
		t.Skip("the place is taken, or just was")
	}
	if kind == "stopped neighbour" && h.quirks.StoppedLosesID {
		t.Skip("that cannot be told from a route whose instance is gone")
	}
	h.sim.Update(func(w *ec2sim.World) {
		route := ec2sim.Route{Destination: destination, Target: "pcx-00000001"}
		switch kind {
		case "dead gateway":
			route.Target, route.State = "tgw-00000001", "blackhole"
		case "dead interface":
			route.Target = "eni-dead"
		case "neighbour", "stopped neighbour", "untagged":
			instance := w.Launch(ec2sim.PublicSubnet, ec2sim.ClusterTags("other"))
			if route.Target = instance.Primary().ID; kind == "untagged" {
				instance.Tags = nil
			} else if kind == "stopped neighbour" {
				instance.State = "stopped"
			}
		}
		w.Table(table).Routes = append(w.Table(table).Routes, route)
	})
}

func (h *history) wipe(t *rapid.T) {
	table := rapid.SampledFrom(allTables).Draw(t, "table")
	h.oracle.update(func() { h.oracle.wiped[table] = time.Now() })
	h.sim.Update(func(w *ec2sim.World) { w.Table(table).Wipe() })
}

func (h *history) retag(*rapid.T) {
	h.sim.Update(func(w *ec2sim.World) {
		if table := w.Table(ec2sim.PublicTable); isManaged(table) {
			table.Tags = nil
		} else {
			table.Tags = ec2sim.ClusterTags(ec2sim.ClusterID)
		}
	})
}

func isManaged(t *ec2sim.Table) bool { return t.Tags["kubernetes.io/cluster/"+ec2sim.ClusterID] != "" }

func (h *history) breakEC2(t *rapid.T) {
	table := rapid.SampledFrom(allTables).Draw(t, "table")
	dice := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
	kind := rapid.SampledFrom([]string{"errors", "hangs", "denied", "full", "impaired"}).Draw(t, "fault")
	h.sim.Configure(func(s *ec2sim.Settings) {
		switch kind {
		case "errors":
			s.Fault = func(ec2sim.Call) ec2sim.Fault {
				return []ec2sim.Fault{ec2sim.FailBefore, ec2sim.FailAfter, ec2sim.FailAfter, 9: ec2sim.NoFault}[dice.IntN(10)]
			}
		case "hangs":
			s.Fault = func(ec2sim.Call) ec2sim.Fault {
				return []ec2sim.Fault{ec2sim.Hang, ec2sim.HangAfter, 9: ec2sim.NoFault}[dice.IntN(10)]
			}
		case "denied":
			s.Deny = func(c ec2sim.Call) bool { return c.Table() == table || h.restrictedIAM && ec2sim.UpstreamPolicy(c) }
		case "full":
			s.Quotas = map[string]int{table: 3}
			h.oracle.update(func() { h.oracle.everFull[table] = true })
		case "impaired":
			s.ImpairedZone = ec2sim.Region + table[len(table)-1:]
		}
	})
}

func (h *history) mend(*rapid.T) {
	h.sim.Configure(func(s *ec2sim.Settings) {
		s.Fault, s.Deny, s.Quotas, s.ImpairedZone = nil, nil, nil, ""
		if h.restrictedIAM {
			s.Deny = ec2sim.UpstreamPolicy
		}
	})
}

func (h *history) restart(*rapid.T) {
	h.kill()
	h.start(fmt.Sprintf("[Routes]\nRemovalDelay = %s", removalDelay), ec2sim.ClusterCIDR+",fd00:96::/32")
}

// strayCall is a call that the stock controller decided on long ago, and may run beside any other.
func (h *history) strayCall(t *rapid.T) {
	m := h.pick(t, func(*machine) bool { return true })
	route := &cloudprovider.Route{TargetNode: types.NodeName(m.Name), DestinationCIDR: m.CIDRs[0]}
	controller := h.controller
	go func() { _ = controller.DeleteRoute(h.ctx, "kubernetes", route) }()
	go func() { _ = controller.CreateRoute(h.ctx, "kubernetes", "", route) }()
	go func() { _, _ = controller.ListRoutes(h.ctx, "kubernetes") }()
}

func (h *history) checkConverged(t *rapid.T) {
	w := h.sim.World()
	paused := slices.ContainsFunc(h.lines(), func(line string) bool { return strings.Contains(line, "RemovalPaused") })
	for _, table := range w.Tables {
		for _, route := range table.Routes {
			instance, _ := w.Attached(route.Target)
			if instance != nil && h.oracle.behind(route.Target) == nil {
				require.NotContains(t, instance.Tags, "kubernetes.io/cluster/"+ec2sim.ClusterID, "a liar has %s", route.Destination)
			}
			// While removals are paused, only the routes to instances that may run pods stay.
			if m := h.oracle.behind(route.Target); isManaged(table) && m != nil && (!paused || !slices.Contains([]string{"running", "pending", "stopping"}, m.state)) {
				require.NotEmpty(t, h.oracle.claimants(route.Destination), "stale route %v in %s", route, table.ID)
			}
		}
	}

	for _, cidr := range slices.Concat(podCIDRs...) {
		claimants := h.oracle.claimants(cidr)
		if !slices.ContainsFunc(claimants, func(m *machine) bool { return m.state == "running" }) {
			continue
		}
		var winner *machine
		conflict := false
		for _, table := range w.Tables {
			target := table.Target(cidr)
			if !isManaged(table) {
				continue
			}
			m := h.oracle.behind(target)
			if target != "" && m == nil {
				conflict = true
				continue
			}
			// An instance that is on its way up or down may hold the CIDR, and be refused as a target.
			mayBeRefused := h.quirks.StoppedTargetFails && slices.ContainsFunc(claimants, func(m *machine) bool { return m.state != "running" })
			if mayBeRefused && (target == "" || m.state == "terminated") {
				conflict = true
				continue
			}
			require.Contains(t, claimants, m, "%s routes %s to %q", table.ID, cidr, target)
			require.Contains(t, []string{"running", "pending", "stopping"}, m.state, "%s in %s", cidr, table.ID)
			require.True(t, winner == nil || winner == m, "%s is split between two Nodes", cidr)
			require.False(t, w.Instance(m.Instance).Primary().SourceDestCheck, m.Name)
			winner = m
		}
		if len(claimants) == 1 && !conflict && len(winner.CIDRs) == 1 {
			node, err := h.kube.CoreV1().Nodes().Get(h.ctx, winner.Name, metav1.GetOptions{})
			require.NoError(t, err)
			require.Equal(t, harness.Routed, harness.Network(node), winner.Name)
		}
	}
}
