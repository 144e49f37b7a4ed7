package loop

import (
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/gate"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/observed"
)

// Every constant that tunes the loop is in this file.

// Reading.
const (
	// DefaultPeriod is the time between reads of the route tables, unless the operator chooses another.
	DefaultPeriod = 10 * time.Second
	// ShortestPeriod is the least time between two reads of the same thing, whatever the operator chooses.
	ShortestPeriod = time.Second
	// lagBound is how far EC2's reads are assumed to trail its writes. It is a
	// property of EC2, so it does not follow the period.
	lagBound = 10 * time.Second
	// freshness is how soon a delete or replace must follow the read that justifies it.
	freshness = 2 * time.Second
	// quickRead is the longest that a read of all tables may take and still be used as that
	// read. It saves one request for each table. A slower one is stale when it arrives.
	quickRead = freshness / 2
	// All instances are read again every sweepPasses passes, or every longestSweep. That
	// bounds how long a source/destination check that was turned on again stays on.
	sweepPasses  = 24
	longestSweep = time.Minute
	// lookupGap gathers the Nodes of a burst into shared reads of their instances.
	lookupGap = 50 * time.Millisecond
)

// Retrying.
const (
	firstRetry = 250 * time.Millisecond
	// longestRetry lets a fault that has been mended heal within a minute.
	longestRetry = 45 * time.Second
)

var (
	readRetry     = backoff.Schedule{First: firstRetry, Longest: DefaultPeriod}
	instanceReads = observed.InstancesConfig{
		LagBound: lagBound,
		Failed:   backoff.Schedule{First: firstRetry, Longest: longestRetry},
		// An instance that EC2 does not know may be asked for as long as its Node exists.
		Unusable: backoff.Schedule{First: firstRetry, Longest: 4 * time.Minute},
		Recheck:  backoff.Schedule{First: 2 * time.Second, Longest: longestRetry},
	}
)

// gateTuning is completed with the operator's choices.
var gateTuning = gate.Config{
	LeaseRetry: 250 * time.Millisecond,
	// The narrow window is also the most requests that are refused at once when a default bucket runs dry.
	Rate:      gate.RateConfig{BucketSize: 50, Refill: 5, Proof: 5, Narrow: 12, Wide: 64},
	CreateGap: 3 * time.Millisecond,
	SlowWrite: time.Second,
	// This bounds the connections that one table whose writes hang can tie up.
	MostSlowWrites: 16,
	Retry: gate.RetryConfig{
		Passing:      backoff.Schedule{First: firstRetry, Longest: longestRetry},
		Lasting:      backoff.Schedule{First: 2 * time.Second, Longest: longestRetry},
		SuspectAfter: 5,
	},
	ReplaceRetry: 10 * time.Minute,
	Freshness:    freshness,
	ReadGap:      ShortestPeriod,
	ReportAfter:  reportAfter,
	// This gives the other tables time to answer, so that a role that can write nothing is one finding.
	ReportDenialAfter: time.Second,
	// This lets a bucket that runs dry for a moment pass without comment.
	ReportThrottlingAfter: 10 * time.Second,
}

// Planning. A plan costs time in proportion to the pod CIDRs times the tables. So one that
// would only take in our own writes waits that product times planGapPerRoute, up to longestPlanGap.
const (
	planGapPerRoute = 50 * time.Microsecond
	longestPlanGap  = time.Second
)

// Stepping down.
const (
	// cutOffLimit is how long no request may reach EC2. It outlasts a network's brief faults, and
	// lets a standby route a new Node within three minutes.
	cutOffLimit = 2 * time.Minute
	// auditEvery is the time between two comparisons of the cached Nodes with the API server's.
	// After auditAgainAfter, a watch that works has delivered whatever the first one missed.
	auditEvery      = 5 * time.Minute
	auditAgainAfter = 30 * time.Second
)

// Reporting.
const (
	// reportAfter is how long something must keep failing before it is a finding.
	reportAfter = 3 * time.Second
	// repeatEvents keeps the event of a lasting finding alive: the API server drops events after an hour.
	repeatEvents = 30 * time.Minute
)

// nodeTuning is completed with the operator's choices.
var nodeTuning = nodes.Config{
	// Most Nodes are ready sooner than this, and so cost one patch and not two.
	Grace:          time.Second,
	Pass:           DefaultPeriod,
	OldAfter:       10 * time.Minute,
	ContestedAfter: 2,
	QuickRemovals:  3,
	// This is long enough for a CNI's agent to restart.
	OthersTrueStands: time.Minute,
	InFlight:         8,
	Retry:            backoff.Schedule{First: firstRetry, Longest: longestRetry},
}
