package loop

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/nodestate"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/report"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/retry"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// This file decides which failures have lasted long enough to be findings. Package report words them.

// lasts reports whether something has been failing for a while. If it has not yet, a plan is made when it will have.
func (s *step) lasts(failure retry.Backoff, while time.Duration) bool {
	return failure.Failing() && s.nextPlan.reached(failure.Since.Add(while), s.now)
}

// failure returns the error that keeps a change from being made soon, or nil. A denial
// will not pass by itself, and counts once it has lasted for denialAfter.
func (s *step) failure(change *plan.Change, denialAfter time.Duration) error {
	cause := s.retries.Cause(change)
	if !cause.Failing() {
		return nil
	}
	var lasting bool
	switch vpc.Classify(cause.Err) {
	case vpc.TableFull:
		lasting = !s.capacity.RoomIsComing(change.Quota())
	case vpc.Denied:
		lasting = s.lasts(cause, denialAfter)
	default:
		lasting = s.lasts(cause, reportAfter)
	}
	if !lasting {
		return nil
	}
	return cause.Err
}

// findings returns all that hold now, and the error that slows every Node down, if there is one.
func (s *step) findings(result *plan.Result) (findings []plan.Finding, obstacle error) {
	findings = slices.Concat(s.ranges.Findings, s.nodeFindings())
	if s.started {
		findings = append(findings, slices.DeleteFunc(slices.Clone(result.Findings), func(f plan.Finding) bool {
			return f.Reason == plan.SubnetNotCovered && !s.subnetIsCovered(f.Subject)
		})...)
	}

	// Throttling is one finding, whichever requests meet it.
	var throttled error
	for _, failure := range s.failedReads(result) {
		if vpc.Classify(failure.Err) == vpc.Throttled {
			throttled = cmp.Or(throttled, failure.Err)
		} else {
			findings = append(findings, report.ReadFailed(failure))
		}
		if failure.Subject == s.config.Cluster.VPC {
			obstacle = failure.Err
		}
	}
	for _, rate := range s.rates {
		since, err := rate.Throttling()
		obstacle = cmp.Or(obstacle, err)
		if err != nil && s.nextPlan.reached(since.Add(reportThrottlingAfter), s.now) {
			throttled = cmp.Or(throttled, err)
		}
	}
	if throttled != nil {
		findings = append(findings, report.Throttled(s.config.Cluster.VPC, throttled))
	}

	findings = append(findings, report.WritesFailed(s.config.Cluster.VPC, s.config.Policy, len(result.Tables), s.failedWrites(result))...)
	plan.SortFindings(findings)
	return findings, obstacle
}

func (s *step) failedReads(result *plan.Result) (failures []report.FailedRead) {
	r := &s.reading
	if s.lasts(r.liveNodes.Failure, reportAfter) {
		failures = append(failures, report.FailedRead{
			Subject: "Nodes", What: "The Nodes cannot be confirmed with the API server", Err: r.liveNodes.Failure.Err,
			Effect: "No route is taken from a running instance meanwhile.",
		})
	}
	// Whatever keeps the tables from being read is the likely cause of EC2's other failed reads too.
	if r.allTables.Failure.Failing() {
		if s.lasts(r.allTables.Failure, reportAfter) {
			failures = append(failures, report.FailedRead{
				Subject: s.config.Cluster.VPC, What: "The route tables cannot be read", Err: r.allTables.Failure.Err,
				Effect: "Lost routes are not noticed, and no route is removed, meanwhile.",
			})
		}
		return failures
	}
	for _, id := range slices.Sorted(maps.Keys(r.oneTable)) {
		if failure := r.oneTable[id].Failure; s.lasts(failure, reportAfter) {
			failures = append(failures, report.FailedRead{
				Subject: id, What: "Route table " + id + " cannot be read", Err: failure.Err, Effect: "No route is removed from it meanwhile.",
			})
		}
	}

	unread := report.FailedRead{Subject: "instances", Effect: "New Nodes on them are not routed, and routes to them are not removed, meanwhile."}
	count := 0
	for _, id := range result.Instances {
		if failure := s.instances.Status(id).Failure; failure.Err != nil && s.lasts(failure, reportAfter) {
			count, unread.Err = count+1, cmp.Or(unread.Err, failure.Err)
		}
	}
	if count > 0 {
		unread.What = fmt.Sprintf("%d of %d instances cannot be read", count, len(result.Instances))
		failures = append(failures, unread)
	}
	return failures
}

func (s *step) failedWrites(result *plan.Result) (failures []report.FailedWrite) {
	if s.retries.Healthy() {
		return nil
	}
	readsFail := s.reading.allTables.Failure.Failing()
	for i := range result.Changes {
		change := &result.Changes[i]
		err := s.failure(change, reportDenialAfter)
		// The plan reports a full table, and ReadFailed a client that can do nothing at all.
		if err != nil && vpc.Classify(err) != vpc.TableFull && (vpc.Classify(err) != vpc.ClientFault || !readsFail) {
			failures = append(failures, report.FailedWrite{Change: change, Err: err})
		}
	}
	return failures
}

func (s *step) nodeFindings() (findings []plan.Finding) {
	if contested := s.nodes.Contested(); len(contested) > 0 {
		findings = append(findings, report.ConditionContested(s.config.Policy, contested))
	}
	lasting := func(failures []nodestate.Failure) []nodestate.Failure {
		return slices.DeleteFunc(failures, func(f nodestate.Failure) bool { return !s.lasts(f.Backoff, reportAfter) })
	}
	ofConditions, ofTaint := s.nodes.Failures()
	return append(findings, report.NodeUpdatesFailed(lasting(ofConditions), lasting(ofTaint))...)
}
