package nodes

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

var (
	hold    = Patch{SetNetwork: true, Network: Held, Routes: Joining, Message: "why"}
	ready   = Patch{SetNetwork: true, Network: RouteCreated, Routes: Ready}
	release = Patch{SetNetwork: true}
	held    = hold.Apply(Marks{})
	waiting = Waiting(errors.New("why"))
)

func TestConditions(t *testing.T) {
	for name, test := range map[string]struct {
		marks  Marks
		change func(*situation)
		want   Patch
	}{
		"joining":                            {Marks{}, func(*situation) {}, hold},
		"for less than a second":             {Marks{}, func(s *situation) { s.waited = false }, Patch{}},
		"held already":                       {held, func(*situation) {}, Patch{}},
		"for another reason":                 {held, func(s *situation) { s.cause = "new" }, Patch{Routes: Joining, Message: "new"}},
		"too soon after the last patch":      {held, func(s *situation) { s.cause, s.patchedLately = "new", true }, Patch{}},
		"under a CNI's False":                {Marks{Network: OthersFalse}, func(*situation) {}, hold},
		"contested":                          {Marks{Network: OthersFalse}, func(s *situation) { s.contested = true }, Patch{Routes: Joining, Message: "why"}},
		"with no range":                      {Marks{}, func(s *situation) { s.hold = EndHold }, Patch{Routes: Joining, Message: "why"}},
		"held, with no range":                {held, func(s *situation) { s.hold = EndHold }, Patch{SetNetwork: true, Routes: Joining, Message: "why"}},
		"held, and its range is unknown":     {held, func(s *situation) { s.hold = LeaveHold }, Patch{}},
		"not held, and its range is unknown": {Marks{}, func(s *situation) { s.hold = LeaveHold }, Patch{Routes: Joining, Message: "why"}},
		"with the taint":                     {Marks{Tainted: true}, func(*situation) {}, Patch{Routes: Joining, Message: "why"}},
		"held, and with the taint":           {Marks{Network: Held, Tainted: true}, func(s *situation) { s.waited = false }, release},
		"under a CNI's True":                 {Marks{Network: OthersTrue}, func(*situation) {}, Patch{Routes: Joining, Message: "why"}},
		"in service":                         {Marks{}, func(s *situation) { s.inService = true }, Patch{Routes: InService, Message: "why"}},
		"held, and in service":               {held, func(s *situation) { s.inService, s.waited = true, false }, release},
		"held, with holds off":               {held, func(s *situation) { s.holdNodes, s.waited = false, false }, release},
		"not on EC2":                         {held, func(s *situation) { s.ec2 = false }, Patch{}},
		"ready":                              {held, func(s *situation) { s.ready, s.patchedLately = true, true }, ready},
		"ready, with holds off":              {Marks{Network: OthersTrue}, func(s *situation) { s.ready, s.holdNodes = true, false }, Patch{Routes: Ready}},
		"ready after an upgrade":             {Marks{Network: RouteCreated}, func(s *situation) { s.ready = true }, Patch{Routes: Ready}},
		"ready, under a CNI's False":         {Marks{Network: OthersFalse, Routes: Ready}, func(s *situation) { s.ready = true }, Patch{}},
		"ready, under a CNI's new True":      {Marks{Network: OthersTrue}, func(s *situation) { s.ready = true }, Patch{Routes: Ready}},
		"under its old True":                 {Marks{Network: OthersTrue, Routes: Ready}, func(s *situation) { s.ready, s.othersTrueIsOld = true, true }, Patch{SetNetwork: true, Network: RouteCreated}},
		"and again within a pass":            {Marks{Network: OthersTrue, Routes: Ready}, func(s *situation) { s.ready, s.othersTrueIsOld, s.patchedLately = true, true, true }, Patch{}},
	} {
		s := situation{ec2: true, cause: "why", waited: true, hold: WantHold, holdNodes: true}
		test.change(&s)
		require.Equal(t, test.want, conditions(test.marks, s), name)
	}
}

func at(seconds int) time.Time { return time.Date(2026, 1, 1, 0, 0, seconds, 0, time.UTC) }

func newTracker() *Tracker {
	return NewTracker(Config{
		Owned: true, HoldNodes: true, Grace: time.Second, Pass: 10 * time.Second, OldAfter: 10 * time.Minute, ContestedAfter: 2, QuickRemovals: 2, InFlight: 2,
		Retry: backoff.Schedule{First: time.Second, Longest: time.Minute},
	})
}

func object(name string, marks Marks) Object {
	return Object{Node: plan.Node{Name: name, Instance: "i-" + name, Created: at(0)}, UID: "first", Marks: marks}
}

func TestWhomANewLeaderFindsInService(t *testing.T) {
	const young, old = 60, 601
	working := Marks{Network: RouteCreated}
	for name, test := range map[string]struct {
		marks, other Marks
		age          int
		want         bool
	}{
		"a young Node":                               {Marks{}, working, young, false},
		"an old one":                                 {Marks{}, working, old, true},
		"one with a CNI's False":                     {Marks{Network: OthersFalse}, working, young, true},
		"one that we marked in service":              {Marks{Routes: InService}, working, young, true},
		"an old one that we hold":                    {held, held, old, false},
		"an old one that was released":               {Marks{Routes: Joining}, working, old, true},
		"a young one whose hold a CNI cleared":       {Marks{Network: OthersFalse, Routes: Joining}, working, young, false},
		"an old one with the taint":                  {Marks{Network: OthersFalse, Routes: InService, Tainted: true}, working, old, false},
		"one with the taint on an overlay":           {Marks{Tainted: true}, Marks{Network: OthersFalse}, young, false},
		"one with the taint that was ready":          {Marks{Routes: Ready, Tainted: true}, working, young, true},
		"an old one that another controller holds":   {Marks{Network: Held}, working, old, false},
		"the same, where it holds the whole cluster": {Marks{Network: Held}, Marks{Network: Held}, old, true},
		"a young one on an overlay":                  {Marks{}, Marks{Network: OthersFalse}, young, true},
		"a young one in a new cluster":               {Marks{}, Marks{}, young, false},
	} {
		tracker := newTracker()
		tracker.Observe(object("n", test.marks), at(0))
		tracker.Observe(object("other", test.other), at(0))
		tracker.Adopt(at(test.age))
		tracker.PutAllInServiceIfRoutesAreUnused()
		require.Equal(t, test.want, tracker.Node("n").InService, name)
	}
}

// send sends and answers the patches that are due.
func send(tracker *Tracker, seconds int, err error) (patches []Patch) {
	requests, _ := tracker.Due(at(seconds))
	for _, r := range requests {
		tracker.Start(r)
		tracker.Finish(r, err, at(seconds))
		patches = append(patches, r.Patch)
	}
	return patches
}

func TestLeaderThatRegainsItsLeaseBelievesOnlyWhatItHasTold(t *testing.T) {
	for name, test := range map[string]struct {
		answer error
		want   Routes
	}{
		"the patch was taken, and the cache is behind": {nil, Ready},
		"the patch failed": {errors.New("lost"), InService},
	} {
		tracker := newTracker()
		tracker.Observe(object("n", Marks{}), at(0))
		tracker.SetReadiness("n", Readiness{}, WantHold, at(0))
		require.Equal(t, []Patch{ready}, send(tracker, 0, test.answer))

		tracker.Adopt(at(30))
		tracker.SetReadiness("n", waiting, WantHold, at(30))
		require.Equal(t, test.want, send(tracker, 31, nil)[0].Routes, name)
	}
}

func TestHoldThatIsClearedTwiceIsGivenUp(t *testing.T) {
	tracker := newTracker()
	tracker.Observe(object("n", Marks{}), at(0))
	tracker.SetReadiness("n", waiting, WantHold, at(0))
	_, next := tracker.Due(at(0))
	require.Equal(t, at(1), next)
	for second := 1; second <= 2; second++ {
		require.Equal(t, []Patch{hold}, send(tracker, second, nil))
		require.Empty(t, send(tracker, second, nil), "the cache has not shown the patch yet")
		tracker.Observe(object("n", held), at(0))
		require.Empty(t, tracker.Contested())
		tracker.Observe(object("n", Marks{Network: OthersFalse, Routes: Joining, Message: "why"}), at(0))
	}
	require.Empty(t, send(tracker, 60, nil))
	require.Equal(t, []string{"n"}, tracker.Contested())
}

func TestReleasesGoFirstAndTheTaintLast(t *testing.T) {
	tracker := newTracker()
	for _, name := range []string{"a", "b", "c"} {
		tracker.Observe(object(name, Marks{Tainted: name == "c"}), at(0))
		tracker.SetReadiness(name, waiting, WantHold, at(0))
	}
	tracker.SetReadiness("c", Readiness{}, WantHold, at(1))
	require.Equal(t, []Patch{ready, hold}, send(tracker, 1, nil))
	require.Equal(t, []Patch{{RemoveTaint: true}, hold}, send(tracker, 1, nil))
}

func TestTaintThatComesBackIsRemovedOnceAPass(t *testing.T) {
	tracker := newTracker()
	var removedAt []int
	for second := range 25 {
		tracker.Observe(object("n", ready.Apply(Marks{})), at(second))
		tracker.Observe(object("n", ready.Apply(Marks{Tainted: true})), at(second))
		if len(send(tracker, second, nil)) > 0 {
			removedAt = append(removedAt, second)
		}
	}
	require.Equal(t, []int{0, 1, 11, 21}, removedAt)
	_, failures := tracker.Failures()
	require.ErrorIs(t, failures[0].Err, ErrTaintReturns)
}

func TestFailureLastsOnlyWhileThePatchIsNeeded(t *testing.T) {
	tracker := newTracker()
	tracker.Observe(object("n", Marks{}), at(0))
	tracker.SetReadiness("n", waiting, WantHold, at(0))
	require.Len(t, send(tracker, 1, errors.New("lost")), 1)
	require.Empty(t, send(tracker, 1, nil))
	failures, _ := tracker.Failures()
	require.Len(t, failures, 1)

	tracker.Observe(object("n", held), at(0)) // Only the answer was lost.
	failures, _ = tracker.Failures()
	require.Empty(t, failures)
}

func TestTaintFailureLastsOnlyWhileTheNodeIsReady(t *testing.T) {
	tracker := newTracker()
	tracker.Observe(object("n", Marks{Tainted: true}), at(0))
	tracker.SetReadiness("n", Readiness{}, WantHold, at(0))
	require.Equal(t, []Patch{ready}, send(tracker, 0, errors.New("lost")))
	require.Equal(t, []Patch{{RemoveTaint: true}}, send(tracker, 0, errors.New("lost")))
	_, failures := tracker.Failures()
	require.Len(t, failures, 1)

	tracker.Adopt(at(30)) // The leader regains its lease, and judges the Node afresh.
	_, failures = tracker.Failures()
	require.Empty(t, failures)
}

func TestNodeWithANewUIDInheritsNothing(t *testing.T) {
	tracker := newTracker()
	tracker.Observe(object("n", ready.Apply(Marks{})), at(0))
	replaced := object("n", Marks{})
	replaced.UID = "second"
	tracker.Observe(replaced, at(0))
	require.False(t, tracker.Node("n").Ready || tracker.Node("n").InService)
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
	for _, patch := range []Patch{hold, release, {Routes: InService, Message: "other"}, ready, {RemoveTaint: true}} {
		require.NoError(t, writer.Write(t.Context(), get(), patch))
		want = patch.Apply(want)
		require.Equal(t, want, MarksOf(get(), "ours"))
	}
	require.Equal(t, []v1.Taint{{Key: "other"}}, get().Spec.Taints)
	require.Len(t, get().Status.Conditions, 3)
}
