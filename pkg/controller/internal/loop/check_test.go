package loop

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
	"github.com/multiroute-ccm/multiroute/tests/plantest"
)

// rig is a gate for tables a and b, which four joining Nodes need routes in. They all use table a, and their source/destination checks are on.
type rig struct {
	*Gate
	world *plantest.World
	now   time.Time
}

func newRig() *rig {
	r := &rig{world: plantest.New("a", "b"), now: start}
	for _, name := range []string{"n", "second", "third", "fourth"} {
		r.world.Add(name, "a")
		r.world.Instances["i-"+name].Interfaces[0].SourceDestCheck = true
	}
	r.Gate = New(Settings{}, logr.Discard()).gate
	r.seen.Tables.Sent = start
	r.seen.Tables.Accept(r.world.Tables, start)
	r.replan()
	return r
}

func (r *rig) replan() {
	r.world.Memory.Full = r.Full(r.world.Tables)
	r.Review(plan.Compute(r.world.Input), r.now)
}

// fill sends creates for other Nodes to a table.
func (r *rig) fill(table string, writes int) {
	for n := range writes {
		r.Send(create(table, 100+n, plan.Joining), r.now)
	}
}

// change returns a Node's change to a table, or its check for the empty table.
func (r *rig) change(node, table string) *plan.Change {
	return &r.plan.Changes[slices.IndexFunc(r.plan.Changes, func(c plan.Change) bool { return c.Node == node && c.Table == table })]
}

func (r *rig) send(table string, nodes ...string) {
	for _, node := range nodes {
		r.Send(r.change(node, table), r.now)
	}
}

func (r *rig) fail(node, table string, err error) {
	r.Answered(r.Send(r.change(node, table), r.now), err, r.now)
	r.replan()
}

func TestCheckOfTheRouteOfNodeNInTableA(t *testing.T) {
	for name, test := range map[string]struct {
		arrange func(*rig)
		want    Wait
	}{
		"nothing is in its way": {func(*rig) {}, Wait{}},
		"it is in flight":       {func(r *rig) { r.send("a", "n"); r.replan() }, Wait{Reason: InFlight, StalledFrom: at(1)}},
		"it has been made":      {func(r *rig) { r.Answered(r.Send(r.change("n", "a"), start), nil, start) }, Wait{Reason: InFlight}},

		"the table's share of the window is in use": {func(r *rig) { r.fill("a", narrowWindow/2) }, Wait{Reason: RateLimit, Until: at(1), StalledFrom: at(1)}},
		"another table's is":                        {func(r *rig) { r.fill("b", narrowWindow/2) }, Wait{}},
		"writes that hang take none of it":          {func(r *rig) { r.fill("a", narrowWindow/2); r.now = at(1) }, Wait{}},
		"until there are too many":                  {func(r *rig) { r.fill("a", mostSlowWrites); r.now = at(1) }, Wait{Reason: RateLimit, StalledFrom: at(1)}},
		"EC2 throttles": {
			func(r *rig) { r.fail("second", "b", errThrottled) },
			Wait{Reason: RateLimit, Until: start.Add(time.Second / 5), Bucket: vpc.CreateRoute, Err: errThrottled, Class: vpc.Throttled, ReportFrom: at(10)},
		},
		"its range is being deleted elsewhere": {
			func(r *rig) {
				r.Send(&plan.Change{Op: plan.Delete, Table: "b", Destination: r.change("n", "a").Destination}, start)
			}, Wait{Reason: Race},
		},

		"it has timed out": {func(r *rig) { r.fail("n", "a", errTimeout) }, Wait{Reason: Backoff, Until: start.Add(backoff.Usual.First), Err: errTimeout, ReportFrom: at(3), StalledFrom: start}},
		"a while ago":      {func(r *rig) { r.fail("n", "a", errTimeout); r.now = at(1) }, Wait{}},
		"and is being retried": {
			func(r *rig) { r.fail("n", "a", errTimeout); r.now = at(3); r.send("a", "n") },
			Wait{Reason: InFlight, Err: errTimeout, Blocked: true, ReportFrom: at(3), StalledFrom: start},
		},
		"EC2 refuses its Node": {
			func(r *rig) { r.fail("n", "a", errTarget) },
			Wait{Reason: Backoff, Until: start.Add(backoff.Usual.First), Err: errTarget, Class: vpc.Rejected, TargetRejected: true, ReportFrom: at(3), StalledFrom: start},
		},
		"its table denies writes": {
			func(r *rig) { r.fail("second", "a", errDenied) },
			Wait{Reason: Backoff, Until: at(2), Err: errDenied, Class: vpc.Denied, Blocked: true, ReportFrom: at(1), StalledFrom: start},
		},

		"its table is full, and a Node in service waits": {
			func(r *rig) { r.world.Nodes[1].InService = true; r.fail("second", "a", errFull) },
			Wait{Reason: NoEntry, Err: errFull, Class: vpc.TableFull, Blocked: true, StalledFrom: start},
		},
		"an entry has come free since the tables were read": {
			func(r *rig) {
				r.world.Put("a", plan.Route{Origin: plan.Static, Gateway: "pcx-1"})
				r.replan()
				r.fail("n", "a", errFull)
				r.world.Tables[0].Routes, r.now = nil, at(5)
				r.replan()
			},
			Wait{Reason: NeedsRead, ReadFrom: at(5)},
		},
		"a delete of its slot may yet land": {
			func(r *rig) { r.seen.Tables.doubts[SlotOf(r.change("n", "a"))] = doubt{start, true} },
			Wait{Reason: NeedsRead, ReadFrom: at(10)},
		},
	} {
		r := newRig()
		if test.arrange(r); test.want.Reason == NeedsRead {
			test.want.Read = &r.seen.Tables.Tracker
		}
		require.Equal(t, test.want, r.Check(r.change("n", "a"), r.now), name)
		require.Equal(t, test.want, r.Check(r.change("n", "a"), r.now), "%s, asked again", name)
	}
}

func TestSourceDestCheckWaitsOnlyForItsOwnTablesTurn(t *testing.T) {
	for table, want := range map[string]Reason{"a": RateLimit, "b": ""} {
		r := newRig()
		r.fill(table, narrowWindow/2)
		require.Equal(t, want, r.Check(r.change("n", ""), r.now).Reason, table)
	}
}

func TestThrottlingLastsUntilTheWritesHaveCaughtUp(t *testing.T) {
	r := newRig()
	r.fail("n", "a", errThrottled)
	r.now = at(5)
	r.fail("n", "a", errThrottled)
	require.Equal(t, at(10), r.Check(r.change("n", "a"), r.now).ReportFrom)

	r.Review(&plan.Result{}, r.now)
	r.replan()
	require.NoError(t, r.Check(r.change("n", "a"), r.now).Err)
}

func TestARouteThatReachesItsNodeIsNeverDeletedFirst(t *testing.T) {
	for from, want := range map[string]vpc.Action{"i-n": vpc.ReplaceRoute, "i-other": vpc.DeleteRoute} {
		r := newRig()
		change := &plan.Change{Op: plan.Replace, Table: "a", Instance: "i-n", From: from, Live: true, Priority: plan.Joining}
		r.Answered(r.Send(change, start), errDenied, start)
		require.Equal(t, want, r.Send(change, start).Action, from)
	}
}

func TestARouteIsUnsettledWhileANarrowerOneMayAppear(t *testing.T) {
	r := newRig()
	route := SlotOf(r.change("n", "a"))
	narrower := &plan.Change{Op: plan.Create, Table: "a", Destination: netip.PrefixFrom(route.Destination.Addr(), 26)}
	r.send("a", "n", "second")
	require.False(t, r.Unsettled(route))

	write := r.Send(narrower, start)
	require.True(t, r.Unsettled(route), "in flight")
	r.Answered(write, errTimeout, start)
	require.True(t, r.Unsettled(route), "with an unknown outcome")
	require.False(t, r.Unsettled(Slot{Table: "b", Destination: route.Destination}))
}
