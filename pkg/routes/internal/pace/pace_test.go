package pace_test

import (
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/pace"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

var (
	start        = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	config       = pace.Config{BucketSize: 50, Refill: 5, Proof: 5, Narrow: 12, Wide: 64}
	errThrottled = errors.New("throttled")
)

func TestWindow(t *testing.T) {
	for name, test := range map[string]struct {
		accepted  int
		gap, idle time.Duration
		throttled bool
		want      int
	}{
		"a default bucket":           {accepted: 54, want: 12},
		"more than that":             {accepted: 55, want: 64},
		"any number at the refill":   {accepted: 500, gap: 200 * time.Millisecond, want: 12},
		"more, and then a refusal":   {accepted: 500, throttled: true, want: 12},
		"more, and then a long lull": {accepted: 500, idle: 10 * time.Second, want: 12},
	} {
		rate, now := pace.NewRate(config), start
		for range test.accepted {
			now = now.Add(test.gap)
			rate.Accepted(now)
		}
		if test.throttled {
			rate.Throttled(errThrottled, now, now)
			rate.Accepted(now)
		}
		require.Equal(t, test.want, rate.Window(now.Add(test.idle)), name)
	}
}

func TestThrottlingLastsUntilTheWritesHaveCaughtUp(t *testing.T) {
	rate := pace.NewRate(config)
	rate.Throttled(errThrottled, start, start.Add(time.Second))
	rate.Throttled(errThrottled, start.Add(5*time.Second), start.Add(6*time.Second))
	require.True(t, rate.Next().After(start.Add(6*time.Second)))
	since, err := rate.Throttling()
	require.ErrorIs(t, err, errThrottled)
	require.Equal(t, start, since)
	rate.CaughtUp()
	_, err = rate.Throttling()
	require.NoError(t, err)
}

func change(op plan.Op, table, cidr, eni string) plan.Change {
	destination, _ := netip.ParsePrefix(cidr)
	return plan.Change{Op: op, Table: table, Destination: destination, Interface: eni}
}

func TestRaces(t *testing.T) {
	var inFlight pace.InFlight
	create := pace.Write{Change: change(plan.Create, "a", "100.96.0.0/24", "eni-1")}
	inFlight.Add(create)
	inFlight.Add(pace.Write{Change: change(plan.DisableCheck, "", "", "eni-1")})
	for c, want := range map[plan.Change]bool{
		change(plan.Create, "a", "100.96.0.0/24", "eni-1"): true,
		change(plan.Create, "b", "100.96.0.0/24", "eni-1"): false,
		change(plan.Create, "b", "100.96.0.0/25", "eni-2"): true,
		change(plan.Delete, "b", "100.96.0.0/24", ""):      true,
		change(plan.Create, "a", "100.96.1.0/24", "eni-2"): false,
		change(plan.DisableCheck, "", "", "eni-1"):         true,
		change(plan.DisableCheck, "", "", "eni-2"):         false,
	} {
		require.Equal(t, want, inFlight.Races(&c), c)
	}
	inFlight.Remove(create)
	require.False(t, inFlight.Races(&create.Change))
}

func TestRoom(t *testing.T) {
	limits := pace.Limits{Share: 2, SlowAfter: time.Second, Slow: 3}
	for name, test := range map[string]struct {
		ages []time.Duration
		room bool
		next time.Time
	}{
		"below the share":          {ages: []time.Duration{0}, room: true},
		"at the share":             {ages: []time.Duration{time.Second / 2, 0}, next: start.Add(time.Second / 2)},
		"slow writes do not count": {ages: []time.Duration{2 * time.Second, time.Second, 0}, room: true},
		"until there are too many": {ages: []time.Duration{3 * time.Second, 2 * time.Second, time.Second}},
	} {
		var inFlight pace.InFlight
		for _, age := range test.ages {
			inFlight.Add(pace.Write{Action: vpc.CreateRoute, Change: plan.Change{Table: "a"}, Sent: start.Add(-age)})
		}
		room, next := inFlight.HasRoom(vpc.CreateRoute, "a", limits, start)
		require.Equal(t, test.room, room, name)
		require.Equal(t, test.next, next, name)
		room, _ = inFlight.HasRoom(vpc.CreateRoute, "b", limits, start)
		require.True(t, room, "another table has a share of its own")
	}
}
