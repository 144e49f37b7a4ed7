package backoff

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func at(seconds int) time.Time { return time.Date(2026, 1, 1, 0, 0, seconds, 0, time.UTC) }

func TestBackoffDoublesUpToItsLongest(t *testing.T) {
	schedule, errTimeout := Schedule{First: time.Second, Longest: 8 * time.Second}, errors.New("timeout")
	var b Backoff
	require.False(t, b.Failing())
	for i, want := range []int{1, 2, 4, 8, 8} {
		b.Fail(errTimeout, at(i), at(100), schedule)
		require.Equal(t, at(100+want), b.Retry)
	}
	require.Equal(t, at(0), b.Since)
	b.Failures = 1000
	b.Fail(errTimeout, at(0), at(0), schedule)
	require.Equal(t, at(8), b.Retry)
}

func TestAlarmKeepsTheEarliestTimeThatIsStillToCome(t *testing.T) {
	now := at(10)
	for name, test := range map[string]struct {
		times []time.Time
		want  time.Time
	}{
		"no time":              {[]time.Time{{}}, time.Time{}},
		"only times that came": {[]time.Time{at(5), now}, time.Time{}},
		"times on either side": {[]time.Time{at(30), at(5), at(20), at(40)}, at(20)},
	} {
		var alarm Alarm
		for _, moment := range test.times {
			require.Equal(t, !moment.After(now), alarm.Await(moment, now), name)
		}
		require.Equal(t, test.want, alarm.At, name)
		require.False(t, alarm.Due(now), name)
		require.Equal(t, !test.want.IsZero(), alarm.Due(at(20)), name)
	}
}
