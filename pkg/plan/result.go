package plan

import (
	"fmt"
	"net/netip"
)

// Result is a plan. The same Input always gives the same Result.
type Result struct {
	// Tables are the managed tables, sorted by ID.
	Tables []*ManagedTable
	// Nodes are the Nodes that are EC2 instances, oldest first.
	Nodes []*NodeStatus
	// Changes are the writes that are due now, most urgent first.
	Changes []Change
	// Held are removals that wait for Policy.RemovalDelay.
	Held []Change
	// Orphans are the unclaimed routes whose delay is running or has run out.
	Orphans  []Orphan
	Findings []Finding
	// Instances are the sorted IDs that the plan depends on. Read those that
	// Input.Instances lacks, and plan again.
	Instances []string
	// Doubted are those of Instances whose state a route's state contradicts.
	Doubted []string

	nodes map[string]*NodeStatus
}

// Node returns the status of the named Node, or nil if it is not in Nodes.
func (r *Result) Node(name string) *NodeStatus { return r.nodes[name] }

// ManagedTable is a table that pod routes are kept in.
type ManagedTable struct {
	*Table
	// Why says what selected the table.
	Why string
	// Used counts the routes that take up quota.
	Used map[Family]int
	// Missing counts the granted pod CIDRs that do not lead to their Node here.
	Missing int

	servesNode, servesRoutedNode bool
}

// NodeStatus is where a Node stands.
type NodeStatus struct {
	Node
	// Table is the table that the Node's subnet uses, managed or not. It is
	// empty while the subnet is unknown.
	Table  string
	Claims []*Claim
}

// Claim is one pod CIDR of one Node.
type Claim struct {
	CIDR    netip.Prefix
	Verdict Verdict
	// Why explains any verdict but Granted.
	Why string
	// Cells has one entry for each of Result.Tables if the claim is granted.
	Cells []Cell

	node     *NodeStatus
	remedy   string
	standing standing
}

// Verdict says whether a claim gets routes.
type Verdict string

// The verdicts.
const (
	Granted  Verdict = "granted"
	Unneeded Verdict = "unneeded"
	Refused  Verdict = "refused"
	// Undecided waits for EC2 to show the Node's instance.
	Undecided Verdict = "undecided"
)

// Cell is what one table holds at one granted pod CIDR.
type Cell struct {
	State CellState
	// Route is nil if State is Missing.
	Route *Route
}

// CellState classifies a Cell.
type CellState uint8

// The states of a cell.
const (
	Missing CellState = iota
	// Correct is a route to the Node's primary interface, even if it is a
	// blackhole because the instance is stopped.
	Correct
	// Wrong is a route of ours to anything else.
	Wrong
	// Conflict is somebody else's route.
	Conflict
	// Unknown is a route to an instance that has not been read.
	Unknown
)

// Op is a kind of change.
type Op string

// The kinds of change.
const (
	Create       Op = "create"
	Replace      Op = "replace"
	Delete       Op = "delete"
	DisableCheck Op = "disable-source-dest-check"
)

// Priority orders changes; lower goes first.
type Priority uint8

// The priorities.
const (
	// MakeRoom is a removal from a full table.
	MakeRoom Priority = iota
	// Joining is a write for a Node that is not routed yet.
	Joining
	// InUse is a write for a routed Node that some Node's traffic depends on.
	InUse
	// Backfill is a write to a table that no Node's subnet uses.
	Backfill
	// Cleanup is any other removal.
	Cleanup
)

// Change is one write to EC2.
type Change struct {
	Op Op `json:"op"`
	// Table and Destination are empty for DisableCheck.
	Table       string       `json:"table,omitempty"`
	Destination netip.Prefix `json:"destination,omitzero"`
	// Node, Instance and Interface are the new target, and empty for Delete.
	Node      string `json:"node,omitempty"`
	Instance  string `json:"instance,omitempty"`
	Interface string `json:"interface,omitempty"`
	// From is the target that Replace or Delete takes the route away from: an
	// instance, or an interface with no instance behind it.
	From     string   `json:"from,omitempty"`
	Reason   string   `json:"reason"`
	Priority Priority `json:"-"`
}

// Command returns the AWS CLI command that makes the change by hand.
func (c Change) Command() string {
	if c.Op == DisableCheck {
		return "aws ec2 modify-network-interface-attribute --network-interface-id " + c.Interface + " --no-source-dest-check"
	}
	flag := "--destination-cidr-block"
	if FamilyOf(c.Destination) == IPv6 {
		flag = "--destination-ipv6-cidr-block"
	}
	command := fmt.Sprintf("aws ec2 %s-route --route-table-id %s %s %s", c.Op, c.Table, flag, c.Destination)
	if c.Op != Delete {
		command += " --network-interface-id " + c.Interface
	}
	return command
}

// Quota returns the quota that the change's route counts against.
func (c Change) Quota() Quota { return Quota{c.Table, FamilyOf(c.Destination)} }
