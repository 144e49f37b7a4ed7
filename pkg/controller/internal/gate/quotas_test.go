package gate

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

func TestWhoGetsTheRoomInTableA(t *testing.T) {
	routeTo := func(r *rig, node int, table string) {
		n := r.world.Nodes[node]
		r.world.Put(table, plan.Route{Destination: n.PodCIDRs[0], Origin: plan.Static, Instance: n.Instance, Interface: "eni-" + n.Name})
	}
	for name, test := range map[string]struct {
		arrange func(*rig)
		want    []string
	}{
		"the oldest Node":            {func(*rig) {}, []string{"n"}},
		"a Node in service":          {func(r *rig) { r.world.Nodes[2].InService = true }, []string{"third"}},
		"one joining Node at a time": {func(r *rig) { r.RoomMade(r.change("n", "a").Quota(), 2, r.now) }, []string{"n"}},
		"as many Nodes in service as fit": {func(r *rig) {
			r.world.Nodes[1].InService, r.world.Nodes[2].InService, r.world.Nodes[3].InService = true, true, true
			r.RoomMade(r.change("n", "a").Quota(), 2, r.now)
		}, []string{"second", "third"}},
		"one that holds a place in another full table": {func(r *rig) { r.fail("n", "b", errFull); routeTo(r, 3, "b") }, []string{"fourth"}},
		"but not in one that has room":                 {func(r *rig) { routeTo(r, 3, "b") }, []string{"n"}},
		"an older one that gains a place later does not overtake it": {func(r *rig) {
			routeTo(r, 3, "b")
			r.fail("second", "b", errFull)
			routeTo(r, 0, "b")
		}, []string{"fourth"}},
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
			if change.Table == "a" && r.Check(&change, r.now).Reason != NoRoom {
				got = append(got, change.Node)
			}
		}
		require.Equal(t, test.want, got, name)
	}
}

func TestNodeThatTheRoomReachesIsNotBlocked(t *testing.T) {
	r := newRig()
	r.fail("n", "a", errFull)
	r.RoomMade(r.change("n", "a").Quota(), 2, r.now)
	r.replan()
	require.Equal(t, Wait{Reason: NoRoom}, r.Check(r.change("second", "a"), r.now))
	require.True(t, r.Check(r.change("third", "a"), r.now).Blocked)
}

func TestLastPlacesAreSharedOutBeforeAnyRefusal(t *testing.T) {
	for routeQuota, want := range map[int]Reason{0: "", 3: NoRoom, 4: ""} {
		r := newRig()
		r.config.RouteQuota = routeQuota
		r.replan()
		require.Equal(t, Wait{}, r.Check(r.change("n", "a"), r.now), routeQuota)
		require.Equal(t, Wait{Reason: want}, r.Check(r.change("second", "a"), r.now), routeQuota)
	}
}

func TestQuotaStaysScarceOnlyWhileRoomWouldHelp(t *testing.T) {
	r := newRig()
	r.world.Nodes = r.world.Nodes[:1]
	r.fail("n", "a", errFull)
	require.Len(t, r.Full(), 1)
	r.fail("n", "a", errTarget)
	require.Empty(t, r.Full())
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
	quota := plan.Quota{Table: "a", Family: plan.IPv4}
	for name, test := range map[string]struct {
		then func(capacity)
		full bool
	}{
		"a create that was in flight succeeds": {func(c capacity) { c.created(quota, at(0)) }, true},
		"a later create succeeds":              {func(c capacity) { c.created(quota, at(2)) }, false},
		"a refusal from before room was made":  {func(c capacity) { c.roomMade(quota, 1, at(3)); c.refused(quota, errFull, at(2), at(4)) }, false},
		"a refusal from after":                 {func(c capacity) { c.roomMade(quota, 1, at(3)); c.refused(quota, errFull, at(3), at(4)) }, true},
	} {
		c := capacity{}
		require.True(t, c.refused(quota, errFull, at(0), at(1)))
		test.then(c)
		require.Equal(t, test.full, c.full()[quota], name)
	}
}
