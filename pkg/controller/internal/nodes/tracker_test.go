package nodes

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

var (
	keepOff = Patch{SetNetwork: true, Network: NoRouteCreated, Routes: Joining, Cause: "why"}
	sayWhy  = Patch{Routes: Joining, Cause: "why"}
	ready   = Patch{SetNetwork: true, Network: RouteCreated, Routes: Ready}
	letOn   = Patch{SetNetwork: true}
	keptOff = keepOff.Apply(Marks{})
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
		marks  Marks
		change func(tracked)
		want   Patch
		due    int
	}{
		"joining":                            {Marks{}, func(tracked) {}, keepOff, 1},
		"for less than a second":             {Marks{}, func(n tracked) { n.waitingSince = at(1) }, keepOff, 2},
		"with a known failure":               {Marks{}, func(n tracked) { n.waitingSince, n.Verdict.Blocked = at(1), true }, keepOff, 1},
		"marked already":                     {keptOff, func(tracked) {}, Patch{}, 1},
		"for another reason":                 {keptOff, func(n tracked) { n.Verdict.Cause = errors.New("new") }, Patch{Routes: Joining, Cause: "new"}, 10},
		"under a CNI's False":                {Marks{Network: OthersFalse}, func(tracked) {}, keepOff, 1},
		"contested":                          {Marks{Network: OthersFalse}, func(n tracked) { n.timesCleared = contestedAfter }, sayWhy, 1},
		"with no range":                      {Marks{}, func(n tracked) { n.Verdict.Pods = LetPodsOn }, sayWhy, 1},
		"marked, with no range":              {keptOff, func(n tracked) { n.Verdict.Pods = LetPodsOn }, letOn.then(sayWhy), 1},
		"marked, and its range is unknown":   {keptOff, func(n tracked) { n.Verdict.Pods = LeaveAsIs }, Patch{}, 1},
		"unmarked, and its range is unknown": {Marks{}, func(n tracked) { n.Verdict.Pods = LeaveAsIs }, sayWhy, 1},
		"with the taint":                     {Marks{Tainted: true}, func(tracked) {}, sayWhy, 1},
		"marked, and with the taint":         {Marks{Network: NoRouteCreated, Tainted: true}, func(n tracked) { n.waitingSince = at(1) }, letOn, 1},
		"under a CNI's True":                 {Marks{Network: OthersTrue}, func(tracked) {}, sayWhy, 1},
		"in service":                         {Marks{}, func(n tracked) { n.State = InService }, Patch{Routes: InService, Cause: "why"}, 1},
		"marked, and in service":             {keptOff, func(n tracked) { n.State, n.waitingSince = InService, at(1) }, letOn, 1},
		"marked, with HoldNodes off":         {keptOff, func(n tracked) { n.holdNodes, n.waitingSince = false, at(1) }, letOn, 1},
		"a failure after it was told":        {Marks{Network: OthersTrue, Routes: Ready}, func(tracked) {}, Patch{}, 1},
		"marked, and then ignored":           {keptOff, func(n tracked) { n.Verdict = &Verdict{Ignored: true} }, letOn, 1},
		"ready":                              {keptOff, isReady, ready, 1},
		"ready, with HoldNodes off":          {Marks{Network: OthersTrue}, func(n tracked) { isReady(n); n.holdNodes = false }, Patch{Routes: Ready}, 1},
		"ready after an upgrade":             {Marks{Network: RouteCreated}, isReady, Patch{Routes: Ready}, 1},
		"ready, under a CNI's False":         {Marks{Network: OthersFalse, Routes: Ready}, isReady, Patch{}, 1},
		"ready, under a CNI's new True":      {Marks{Network: OthersTrue}, isReady, Patch{Routes: Ready}, 1},
		"told, under a CNI's True":           {Marks{Network: OthersTrue, Routes: Ready}, isReady, Patch{SetNetwork: true, Network: RouteCreated}, 60},
		"told, under a stock controller's":   {Marks{Network: NoRouteCreated, Routes: Ready}, isReady, Patch{SetNetwork: true, Network: RouteCreated}, 10},
	} {
		tracker := NewTracker(true)
		node := observe(tracker, "n", test.marks)
		node.SetVerdict(new(waiting), at(0))
		node.patches.conditionsSet = at(0)
		test.change(tracked{tracker, node})
		patch, due := tracker.conditionsPatch(node, test.marks, at(1))
		require.Equal(t, test.want, patch, name)
		require.Equal(t, at(test.due), due, name)
	}
}

func at(seconds int) time.Time { return time.Date(2026, 1, 1, 0, 0, seconds, 0, time.UTC) }

func observe(tracker *Tracker, name string, marks Marks) *Node {
	tracker.Observe(plan.Node{Name: name, UID: "first", Instance: "i-" + name, Created: at(0)}, marks, at(0))
	return tracker.Node(name)
}

func TestWhomANewLeaderFindsInService(t *testing.T) {
	const young, old = 60, 601
	working := Marks{Network: RouteCreated}
	for name, test := range map[string]struct {
		marks, other Marks
		age          int
		want         bool
	}{
		"a young Node":                                    {Marks{}, working, young, false},
		"an old one":                                      {Marks{}, working, old, true},
		"one with a CNI's False":                          {Marks{Network: OthersFalse}, working, young, true},
		"one that we marked in service":                   {Marks{Routes: InService}, working, young, true},
		"an old one that we keep pods off":                {keptOff, keptOff, old, false},
		"an old one that nothing kept empty":              {Marks{Routes: Joining}, working, old, true},
		"a young one whose mark a CNI cleared":            {Marks{Network: OthersFalse, Routes: Joining}, working, young, false},
		"an old one with the taint":                       {Marks{Network: OthersFalse, Routes: InService, Tainted: true}, working, old, false},
		"one with the taint on an overlay":                {Marks{Tainted: true}, Marks{Network: OthersFalse}, young, false},
		"one with the taint that was ready":               {Marks{Routes: Ready, Tainted: true}, working, young, true},
		"an old one that another controller has marked":   {Marks{Network: NoRouteCreated}, working, old, false},
		"the same, where it has marked the whole cluster": {Marks{Network: NoRouteCreated}, Marks{Network: NoRouteCreated}, old, true},
		"a young one on an overlay":                       {Marks{}, Marks{Network: OthersFalse}, young, true},
		"a young one beside a released one":               {Marks{}, Marks{Routes: Released}, young, false},
		"a young one in a new cluster":                    {Marks{}, Marks{}, young, false},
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
func send(tracker *Tracker, seconds int, err error) (patches []Patch) {
	requests, _ := tracker.StartDue(at(seconds))
	for _, r := range requests {
		tracker.Finish(r, err, at(seconds))
		patches = append(patches, r.Patch)
	}
	return patches
}

func TestMarkThatIsClearedTwiceIsGivenUp(t *testing.T) {
	tracker := NewTracker(true)
	observe(tracker, "n", Marks{})
	tracker.Node("n").SetVerdict(&waiting, at(0))
	_, next := tracker.StartDue(at(0))
	require.Equal(t, at(1), next)
	for second := 1; second <= 2; second++ {
		require.Equal(t, []Patch{keepOff}, send(tracker, second, nil))
		require.Empty(t, send(tracker, second, nil), "the cache has not shown the patch yet")
		observe(tracker, "n", keptOff)
		require.Empty(t, tracker.Contested())
		observe(tracker, "n", Marks{Network: OthersFalse, Routes: Joining, Cause: "why"})
	}
	require.Empty(t, send(tracker, 60, nil))
	require.Equal(t, []string{"n"}, tracker.Contested())
}

func TestPatchesThatLetPodsOnGoFirstAndTheTaintLast(t *testing.T) {
	tracker := NewTracker(true)
	observe(tracker, "a", Marks{}).SetVerdict(&waiting, at(0))
	observe(tracker, "b", Marks{Tainted: true}).SetVerdict(&Verdict{}, at(0))
	require.Equal(t, []Patch{ready, keepOff}, send(tracker, 1, nil))
	require.Equal(t, []Patch{{RemoveTaint: true}}, send(tracker, 1, nil))
}

func TestNodeIsJoiningUntilAPatchMayHaveLetPodsOn(t *testing.T) {
	for answer, want := range map[error]State{nil: InService, errors.New("refused"): Joining} {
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
	observe(tracker, "n", Marks{})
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
	observe(tracker, "n", Marks{Tainted: true})
	tracker.Node("n").SetVerdict(&Verdict{}, at(0))
	require.Equal(t, []Patch{ready}, send(tracker, 0, errors.New("lost")))
	require.Equal(t, []Patch{{RemoveTaint: true}}, send(tracker, 0, errors.New("lost")))
	_, failures := tracker.Failures(at(1))
	require.Len(t, failures, 1)

	tracker.Node("n").SetVerdict(&waiting, at(0))
	_, failures = tracker.Failures(at(1))
	require.Empty(t, failures)
}

func TestNodeWithANewUIDInheritsNothing(t *testing.T) {
	tracker := NewTracker(true)
	observe(tracker, "n", ready.Apply(Marks{}))
	tracker.Observe(plan.Node{Name: "n", UID: "second"}, Marks{}, at(0))
	require.Equal(t, Joining, tracker.Node("n").State)
}

func TestWrittenMarksReadBack(t *testing.T) {
	kube := fake.NewSimpleClientset(&v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "n", UID: "first"},
		Spec:       v1.NodeSpec{Taints: []v1.Taint{{Key: "ours", Effect: v1.TaintEffectNoSchedule}, {Key: "other"}, {Key: "ours", Effect: v1.TaintEffectNoExecute}}},
		Status:     v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady}}},
	})
	nodes := kube.CoreV1().Nodes()
	get := func() *v1.Node {
		node, err := nodes.Get(t.Context(), "n", metav1.GetOptions{})
		require.NoError(t, err)
		return node
	}
	writer, want := Writer{Conditions: nodes, Taints: nodes, TaintKey: "ours"}, Marks{Tainted: true}
	for _, patch := range []Patch{keepOff, letOn, {Routes: InService, Cause: "other"}, {Routes: Released, Cause: "why"}, ready, {RemoveTaint: true}} {
		require.NoError(t, writer.Write(t.Context(), get(), patch))
		want = patch.Apply(want)
		require.Equal(t, want, MarksOf(get(), "ours"))
	}
	require.Equal(t, []v1.Taint{{Key: "other"}}, get().Spec.Taints)
	require.Len(t, get().Status.Conditions, 3)
}
