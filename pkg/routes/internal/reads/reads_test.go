package reads_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/reads"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/retry"
)

func at(seconds int) time.Time { return time.Date(2026, 1, 1, 0, 0, seconds, 0, time.UTC) }

func read(sent, answered int) reads.Read { return reads.Read{Sent: at(sent), Answered: at(answered)} }

func TestNext(t *testing.T) {
	const now = 100
	for name, test := range map[string]struct {
		chain []reads.Read
		want  int
	}{
		"nothing has been read":                    {[]reads.Read{{}, {}}, 0},
		"the first has just been answered":         {[]reads.Read{read(90, 99), {}}, 1},
		"the second is from before":                {[]reads.Read{read(90, 99), read(50, 51)}, 1},
		"both are recent":                          {[]reads.Read{read(99, 99), read(99, 100)}, 2},
		"slow reads that follow each other":        {[]reads.Read{read(70, 80), read(81, 90), read(90, 99)}, 3},
		"the last has gone stale":                  {[]reads.Read{read(80, 90), read(90, 97)}, 0},
		"the last was sent long after the first":   {[]reads.Read{read(80, 81), read(99, 100)}, 0},
		"the first was repeated during the last":   {[]reads.Read{read(95, 96), read(90, 100)}, 2},
		"the middle one was not begun in time":     {[]reads.Read{read(80, 81), read(98, 99), read(99, 100)}, 0},
		"the middle one is the last to be current": {[]reads.Read{read(80, 90), read(91, 99), read(10, 11)}, 2},
	} {
		require.Equal(t, test.want, reads.Next(test.chain, at(now), 2*time.Second), name)
	}
}

func TestTrackerKeepsItsLastSuccessThroughFailures(t *testing.T) {
	var tracker reads.Tracker
	tracker.Start(at(0))
	require.True(t, tracker.InFlight)
	tracker.Succeed(at(1))
	require.Equal(t, at(5), tracker.Earliest(5*time.Second))

	tracker.Start(at(10))
	tracker.Fail(errors.New("refused"), at(11), retry.Schedule{First: time.Second, Longest: time.Minute})
	require.False(t, tracker.InFlight)
	require.Equal(t, read(0, 1), tracker.Last)
	require.Equal(t, at(12), tracker.Earliest(5*time.Second))

	tracker.Start(at(12))
	tracker.Succeed(at(13))
	require.False(t, tracker.Failure.Failing())
}
