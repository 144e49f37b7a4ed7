package nodes

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

var (
	keepOff = nodepatch.Patch{SetNetwork: true, Network: nodepatch.NoRouteCreated, Routes: nodepatch.Joining, Cause: "why"}
	sayWhy  = nodepatch.Patch{Routes: nodepatch.Joining, Cause: "why"}
	ready   = nodepatch.Patch{SetNetwork: true, Network: nodepatch.RouteCreated, Routes: nodepatch.Ready}
	letOn   = nodepatch.Patch{SetNetwork: true}
	keptOff = keepOff.Apply(nodepatch.Marks{})
	waiting = Verdict{Cause: errors.New("why")}
)

// The Node has waited since second 0, when its conditions were last set, and it is second 1.
func TestConditions(t *testing.T) {
	type tracked struct {
		*Tracker
		*Node
	}
	isReady := func(n tracked) { n.Verdict = &Verdict{} }
	for name, test := range map[string]struct {
		marks  nodepatch.Marks
		change func(tracked)
		want   nodepatch.Patch
		due    int
	}{
		"joining":                            {nodepatch.Marks{}, func(tracked) {}, keepOff, 1},
		"for less than a second":             {nodepatch.Marks{}, func(n tracked) { n.waitingSince = at(1) }, keepOff, 2},
		"with a known failure":               {nodepatch.Marks{}, func(n tracked) { n.waitingSince, n.Verdict.Blocked = at(1), true }, keepOff, 1},
		"marked already":                     {keptOff, func(tracked) {}, nodepatch.Patch{}, 1},
		"for another reason":                 {keptOff, func(n tracked) { n.Verdict.Cause = errors.New("new") }, nodepatch.Patch{Routes: nodepatch.Joining, Cause: "new"}, 10},
		"under a CNI's False":                {nodepatch.Marks{Network: nodepatch.OthersFalse}, func(tracked) {}, keepOff, 1},
		"contested":                          {nodepatch.Marks{Network: nodepatch.OthersFalse}, func(n tracked) { n.timesCleared = contestedAfter }, sayWhy, 1},
		"with no range":                      {nodepatch.Marks{}, func(n tracked) { n.Verdict.Pods = LetPodsOn }, sayWhy, 1},
		"marked, with no range":              {keptOff, func(n tracked) { n.Verdict.Pods = LetPodsOn }, nodepatch.Patch{SetNetwork: true, Routes: nodepatch.Joining, Cause: "why"}, 1},
		"marked, and its range is unknown":   {keptOff, func(n tracked) { n.Verdict.Pods = LeaveAsIs }, nodepatch.Patch{}, 1},
		"unmarked, and its range is unknown": {nodepatch.Marks{}, func(n tracked) { n.Verdict.Pods = LeaveAsIs }, sayWhy, 1},
		"with the taint":                     {nodepatch.Marks{Tainted: true}, func(tracked) {}, sayWhy, 1},
		"marked, and with the taint":         {nodepatch.Marks{Network: nodepatch.NoRouteCreated, Tainted: true}, func(n tracked) { n.waitingSince = at(1) }, letOn, 1},
		"under a CNI's True":                 {nodepatch.Marks{Network: nodepatch.OthersTrue}, func(tracked) {}, sayWhy, 1},
		"in service":                         {nodepatch.Marks{}, func(n tracked) { n.State = nodepatch.InService }, nodepatch.Patch{Routes: nodepatch.InService, Cause: "why"}, 1},
		"marked, and in service":             {keptOff, func(n tracked) { n.State, n.waitingSince = nodepatch.InService, at(1) }, letOn, 1},
		"marked, with HoldNodes off":         {keptOff, func(n tracked) { n.holdNodes, n.waitingSince = false, at(1) }, letOn, 1},
		"a failure after it was told":        {nodepatch.Marks{Network: nodepatch.OthersTrue, Routes: nodepatch.Ready}, func(tracked) {}, nodepatch.Patch{}, 1},
		"marked, and then ignored":           {keptOff, func(n tracked) { n.Verdict = &Verdict{Ignored: true} }, letOn, 1},
		"ready":                              {keptOff, isReady, ready, 1},
		"ready, with HoldNodes off":          {nodepatch.Marks{Network: nodepatch.OthersTrue}, func(n tracked) { isReady(n); n.holdNodes = false }, nodepatch.Patch{Routes: nodepatch.Ready}, 1},
		"ready after an upgrade":             {nodepatch.Marks{Network: nodepatch.RouteCreated}, isReady, nodepatch.Patch{Routes: nodepatch.Ready}, 1},
		"ready, under a CNI's False":         {nodepatch.Marks{Network: nodepatch.OthersFalse, Routes: nodepatch.Ready}, isReady, nodepatch.Patch{}, 1},
		"ready, under a CNI's new True":      {nodepatch.Marks{Network: nodepatch.OthersTrue}, isReady, nodepatch.Patch{Routes: nodepatch.Ready}, 1},
		"told, under a CNI's True":           {nodepatch.Marks{Network: nodepatch.OthersTrue, Routes: nodepatch.Ready}, isReady, nodepatch.Patch{SetNetwork: true, Network: nodepatch.RouteCreated}, 60},
		"told, under a stock controller's":   {nodepatch.Marks{Network: nodepatch.NoRouteCreated, Routes: nodepatch.Ready}, isReady, nodepatch.Patch{SetNetwork: true, Network: nodepatch.RouteCreated}, 10},
	} {
		tracker := NewTracker(true)
		node := observe(tracker, "n", test.marks)
		node.SetVerdict(new(waiting), at(0))
		node.patches.conditionsSet = at(0)
		test.change(tracked{tracker, node})
		patch, due := tracker.conditionsPatch(node, at(1))
		require.Equal(t, test.want, patch, name)
		require.Equal(t, at(test.due), due, name)
	}
}

func at(seconds int) time.Time { return time.Date(2026, 1, 1, 0, 0, seconds, 0, time.UTC) }

func observe(tracker *Tracker, name string, marks nodepatch.Marks) *Node {
	tracker.Observe(plan.Node{Name: name, UID: "first", Instance: "i-" + name, Created: at(0)}, marks, at(0))
	return tracker.Node(name)
}

func TestWhomANewLeaderFindsInService(t *testing.T) {
	const young, old = 60, 601
	working := nodepatch.Marks{Network: nodepatch.RouteCreated}
	for name, test := range map[string]struct {
		marks, other nodepatch.Marks
		age          int
		want         bool
	}{
		"a young Node":                                    {nodepatch.Marks{}, working, young, false},
		"an old one":                                      {nodepatch.Marks{}, working, old, true},
		"one with a CNI's False":                          {nodepatch.Marks{Network: nodepatch.OthersFalse}, working, young, true},
		"one that we marked in service":                   {nodepatch.Marks{Routes: nodepatch.InService}, working, young, true},
		"an old one that we keep pods off":                {keptOff, keptOff, old, false},
		"an old one that nothing kept empty":              {nodepatch.Marks{Routes: nodepatch.Joining}, working, old, true},
		"a young one whose mark a CNI cleared":            {nodepatch.Marks{Network: nodepatch.OthersFalse, Routes: nodepatch.Joining}, working, young, false},
		"an old one with the taint":                       {nodepatch.Marks{Network: nodepatch.OthersFalse, Routes: nodepatch.InService, Tainted: true}, working, old, false},
		"one with the taint on an overlay":                {nodepatch.Marks{Tainted: true}, nodepatch.Marks{Network: nodepatch.OthersFalse}, young, false},
		"one with the taint that was ready":               {nodepatch.Marks{Routes: nodepatch.Ready, Tainted: true}, working, young, true},
		"an old one that another controller has marked":   {nodepatch.Marks{Network: nodepatch.NoRouteCreated}, working, old, false},
		"the same, where it has marked the whole cluster": {nodepatch.Marks{Network: nodepatch.NoRouteCreated}, nodepatch.Marks{Network: nodepatch.NoRouteCreated}, old, true},
		"a young one on an overlay":                       {nodepatch.Marks{}, nodepatch.Marks{Network: nodepatch.OthersFalse}, young, true},
		"a young one beside a released one":               {nodepatch.Marks{}, nodepatch.Marks{Routes: nodepatch.Released}, young, false},
		"a young one in a new cluster":                    {nodepatch.Marks{}, nodepatch.Marks{}, young, false},
	} {
		tracker := NewTracker(true)
		observe(tracker, "n", test.marks)
		observe(tracker, "other", test.other)
		tracker.Adopt(at(test.age))
		tracker.PutAllInServiceIfRoutesAreUnused()
		require.Equal(t, test.want, tracker.Node("n").MayHavePods(), name)
	}
}

// send sends and answers the patches that are due.
func send(tracker *Tracker, seconds int, err error) (patches []nodepatch.Patch) {
	requests, _ := tracker.StartDue(at(seconds))
	for _, r := range requests {
		tracker.Finish(r, err, at(seconds))
		patches = append(patches, r.Patch)
	}
	return patches
}

func TestMarkThatIsClearedTwiceIsGivenUp(t *testing.T) {
	tracker := NewTracker(true)
	observe(tracker, "n", nodepatch.Marks{})
	tracker.Node("n").SetVerdict(&waiting, at(0))
	_, next := tracker.StartDue(at(0))
	require.Equal(t, at(1), next)
	for second := 1; second <= 2; second++ {
		require.Equal(t, []nodepatch.Patch{keepOff}, send(tracker, second, nil))
		require.Empty(t, send(tracker, second, nil), "the cache has not shown the patch yet")
		observe(tracker, "n", keptOff)
		require.Empty(t, tracker.Contested())
		observe(tracker, "n", nodepatch.Marks{Network: nodepatch.OthersFalse, Routes: nodepatch.Joining, Cause: "why"})
	}
	require.Empty(t, send(tracker, 60, nil))
	require.Equal(t, []string{"n"}, tracker.Contested())
}

func TestPatchesThatLetPodsOnGoFirstAndTheTaintLast(t *testing.T) {
	tracker := NewTracker(true)
	observe(tracker, "a", nodepatch.Marks{}).SetVerdict(&waiting, at(0))
	observe(tracker, "b", nodepatch.Marks{Tainted: true}).SetVerdict(&Verdict{}, at(0))
	require.Equal(t, []nodepatch.Patch{ready, keepOff}, send(tracker, 1, nil))
	observe(tracker, "b", ready.Apply(nodepatch.Marks{Tainted: true}))
	require.Equal(t, []nodepatch.Patch{{RemoveTaint: true}}, send(tracker, 1, nil))
}

func TestNodeIsJoiningUntilAPatchMayHaveLetPodsOn(t *testing.T) {
	for answer, want := range map[error]nodepatch.State{nil: nodepatch.InService, errors.New("refused"): nodepatch.Joining} {
		tracker := NewTracker(true)
		node := observe(tracker, "n", keptOff)
		node.SetVerdict(&Verdict{}, at(0))
		require.False(t, node.MayHavePods())
		requests, _ := tracker.StartDue(at(0))
		require.True(t, node.MayHavePods())
		tracker.Finish(requests[0], answer, at(0))
		require.Equal(t, want, node.State)
	}
}

func TestFailureLastsOnlyWhileThePatchIsNeeded(t *testing.T) {
	tracker := NewTracker(true)
	observe(tracker, "n", nodepatch.Marks{})
	tracker.Node("n").SetVerdict(&waiting, at(0))
	require.Len(t, send(tracker, 1, errors.New("lost")), 1)
	require.Empty(t, send(tracker, 1, nil))
	failures, _ := tracker.Failures(at(1))
	require.Len(t, failures, 1)

	observe(tracker, "n", keptOff) // Only the answer was lost.
	failures, _ = tracker.Failures(at(1))
	require.Empty(t, failures)
}

func TestTaintFailureLastsOnlyWhileTheNodeIsReady(t *testing.T) {
	tracker := NewTracker(true)
	observe(tracker, "n", nodepatch.Marks{Tainted: true})
	tracker.Node("n").SetVerdict(&Verdict{}, at(0))
	require.Equal(t, []nodepatch.Patch{ready}, send(tracker, 0, errors.New("lost")))
	require.Equal(t, []nodepatch.Patch{{RemoveTaint: true}}, send(tracker, 0, errors.New("lost")))
	_, failures := tracker.Failures(at(1))
	require.Len(t, failures, 1)

	tracker.Node("n").SetVerdict(&waiting, at(0))
	_, failures = tracker.Failures(at(1))
	require.Empty(t, failures)
}

func TestNodeWithANewUIDInheritsNothing(t *testing.T) {
	tracker := NewTracker(true)
	observe(tracker, "n", ready.Apply(nodepatch.Marks{}))
	tracker.Observe(plan.Node{Name: "n", UID: "second"}, nodepatch.Marks{}, at(0))
	require.Equal(t, nodepatch.Joining, tracker.Node("n").State)
}
