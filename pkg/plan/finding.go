package plan

import (
	"cmp"
	"net/netip"
	"slices"
)

// Reason names a kind of finding. It is also the reason of its event.
type Reason string

// The reasons. Those about failed requests, repairs and Node conditions are raised
// by whoever carries a plan out, and AddressBorrowed by whoever reads Calico's blocks.
const (
	RouteTableFull       Reason = "RouteTableFull"
	RouteTableNearlyFull Reason = "RouteTableNearlyFull"
	RouteWriteDenied     Reason = "RouteWriteDenied"
	RouteWriteFailed     Reason = "RouteWriteFailed"
	RouteConflict        Reason = "RouteConflict"
	RouteRepaired        Reason = "RouteRepaired"
	SubnetNotCovered     Reason = "SubnetNotCovered"
	NodeNotRoutable      Reason = "NodeNotRoutable"
	NoRouteTable         Reason = "NoRouteTable"
	ReadFailed           Reason = "ReadFailed"
	Throttled            Reason = "Throttled"
	RemovalPaused        Reason = "RemovalPaused"
	ConditionContested   Reason = "ConditionContested"
	NodeUpdateFailed     Reason = "NodeUpdateFailed"
	AddressBorrowed      Reason = "AddressBorrowed"
	NodeHasNoRange       Reason = "NodeHasNoRange"
)

// Reasons lists the reasons above.
func Reasons() []Reason {
	return []Reason{
		RouteTableFull, RouteTableNearlyFull, RouteWriteDenied, RouteWriteFailed, RouteConflict,
		RouteRepaired, SubnetNotCovered, NodeNotRoutable, NoRouteTable,
		ReadFailed, Throttled, RemovalPaused, ConditionContested, NodeUpdateFailed, AddressBorrowed, NodeHasNoRange,
	}
}

// Severity says how much a finding matters.
type Severity string

// The severities. Error means that pod traffic is, or will be, broken. Info
// describes something that may well be intended.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
	Info    Severity = "info"
)

// Finding is something that an operator should know.
type Finding struct {
	Reason   Reason   `json:"reason"`
	Severity Severity `json:"severity"`
	// Subject is the ID, Node name or CIDR that the finding is about. With
	// Reason it identifies the finding from one plan to the next.
	Subject     string       `json:"subject"`
	Tables      []string     `json:"tables,omitempty"`
	Nodes       []string     `json:"nodes,omitempty"`
	Destination netip.Prefix `json:"destination,omitzero"`
	Message     string       `json:"message"`
	// Fix says what to do about it, with any command in backquotes.
	Fix string `json:"remedy"`
}

// The controller sends a finding as a Warning event, and as a Normal event with the same
// reason once it has ended. Both have these annotations.
const (
	SubjectAnnotation  = "multiroute/subject"
	SeverityAnnotation = "multiroute/severity"
)

// SortFindings puts the worst first.
func SortFindings(findings []Finding) {
	slices.SortStableFunc(findings, func(a, b Finding) int {
		return cmp.Or(
			trueFirst(a.Severity == Error, b.Severity == Error),
			trueFirst(a.Severity != Info, b.Severity != Info),
			cmp.Compare(a.Reason, b.Reason),
			cmp.Compare(a.Subject, b.Subject),
			cmp.Compare(a.Message, b.Message),
		)
	})
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
