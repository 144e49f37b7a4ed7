package nodes

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// Config holds the settings of a Tracker.
type Config struct {
	// Owned is false where the stock route controller sets the conditions. It holds any
	// Node that it has not marked RouteCreated, so no other counts as in service then.
	Owned     bool
	HoldNodes bool
	// Grace is how long a Node waits before it is marked as not ready.
	Grace time.Duration
	// Pass is the least time between two patches of one Node that are not urgent, and how
	// long a patch may take to show in the Node cache.
	Pass time.Duration
	// OldAfter is the age at which a new leader takes a Node to be in service.
	OldAfter time.Duration
	// ContestedAfter is how often something else may clear a hold before we stop setting it.
	ContestedAfter int
	// QuickRemovals is how often a taint that comes back is removed at once, before that is done once a pass.
	QuickRemovals int
	// OthersTrueStands is how long another's NetworkUnavailable=True is left alone.
	OthersTrueStands time.Duration
	// InFlight is the most patches of conditions that are in flight at once, and the most of taints.
	// Only the latter pass through webhooks for Nodes, and so may hang when the former do not.
	InFlight int
	Retry    backoff.Schedule
}

// Object is a Node object, as far as it matters here.
type Object struct {
	plan.Node
	UID types.UID
	// Foreign is set if the Node has a providerID that is no EC2 instance.
	Foreign bool
	Marks   Marks
}

// Node is a Node and what has become of it.
type Node struct {
	Object
	// Readiness is the latest. It is of no account once the Node is Ready.
	Readiness Readiness
	// Ready is set once the Node has been found ready, by us or by an earlier leader.
	Ready bool
	// InService is set once pods may be running on the Node. It is then never held.
	InService bool
	// routeCreated is set once a route controller has marked the Node as having its routes.
	routeCreated bool
	// toldReady is set once the API server has taken our PodRoutesReady=True, which the Node cache may not show yet.
	toldReady bool
	hold      Hold
	// waitingSince is when the Node was first judged.
	waitingSince time.Time
	holdsCleared int
	// othersTrueSince is when another's NetworkUnavailable=True was first seen, while it stands.
	othersTrueSince time.Time
	// taintRemovals counts the removals of the taint in a row, of which taintRemoved was the last.
	taintRemovals int
	taintRemoved  time.Time

	inFlight bool
	// unseen is the sum of our patches that the Node cache has not shown yet.
	unseen                    Patch
	answeredAt, conditionsSet time.Time
	conditionFailure          backoff.Backoff
	taintFailure              backoff.Backoff
}

// Tracker follows all Nodes.
type Tracker struct {
	config Config
	// nodes are sorted by name.
	nodes []*Node
	// inFlight counts the patches in flight, by whether they remove a taint.
	inFlight map[bool]int
}

// NewTracker returns a Tracker with no Nodes.
func NewTracker(config Config) *Tracker { return &Tracker{config: config, inFlight: map[bool]int{}} }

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
func (t *Tracker) Observe(object Object, now time.Time) {
	i, found := t.index(object.Name)
	object.MarkedReady = object.Marks.MarkedReady()
	switch {
	case !found:
		t.nodes = slices.Insert(t.nodes, i, &Node{Object: object})
	case t.nodes[i].UID != object.UID:
		t.nodes[i] = &Node{Object: object}
	}
	n, marks := t.nodes[i], object.Marks
	releasedByUs := n.unseen.SetNetwork && n.unseen.Network != Held
	if n.Marks.Network == Held && marks.Network != Held && marks.Network != OthersTrue && !releasedByUs {
		n.holdsCleared++
	}
	if n.unseen.Apply(marks) == marks {
		n.unseen = Patch{}
	}
	if marks.Network != OthersTrue {
		n.othersTrueSince = time.Time{}
	} else if n.othersTrueSince.IsZero() {
		n.othersTrueSince = now
	}
	// The startup taint outranks the marks that a Node came with, but not one that is set while
	// we watch: `kubectl podroutes release` marks a Node before it removes the taint.
	markedInService := marks.MarkedInService() && (!marks.Tainted || !n.Marks.MarkedInService())
	// MarkedReady stays as it was at first sight.
	object.MarkedReady = n.MarkedReady
	n.Object = object

	n.routeCreated = n.routeCreated || marks.Network == RouteCreated
	if t.config.Owned {
		n.Ready = n.Ready || marks.Routes == Ready
		n.InService = n.InService || n.Ready || markedInService
	} else if n.routeCreated {
		n.Ready, n.InService = true, true
	}
}

// Forget records that a Node is gone.
func (t *Tracker) Forget(name string) {
	if i, found := t.index(name); found {
		t.nodes = slices.Delete(t.nodes, i, i+1)
	}
}

// Adopt is called when a leader begins to lead, and has seen all Nodes. It believes a Node to be ready
// only if it is marked so. It cannot know which Nodes run pods, so it takes every sign of that as proof.
func (t *Tracker) Adopt(now time.Time) {
	if !t.config.Owned {
		return
	}
	routesWork := t.anyHasBeenReady()
	for _, n := range t.nodes {
		n.Ready = n.Marks.Routes == Ready || n.toldReady
		n.MarkedReady, n.Readiness, n.waitingSince = n.Marks.MarkedReady(), Readiness{}, time.Time{}
		joining := n.Marks.Routes == Joining
		// Another route controller's hold keeps pods off as ours does, but is believed only where routes demonstrably work.
		keptEmpty := n.Marks.Tainted || n.Marks.Network == Held && (joining || routesWork)
		if !keptEmpty && (n.Marks.Network == OthersFalse && !joining || now.Sub(n.Created) > t.config.OldAfter) {
			n.InService = true
		}
	}
}

func (t *Tracker) anyHasBeenReady() bool {
	return slices.ContainsFunc(t.nodes, func(n *Node) bool { return n.Instance != "" && (n.Ready || n.routeCreated) })
}

// PutAllInServiceIfRoutesAreUnused puts every Node in service while the cluster evidently works
// without our routes, as it does on an overlay: some Nodes are in service, and none has
// been ready. Holding Nodes would then turn a wrong setting into an outage. A Node with the
// startup taint is joining all the same.
func (t *Tracker) PutAllInServiceIfRoutesAreUnused() {
	if t.anyHasBeenReady() || !slices.ContainsFunc(t.nodes, func(n *Node) bool { return n.Instance != "" && n.InService }) {
		return
	}
	for _, n := range t.nodes {
		n.InService = n.InService || !n.Marks.Tainted
	}
}

// SetReadiness records where a Node stands. hold counts only while it is joining and not ready.
func (t *Tracker) SetReadiness(name string, readiness Readiness, hold Hold, now time.Time) {
	n := t.Node(name)
	n.Readiness, n.hold = readiness, hold
	if n.waitingSince.IsZero() {
		n.waitingSince = now
	}
	if readiness.Ready() {
		n.Ready, n.InService = true, true
	}
}

// Contested returns the names of the Nodes that should be held, but whose hold something keeps clearing.
func (t *Tracker) Contested() []string {
	var names []string
	for _, n := range t.nodes {
		if t.contested(n) && !n.InService && !n.Marks.Tainted && n.Marks.Network != Held && n.Marks.Network != OthersTrue {
			names = append(names, n.Name)
		}
	}
	return names
}

func (t *Tracker) contested(n *Node) bool { return n.holdsCleared >= t.config.ContestedAfter }
