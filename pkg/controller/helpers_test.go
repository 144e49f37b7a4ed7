package controller_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/cni"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// defaultDelay is the RemovalDelay of a config that sets none.
const defaultDelay = 5 * time.Minute

// inEach runs a test in virtual time for each of the named cases.
func inEach[Case any](t *testing.T, cases map[string]Case, test func(*scenario.Env, *rig, Case)) {
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(e *scenario.Env, r *rig) { test(e, r, cases[name]) })
		})
	}
}

// with returns the machine as it is to be routed: by the CNI's ranges, not by those of its spec.
func with(m harness.Machine, cidrs ...string) harness.Machine {
	m.CIDRs = cidrs
	return m
}

// give has "cilium" set a Node's ranges, or "calico" add blocks with one pod each. It returns the machine with those.
func give(e *scenario.Env, r *rig, source string, m harness.Machine, cidrs ...string) harness.Machine {
	e.Helper()
	if source == "cilium" {
		require.NoError(e, cni.Put(e.Context(), r.cni, cni.CiliumNode(m.Name, e.Node(m).UID, cidrs...)))
		return with(m, cidrs...)
	}
	for _, cidr := range cidrs {
		require.NoError(e, cni.Put(e.Context(), r.cni, cni.CalicoV1.Claim(m.Name, cidr, m.Name)...))
	}
	return with(m, cidrs...)
}

// metric returns the sum of the series of a gauge or counter whose first labels have some values.
// The registry is the process's, so a counter has the counts of earlier tests too.
func metric(e *scenario.Env, name string, labels ...string) (sum int) {
	e.Helper()
	families, err := legacyregistry.DefaultGatherer.Gather()
	require.NoError(e, err)
	found := false
	for _, family := range families {
		for _, series := range family.GetMetric() {
			matches := family.GetName() == name
			for i := 0; matches && i < len(labels); i++ {
				matches = series.GetLabel()[i].GetValue() == labels[i]
			}
			if matches {
				sum, found = sum+int(series.GetGauge().GetValue()+series.GetCounter().GetValue()), true
			}
		}
	}
	require.True(e, found, "there is no series %s %s", name, labels)
	return sum
}

// findings returns how many findings with a reason hold now.
func findings(e *scenario.Env, reason plan.Reason) int {
	e.Helper()
	return metric(e, "multiroute_findings", string(reason))
}

// apart returns the n-th of some ranges that overlap no Node's spec.podCIDRs.
func apart(n int) string { return fmt.Sprintf("100.100.%d.0/24", n) }

// giveEach gives the n-th machine the n-th range.
func giveEach(e *scenario.Env, r *rig, source string, machines []harness.Machine, ranges func(int) string) (given []harness.Machine) {
	for n, m := range machines {
		given = append(given, give(e, r, source, m, ranges(n)))
	}
	return given
}
