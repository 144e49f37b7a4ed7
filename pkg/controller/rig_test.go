package controller_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/klog/v2"

	"github.com/multiroute-ccm/multiroute/pkg/config"
	"github.com/multiroute-ccm/multiroute/pkg/controller"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
	"github.com/multiroute-ccm/multiroute/tests/cni"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

const syncPeriod = 10 * time.Second

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	utilruntime.ErrorHandlers = nil // One of them sleeps by a clock that all bubbles would share.
	watch.DefaultChanSize = 10000   // The fake API server panics on a full watch.
	os.Exit(m.Run())
}

// rig runs the controller in a synctest bubble,
// where the real periods and delays take no real time.
type rig struct {
	t      require.TestingT
	sim    *ec2sim.Sim
	kube   *fake.Clientset
	cni    *cni.Fake
	period time.Duration
	// adjust, if set, changes the options of each controller that is started.
	adjust func(*controller.Options)
	// kill ends the latest controller.
	kill func()
	// stepDowns counts the controllers whose Run has returned an error.
	stepDowns atomic.Int32

	mu  sync.Mutex
	log []string
}

func newRig(t require.TestingT) *rig {
	r := &rig{t: t, sim: ec2sim.New(ec2sim.ThreeZones()), kube: fake.NewSimpleClientset(), cni: cni.NewFake(cni.Cilium, cni.CalicoV1), period: syncPeriod, kill: func() {}}
	r.sim.Configure(func(s *ec2sim.Settings) { s.ReadLatency, s.WriteLatency = 50*time.Millisecond, 150*time.Millisecond })
	// An event is named after the time, which in a bubble is often the same.
	r.kube.PrependReactor("create", "events", func(action clienttesting.Action) (bool, runtime.Object, error) {
		action.(clienttesting.CreateAction).GetObject().(*v1.Event).Name += string(uuid.NewUUID())
		return false, nil, nil
	})
	// A real API server refuses a patch that names another UID. The fake one would take it.
	r.kube.PrependReactor("patch", "nodes", func(action clienttesting.Action) (bool, runtime.Object, error) {
		patch := action.(clienttesting.PatchAction)
		var named v1.Node
		stored, err := r.kube.Tracker().Get(action.GetResource(), "", patch.GetName())
		if err == nil && json.Unmarshal(patch.GetPatch(), &named) == nil && named.UID != "" && named.UID != stored.(*v1.Node).UID {
			return true, nil, errors.New("metadata.uid: field is immutable")
		}
		return false, nil, nil
	})
	return r
}

func (r *rig) start(cloudConfig, clusterCIDR string) (kill func()) {
	cfg, err := config.Read(strings.NewReader(cloudConfig))
	require.NoError(r.t, err)
	cluster := plan.Cluster{ID: ec2sim.ClusterID, VPC: ec2sim.VPCID}
	cluster.CIDRs, _, err = config.ParseClusterCIDRs(clusterCIDR)
	require.NoError(r.t, err)

	ctx, cancel := context.WithCancel(context.Background())
	factory, core := informers.NewSharedInformerFactory(r.kube, 0), r.kube.CoreV1()
	options := controller.Options{
		Settings:     controller.Settings{Cluster: cluster, Policy: cfg.Policy, Period: r.period, DryRun: cfg.DryRun, HoldNodes: cfg.HoldNodes},
		StartupTaint: cfg.StartupTaint, EC2: vpc.NewClient(r.sim.Client(), ec2sim.VPCID), Nodes: factory.Core().V1().Nodes().Informer(),
		PodCIDRs:  podcidr.Reader{Source: cfg.PodCIDRSource, Cluster: cluster, Client: r.cni.Client(), ListPods: podcidr.NewPodLister(core)},
		LiveNodes: core.Nodes(), Conditions: core.Nodes(), Taints: core.Nodes(), Events: core.Events(""),
	}
	if r.adjust != nil {
		r.adjust(&options)
	}

	logger := funcr.New(func(_, line string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.log = append(r.log, time.Now().Format("04:05.000 ")+line)
	}, funcr.Options{Verbosity: 3})
	var running sync.WaitGroup
	running.Go(func() {
		if controller.Run(klog.NewContext(ctx, logger), options) != nil {
			r.stepDowns.Add(1)
		}
	})
	factory.Start(ctx.Done())
	synctest.Wait()

	r.kill = func() {
		cancel()
		running.Wait()
		factory.Shutdown()
	}
	return r.kill
}

func (r *rig) lines() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]string(nil), r.log...)
}

// patches counts the patches of Nodes so far.
func (r *rig) patches() int {
	return len(slices.DeleteFunc(r.kube.Actions(), func(a clienttesting.Action) bool { return !a.Matches("patch", "nodes") }))
}

// refuse makes the API server refuse the requests for Nodes that match, until the function that it returns is called.
func (r *rig) refuse(verb string, match func(clienttesting.Action) bool) (allow func()) {
	var allowed atomic.Bool
	r.kube.Lock()
	defer r.kube.Unlock()
	r.kube.PrependReactor(verb, "nodes", func(action clienttesting.Action) (bool, runtime.Object, error) {
		return !allowed.Load() && match(action), nil, errors.New("nodes is forbidden")
	})
	return func() { allowed.Store(true) }
}

// stop ends the controller, and lets whatever it left sleeping run out.
func (r *rig) stop() {
	r.kill()
	time.Sleep(time.Minute)
}

// inVirtualTime runs a test in a bubble of its own.
func inVirtualTime(t *testing.T, test func(*scenario.Env, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		defer func() {
			r.stop()
			if t.Failed() {
				t.Log(strings.Join(r.lines(), "\n"))
			}
		}()
		test(&scenario.Env{T: t, Sim: r.sim, Kube: r.kube, Period: syncPeriod, Virtual: true, Launch: r.start}, r)
	})
}

func TestScenarios(t *testing.T) {
	for _, s := range scenario.All() {
		t.Run(s.Name, func(t *testing.T) {
			inVirtualTime(t, func(e *scenario.Env, _ *rig) { s.Run(e) })
		})
	}
}
