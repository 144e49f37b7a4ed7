package snapshot

import (
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// Controllers is the evidence for whether any controller maintains the routes.
type Controllers struct {
	Workloads    []Workload
	WorkloadsErr error
	// Leases is keyed by namespace/name.
	Leases    map[string]Lease
	LeasesErr error
}

// DefaultLease is the lease of a cloud-controller-manager whose flags name no other.
const DefaultLease = "kube-system/cloud-controller-manager"

// Lease is a leader election's lease.
type Lease struct {
	// Holder is empty if the lease has been released or has expired.
	Holder            string
	Acquired, Renewed time.Time
}

// Event is the controller's report that a finding holds, or that it has ended.
type Event struct {
	// Reason and Subject identify the finding.
	Reason   plan.Reason
	Subject  string
	Severity plan.Severity
	Ended    bool
	Message  string
	// Last is when it was last sent, in whole seconds.
	Last time.Time
}
