package loop

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

func timing(sent, answered int) Timing { return Timing{Sent: at(sent), Answered: at(answered)} }

func TestNextInChain(t *testing.T) {
	const now = 100
	for name, test := range map[string]struct {
		chain []Timing
		want  int
	}{
		"nothing has been read":                    {[]Timing{{}, {}}, 0},
		"the first has just been answered":         {[]Timing{timing(90, 99), {}}, 1},
		"the second is from before":                {[]Timing{timing(90, 99), timing(50, 51)}, 1},
		"both are recent":                          {[]Timing{timing(99, 99), timing(99, 100)}, 2},
		"slow reads that follow each other":        {[]Timing{timing(70, 80), timing(81, 90), timing(90, 99)}, 3},
		"the last has gone stale":                  {[]Timing{timing(80, 90), timing(90, 97)}, 0},
		"the last was sent long after the first":   {[]Timing{timing(80, 81), timing(99, 100)}, 0},
		"the first was repeated during the last":   {[]Timing{timing(95, 96), timing(90, 100)}, 2},
		"the middle one was not begun in time":     {[]Timing{timing(80, 81), timing(98, 99), timing(99, 100)}, 0},
		"the middle one is the last to be current": {[]Timing{timing(80, 90), timing(91, 99), timing(10, 11)}, 2},
	} {
		require.Equal(t, test.want, NextInChain(test.chain, at(now), 2*time.Second), name)
	}
}

func TestWhenATrackerReads(t *testing.T) {
	tracker := Tracker{gap: 2 * time.Second}
	var reads []int
	for second := range 12 {
		if second < 8 {
			tracker.Want(at(0))
		}
		if tracker.StartIfDue(at(second), &backoff.Alarm{}) {
			reads = append(reads, second)
		}
		switch second {
		case 0, 3:
			tracker.Succeed(at(second))
		case 5:
			tracker.Fail(errors.New("refused"), at(second), backoff.Schedule{First: 5 * time.Second, Longest: time.Minute})
		}
	}
	require.Equal(t, []int{0, 2, 4, 10}, reads, "a gap apart, one at a time, and after a failure by its backoff alone")
	require.Equal(t, timing(2, 3), tracker.Last)
}

func TestAListConfirmsNothingWhileTheCacheLacksANodeWithNoProviderID(t *testing.T) {
	change, node := &plan.Change{Op: plan.Delete, From: "i-n"}, plan.Node{Name: "n", UID: "1"}
	nodes := Nodes{Listed: []plan.Node{node}}
	require.False(t, nodes.Confirm(change))
	nodes.Cached = []plan.Node{node}
	require.True(t, nodes.Confirm(change))
}
