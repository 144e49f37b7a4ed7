package loop

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

var (
	start = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

	errTimeout   = errors.New("timeout")
	errDenied    = &smithy.GenericAPIError{Code: "UnauthorizedOperation"}
	errFull      = &smithy.GenericAPIError{Code: "RouteLimitExceeded"}
	errTarget    = &smithy.GenericAPIError{Code: "IncorrectInstanceState"}
	errThrottled = &smithy.GenericAPIError{Code: "RequestLimitExceeded"}
	errExpired   = &smithy.GenericAPIError{Code: "RequestExpired"}
)

func at(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }

func create(table string, n int, priority plan.Priority) *plan.Change {
	return &plan.Change{Op: plan.Create, Table: table, Destination: netip.MustParsePrefix(fmt.Sprintf("100.96.%d.0/24", n)), Priority: priority}
}

func all(*plan.Change) bool { return true }

// stopped reports whether failures keep a change from being tried a second after the start.
func stopped(f *failures, change *plan.Change) bool {
	waits, _ := f.backingOff(change, nil, at(1))
	return waits
}

func TestWhatAFailureStops(t *testing.T) {
	sameTable, joining, otherTable := create("a", 9, plan.InUse), create("a", 8, plan.Joining), create("b", 9, plan.InUse)
	for name, test := range map[string]struct {
		err      error
		failures int
		stopped  []*plan.Change
		rejected bool
	}{
		"a timeout stops the table, but for new Nodes": {errTimeout, 1, []*plan.Change{sameTable}, false},
		"a denial stops the table":                     {errDenied, 1, []*plan.Change{sameTable, joining}, false},
		"refused targets are their Nodes' own":         {errTarget, 5, nil, true},
		"so do refused credentials":                    {errExpired, 1, []*plan.Change{sameTable, joining}, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := new(newFailures())
			for n := range test.failures {
				first := w.failed(create("a", n, plan.InUse), test.err, at(0), at(1))
				require.True(t, first)
			}
			var got []*plan.Change
			for _, change := range []*plan.Change{sameTable, joining, otherTable} {
				if stopped(w, change) {
					got = append(got, change)
					require.ErrorIs(t, w.cause(change).Err, test.err)
				}
			}
			require.Equal(t, test.stopped, got)
			require.Equal(t, test.rejected, w.targetRejected(create("a", 0, plan.InUse)))
			require.True(t, stopped(w, create("a", 0, plan.InUse)))

			w.forgetUnwanted(nil)
			require.True(t, w.none(), "what no plan wants is forgotten")
		})
	}
}

func TestProbesTakeTurns(t *testing.T) {
	w := new(newFailures())
	changes := []plan.Change{*create("a", 0, plan.InUse), *create("a", 1, plan.InUse)}
	waitsAt := func(i, seconds int) bool {
		waits, _ := w.backingOff(&changes[i], nil, at(seconds))
		return waits
	}
	for round, turn := range []int{0, 1, 0, 1} {
		if round > 0 {
			w.chooseProbes(changes, all)
			require.False(t, waitsAt(turn, 20*round))
			require.True(t, waitsAt(1-turn, 20*round))
		}
		require.Equal(t, round == 0, w.failed(&changes[turn], errDenied, at(20*round), at(20*round+1)))
	}
	w.clear(&changes[0])
	require.False(t, waitsAt(1, 100))
}

func TestProbeWhoseTargetIsRejectedCostsTheOthersNoTime(t *testing.T) {
	w := new(newFailures())
	changes := []plan.Change{*create("a", 0, plan.InUse), *create("a", 1, plan.InUse)}
	w.failed(&changes[0], errDenied, at(0), at(1))
	w.failed(&changes[1], errTarget, at(100), at(101))
	w.chooseProbes(changes, all)
	waits, _ := w.backingOff(&changes[0], nil, at(101))
	require.False(t, waits)
}
