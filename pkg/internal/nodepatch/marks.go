package nodepatch

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// PodRoutesReady is our own condition. No CNI overwrites it.
const PodRoutesReady v1.NodeConditionType = "PodRoutesReady"

// DefaultTaint is the key of the startup taint.
const DefaultTaint = "readiness.k8s.io/pod-routes"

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

// The reasons of the conditions. Kubernetes' route controller uses the first two as well.
const (
	reasonRouteCreated, reasonNoRouteCreated = "RouteCreated", "NoRouteCreated"
	reasonJoining, reasonInService           = "Joining", "InService"
)

// releasedMessage begins the message of a released Node, so that the next leader knows it as one.
const releasedMessage = "kubectl podroutes release has let pods onto the Node, with or without its routes"

// MarksOf reads a Node's marks, given the key of the startup taint, which may be empty.
func MarksOf(node *v1.Node, taint string) Marks {
	marks := Marks{Tainted: Tainted(node, taint)}
	switch network := Condition(node, v1.NodeNetworkUnavailable); {
	case network.Status == v1.ConditionTrue && network.Reason == reasonNoRouteCreated:
		marks.Network = NoRouteCreated
	case network.Status == v1.ConditionTrue:
		marks.Network = OthersTrue
	case network.Status == v1.ConditionFalse && network.Reason == reasonRouteCreated:
		marks.Network = RouteCreated
	case network.Status == v1.ConditionFalse:
		marks.Network = OthersFalse
	}
	switch routes := Condition(node, PodRoutesReady); {
	case routes.Status == v1.ConditionTrue:
		marks.Routes = Ready
	case strings.HasPrefix(routes.Message, releasedMessage):
		marks.Routes, marks.Cause = Released, strings.TrimPrefix(routes.Message, releasedMessage+": ")
	case routes.Reason == reasonInService:
		marks.Routes, marks.Cause = InService, routes.Message
	case routes.Reason == reasonJoining:
		marks.Routes, marks.Cause = Joining, routes.Message
	}
	return marks
}

// InService reports whether a route controller, or a user, has marked the Node as one that pods may run on.
func (m Marks) InService() bool { return m.Routes >= InService || m.Network == RouteCreated }

// Condition returns a Node's condition of a type, or the zero value.
func Condition(node *v1.Node, kind v1.NodeConditionType) v1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return v1.NodeCondition{}
}

// Tainted reports whether a Node has a taint with the key, whatever its effect.
func Tainted(node *v1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool { return taint.Key == key })
}
