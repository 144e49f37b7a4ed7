package loop

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

const id = "i-1"

var (
	ids     = []string{id}
	running = plan.Instance{ID: id, State: plan.Running, Interfaces: []plan.Interface{{ID: "eni-1", SourceDestCheck: true}, {ID: "eni-2", Device: 1, SourceDestCheck: true}}}
	unknown = plan.Instance{ID: id, State: plan.NotFound}
)

func startDue(c *Instances, seconds int) []string { return c.StartDue(at(seconds), &backoff.Alarm{}) }

func read(c *Instances, instance plan.Instance, seconds int) {
	c.Reading(id).Sent = at(seconds)
	c.Accept(instance, at(seconds))
}

func TestWhenAnInstanceIsRead(t *testing.T) {
	for name, test := range map[string]struct {
		answer func(*Instances, time.Time)
		want   []int
	}{
		"a sound one":       {func(c *Instances, now time.Time) { c.Accept(running, now) }, []int{0}},
		"an unknown one":    {func(c *Instances, now time.Time) { c.Accept(unknown, now) }, []int{0, 1, 2, 3, 5, 9, 17}},
		"an unreadable one": {func(c *Instances, now time.Time) { c.Fail(id, errors.New("down"), now) }, []int{0, 1, 2, 3, 5, 9, 17}},
	} {
		c := &newSeen().Instances
		c.Reading(id)
		var reads []int
		for second := range 20 {
			if len(startDue(c, second)) > 0 {
				reads = append(reads, second)
				test.answer(c, at(second))
			}
		}
		require.Equal(t, test.want, reads, name)
	}
}

func TestReadFromBeforeANodesChangeDoesNotCountForIt(t *testing.T) {
	c := &newSeen().Instances
	reading := c.Reading(id)
	require.Equal(t, ids, startDue(c, 0))
	reading.nodeChanged = at(1)
	require.Empty(t, startDue(c, 1), "one read at a time")
	c.Accept(running, at(2))
	require.True(t, reading.Awaited())
	require.Equal(t, ids, startDue(c, 2))
	c.Accept(running, at(2))
	require.False(t, reading.Awaited())
}

func TestCheckStaysOffThroughLaggingReads(t *testing.T) {
	c := &newSeen().Instances
	read(c, running, 0)
	c.CheckTurnedOff(id, "eni-2", at(1))
	read(c, running, 10)
	require.False(t, c.Known[id].Interfaces[1].SourceDestCheck)
	require.True(t, c.Known[id].Primary().SourceDestCheck, "the primary interface's is another")
	read(c, running, 11)
	require.True(t, c.Known[id].Interfaces[1].SourceDestCheck, "by now it has been turned on again")
}

func TestWhatIsNoEvidenceForARemoval(t *testing.T) {
	c := &newSeen().Instances
	read(c, running, 0)
	c.Fail(id, errors.New("down"), at(1))
	require.True(t, c.Known[id].Outdated)

	read(c, unknown, 3)
	require.True(t, c.Known[id].Outdated, "a read may lag")
	read(c, unknown, 13)
	require.False(t, c.Known[id].Outdated)
	require.Equal(t, running.Interfaces, c.Known[id].Interfaces, "routes still name them")
}

func TestSweepRereadsOrForgets(t *testing.T) {
	for _, keep := range []bool{true, false} {
		c := &newSeen().Instances
		read(c, running, 0)
		c.Sweep(map[bool][]string{true: ids}[keep], at(1))
		require.Equal(t, keep, len(startDue(c, 1)) == 1)
		require.Equal(t, keep, len(c.Known) == 1)
	}
}
