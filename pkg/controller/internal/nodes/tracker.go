// Package nodes decides what a Node's conditions and startup taint should say, given the verdict on its routes. It does no I/O.
package nodes

import (
	"cmp"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

const (
	// oldAfter is the age at which a new leader takes a Node to be in service.
	oldAfter = 10 * time.Minute
	// contestedAfter is how often something else may clear our NetworkUnavailable=True before we stop setting it.
	contestedAfter = 2
)

// Node is a Node object, and what has become of it.
type Node struct {
	plan.Node
	Marks nodepatch.Marks
	State nodepatch.State
	// Verdict is that of the latest plan. It is nil if the Node is Ready, or there is nothing to say yet.
	Verdict *Verdict
	// RoutableAt is when the joining Node first had all that routes take, and LastRouteAt when its last one was written.
	RoutableAt, LastRouteAt time.Time

	// waitingSince is when the verdicts began to be against the Node.
	waitingSince time.Time
	// othersTrueSince is when another's NetworkUnavailable=True was first seen, while it stands.
	othersTrueSince time.Time
	// timesCleared counts how often something else has cleared our NetworkUnavailable=True.
	timesCleared int
	patches      patchHistory
}

// MayHavePods reports whether the Node is in service, or a patch that lets pods onto it is on its way.
func (n *Node) MayHavePods() bool {
	return n.State != nodepatch.Joining || n.patches.inFlight && n.patches.unseen.Opens()
}

// Tracker follows all Nodes.
type Tracker struct {
	// holdNodes is the operator's choice of whether joining Nodes are marked NetworkUnavailable.
	holdNodes bool
	// nodes are sorted by name.
	nodes []*Node
	// routesWork is set once a route controller has marked any Node as having its routes.
	routesWork bool
	// inFlight counts the patches in flight, by whether they remove a taint.
	inFlight map[bool]int
}

// NewTracker returns a Tracker with no Nodes.
func NewTracker(holdNodes bool) *Tracker {
	return &Tracker{holdNodes: holdNodes, inFlight: map[bool]int{}}
}

// Nodes returns the Nodes, sorted by name. The caller must not change them.
func (t *Tracker) Nodes() []*Node { return t.nodes }

func (t *Tracker) index(name string) (int, bool) {
	return slices.BinarySearchFunc(t.nodes, name, func(n *Node, name string) int { return cmp.Compare(n.Name, name) })
}

// Node returns the named Node, or nil.
func (t *Tracker) Node(name string) *Node {
	if i, found := t.index(name); found {
		return t.nodes[i]
	}
	return nil
}

// Observe records a Node object. One with a new UID is a new Node, and inherits nothing.
func (t *Tracker) Observe(object plan.Node, marks nodepatch.Marks, now time.Time) {
	i, found := t.index(object.Name)
	switch fresh := (&Node{Marks: marks, State: nodepatch.Joining}); {
	case !found:
		t.nodes = slices.Insert(t.nodes, i, fresh)
	case t.nodes[i].UID != object.UID:
		t.nodes[i] = fresh
	}
	n := t.nodes[i]
	unseen := &n.patches.unseen
	clearedByUs := unseen.SetNetwork && unseen.Network != nodepatch.NoRouteCreated
	if n.Marks.Network == nodepatch.NoRouteCreated && marks.Network != nodepatch.NoRouteCreated && marks.Network != nodepatch.OthersTrue && !clearedByUs {
		n.timesCleared++
	}
	if unseen.Apply(marks) == marks {
		*unseen = nodepatch.Patch{}
	}
	if marks.Network != nodepatch.OthersTrue {
		n.othersTrueSince = time.Time{}
	} else if n.othersTrueSince.IsZero() {
		n.othersTrueSince = now
	}
	n.Node, n.Marks = object, marks

	routed := marks.Routes == nodepatch.Ready || marks.Network == nodepatch.RouteCreated
	t.routesWork = t.routesWork || routed && n.Instance != ""
	switch patch, _ := t.whenReady(n, now); {
	case patch == nodepatch.Patch{} && !marks.Tainted:
		n.State, n.Verdict = nodepatch.Ready, nil
	case marks.Routes == nodepatch.Released || n.State == nodepatch.Released:
		n.State = nodepatch.Released
	// The startup taint outranks the marks that another controller has left, or that a Node was restored with.
	case n.State == nodepatch.Ready, marks.Routes == nodepatch.Ready, !marks.Tainted && (routed || marks.Routes == nodepatch.InService):
		n.State = nodepatch.InService
	}
}

// Forget records that a Node is gone.
func (t *Tracker) Forget(name string) {
	if i, found := t.index(name); found {
		t.nodes = slices.Delete(t.nodes, i, i+1)
	}
}

// Adopt is called when a new leader has seen all Nodes. It cannot know which of them
// run pods, so it takes every sign of that as proof.
func (t *Tracker) Adopt(now time.Time) {
	for _, n := range t.nodes {
		markedJoining := n.Marks.Routes == nodepatch.Joining
		// Another route controller's mark keeps pods off as ours does, but is believed only where routes demonstrably work.
		keptEmpty := n.Marks.Tainted || n.Marks.Network == nodepatch.NoRouteCreated && (markedJoining || t.routesWork)
		if !keptEmpty && (n.Marks.Network == nodepatch.OthersFalse && !markedJoining || now.Sub(n.Created) > oldAfter) {
			n.State = max(n.State, nodepatch.InService)
		}
	}
}

// PutAllInServiceIfRoutesAreUnused puts every Node in service while the cluster evidently works without our
// routes, as it does on an overlay: some Nodes are in service, and none has ever had its routes. Keeping pods
// off new Nodes would then turn a wrong setting into an outage. A Node with the startup taint is joining all the same.
func (t *Tracker) PutAllInServiceIfRoutesAreUnused() {
	if t.routesWork || !slices.ContainsFunc(t.nodes, func(n *Node) bool { return n.Instance != "" && n.State == nodepatch.InService }) {
		return
	}
	for _, n := range t.nodes {
		if !n.Marks.Tainted {
			n.State = max(n.State, nodepatch.InService)
		}
	}
}

// SetVerdict records what the latest plan says of a Node.
func (n *Node) SetVerdict(verdict *Verdict, now time.Time) {
	if n.Verdict == nil || n.Verdict.Ready() {
		n.waitingSince = now
	}
	n.Verdict = verdict
}

// Contested returns the names of the joining Nodes whose NetworkUnavailable=True something keeps clearing.
func (t *Tracker) Contested() []string {
	var names []string
	for _, n := range t.nodes {
		if n.timesCleared >= contestedAfter && n.State == nodepatch.Joining && !n.Marks.Tainted && n.Marks.Network != nodepatch.NoRouteCreated && n.Marks.Network != nodepatch.OthersTrue {
			names = append(names, n.Name)
		}
	}
	return names
}
