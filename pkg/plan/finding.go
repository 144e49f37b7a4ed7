package plan

import (
	"cmp"
	"net/netip"
	"slices"
)

// Reason names a kind of finding. It is also the reason of its event.
type Reason string

// The reasons. The write failures and RouteRepaired are raised by whoever
// carries a plan out.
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
)

// Reasons lists the reasons above.
func Reasons() []Reason {
	return []Reason{
		RouteTableFull, RouteTableNearlyFull, RouteWriteDenied, RouteWriteFailed, RouteConflict,
		RouteRepaired, SubnetNotCovered, NodeNotRoutable, NoRouteTable,
	}
}

// Severity says how much a finding matters.
type Severity string

// The severities. Error means that pod traffic is, or will be, broken.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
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
	// Remedy says how to mend it, with any command in backquotes.
	Remedy string `json:"remedy"`
}

// SortFindings puts the worst first.
func SortFindings(findings []Finding) {
	slices.SortStableFunc(findings, func(a, b Finding) int {
		return cmp.Or(
			trueFirst(a.Severity == Error, b.Severity == Error),
			cmp.Compare(a.Reason, b.Reason),
			cmp.Compare(a.Subject, b.Subject),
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
