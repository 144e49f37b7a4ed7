package scenario

import (
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// These checks say that something has not happened. The present state cannot show that, because
// the controller repairs much of what it breaks. So they read the logs of the Nodes and of EC2's calls.

// each checks every machine, and fails the test if there is none.
func (e *Env) each(machines []harness.Machine, check func(harness.Machine)) {
	e.Helper()
	require.NotEmpty(e, machines, "there is no machine to check")
	for _, m := range machines {
		check(m)
	}
}

// NeverUnavailable fails the test unless the Nodes are reported as routed, and were never marked unavailable or told of a failure.
func (e *Env) NeverUnavailable(machines ...harness.Machine) {
	e.Helper()
	e.NeverBlocked(machines...)
	// In real time, a busy machine can make a Node wait for long enough to be marked unavailable.
	if e.Virtual {
		e.NeverMarkedUnavailable(machines...)
	}
}

// NeverBlocked is NeverUnavailable for Nodes that may have been marked unavailable while they waited for their turn.
func (e *Env) NeverBlocked(machines ...harness.Machine) {
	e.Helper()
	e.each(machines, func(m harness.Machine) {
		e.Helper()
		e.Remained(harness.Routed, m)
		require.Empty(e, slices.DeleteFunc(e.Events("FailedToCreateRoute"), func(event v1.Event) bool { return event.InvolvedObject.Name != m.Name }))
	})
}

// NeverMarkedUnavailable fails the test if a route controller has ever marked one of the Nodes as unavailable.
func (e *Env) NeverMarkedUnavailable(machines ...harness.Machine) {
	e.Helper()
	e.each(machines, func(m harness.Machine) {
		e.Helper()
		require.NotContains(e, e.Networks(m), harness.Unavailable, "%s has been marked unavailable", m.Name)
	})
}

// NeverReady fails the test if one of the Nodes has ever been told that it is ready, or has lost the startup taint.
func (e *Env) NeverReady(machines ...harness.Machine) {
	e.Helper()
	e.each(machines, func(m harness.Machine) {
		e.Helper()
		versions := e.versions(m)
		for _, node := range versions {
			routes, _ := podRoutesReady(node)
			require.NotEqual(e, Ready, routes, m.Name)
			require.NotEqual(e, harness.Routed, harness.Network(node), m.Name)
			require.Equal(e, hasTaint(versions[0], StartupTaint), hasTaint(node, StartupTaint), "the startup taint of %s", m.Name)
		}
	})
}

// Remained fails the test unless the Nodes have a condition, and have had no other since they first had it.
// With "", they have never had one.
func (e *Env) Remained(want string, machines ...harness.Machine) {
	e.Helper()
	e.each(machines, func(m harness.Machine) {
		e.Helper()
		values := e.Networks(m)
		require.Equal(e, len(values)-1, slices.Index(values, want), "the NetworkUnavailable condition of %s has been %q, and should have remained %q", m.Name, values, want)
	})
}

// NeverCut fails the test unless the machines are in all of Tables, and no route to one of their pod CIDRs
// has ever been deleted or replaced there. A request that failed counts too.
func (e *Env) NeverCut(machines ...harness.Machine) {
	e.Helper()
	e.NotCutSince(time.Time{}, machines...)
}

// NotCutSince is NeverCut for the time since start.
func (e *Env) NotCutSince(start time.Time, machines ...harness.Machine) {
	e.Helper()
	require.Empty(e, e.writesFor(machines, ec2sim.Since(start), removals))
	e.InTables(0, machines...)
}

// NeverRouted fails the test if a route to one of the machines' pod CIDRs has ever been written in Tables.
func (e *Env) NeverRouted(machines ...harness.Machine) {
	e.Helper()
	require.Empty(e, e.writesFor(machines))
}

func (e *Env) writesFor(machines []harness.Machine, conditions ...func(ec2sim.Call) bool) []ec2sim.Call {
	e.Helper()
	var cidrs []string
	e.each(machines, func(m harness.Machine) {
		require.NotEmpty(e, m.CIDRs, "%s has no pod CIDR to check", m.Name)
		cidrs = append(cidrs, m.CIDRs...)
	})
	return e.Writes(append(conditions, func(c ec2sim.Call) bool {
		return slices.Contains(cidrs, c.Destination()) && slices.Contains(e.tables(), c.Table())
	})...)
}

// Keep returns a function that fails the test unless the tables still have every route
// that they have now, and none of those has been deleted or replaced meanwhile.
func (e *Env) Keep() (check func()) {
	start, before := time.Now(), e.Sim.World()
	return func() {
		e.Helper()
		after := e.Sim.World()
		for _, table := range before.Tables {
			require.Subset(e, after.Table(table.ID).Routes, table.Routes, table.ID)
			wasThere := func(c ec2sim.Call) bool { return table.Target(c.Destination()) != "" }
			require.Empty(e, e.Writes(ec2sim.Since(start), removals, ec2sim.ToTable(table.ID), wasThere))
		}
	}
}

// Quiet fails the test if anything is written while the controller settles.
func (e *Env) Quiet() {
	e.Helper()
	start := time.Now()
	e.Settle()
	require.Empty(e, e.Writes(ec2sim.Since(start)))
	// A controller that stopped early on would be quiet too.
	require.NotEmpty(e, e.Sim.Calls(ec2sim.Since(start.Add(lagBound))), "the controller is not running")
}

// NoEvent fails the test if there is such an event once the controller has settled. Most
// findings are raised only when their cause has lasted, so a look at once would find none.
func (e *Env) NoEvent(reason plan.Reason, words ...string) {
	e.Helper()
	e.Settle()
	require.Empty(e, e.Events(reason, words...))
}
