package loop

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

func TestWhoCompetesForTheEntriesOfTableA(t *testing.T) {
	for name, test := range map[string]struct {
		arrange func(*rig)
		want    []string
	}{
		"the oldest Node":                            {func(*rig) {}, []string{"n"}},
		"a Node in service":                          {func(r *rig) { r.world.Nodes[2].InService = true }, []string{"third"}},
		"all Nodes in service":                       {func(r *rig) { r.world.Nodes[1].InService, r.world.Nodes[3].InService = true, true }, []string{"second", "fourth"}},
		"not one that fails elsewhere":               {func(r *rig) { r.fail("n", "b", errTarget) }, []string{"second"}},
		"one that fails here is retried out of turn": {func(r *rig) { r.fail("n", "a", errTarget) }, []string{"n", "second"}},
		"not one whose range another's route occupies": {func(r *rig) {
			r.world.Put("b", plan.Route{Destination: r.world.Nodes[0].PodCIDRs[0], Origin: plan.Static, Gateway: "pcx-1"})
			r.world.Add("uses-b", "b")
		}, []string{"second"}},
	} {
		r := newRig()
		r.fail("second", "a", errFull)
		test.arrange(r)
		r.replan()
		var got []string
		for _, change := range r.plan.Changes {
			if change.Table == "a" && r.mayCompete(&change) {
				got = append(got, change.Node)
			}
		}
		require.Equal(t, test.want, got, name)
	}
}

func TestQuotaIsFollowedOnlyWhileAFreeEntryWouldHelp(t *testing.T) {
	r := newRig()
	r.world.Nodes = r.world.Nodes[:1]
	r.fail("n", "a", errFull)
	require.Len(t, r.Full(r.world.Tables), 1)
	r.fail("n", "a", errTarget)
	require.Empty(t, r.Full(r.world.Tables))
}

func TestFullTableBlocksNobodyWhileARouteIsBeingRemoved(t *testing.T) {
	r := newRig()
	r.world.Put("a", plan.Route{Destination: netip.MustParsePrefix("100.96.9.0/24"), Origin: plan.Static, Interface: "eni-gone", Blackhole: true})
	r.fail("n", "a", errFull)
	require.False(t, r.Check(r.change("n", "a"), r.now).Blocked)
	r.fail("", "a", errDenied)
	require.True(t, r.Check(r.change("n", "a"), r.now).Blocked)
}

func TestWhenATableIsFull(t *testing.T) {
	r := newRig()
	isFull := func() bool { r.replan(); return r.world.Memory.Full[plan.Quota{Table: "a", Family: plan.IPv4}] }
	addRoute := func() { r.world.Put("a", plan.Route{Origin: plan.Static, Gateway: "pcx-1"}) }

	overlapping := r.Send(r.change("second", "a"), r.now)
	r.fail("n", "a", errFull)
	r.Answered(overlapping, nil, r.now)
	addRoute()
	require.True(t, isFull(), "that create took the last entry")

	r.world.Tables[0].Routes = nil
	require.False(t, isFull())
	addRoute()
	require.True(t, isFull(), "it takes no second refusal to know")

	r.Answered(r.Send(r.change("n", "a"), at(5)), nil, at(5))
	addRoute()
	require.False(t, isFull(), "the quota has been raised")
}
