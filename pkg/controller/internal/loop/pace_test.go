package loop

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestWindow(t *testing.T) {
	for name, test := range map[string]struct {
		accepted  int
		gap       time.Duration
		throttled bool
		want      int
	}{
		"a default bucket":         {accepted: 54, want: narrowWindow},
		"more than that":           {accepted: 55, want: wideWindow},
		"any number at the refill": {accepted: 500, gap: 200 * time.Millisecond, want: narrowWindow},
		"more, and then a refusal": {accepted: 500, throttled: true, want: narrowWindow},
	} {
		pace, now := &pace{}, start
		for range test.accepted {
			now = now.Add(test.gap)
			pace.accepted(now)
		}
		if test.throttled {
			pace.throttled(errThrottled, now, now)
		}
		require.Equal(t, test.want, pace.window(), name)
	}
}

func TestPace(t *testing.T) {
	pace, now := &pace{}, start
	gap := func() time.Duration { pace.sent(now); return pace.next.Sub(now) }
	require.Zero(t, gap(), "nothing is paced before a throttle")

	now = now.Add(time.Millisecond)
	pace.throttled(errThrottled, start, now)
	pace.throttled(errThrottled, start, now)
	require.Equal(t, 200*time.Millisecond, gap(), "requests in flight together cut the pace once")

	now = now.Add(time.Second)
	pace.throttled(errThrottled, now, now)
	require.Greater(t, gap(), 250*time.Millisecond)
	now = now.Add(5 * time.Minute)
	require.Zero(t, gap())
}
