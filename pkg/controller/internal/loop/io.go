package loop

import (
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// Input is something that has happened.
type Input interface{ apply(*step) }

// NodeSeen is a Node that is new or has changed. It has the pod CIDRs of its spec.
type NodeSeen struct {
	Node  plan.Node
	Marks nodepatch.Marks
}

// NodeGone is a Node that has been deleted.
type NodeGone struct{ Name string }

// Ranges is the state of the source of the Nodes' pod CIDRs. The first one follows
// a NodeSeen for every existing Node, and nothing is done before it.
type Ranges struct {
	// Unknown is set while the source has not been read.
	Unknown bool
	// NotInstalled is set, with Unknown, if that is because the source's CRDs do not exist.
	NotInstalled bool
	Findings     []plan.Finding
	// Apply gives a Node the pod CIDRs that are to be routed.
	Apply func(*plan.Node)
}

// Lease says until when no other controller can be the leader. With leader election, every step has one.
type Lease struct{ ValidUntil time.Time }

// TablesRead answers ReadTables.
type TablesRead struct {
	Tables []plan.Table
	Err    error
}

// InstancesRead answers a part of ReadInstances. Each instance is in exactly one answer.
type InstancesRead struct{ vpc.Lookup }

// NodesListed answers ListNodes.
type NodesListed struct {
	Nodes []plan.Node
	Err   error
}

// PodsListed answers one Node of ListPods.
type PodsListed struct {
	Node string
	Pods plan.NodePods
	Err  error
}

// Written answers a write.
type Written struct {
	Write
	Err error
}

// NodePatched answers a patch.
type NodePatched struct {
	nodes.Request
	Err error
}

// Output is what a step asks of its driver. Every request must be answered.
type Output struct {
	// ReadTables asks for the managed tables, and those that Subnets use.
	ReadTables bool
	Subnets    []string
	// ReadInstances holds the zone of each instance to read, where it is known.
	ReadInstances map[string]string
	// ListNodes asks for a read of the Nodes from the API server, and not from the cache.
	ListNodes bool
	// ListPods holds the names of the Nodes whose pods are to be listed.
	ListPods []string
	Writes   []Write
	Patches  []nodes.Request

	// Wake is when to step again if nothing happens before.
	Wake time.Time
	// StepDown is set if this process must stop leading. There are then no requests, and no more steps.
	StepDown error

	Events []Event
	// Repaired has the table of each route that has been restored, and "" for each source/destination check that is off again.
	Repaired []string
	// Routed and Ready have the time that each joining Node took to get that far.
	Routed, Ready []time.Duration
	// Status is set if the step has made a new plan.
	Status *Status
}

// Event is a finding that has begun, goes on, or has ended.
type Event struct {
	plan.Finding
	Ended bool
}

// Status is where things stand. Nothing changes it once it has been returned.
type Status struct {
	Settings
	// Plan is empty until the tables and the instances have been read.
	Plan     *plan.Result
	Findings []plan.Finding
	// Nodes counts the Nodes that are "ready", "waiting", "refused" and "ignored".
	Nodes map[string]int
	// TablesRead is when the tables were last read.
	TablesRead time.Time
}
