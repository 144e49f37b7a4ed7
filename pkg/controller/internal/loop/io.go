package loop

import (
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/gate"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/report"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// Input is something that has happened.
type Input interface{ apply(*step) }

// NodeSeen is a Node that is new or has changed.
type NodeSeen struct{ nodes.Object }

// NodeGone is a Node that has been deleted.
type NodeGone struct{ Name string }

// NodesSynced follows a NodeSeen for every existing Node. Nothing is done before it.
type NodesSynced struct{}

// Ranges is the state of the source of the Nodes' pod CIDRs.
type Ranges struct {
	// Unknown is set while the source has not been read.
	Unknown bool
	// NotInstalled is set, with Unknown, if that is because the source's CRDs do not exist.
	NotInstalled bool
	Findings     []plan.Finding
	// Apply gives a Node its pod CIDRs. If it is nil, Nodes keep those of their spec.
	Apply func(*plan.Node, types.UID)
}

// LeaseRenewed says until when no other controller can be the leader.
type LeaseRenewed struct{ Until time.Time }

// TablesRead answers ReadTables.
type TablesRead struct {
	Tables []plan.Table
	Err    error
}

// TableRead answers ReadTable.
type TableRead struct {
	ID    string
	Table plan.Table
	Err   error
}

// InstancesRead answers a part of ReadInstances. Each instance is in exactly one answer.
type InstancesRead struct{ vpc.Lookup }

// NodesListed answers ListNodes. The Nodes have the pod CIDRs of a live read of their source.
type NodesListed struct {
	Nodes []plan.Node
	Err   error
}

// Written answers a write.
type Written struct {
	gate.Write
	Err error
}

// NodePatched answers a patch.
type NodePatched struct {
	nodes.Request
	Err error
}

// Output is what a step asks of its driver. Every request must be answered.
type Output struct {
	ReadTables bool
	// ReadTable holds the IDs of tables that are each to be read alone.
	ReadTable []string
	// ReadInstances holds the zone of each instance to read, where it is known.
	ReadInstances map[string]string
	// ListNodes asks for a read of the Nodes from the API server, and not from the cache.
	ListNodes bool
	Writes    []gate.Write
	Patches   []nodes.Request

	// Wake is when to step again if nothing happens before.
	Wake time.Time

	// StepDown is set, once, when this leader has stopped working in a way that another process may not share.
	StepDown error

	report.Output
	// Status is set if the step has made a new plan.
	Status *Status
}

// Status is where things stand. Nothing changes it once it has been returned.
type Status struct {
	// Plan is nil until the tables and the instances have been read.
	Plan     *plan.Result
	Findings []plan.Finding
	// Nodes holds every Node, by name.
	Nodes map[string]NodeStatus
	// TablesRead is when all tables were last read, and TablesErr why they have not been for two passes.
	TablesRead time.Time
	TablesErr  error
	// Removals are the destinations that are due for removal from some table, each with
	// the error that keeps it there, or nil.
	Removals map[netip.Prefix]error
	// MayRemove is false until the reads must show all of the previous leader's writes.
	MayRemove bool
}

// NodeStatus is where one Node stands.
type NodeStatus struct {
	plan.Node
	UID              types.UID
	Ready, InService bool
	Readiness        nodes.Readiness
}
