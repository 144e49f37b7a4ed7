package controller_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/multiroute-ccm/multiroute/pkg/controller"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// withLease gives the controller a lease for a while, and returns what renews it for another.
func withLease(r *rig, valid time.Duration) (renew func(time.Duration)) {
	var until atomic.Pointer[time.Time]
	renew = func(valid time.Duration) { until.Store(new(time.Now().Add(valid))) }
	renew(valid)
	r.adjust = func(o *routes.Options) { o.LeaseValidUntil = func() time.Time { return *until.Load() } }
	return renew
}

func TestNothingIsWrittenWithoutTheLease(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		renew := withLease(r, time.Minute)
		nodes := e.Running()
		time.Sleep(time.Minute)

		lapsed, patched := time.Now(), r.patches()
		e.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableA).Wipe() })
		late := e.Join("late", ec2sim.SubnetA, "100.96.9.0/24")
		e.Settle()
		require.Empty(e, e.Writes(ec2sim.Since(lapsed)))
		require.Equal(e, patched, r.patches())

		renew(time.Hour)
		e.InTables(2*time.Second, append(nodes, late)...)
	})
}

func TestLeaderWhoseLeaseLapsedDoesNotActOnReadsFromBeforeAnothersWrites(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		const lag = 9 * time.Second
		renew := withLease(r, time.Minute)
		withFourTables(e)
		e.Deny(ec2sim.UpstreamPolicy)
		old := e.Running()[0]
		time.Sleep(time.Minute)

		lapsed := time.Now()
		e.Sim.Configure(func(s *ec2sim.Settings) { s.Lag, s.ReadAge = lag, func() time.Duration { return lag } })
		e.SetState(old, "terminated")
		e.Delete(old)
		heir := harness.Launch(e.Sim, "heir", ec2sim.SubnetA, old.CIDRs...)
		e.Sim.Update(func(w *ec2sim.World) { w.Instance(heir.Instance).Primary().SourceDestCheck = false })
		e.Register(heir)
		e.Settle()
		// Another leader routes the heir, and gives the lease up.
		e.Put(heir.CIDRs[0], heir.Interface, e.Tables...)
		time.Sleep(time.Second)
		renew(time.Hour)
		e.Settle()
		require.Empty(e, e.Writes(ec2sim.Since(lapsed)))
		e.Routed(heir)
	})
}

// The Node may have come back and gone again while another led.
func TestRemovalDelayStartsOverAfterTheLeaseHasLapsed(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		renew := withLease(r, defaultDelay-time.Minute)
		gone := e.Running()[0]
		e.Delete(gone)
		time.Sleep(defaultDelay + time.Minute)
		renew(time.Hour)
		time.Sleep(defaultDelay - pass)
		e.NeverCut(gone)
		e.Gone(3*pass, gone)
	})
}

func TestRouteIsTakenFromARunningInstanceOnlyIfTheAPIServerAgrees(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		// The cache misses that a Node is still there, as one whose watch is stuck would.
		truth := fake.NewSimpleClientset()
		r.adjust = func(o *routes.Options) { o.LiveNodes = truth.CoreV1().Nodes() }
		nodes := e.Running("RemovalDelay = 0")
		require.NoError(e, nodes[0].Register(e.Context(), truth))
		e.Settle()
		e.Delete(nodes[0], nodes[1])
		e.Gone(pass, nodes[1])
		e.Event(plan.ReadFailed, "differ from the cached ones")
		e.Settle()
		e.NeverCut(nodes[0])
		require.Less(e, len(truth.Actions()), 12, "the list is repeated with backoff")
	})
}

func TestCreatesAndDeadRoutesGoOnWhileNodesCannotBeListed(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		nodes := e.Running("RemovalDelay = 0")
		e.Settle()
		allow := r.refuse("list", func(clienttesting.Action) bool { return true })
		e.SetState(nodes[1], "terminated")
		e.Delete(nodes[0], nodes[1])
		e.Routed(e.Join("late", ec2sim.SubnetA, "100.96.9.0/24"))
		e.Gone(pass, nodes[1])
		e.Event(plan.ReadFailed, "forbidden")
		e.NeverCut(nodes[0])
		allow()
		e.Gone(2*pass, nodes[0])
	})
}

func TestPolicyThatIsOmittedKeepsTheRemovalDelay(t *testing.T) {
	for name, policy := range map[string]plan.Policy{"wholly": {}, "but for the tables": {TableIDs: scenario.Zones}} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(e *scenario.Env, r *rig) {
				r.fork, r.adjust = true, func(o *routes.Options) { o.Policy = policy }
				nodes := e.Running()
				e.Delete(nodes[0])
				time.Sleep(4 * time.Minute)
				e.NeverCut(nodes[0])
				e.Gone(2*time.Minute, nodes[0])
				e.Reported(harness.Routed, nodes[1])
			})
		})
	}
}

func TestOptionsThatCannotWorkAreRefused(t *testing.T) {
	kube := fake.NewSimpleClientset()
	for want, change := range map[string]func(*routes.Options){
		"EC2 client":                     func(o *routes.Options) { o.EC2 = nil },
		"VPC, ID and CIDR":               func(o *routes.Options) { o.Cluster.ID = "" },
		"client for the conditions":      func(o *routes.Options) { o.Readiness = &routes.Readiness{} },
		"not node, cilium or calico":     func(o *routes.Options) { o.PodCIDRSource = "flannel" },
		"requires Dynamic and Readiness": func(o *routes.Options) { o.PodCIDRSource = "calico" },
	} {
		cidr, _ := routes.ParseCIDR(ec2sim.ClusterCIDR)
		options := routes.Options{EC2: ec2sim.New(ec2sim.ThreeZones()).Client(), Nodes: informers.NewSharedInformerFactory(kube, 0).Core().V1().Nodes()}
		options.Cluster.ID, options.Cluster.VPC, options.Cluster.CIDRs = ec2sim.ClusterID, ec2sim.VPCID, append(options.Cluster.CIDRs, cidr)
		change(&options)
		_, err := routes.New(options)
		require.ErrorContains(t, err, want)
	}
}
