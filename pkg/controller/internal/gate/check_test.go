package gate

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/observed"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
	"github.com/multiroute-ccm/multiroute/tests/plantest"
)

// rig is a gate for tables a and b, which four joining Nodes need routes in. They all use table a, and their checks are on.
type rig struct {
	*Gate
	world *plantest.World
	now   time.Time
}

func newRig() *rig {
	r := &rig{world: plantest.New("a", "b"), now: start}
	for _, name := range []string{"n", "second", "third", "fourth"} {
		r.world.Add(name, "a")
		instance := r.world.Instances["i-"+name]
		instance.SourceDestCheck = true
		r.world.Instances["i-"+name] = instance
	}
	r.Gate = New(Config{
		NeedsLease: true, LeaseRetry: time.Second, Rate: RateConfig{BucketSize: 50, Refill: 5, Narrow: 4, Wide: 8}, SlowWrite: time.Second, MostSlowWrites: 3,
		Retry: retries, Freshness: 2 * time.Second, ReportAfter: 3 * time.Second, ReportDenialAfter: time.Second, ReportThrottlingAfter: 10 * time.Second,
	}, observed.New(observed.InstancesConfig{LagBound: 10 * time.Second}))
	r.LeaseRenewed(at(100), start)
	r.seen.Tables.AcceptAll(r.world.Tables, start)
	r.replan()
	return r
}

func (r *rig) replan() { r.Review(plan.Compute(r.world.Input), r.now) }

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
		"a dry run":             {func(r *rig) { r.config.DryRun = true }, Wait{Reason: DryRun}},
		"the lease has lapsed":  {func(r *rig) { r.now = at(100) }, Wait{Reason: NoLease, Until: at(101)}},
		"it is in flight":       {func(r *rig) { r.send("a", "n"); r.replan() }, Wait{Reason: InFlight, StalledFrom: at(1)}},
		"it has been made":      {func(r *rig) { r.Answered(r.Send(r.change("n", "a"), start), nil, start) }, Wait{Reason: InFlight}},

		"the table's share of the window is in use": {func(r *rig) { r.send("a", "second", "third") }, Wait{Reason: RateLimit, Until: at(1), StalledFrom: at(1)}},
		"another table's is":                        {func(r *rig) { r.send("b", "second", "third") }, Wait{}},
		"writes that hang take none of it":          {func(r *rig) { r.send("a", "second", "third"); r.now = at(1) }, Wait{}},
		"until there are too many":                  {func(r *rig) { r.send("a", "second", "third", "fourth"); r.now = at(1) }, Wait{Reason: RateLimit, StalledFrom: at(1)}},
		"a create has just left for its table": {
			func(r *rig) { r.config.CreateGap = time.Millisecond; r.send("a", "second") },
			Wait{Reason: RateLimit, Until: start.Add(time.Millisecond), StalledFrom: at(1)},
		},
		"EC2 throttles": {
			func(r *rig) { r.fail("second", "b", errThrottled) },
			Wait{Reason: RateLimit, Until: start.Add(time.Second / 5), Bucket: vpc.CreateRoute, Err: errThrottled, Class: vpc.Throttled, ReportFrom: at(10)},
		},
		"its range is being deleted elsewhere": {
			func(r *rig) {
				r.Send(&plan.Change{Op: plan.Delete, Table: "b", Destination: r.change("n", "a").Destination}, start)
			}, Wait{Reason: Race},
		},

		"it has timed out": {func(r *rig) { r.fail("n", "a", errTimeout) }, Wait{Reason: Backoff, Until: at(1), Err: errTimeout, ReportFrom: at(3), StalledFrom: start}},
		"a while ago":      {func(r *rig) { r.fail("n", "a", errTimeout); r.now = at(1) }, Wait{}},
		"and is being retried": {
			func(r *rig) { r.fail("n", "a", errTimeout); r.now = at(3); r.send("a", "n") },
			Wait{Reason: InFlight, Err: errTimeout, Blocked: true, ReportFrom: at(3), StalledFrom: start},
		},
		"EC2 refuses its Node": {
			func(r *rig) { r.fail("n", "a", errTarget) },
			Wait{Reason: Backoff, Until: at(1), Err: errTarget, Class: vpc.Rejected, TargetRejected: true, ReportFrom: at(3), StalledFrom: start},
		},
		"its table denies writes": {
			func(r *rig) { r.fail("second", "a", errDenied) },
			Wait{Reason: Backoff, Until: at(2), Err: errDenied, Class: vpc.Denied, Blocked: true, ReportFrom: at(1), StalledFrom: start},
		},

		"its table is full, and a Node in service waits": {
			func(r *rig) { r.world.Nodes[1].InService = true; r.fail("second", "a", errFull) },
			Wait{Reason: NoRoom, Err: errFull, Class: vpc.TableFull, Blocked: true, StalledFrom: start},
		},
		"room has come free since the table was read": {
			func(r *rig) {
				r.fail("n", "a", errFull)
				r.now = at(5)
				r.RoomMade(r.change("n", "a").Quota(), 1, r.now)
				r.replan()
			},
			Wait{Reason: NeedsRead, Read: observed.Read{Table: "a"}},
		},
		"a delete of its slot may yet land": {
			func(r *rig) { r.seen.Tables.RemovalFailed(observed.SlotOf(r.change("n", "a")), start) },
			Wait{Reason: NeedsRead, Read: observed.Read{TablesFrom: at(10)}},
		},
	} {
		r := newRig()
		test.arrange(r)
		require.Equal(t, test.want, r.Check(r.change("n", "a"), r.now), name)
		require.Equal(t, test.want, r.Check(r.change("n", "a"), r.now), "%s, asked again", name)
	}
}

func TestNodesCheckWaitsOnlyForItsOwnTablesTurn(t *testing.T) {
	for table, want := range map[string]Reason{"a": RateLimit, "b": ""} {
		r := newRig()
		r.send(table, "second", "third")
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
