//go:build linux

package cluster

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// probedPorts has a port inside and a port outside each range that a saboteur uses.
var probedPorts = []uint16{53, 443, 5432, 20000, 65000}

// TestPluginAgreesWithPackets damages the VPC of a real cluster at random. Each time, trace has to
// agree with real connections, and doctor may pass only if every two pods can talk.
// The variables FAULTS and SEED choose how many times, and how.
func TestPluginAgreesWithPackets(t *testing.T) {
	build(t, "build", "bin/tests/images/busybox.tar")
	Sandboxed(t, func(t *testing.T) {
		faults, faultsErr := strconv.Atoi(cmp.Or(os.Getenv("FAULTS"), "30"))
		seed, seedErr := strconv.ParseUint(cmp.Or(os.Getenv("SEED"), "1"), 10, 64)
		require.NoError(t, cmp.Or(faultsErr, seedErr))

		c := Start(t, Options{ClusterCIDRs: []string{ec2sim.ClusterCIDR, ec2sim.ClusterIPv6CIDR}, NoMasquerade: true})
		// The fourth Node shares a subnet, within which ACLs do not apply.
		nodes := append(c.JoinZones(NodeOptions{}), c.Join(NodeOptions{Subnet: ec2sim.SubnetA}))
		ccm := c.Spawn(harness.CCM, c.Args("--cluster-cidr="+c.ClusterCIDR())...)
		p := &packetCheck{T: t, cluster: c, nodes: nodes, pods: c.RunPods(nodes...), tally: map[string]int{}}
		c.Eventually(func() error { return c.AllReach(p.pods, p.pods) })
		for _, node := range nodes {
			p.machines = append(p.machines, node.Machine())
		}
		// It would repair the damage.
		ccm.Kill()

		p.bystander = harness.Launch(c.Sim, "bystander", ec2sim.SubnetB)
		healthy := c.Sim.World()
		require.True(t, p.doctorPasses(), "the healthy cluster")
		for fault := range faults {
			p.check(healthy, rand.New(rand.NewPCG(seed, uint64(fault))), fmt.Sprintf("seed %d, fault %d", seed, fault))
		}
		t.Logf("Seed %d, %d faults: %v", seed, faults, p.tally)
		for _, outcome := range []string{"trace allowed", "trace denied", "doctor passed", "doctor failed"} {
			assert.NotZero(t, p.tally[outcome], "no fault gave: %s", outcome)
		}
	})
}

type packetCheck struct {
	*testing.T
	cluster *Cluster
	// The three lists are parallel.
	nodes    []*Node
	machines []harness.Machine
	pods     []*Endpoint

	bystander harness.Machine

	mu    sync.Mutex
	tally map[string]int
}

func (p *packetCheck) count(outcome string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tally[outcome]++
}

// check damages the healthy world in one or two ways, and compares the plugin with packets.
func (p *packetCheck) check(healthy *ec2sim.World, random *rand.Rand, name string) {
	order := random.Perm(len(p.nodes))
	victim, peer, family := order[0], order[1], pick(random, 0, 0, 1)
	// Sometimes the network plays the reading of AWS's rules under which "probably allowed" is wrong.
	groupsMissPods := random.IntN(5) == 0
	p.cluster.Sim.Configure(func(s *ec2sim.Settings) { s.GroupRulesMissPods = groupsMissPods })
	p.cluster.Update(func(w *ec2sim.World) {
		*w = *ec2sim.New(healthy).World()
		w.PrefixLists = map[string][]string{}
		for range 1 + random.IntN(2) {
			name += "\n" + saboteur{random, w, p.machines[victim], p.machines[peer], p.bystander, family}.change()
		}
	})

	var running sync.WaitGroup
	for _, ends := range [][2]*Endpoint{
		{p.pods[peer], p.pods[victim]}, {p.pods[victim], p.pods[peer]},
		pick(random, [2]*Endpoint{p.nodes[peer].Host, p.pods[victim]}, [2]*Endpoint{p.nodes[victim].Host, p.pods[peer]}),
		pick(random, [2]*Endpoint{p.pods[peer], p.nodes[victim].Host}, [2]*Endpoint{p.pods[order[2]], p.pods[victim]}),
	} {
		protocol, port := pick(random, "tcp", "udp")+[]string{"4", "6"}[family], pick(random, probedPorts...)
		running.Go(func() { p.compareTrace(ends[0], ends[1], protocol, port, groupsMissPods, name) })
	}
	passed := p.doctorPasses()
	running.Wait()

	if !passed {
		p.count("doctor failed")
		return
	}
	p.count("doctor passed")
	// doctor counts "probably allowed" as allowed, so the network has to as well.
	p.cluster.Sim.Configure(func(s *ec2sim.Settings) { s.GroupRulesMissPods = false })
	p.cluster.Sync()
	for _, from := range p.pods {
		for _, to := range p.pods {
			if from != to {
				running.Go(func() {
					assert.True(p, p.canTalk(from, to, []string{"4", "6"}[family]), "doctor passes, but %s cannot reach %s: %s", from.Name, to.Name, name)
				})
			}
		}
	}
	running.Wait()
}

// plugin returns the output and exit code of a command that has to be able to run.
func (p *packetCheck) plugin(args ...string) ([]byte, int) {
	cmd := p.cluster.Command(p.Context(), harness.Plugin, append(args, "-o", "json", "--cluster-cidr", p.cluster.ClusterCIDR())...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	assert.Contains(p, []int{0, 1}, cmd.ProcessState.ExitCode(), "%s: %v: %s", args, err, &stderr)
	return out, cmd.ProcessState.ExitCode()
}

func (p *packetCheck) doctorPasses() bool {
	_, code := p.plugin("doctor")
	return code == 0
}

func (p *packetCheck) compareTrace(from, to *Endpoint, protocol string, port uint16, groupsMissPods bool, fault string) {
	var reached bool
	var probe sync.WaitGroup
	probe.Go(func() { reached = p.cluster.Reaches(from, to, protocol, port) })
	out, code := p.plugin("trace", from.Address(protocol).String(), to.Address(protocol).String(), "--protocol", protocol[:3], "--port", fmt.Sprint(port))
	probe.Wait()

	var report struct{ Verdict string }
	assert.NoError(p, json.Unmarshal(out, &report))
	p.count("trace " + report.Verdict)
	assert.NotEqual(p, "unknown", report.Verdict, "%s\n%s", fault, out)
	assert.Equal(p, report.Verdict == "denied", code == 1, "%s\n%s", fault, out)
	want := report.Verdict == "allowed" || report.Verdict == "probably allowed" && !groupsMissPods
	if want && !reached {
		// On a busy machine an answer can come too late. A second try cannot get past real damage.
		reached = p.cluster.Reaches(from, to, protocol, port)
	}
	assert.Equal(p, want, reached, "%s\n%s", fault, out)
}

// canTalk reports whether any of the probed ports works.
func (p *packetCheck) canTalk(from, to *Endpoint, family string) bool {
	var reached atomic.Bool
	var probes sync.WaitGroup
	for _, port := range probedPorts {
		probes.Go(func() {
			if p.cluster.Reaches(from, to, "tcp"+family, port) {
				reached.Store(true)
			}
		})
	}
	probes.Wait()
	return reached.Load()
}
