package loop

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/report"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// This file decides which failures have lasted long enough to be findings. Package report words them.

// lasts reports whether something has been failing for long enough to say so.
func (s *step) lasts(failure backoff.Backoff) bool {
	return failure.Failing() && !s.now.Before(failure.Since.Add(reportAfter))
}

// planWhenFailuresLast has a plan made when a failing read or patch will have lasted. For writes, the gate names that time.
func (s *step) planWhenFailuresLast() {
	await := func(failure backoff.Backoff) {
		if failure.Failing() {
			s.nextPlan.Await(failure.Since.Add(reportAfter), s.now)
		}
	}
	await(s.seen.NodeList.Failure)
	await(s.seen.AllTables.Failure)
	for _, tracker := range s.seen.OneTable {
		await(tracker.Failure)
	}
	for _, id := range s.plan.Instances {
		await(s.seen.Instances.Status(id).Failure)
	}
	for _, failure := range slices.Concat(s.nodes.Failures()) {
		await(failure.Backoff)
	}
}

// findings returns all that hold now, and the error that slows every Node down, if there is one.
func (s *step) findings() (findings []plan.Finding, obstacle error) {
	findings = slices.Concat(s.ranges.Findings, s.nodeFindings())
	if s.started {
		findings = append(findings, slices.DeleteFunc(slices.Clone(s.plan.Findings), func(f plan.Finding) bool {
			return f.Reason == plan.SubnetNotCovered && !s.subnetsTableIsKnown(f.Subject)
		})...)
	}

	// Throttling is one finding, whichever requests meet it.
	var throttled error
	for _, failure := range s.failedReads() {
		if vpc.Classify(failure.Err) == vpc.Throttled {
			throttled = cmp.Or(throttled, failure.Err)
		} else {
			findings = append(findings, report.ReadFailed(failure))
		}
		if failure.Subject == s.config.Cluster.VPC {
			obstacle = failure.Err
		}
	}
	var failed []report.FailedWrite
	for i := range s.waits {
		wait := &s.waits[i]
		if wait.ReportFrom.IsZero() {
			continue
		}
		if wait.Class == vpc.Throttled {
			obstacle = cmp.Or(obstacle, wait.Err)
		}
		switch {
		case s.now.Before(wait.ReportFrom):
		case wait.Class == vpc.Throttled:
			throttled = cmp.Or(throttled, wait.Err)
		case wait.Class == vpc.ClientFailure && s.seen.AllTables.Failure.Failing():
			// ReadFailed reports a client that can do nothing at all.
		default:
			failed = append(failed, report.FailedWrite{Change: &s.plan.Changes[i], Err: wait.Err, Class: wait.Class})
		}
	}
	if throttled != nil {
		findings = append(findings, report.Throttled(s.config.Cluster.VPC, throttled))
	}

	findings = append(findings, report.WritesFailed(s.config.Cluster.VPC, s.config.Policy, len(s.plan.Tables), failed)...)
	plan.SortFindings(findings)
	return findings, obstacle
}

func (s *step) failedReads() (failures []report.FailedRead) {
	if s.lasts(s.seen.NodeList.Failure) {
		failures = append(failures, report.FailedRead{
			Subject: "Nodes", What: "The Nodes cannot be confirmed with the API server", Err: s.seen.NodeList.Failure.Err,
			Effect: "No route is taken from a running instance meanwhile, and a watch that has stopped would go unnoticed.",
		})
	}
	if s.health.stuck != nil {
		failures = append(failures, report.FailedRead{
			Subject: "watch", What: "The Nodes are out of date", Err: s.health.stuck, Effect: "New Nodes get no route until the controller starts afresh.",
		})
	}
	// Whatever keeps the tables from being read is the likely cause of EC2's other failed reads too.
	if s.seen.AllTables.Failure.Failing() {
		if s.lasts(s.seen.AllTables.Failure) {
			failures = append(failures, report.FailedRead{
				Subject: s.config.Cluster.VPC, What: "The route tables cannot be read", Err: s.seen.AllTables.Failure.Err,
				Effect: "Lost routes are not noticed, and no route is removed, meanwhile.",
			})
		}
		return failures
	}
	for _, id := range slices.Sorted(maps.Keys(s.seen.OneTable)) {
		if failure := s.seen.OneTable[id].Failure; s.lasts(failure) {
			failures = append(failures, report.FailedRead{
				Subject: id, What: "Route table " + id + " cannot be read", Err: failure.Err, Effect: "No route is removed from it meanwhile.",
			})
		}
	}

	unread := report.FailedRead{Subject: "instances", Effect: "New Nodes on them are not routed, and routes to them are not removed, meanwhile."}
	count := 0
	for _, id := range s.plan.Instances {
		if failure := s.seen.Instances.Status(id).Failure; failure.Err != nil && s.lasts(failure) {
			count, unread.Err = count+1, cmp.Or(unread.Err, failure.Err)
		}
	}
	if count > 0 {
		unread.What = fmt.Sprintf("%d of %d instances cannot be read", count, len(s.plan.Instances))
		failures = append(failures, unread)
	}
	return failures
}

func (s *step) nodeFindings() (findings []plan.Finding) {
	if contested := s.nodes.Contested(); len(contested) > 0 {
		findings = append(findings, report.ConditionContested(s.config.Policy, contested))
	}
	lasting := func(failures []nodes.Failure) []nodes.Failure {
		return slices.DeleteFunc(failures, func(f nodes.Failure) bool { return !s.lasts(f.Backoff) })
	}
	ofConditions, ofTaint := s.nodes.Failures()
	return append(findings, report.NodeUpdatesFailed(lasting(ofConditions), lasting(ofTaint))...)
}
