package snapshot

import (
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// Controllers is what shows whether something keeps the routes.
type Controllers struct {
	Workloads    []Workload
	WorkloadsErr error
	// Leases has the holder of each lease that is held, by namespace/name.
	Leases map[string]string
	// Lapsed has the time of the last renewal of each lease that is not.
	Lapsed    map[string]time.Time
	LeasesErr error
}

// DefaultLease is the lease of a cloud-controller-manager whose flags name no other.
const DefaultLease = "kube-system/cloud-controller-manager"

// Event is one of the controller's events.
type Event struct {
	Reason  plan.Reason
	Message string
	// Kind and Name are those of the object that it is about.
	Kind, Name string
	Last       time.Time
}
