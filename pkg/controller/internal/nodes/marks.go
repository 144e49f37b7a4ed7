// Package nodes decides whether a Node's routes are ready, and what its conditions and
// startup taint should say. Only writer.go does I/O.
package nodes

import (
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
)

// State is where a Node stands. Its PodRoutesReady condition records it.
type State uint8

// The states.
const (
	// Unmarked stands for a Node object with no PodRoutesReady condition.
	Unmarked State = iota
	// Joining means that no pod runs on the Node yet, so that pods may be kept off it.
	Joining
	// InService means that pods may be running on it. It is never marked NetworkUnavailable again.
	InService
	// Released is InService by a user's command, which says nothing about any other Node.
	Released
	// Ready means that the Node has been told that its routes are in place. A later failure is a finding.
	Ready
)

// Network is the state of a Node's NetworkUnavailable condition. True keeps pods off the Node.
type Network uint8

// The states of NetworkUnavailable.
const (
	NetworkAbsent Network = iota
	// NoRouteCreated is True, and RouteCreated is False, with that reason. Route controllers write them.
	NoRouteCreated
	RouteCreated
	// OthersTrue and OthersFalse have any other reason, as a CNI writes them.
	OthersTrue
	OthersFalse
)

// Marks are what a Node object says about its routes.
type Marks struct {
	Network Network
	Routes  State
	// Cause is why PodRoutesReady is False.
	Cause   string
	Tainted bool
}

// releasedBecause begins the message of a released Node, so that the next leader knows it as one.
const releasedBecause = nodepatch.Released + ": "

// MarksOf reads a Node's marks, given the key of the startup taint.
func MarksOf(node *v1.Node, taint string) Marks {
	marks := Marks{Tainted: taint != "" && nodepatch.Tainted(node, taint)}
	switch network := nodepatch.Condition(node, v1.NodeNetworkUnavailable); {
	case nodepatch.MarkedUnavailable(node):
		marks.Network = NoRouteCreated
	case network.Status == v1.ConditionTrue:
		marks.Network = OthersTrue
	case network.Status == v1.ConditionFalse && network.Reason == nodepatch.RouteCreated:
		marks.Network = RouteCreated
	case network.Status == v1.ConditionFalse:
		marks.Network = OthersFalse
	}
	switch routes := nodepatch.Condition(node, nodepatch.PodRoutesReady); {
	case routes.Status == v1.ConditionTrue:
		marks.Routes = Ready
	case strings.HasPrefix(routes.Message, nodepatch.Released):
		marks.Routes, marks.Cause = Released, strings.TrimPrefix(routes.Message, releasedBecause)
	case routes.Reason == nodepatch.InService:
		marks.Routes, marks.Cause = InService, routes.Message
	case routes.Reason == nodepatch.Joining:
		marks.Routes, marks.Cause = Joining, routes.Message
	}
	return marks
}

// Patch is a change of marks. It either changes conditions or removes the taint,
// because the two take different requests and permissions.
type Patch struct {
	// SetNetwork says whether Network is written. NetworkAbsent deletes the condition.
	SetNetwork bool
	Network    Network
	// Routes is written, with Cause, unless it is Unmarked.
	Routes      State
	Cause       string
	RemoveTaint bool
}

// Apply returns the marks as the patch leaves them.
func (p Patch) Apply(marks Marks) Marks {
	if p.SetNetwork {
		marks.Network = p.Network
	}
	if p.Routes != Unmarked {
		marks.Routes, marks.Cause = p.Routes, p.Cause
	}
	marks.Tainted = marks.Tainted && !p.RemoveTaint
	return marks
}

// then returns one patch with the effect of this one followed by the next.
func (p Patch) then(next Patch) Patch {
	if next.SetNetwork {
		p.SetNetwork, p.Network = true, next.Network
	}
	if next.Routes != Unmarked {
		p.Routes, p.Cause = next.Routes, next.Cause
	}
	p.RemoveTaint = p.RemoveTaint || next.RemoveTaint
	return p
}
