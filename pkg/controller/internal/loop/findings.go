package loop

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// This file decides which failures have lasted long enough to be findings. messages.go words them.

// lasts reports whether something has been failing for long enough to say so. If it will have, a plan is made then.
func (s *step) lasts(failure backoff.Backoff) bool {
	return failure.Failing() && s.nextPlan.Await(failure.Since.Add(backoff.ReportAfter), s.now)
}

// findings returns all that hold now, and the error that slows every Node down, if there is one.
func (s *step) findings() (findings []plan.Finding, obstacle error) {
	vpcID := s.settings.Cluster.VPC
	findings = slices.Concat(s.ranges.Findings, s.nodeFindings())
	if s.started {
		findings = append(findings, slices.DeleteFunc(slices.Clone(s.plan.Findings), func(f plan.Finding) bool {
			return f.Reason == plan.SubnetNotCovered && s.subnetsTableIsUnknown(f.Subject)
		})...)
	}

	// Throttling is one finding, whichever requests meet it.
	var throttling error
	for _, read := range s.failedReads() {
		if vpc.Classify(read.err) == vpc.Throttled {
			throttling = cmp.Or(throttling, read.err)
		} else {
			findings = append(findings, read.finding())
		}
		if read.subject == vpcID {
			obstacle = read.err
		}
	}
	var failed []pending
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
			throttling = cmp.Or(throttling, wait.Err)
		case wait.Class == vpc.ClientFailure && s.seen.Tables.Failure.Failing():
			// ReadFailed reports a client that can do nothing at all.
		default:
			failed = append(failed, pending{Change: &s.plan.Changes[i], Wait: wait})
		}
	}
	if throttling != nil {
		findings = append(findings, throttled(vpcID, throttling))
	}

	findings = append(findings, writesFailed(vpcID, len(s.plan.Tables), failed)...)
	plan.SortFindings(findings)
	return findings, obstacle
}

func (s *step) failedReads() (reads []failedRead) {
	if failure := s.seen.Nodes.Failure; s.lasts(failure) {
		reads = append(reads, failedRead{"Nodes", "The Nodes cannot be confirmed with the API server", failure.Err,
			"No route to a running instance is changed meanwhile, and a watch that has stopped would go unnoticed."})
	}
	for _, name := range s.plan.PodsNeeded {
		if failure := s.seen.Pods.lists[name].Failure; s.lasts(failure) {
			reads = append(reads, failedRead{"pods", "Pods cannot be listed", failure.Err, "The routes that they may be using stay meanwhile."})
			break
		}
	}

	unreadable := 0
	var instancesErr error
	for _, id := range s.plan.Instances {
		if failure := s.seen.Instances.Reading(id).Failure; s.lasts(failure) && failure.Err != nil {
			unreadable, instancesErr = unreadable+1, cmp.Or(instancesErr, failure.Err)
		}
	}
	// Whatever keeps the tables from being read is the likely cause for the instances too.
	switch failure := s.seen.Tables.Failure; {
	case s.lasts(failure):
		reads = append(reads, failedRead{s.settings.Cluster.VPC, "The route tables cannot be read", failure.Err,
			"Lost routes are not noticed, and no route is removed, meanwhile."})
	case unreadable > 0 && !failure.Failing():
		reads = append(reads, failedRead{"instances", fmt.Sprintf("%d of %d instances cannot be read", unreadable, len(s.plan.Instances)), instancesErr,
			"New Nodes on them are not routed, and routes to them are not removed, meanwhile."})
	}
	return reads
}

func (s *step) nodeFindings() (findings []plan.Finding) {
	if contested := s.nodes.Contested(); len(contested) > 0 {
		findings = append(findings, conditionContested(contested))
	}
	lasting := func(failures []nodes.Failure) []nodes.Failure {
		return slices.DeleteFunc(failures, func(f nodes.Failure) bool { return !s.lasts(f.Backoff) })
	}
	ofConditions, ofTaint := s.nodes.Failures(s.now)
	return append(findings, nodeUpdatesFailed(lasting(ofConditions), lasting(ofTaint))...)
}
