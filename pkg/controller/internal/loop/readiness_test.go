package loop

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/plantest"
)

// facts has the writes to one table fail, those for one Node rejected, and the slots of one table unsettled.
type facts struct {
	failing, rejected, unsettled string
	unusable                     bool
}

func (f facts) judge(w *plantest.World) (*plan.Result, *Judge) {
	s := &step{Loop: New(Settings{}, logr.Discard()), now: at(5)}
	s.input, s.plan = w.Input, plan.Compute(w.Input)
	if f.unusable {
		s.seen.Instances.Fail("i-n", errors.New("down"), at(0))
	}
	for _, change := range s.plan.Changes {
		wait := Wait{Reason: InFlight, TargetRejected: change.Node == f.rejected}
		if f.failing != "" && change.Table == f.failing {
			wait.Err, wait.Blocked, wait.StalledFrom = errors.New("refused"), true, at(0)
		}
		s.waits = append(s.waits, wait)
	}
	for _, node := range w.Nodes {
		for _, cidr := range node.PodCIDRs {
			s.seen.Tables.doubts[Slot{Table: f.unsettled, Destination: cidr}] = doubt{at(0), true}
		}
	}
	return s.plan, newJudge(s)
}

func TestReadinessOfNodeN(t *testing.T) {
	type world = *plantest.World
	checkOn := func(w world) { w.Instances["i-n"].Interfaces[0].SourceDestCheck = true }
	for name, test := range map[string]struct {
		arrange func(world)
		facts   facts
		cause   string
		blocked bool
	}{
		"in every table":                       {arrange: func(w world) { w.Add("n", "a", "a", "b") }},
		"an unused table is being written":     {arrange: func(w world) { w.Add("n", "a", "a") }, cause: "being written"},
		"an unused table fails":                {arrange: func(w world) { w.Add("n", "a", "a") }, facts: facts{failing: "b"}},
		"its own table fails":                  {arrange: func(w world) { w.Add("n", "a", "b") }, facts: facts{failing: "a"}, cause: "in a: refused", blocked: true},
		"the table of a Node in service fails": {arrange: func(w world) { w.Add("n", "a", "a"); w.Add("old", "b", "a", "b").InService = true }, facts: facts{failing: "b"}, cause: "in b: refused", blocked: true},
		"that Node is refused": {arrange: func(w world) {
			w.Add("n", "a", "a")
			old := w.Add("old", "b")
			old.InService, old.PodCIDRs = true, []netip.Prefix{netip.MustParsePrefix("8.8.8.0/24")}
		}, facts: facts{failing: "b"}},
		"its own table lacks a Node in service": {arrange: func(w world) { w.Add("n", "a", "a", "b"); w.Add("old", "b", "b").InService = true }, cause: "still being filled"},
		"and cannot be filled":                  {arrange: func(w world) { w.Add("n", "a", "a", "b"); w.Add("old", "b", "b").InService = true }, facts: facts{failing: "a"}, cause: "incomplete", blocked: true},
		"because EC2 refuses that Node":         {arrange: func(w world) { w.Add("n", "a", "a", "b"); w.Add("old", "b", "b").InService = true }, facts: facts{rejected: "old"}},
		"it reaches that Node by another interface": {arrange: func(w world) {
			w.Add("n", "a", "a", "b")
			old := w.Add("old", "b", "b")
			old.InService = true
			w.Put("a", plan.Route{Destination: old.PodCIDRs[0], Origin: plan.Static, Instance: old.Instance, Interface: "eni-second"})
		}, facts: facts{failing: "a"}},
		"its own table lacks a joining Node": {arrange: func(w world) { w.Add("n", "a", "a", "b"); w.Add("new", "b") }},
		"its source/destination check is on": {arrange: func(w world) { w.Add("n", "a", "a", "b"); checkOn(w) }, cause: "being written"},
		"its route may be being removed":     {arrange: func(w world) { w.Add("n", "a", "a", "b") }, facts: facts{unsettled: "a"}, cause: "not settled"},
		"so may that of a Node in service": {arrange: func(w world) {
			w.Add("old", "b", "a", "b").InService = true
			n := w.Add("n", "a")
			n.PodCIDRs, n.OnDemand = nil, true
		}, facts: facts{unsettled: "a"}, cause: "still being filled"},
		"or the route that is in that Node's way": {arrange: func(w world) {
			w.Put("a", plan.Route{Destination: w.Add("old", "b", "b").PodCIDRs[0], Origin: plan.Static, Instance: "i-n", Interface: "eni-n"})
			w.Nodes[0].InService = true
			n := w.Add("n", "a")
			n.PodCIDRs, n.OnDemand = nil, true
		}, facts: facts{unsettled: "a"}, cause: "still being filled"},
		"another's route occupies its range": {arrange: func(w world) {
			w.Put("a", plan.Route{Destination: w.Add("n", "a", "b").PodCIDRs[0], Origin: plan.Static, Gateway: "pcx-1"})
		}, cause: "pcx-1", blocked: true},
		"another's route takes half of its range": {arrange: func(w world) {
			w.Add("n", "a", "a", "b")
			w.Put("a", plan.Route{Destination: netip.MustParsePrefix("100.96.0.0/25"), Gateway: "vgw-1"})
		}, cause: "vgw-1", blocked: true},
		"in a table that no Node uses": {arrange: func(w world) {
			w.Put("b", plan.Route{Destination: w.Add("n", "a", "a").PodCIDRs[0], Origin: plan.Static, Gateway: "pcx-1"})
		}},
		"in a joining Node's table": {arrange: func(w world) {
			w.Put("b", plan.Route{Destination: w.Add("n", "a", "a").PodCIDRs[0], Origin: plan.Static, Gateway: "pcx-1"})
			w.Add("new", "b")
		}, cause: "pcx-1", blocked: true},
		"EC2 refuses it in a joining Node's table": {
			arrange: func(w world) { w.Add("n", "a", "a"); w.Add("new", "b") }, facts: facts{failing: "b", rejected: "n"}, cause: "in b: refused", blocked: true,
		},
		"its own table is not managed, and it is in no other": {arrange: func(w world) { w.Add("n", "x") }, facts: facts{failing: "a"}, cause: "in a: refused", blocked: true},
		"its instance has not been read":                      {arrange: func(w world) { w.Add("n", "a"); clear(w.Instances) }, cause: "has not been read"},
		"and cannot be":                                       {arrange: func(w world) { w.Add("n", "a"); clear(w.Instances) }, facts: facts{unusable: true}, cause: "has not been read", blocked: true},
		"it has no range":                                     {arrange: func(w world) { w.Add("n", "a").PodCIDRs = nil }, cause: "no pod CIDR"},
		"and gets one on demand":                              {arrange: func(w world) { n := w.Add("n", "a"); n.PodCIDRs, n.OnDemand = nil, true }},
		"but its source/destination check is on":              {arrange: func(w world) { n := w.Add("n", "a"); n.PodCIDRs, n.OnDemand = nil, true; checkOn(w) }, cause: "being written"},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.New("a", "b")
			test.arrange(w)
			result, judge := test.facts.judge(w)
			got := judge.Verdict(result.Node("n"))
			require.Equal(t, test.blocked, got.Blocked)
			if test.cause == "" {
				require.NoError(t, got.Cause)
			} else {
				require.ErrorContains(t, got.Cause, test.cause)
			}
		})
	}
}

func TestTwoNodesThatCannotReachEachOtherAreNotBothReady(t *testing.T) {
	w := plantest.New("a", "b")
	w.Add("first", "a", "a", "b")
	w.Add("second", "b", "b")
	result, judge := facts{failing: "a"}.judge(w)
	require.True(t, judge.Verdict(result.Node("first")).Ready())
	require.True(t, judge.Verdict(result.Node("second")).Ready(), "either could be the first in service")
	judge.PutInService(result.Node("first"))
	require.True(t, judge.Verdict(result.Node("second")).Blocked)
}
