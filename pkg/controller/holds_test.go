package controller_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/multiroute-ccm/multiroute/pkg/controller"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/cni"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// slowLists is a dynamic client whose lists take two seconds.
type slowLists struct{ *cni.Fake }

func (s slowLists) Resource(resource schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	return slowList{s.Fake.Resource(resource)}
}

type slowList struct {
	dynamic.NamespaceableResourceInterface
}

func (s slowList) List(ctx context.Context, options metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	time.Sleep(2 * time.Second)
	return s.NamespaceableResourceInterface.List(ctx, options)
}

func TestHoldsWhileTheSourceCannotBeRead(t *testing.T) {
	const cilium = "PodCIDRSource = cilium"
	type story struct {
		err error
		// restart is the config of the next leader, if there is one.
		restart []string
		// change is made to the held Node before that leader starts.
		change    func(*v1.Node)
		staysHeld bool
	}
	inEach(t, map[string]story{
		"a slow list":                         {restart: []string{cilium}, staysHeld: true},
		"a refusal":                           {err: cni.ErrForbidden, staysHeld: true},
		"a refusal under a new leader":        {err: cni.ErrForbidden, restart: []string{cilium}, staysHeld: true},
		"no CRDs":                             {err: cni.ErrNotInstalled},
		"no CRDs under a new leader":          {err: cni.ErrNotInstalled, restart: []string{cilium}},
		"a refusal, with HoldNodes off":       {err: cni.ErrForbidden, restart: []string{cilium, "HoldNodes = false"}},
		"a refusal, with the Node in service": {err: cni.ErrForbidden, restart: []string{cilium}, change: scenario.Condition("PodRoutesReady", v1.ConditionFalse, "InService")},
	}, func(e *scenario.Env, r *rig, s story) {
		nodes := giveEach(e, r, "cilium", e.Populate(3), apart)
		e.Start(cilium)
		e.Routed(nodes...)
		e.Deny(ec2sim.Action("CreateRoute"))
		held := give(e, r, "cilium", e.Join("held", ec2sim.SubnetA), apart(9))
		e.Reported(harness.Unavailable, held)

		r.cni.Fail(cni.Cilium, s.err)
		if s.restart != nil {
			e.Kill()
			if s.change != nil {
				e.EditStatus(held, s.change)
			}
			r.adjust = func(o *routes.Options) { o.Dynamic = slowLists{r.cni} }
			e.Start(s.restart...)
		}
		time.Sleep(2 * time.Minute)
		if s.staysHeld {
			e.Remained(harness.Unavailable, held)
		} else {
			require.Equal(e, []string{"", harness.Unavailable, ""}, e.Networks(held))
		}
		e.NeverReady(held)
		e.NeverUnavailable(nodes...)
	})
}

// The plugin's release marks a Node InService. Earlier versions of it left the Node marked Joining.
func TestReleasedNodeIsNotHeldAgainByANewInstall(t *testing.T) {
	inEach(t, map[string]string{"by this version": "InService", "by an earlier one": "Joining"}, func(e *scenario.Env, _ *rig, reason string) {
		e.Running()
		e.Kill()
		released := harness.LaunchNth(e.Sim, 3)
		e.RegisterAs(scenario.Condition("PodRoutesReady", v1.ConditionFalse, reason), released)
		time.Sleep(time.Hour)
		e.Deny(ec2sim.Action("CreateRoute"))
		e.Start()
		e.Settle()
		e.Says(0, released, scenario.InService)
		e.NeverHeld(released)
	})
}

// Calico gives a Node its first block with its first pod, so a new Node has no route of its own to wait for.
func TestCalicosNewNodeWaitsWhileATableRefusesRoutes(t *testing.T) {
	inEach(t, map[string]func(*ec2sim.Settings){
		"full":   func(s *ec2sim.Settings) { s.Quotas = map[string]int{ec2sim.TableB: 1 + 3} },
		"denied": func(s *ec2sim.Settings) { s.Deny = ec2sim.ToTable(ec2sim.TableB) },
	}, func(e *scenario.Env, r *rig, refuse func(*ec2sim.Settings)) {
		nodes := giveEach(e, r, "calico", e.Populate(3), apart)
		e.Start("PodCIDRSource = calico")
		e.Routed(nodes...)
		e.Sim.Configure(refuse)
		give(e, r, "calico", nodes[0], apart(9))
		time.Sleep(pass)

		plain, tainted := e.Join("plain", ec2sim.SubnetA), harness.Launch(e.Sim, "tainted", ec2sim.SubnetA)
		e.RegisterAs(scenario.Tainted(scenario.StartupTaint), tainted)
		time.Sleep(5 * time.Minute)
		e.NeverReady(plain, tainted)
		e.Remained(harness.Unavailable, plain)
		e.NeverHeld(tainted)
		e.Says(0, plain, scenario.Joining, ec2sim.TableB)

		e.Sim.Configure(func(s *ec2sim.Settings) { s.Quotas, s.Deny = nil, nil })
		e.Says(time.Minute, plain, scenario.Ready)
		e.Routed(plain, tainted)
		e.NeverUnavailable(nodes...)
	})
}

func TestCalicosNewNodeDoesNotWaitForATableThatNoNodeUses(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		withFourTables(e)
		e.Deny(ec2sim.ToTable(ec2sim.PublicTable))
		giveEach(e, r, "calico", e.Populate(3), apart)
		e.Start("PodCIDRSource = calico")
		e.Event(plan.RouteWriteDenied, ec2sim.PublicTable)
		e.Says(time.Second, e.Join("late", ec2sim.SubnetA), scenario.Ready)
	})
}

func TestAnothersUnavailableStandsForAMinute(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, _ *rig) {
		m := e.Running()[0]
		down := scenario.Condition(v1.NodeNetworkUnavailable, v1.ConditionTrue, "CalicoIsDown")
		// calico-node restarts, and comes back.
		e.Settle()
		e.EditStatus(m, down)
		time.Sleep(40 * time.Second)
		e.EditStatus(m, scenario.Condition(v1.NodeNetworkUnavailable, v1.ConditionFalse, "CalicoIsUp"))
		time.Sleep(pass)

		// It restarts with its backend off, and so never takes the condition back.
		e.EditStatus(m, down)
		time.Sleep(59 * time.Second)
		require.Equal(e, []string{"", harness.Routed, "True/CalicoIsDown", "False/CalicoIsUp", "True/CalicoIsDown"}, e.Networks(m))
		time.Sleep(2 * time.Second)
		require.Equal(e, harness.Routed, e.Network(m))
	})
}

func TestWindowsNodeIsIgnoredOnlyBesideCilium(t *testing.T) {
	inEach(t, map[string]string{"cilium": "cilium", "calico": "calico", "node": "node"}, func(e *scenario.Env, r *rig, source string) {
		m := harness.LaunchNth(e.Sim, 0)
		e.RegisterAs(func(node *v1.Node) {
			node.Labels = map[string]string{v1.LabelOSStable: "windows"}
			scenario.Tainted(scenario.StartupTaint)(node)
		}, m)
		e.Start("PodCIDRSource = " + source)
		switch source {
		case "calico":
			e.Routed(give(e, r, source, m, apart(0)))
		case "node":
			e.Routed(m)
		default:
			time.Sleep(2 * defaultDelay)
			e.Says(0, m, "")
			e.Remained("", m)
			require.Empty(e, e.Writes())
			require.Equal(e, 1, metric(e, "multiroute_nodes", "ignored"))
			require.Zero(e, metric(e, "multiroute_findings", ""))
		}
		e.Settle()
		require.False(e, e.HasTaint(m, scenario.StartupTaint))
	})
}
