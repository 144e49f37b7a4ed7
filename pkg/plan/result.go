package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
)

// Result is a plan. The same Input always gives the same Result.
type Result struct {
	// Tables are the managed tables, sorted by ID.
	Tables []*ManagedTable
	// Nodes are the Nodes that are EC2 instances, oldest first.
	Nodes []*NodeStatus
	// Changes are the writes that are due now, most urgent first.
	Changes []Change
	// Deferred are the changes that would take traffic from a route, and must not be made
	// yet. The Deferral of each says why.
	Deferred []Change
	Findings []Finding
	// Instances are the sorted IDs that the plan depends on. Read those that
	// Input.Instances lacks, and plan again.
	Instances []string
	// Recheck are those of Instances that are worth reading again: a route's state
	// contradicts theirs, or what was read of them keeps a Node from its routes.
	Recheck []string
	// PodsNeeded are the sorted names of the Nodes whose pods the plan depends on. List
	// the pods of those that Input.Pods lacks, and plan again. It is empty in a healthy cluster.
	PodsNeeded []string

	nodes map[string]*NodeStatus
	// asked holds PodsNeeded by the instance that each Node may be on.
	asked map[string][]string
	// notes are for Memory.Learn.
	notes notes
}

// NodesAskedAbout returns the names of the Nodes whose pods decide about the routes to an instance.
func (r *Result) NodesAskedAbout(instance string) []string { return r.asked[instance] }

// Deletes returns a Delete for each route of ours that is assigned to no Node, whether or not it may go yet.
func (r *Result) Deletes() []Change {
	return slices.DeleteFunc(slices.Concat(r.Changes, r.Deferred), func(c Change) bool { return c.Op != Delete })
}

// Node returns the status of the named Node, or nil if it is not in Nodes.
func (r *Result) Node(name string) *NodeStatus { return r.nodes[name] }

// Table returns the managed table with an ID, or nil.
func (r *Result) Table(id string) *ManagedTable {
	if i := slices.IndexFunc(r.Tables, func(t *ManagedTable) bool { return t.ID == id }); i >= 0 {
		return r.Tables[i]
	}
	return nil
}

// TableIDs returns the sorted IDs of the managed tables.
func (r *Result) TableIDs() []string {
	ids := make([]string, len(r.Tables))
	for i, table := range r.Tables {
		ids[i] = table.ID
	}
	return ids
}

// ManagedTable is a table that pod routes are kept in.
type ManagedTable struct {
	*Table
	// Why says what selected the table.
	Why string
	// Used counts the routes that take up quota.
	Used map[Family]int
	// Missing counts the granted pod CIDRs that do not lead to their Node here.
	Missing int
	// Broken counts the pod CIDRs of Nodes in service that Nodes in service cannot reach by this table.
	Broken int

	servesNode, servesNodeInService bool
	// inDoubt is set if the table shows no route to the VPC itself, so that the read may have missed more.
	inDoubt bool
	// unassigned are the routes of ours that no Node needs.
	unassigned []unassignedRoute
	// working holds, by destination, the working routes to instances that are on no granted pod
	// CIDR, whoever owns them. A new route inside one of these would take part of its traffic.
	working map[netip.Prefix]*Route
}

// NodeStatus is where a Node stands.
type NodeStatus struct {
	Node
	// Interface is the one that the Node's routes lead to. Its ID is empty while the
	// instance has not been read.
	Interface Interface
	// Table is the table that the interface's subnet uses, managed or not. It is
	// empty while the subnet is unknown.
	Table string
	CIDRs []*CIDRStatus
	// Admitted is set if the Node's instance has been read, is not terminated, and is
	// in the cluster's VPC and not another cluster's, unless all of the Node's pod CIDRs
	// are refused. A Node that is not admitted makes no route ours and no table required.
	Admitted bool
	// InstanceVerdict is the verdict that a valid pod CIDR gets on the Node's instance, and Why explains any but Granted.
	InstanceVerdict Verdict
	Why             string
	// KeptRoutes are the sorted destinations of the working routes that the Node keeps,
	// though it has no pod CIDR.
	KeptRoutes []netip.Prefix
}

// CIDRStatus is where one pod CIDR of one Node stands.
type CIDRStatus struct {
	CIDR    netip.Prefix
	Verdict Verdict
	// Why explains any verdict but Granted.
	Why string
	// Cells has one entry for each of Result.Tables if the pod CIDR is granted.
	Cells []Cell

	node     *NodeStatus
	refusal  refusal
	standing standing
}

// Verdict says whether a pod CIDR gets routes. It says nothing of whether its Node is ready.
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
	// Inside is a narrower route, ours or another's, that takes a part of the pod CIDR elsewhere, or nil.
	Inside *Route
}

// CellState classifies a Cell.
type CellState uint8

// The states of a cell.
const (
	Missing CellState = iota
	// Correct is a route to the Node's interface, even if it is a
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
	// FreeEntry is a delete that frees an entry of a full table.
	FreeEntry Priority = iota
	// Repair is a write that the traffic between Nodes in service depends on.
	Repair
	// Joining is a write for a Node that is not in service yet.
	Joining
	// InUse is a write for a Node in service to a table that only joining Nodes use.
	InUse
	// Backfill is a write to a table that no Node's subnet uses.
	Backfill
	// Cleanup is any other delete.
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
	// From is the target that loses the traffic: an instance, or else whatever a blackhole names.
	// A Create has one only if its destination lies inside a working route to another interface.
	From     string   `json:"from,omitempty"`
	Reason   string   `json:"reason"`
	Priority Priority `json:"-"`
	// Running is set if Instance runs. EC2 may refuse any other as a target.
	Running bool `json:"-"`
	// Live is set if pods may still be running on From.
	Live bool `json:"-"`
	// Obstructs is the instance of the Node whose pod CIDR a Delete's route lies inside, if there is one.
	Obstructs string `json:"-"`
	// FormerNode is the Node that a Delete's route was last assigned to, if that is known.
	FormerNode string `json:"-"`
	// Deferral is set for the changes in Result.Deferred.
	Deferral Deferral `json:"-"`
}

// Deferral says why a change must not be made yet. The zero value means that it may.
type Deferral uint8

// The deferrals.
const (
	// TableInDoubt means that the read of the table may be incomplete.
	TableInDoubt Deferral = iota + 1
	// PodsUnread means that the pods behind the route have yet to be listed.
	PodsUnread
	// PodInRange means that the change would cut off a pod.
	PodInRange
	// DelayRunning means that no pod uses the route, and Policy.RemovalDelay is not over.
	DelayRunning
	// MayBeInUse means that nothing shows whether pods use the route, and nothing needs it gone.
	MayBeInUse
)

func moreUrgent(a, b Change) int { return cmp.Compare(a.Priority, b.Priority) }

// ReachesNode reports whether the change moves a working route between two interfaces of one instance. That cuts
// off no pod, as long as it is not made as a delete and a create. Even a joining Node may have pods.
func (c Change) ReachesNode() bool { return c.Live && c.From == c.Instance }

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
