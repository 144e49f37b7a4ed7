package retry_test

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/retry"
)

var (
	start  = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	config = retry.Config{Passing: retry.Schedule{First: time.Second, Longest: 8 * time.Second}, Lasting: retry.Schedule{First: 2 * time.Second, Longest: 8 * time.Second}, SuspectAfter: 3}

	errTimeout = errors.New("timeout")
	errDenied  = &smithy.GenericAPIError{Code: "UnauthorizedOperation"}
	errFull    = &smithy.GenericAPIError{Code: "RouteLimitExceeded"}
	errTarget  = &smithy.GenericAPIError{Code: "IncorrectInstanceState"}
	errExpired = &smithy.GenericAPIError{Code: "RequestExpired"}
)

func at(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }

func create(table string, n int, priority plan.Priority) *plan.Change {
	return &plan.Change{Op: plan.Create, Table: table, Destination: netip.MustParsePrefix(fmt.Sprintf("100.96.%d.0/24", n)), Priority: priority}
}

func all(*plan.Change) bool { return true }

func TestBackoffDoublesUpToItsLongest(t *testing.T) {
	var b retry.Backoff
	require.False(t, b.Failing())
	for i, want := range []int{1, 2, 4, 8, 8} {
		b.Fail(errTimeout, at(i), at(100), config.Passing)
		require.Equal(t, at(100+want), b.Retry)
	}
	require.Equal(t, at(0), b.Since)
	b.Failures = 1000
	b.Fail(errTimeout, at(0), at(0), config.Passing)
	require.Equal(t, at(8), b.Retry)
}

func TestWhatAFailureStops(t *testing.T) {
	sameTable, joining, otherTable := create("a", 9, plan.InUse), create("a", 8, plan.Joining), create("b", 9, plan.InUse)
	for name, test := range map[string]struct {
		err      error
		failures int
		stopped  []*plan.Change
		rejected bool
	}{
		"one timeout stops nothing else":                   {errTimeout, 1, nil, false},
		"several make the table suspect, but for new ones": {errTimeout, 3, []*plan.Change{sameTable}, false},
		"a denial stops the table":                         {errDenied, 1, []*plan.Change{sameTable, joining}, false},
		"so does a full table":                             {errFull, 1, []*plan.Change{sameTable, joining}, false},
		"refused targets are their Nodes' own":             {errTarget, 5, nil, true},
		"a fault of the client stops everything":           {errExpired, 1, []*plan.Change{sameTable, joining, otherTable}, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := retry.NewWrites(config)
			for n := range test.failures {
				first := w.Failed(create("a", n, plan.InUse), test.err, at(0), at(1))
				require.True(t, first)
			}
			var stopped []*plan.Change
			for _, change := range []*plan.Change{sameTable, joining, otherTable} {
				if w.Permit(change) != (retry.Permit{}) {
					stopped = append(stopped, change)
					require.ErrorIs(t, w.Cause(change).Err, test.err)
				}
			}
			require.Equal(t, test.stopped, stopped)
			require.Equal(t, test.rejected, w.TargetRejected(create("a", 0, plan.InUse)))
			require.True(t, w.Permit(create("a", 0, plan.InUse)).NotBefore.After(at(1)))

			w.Review(nil)
			require.True(t, w.Healthy(), "what no plan wants is forgotten")
		})
	}
}

func TestProbesTakeTurns(t *testing.T) {
	w := retry.NewWrites(config)
	changes := []plan.Change{*create("a", 0, plan.InUse), *create("a", 1, plan.InUse)}
	for round, turn := range []int{0, 1, 0, 1} {
		if round > 0 {
			w.ChooseProbes(changes, all)
			require.False(t, w.Permit(&changes[turn]).NotItsTurn)
			require.True(t, w.Permit(&changes[1-turn]).NotItsTurn)
		}
		require.Equal(t, round == 0, w.Failed(&changes[turn], errDenied, at(20*round), at(20*round+1)))
	}
	w.Succeeded(&changes[0], at(100))
	require.False(t, w.Permit(&changes[1]).NotItsTurn)
}

func TestWhatResetsATableThatIsFull(t *testing.T) {
	waiting := create("a", 1, plan.Joining)
	for name, test := range map[string]struct {
		then  func(*retry.Writes)
		reset bool
	}{
		"a success that overlapped the refusal": {func(w *retry.Writes) { w.Succeeded(create("a", 2, plan.Joining), at(0)) }, false},
		"a later success":                       {func(w *retry.Writes) { w.Succeeded(create("a", 2, plan.Joining), at(5)) }, true},
		"room in it":                            {func(w *retry.Writes) { w.RoomMade(waiting.Quota()) }, true},
		"room in its other family":              {func(w *retry.Writes) { w.RoomMade(plan.Quota{Table: "a", Family: plan.IPv6}) }, false},
	} {
		w := retry.NewWrites(config)
		w.Failed(create("a", 0, plan.Joining), errFull, at(0), at(1))
		test.then(w)
		require.Equal(t, test.reset, w.Permit(waiting) == retry.Permit{}, name)
	}
}
