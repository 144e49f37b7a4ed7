// Package scenario holds the stories that the controller must get right. pkg/controller runs
// them all in virtual time, where their deadlines are exact. tests/e2e runs the few that
// prove the wiring again, with the built binary and a real kube-apiserver.
package scenario

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// Scenario is one story. It begins with ec2sim.ThreeZones, no Nodes and no controller.
type Scenario struct {
	Name string
	Run  func(*Env)
}

// All returns every scenario.
func All() []Scenario { return slices.Concat(OfRoutes(), readiness) }

// OfRoutes returns the scenarios that hold whoever sets the Nodes' conditions.
func OfRoutes() []Scenario {
	return slices.Concat(lifecycle, ownership, assignments, faults, selection, stress, mistakes, shapes, ranges, blackholes, pods)
}

const (
	// lagBound is how long a new leader deletes nothing.
	lagBound = 10 * time.Second
	// realTimeout replaces every deadline in real time, where speed is not the test's business.
	realTimeout = 2 * time.Minute
)

// Env is what a scenario acts on.
type Env struct {
	*testing.T
	Sim  *ec2sim.Sim
	Kube kubernetes.Interface
	// Period is the time between the controller's syncs.
	Period  time.Duration
	Virtual bool
	// Foreign is set if the controller is not ours, and so sends none of our events.
	Foreign bool
	// StockConditions is set if the stock route controller sets the conditions, and so there is no PodRoutesReady.
	StockConditions bool
	// Launch starts a controller, and returns what kills it.
	Launch func(cloudConfig, clusterCIDR string) (kill func())

	// Tables are those in which Routed expects routes; the three zones' if nil.
	Tables []string
	// ClusterCIDR is ec2sim's if empty.
	ClusterCIDR string
	kill        func()
	nodeLog     nodeLog
}

// Zones are the tables of ec2sim.ThreeZones that carry the cluster's tag.
var Zones = []string{ec2sim.TableA, ec2sim.TableB, ec2sim.TableC}

func (e *Env) tables() []string {
	if e.Tables == nil {
		return Zones
	}
	return e.Tables
}

// Start starts the controller with the given lines under [Routes].
func (e *Env) Start(routes ...string) {
	cidr := e.ClusterCIDR
	if cidr == "" {
		cidr = ec2sim.ClusterCIDR
	}
	e.kill = e.Launch("[Routes]\n"+strings.Join(routes, "\n")+"\n", cidr)
}

// Kill ends the controller without warning.
func (e *Env) Kill() { e.kill() }

// Join launches an instance and registers its Node.
func (e *Env) Join(name, subnet string, cidrs ...string) harness.Machine {
	m := harness.Launch(e.Sim, name, subnet, cidrs...)
	e.Register(m)
	return m
}

// Populate joins n Nodes, spread over the three zones.
func (e *Env) Populate(n int) []harness.Machine {
	machines := make([]harness.Machine, n)
	for i := range machines {
		machines[i] = harness.LaunchNth(e.Sim, i)
	}
	e.Register(machines...)
	return machines
}

// Running starts the controller with three Nodes, and waits until they are routed.
func (e *Env) Running(routes ...string) []harness.Machine {
	e.Helper()
	machines := e.Populate(3)
	e.Start(routes...)
	e.Routed(machines...)
	return machines
}

// Register creates Nodes.
func (e *Env) Register(machines ...harness.Machine) {
	e.Helper()
	e.RegisterAs(func(*v1.Node) {}, machines...)
}

// Delete deletes Nodes, and leaves their instances as they are.
func (e *Env) Delete(machines ...harness.Machine) {
	e.Helper()
	for _, m := range machines {
		require.NoError(e, e.Kube.CoreV1().Nodes().Delete(e.Context(), m.Name, metav1.DeleteOptions{}))
	}
}

// SetState changes the state of a machine's instance.
func (e *Env) SetState(m harness.Machine, state string) {
	e.Sim.Update(func(w *ec2sim.World) { w.Instance(m.Instance).State = state })
}

// Put writes a route into the tables from outside.
func (e *Env) Put(destination, target string, tables ...string) {
	e.Sim.Update(func(w *ec2sim.World) {
		for _, table := range tables {
			w.Table(table).Put(destination, target)
		}
	})
}

// Deny sets the IAM policy.
func (e *Env) Deny(policy func(ec2sim.Call) bool) {
	e.Sim.Configure(func(s *ec2sim.Settings) { s.Deny = policy })
}

// Within fails the test unless check comes to hold within the deadline.
func (e *Env) Within(deadline time.Duration, check func() error) {
	e.Helper()
	if !e.Virtual {
		deadline = realTimeout
	}
	require.NoError(e, harness.Poll(e.Context(), 200*time.Millisecond, deadline, check))
}

// Settle lets enough time pass for the controller to do whatever it is going to.
func (e *Env) Settle() { time.Sleep(lagBound + 3*e.Period) }

// InTables waits until the machines' routes are in all of Tables.
func (e *Env) InTables(deadline time.Duration, machines ...harness.Machine) {
	e.Helper()
	e.eachWithin(deadline, machines, harness.Machine.RoutedIn)
}

// Gone waits until the machines' pod CIDRs are in none of Tables.
func (e *Env) Gone(deadline time.Duration, machines ...harness.Machine) {
	e.Helper()
	e.each(machines, func(m harness.Machine) { require.NotEmpty(e, m.CIDRs, "%s has no pod CIDR to check", m.Name) })
	e.eachWithin(deadline, machines, harness.Machine.GoneFrom)
}

func (e *Env) eachWithin(deadline time.Duration, machines []harness.Machine, check func(harness.Machine, *ec2sim.World, ...string) error) {
	e.Helper()
	require.NotEmpty(e, machines, "there is no machine to check")
	e.Within(deadline, func() (err error) {
		w := e.Sim.World()
		for _, m := range machines {
			err = errors.Join(err, check(m, w, e.tables()...))
		}
		return err
	})
}

// Routed waits until the machines are in all of Tables and are reported as routed.
func (e *Env) Routed(machines ...harness.Machine) {
	e.Helper()
	e.InTables(time.Minute, machines...)
	e.Reported(harness.Routed, machines...)
}

// Network returns a Node's condition, as harness.Network gives it.
func (e *Env) Network(m harness.Machine) string {
	e.Helper()
	return harness.Network(e.Node(m))
}

// Reported waits until the Nodes have a condition.
func (e *Env) Reported(want string, machines ...harness.Machine) {
	e.Helper()
	require.NotEmpty(e, machines, "there is no machine to check")
	e.Within(3*e.Period, func() error {
		for _, m := range machines {
			if got := e.Network(m); got != want {
				return fmt.Errorf("the NetworkUnavailable condition of %s is %q, not %q", m.Name, got, want)
			}
		}
		return nil
	})
}

// Writes returns the writes that match the conditions.
func (e *Env) Writes(conditions ...func(ec2sim.Call) bool) []ec2sim.Call {
	return e.Sim.Calls(append(conditions, ec2sim.Call.Write)...)
}

// Events returns the warnings with a reason whose message has all of the words.
func (e *Env) Events(reason plan.Reason, words ...string) []v1.Event {
	return e.events(v1.EventTypeWarning, reason, words...)
}

// EventCount fails the test unless there are so many warnings with a reason, if the controller sends ours.
func (e *Env) EventCount(reason plan.Reason, want int) {
	e.Helper()
	if !e.Foreign {
		require.Len(e, e.Events(reason), want)
	}
}

// Ended returns the events which say that a finding has ended.
func (e *Env) Ended(reason plan.Reason) []v1.Event { return e.events(v1.EventTypeNormal, reason) }

func (e *Env) events(kind string, reason plan.Reason, words ...string) []v1.Event {
	e.Helper()
	list, err := e.Kube.CoreV1().Events("").List(e.Context(), metav1.ListOptions{})
	require.NoError(e, err)
	return slices.DeleteFunc(list.Items, func(event v1.Event) bool {
		return event.Type != kind || event.Reason != string(reason) || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(event.Message, word) })
	})
}

// Event waits for such an event.
func (e *Env) Event(reason plan.Reason, words ...string) {
	e.Helper()
	if e.Foreign {
		e.Settle()
		return
	}
	e.Within(2*e.Period, func() error {
		if len(e.Events(reason, words...)) == 0 {
			return fmt.Errorf("no %s event with %q among %v", reason, words, e.Events(reason))
		}
		return nil
	})
}

// outsider launches an instance that is no Node, and returns it and its interface.
func (e *Env) outsider(state string, tags ec2sim.Tags) (id, eni string) {
	e.Sim.Update(func(w *ec2sim.World) {
		instance := w.Launch(ec2sim.PublicSubnet, tags)
		instance.State = state
		id, eni = instance.ID, instance.Primary().ID
	})
	return id, eni
}

// tag gives a table the cluster's tag.
func (e *Env) tag(table string) {
	e.Sim.Update(func(w *ec2sim.World) { w.Table(table).Tags = ec2sim.ClusterTags(ec2sim.ClusterID) })
}

var removals = ec2sim.Action("DeleteRoute", "ReplaceRoute")
