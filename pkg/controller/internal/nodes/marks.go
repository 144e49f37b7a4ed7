// Package nodes decides whether a Node is ready, and what its conditions and startup
// taint should say. Only writer.go does I/O.
package nodes

import (
	v1 "k8s.io/api/core/v1"

	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
)

// Network is the state of a Node's NetworkUnavailable condition.
type Network uint8

// The states of NetworkUnavailable.
const (
	NetworkAbsent Network = iota
	// Held is True with the reason NoRouteCreated, and RouteCreated is False with that reason.
	Held
	RouteCreated
	// OthersTrue and OthersFalse have any other reason, as a CNI writes them.
	OthersTrue
	OthersFalse
)

// Routes is the state of a Node's PodRoutesReady condition.
type Routes uint8

// The states of PodRoutesReady. Joining and InService are the two reasons of False.
const (
	RoutesAbsent Routes = iota
	Joining
	InService
	Ready
)

// Marks are what a Node object says about its routes.
type Marks struct {
	Network Network
	Routes  Routes
	// Message is that of PodRoutesReady=False.
	Message string
	Tainted bool
}

// MarkedReady reports whether a route controller has marked the Node as having its routes.
func (m Marks) MarkedReady() bool { return m.Routes == Ready || m.Network == RouteCreated }

// MarkedInService reports whether a route controller has marked the Node as one that pods may run on.
func (m Marks) MarkedInService() bool { return m.MarkedReady() || m.Routes == InService }

// MarksOf reads a Node's marks, given the key of the startup taint.
func MarksOf(node *v1.Node, taint string) Marks {
	marks := Marks{Tainted: taint != "" && nodepatch.Tainted(node, taint)}
	switch network := nodepatch.Condition(node, v1.NodeNetworkUnavailable); {
	case nodepatch.Held(node):
		marks.Network = Held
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
	case routes.Reason == nodepatch.InService:
		marks.Routes, marks.Message = InService, routes.Message
	case routes.Reason == nodepatch.Joining:
		marks.Routes, marks.Message = Joining, routes.Message
	}
	return marks
}

// Patch is a change of marks. It either changes conditions or removes the taint,
// because the two take different requests and permissions.
type Patch struct {
	// SetNetwork says whether Network is written. NetworkAbsent deletes the condition.
	SetNetwork bool
	Network    Network
	// Routes is written, with Message, unless it is RoutesAbsent.
	Routes      Routes
	Message     string
	RemoveTaint bool
}

// Apply returns the marks as the patch leaves them.
func (p Patch) Apply(marks Marks) Marks {
	if p.SetNetwork {
		marks.Network = p.Network
	}
	if p.Routes != RoutesAbsent {
		marks.Routes, marks.Message = p.Routes, p.Message
	}
	marks.Tainted = marks.Tainted && !p.RemoveTaint
	return marks
}

// then returns one patch with the effect of this one followed by the next.
func (p Patch) then(next Patch) Patch {
	if next.SetNetwork {
		p.SetNetwork, p.Network = true, next.Network
	}
	if next.Routes != RoutesAbsent {
		p.Routes, p.Message = next.Routes, next.Message
	}
	p.RemoveTaint = p.RemoveTaint || next.RemoveTaint
	return p
}
