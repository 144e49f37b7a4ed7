package loop

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/observed"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// This file notices that the leader has stopped working, where a standby or a fresh process might work.

// health is what has been seen of the leader's way to EC2, and of its watches.
type health struct {
	// served is set once EC2 has answered. A start that never worked would go no better for another process.
	served bool
	// cutOff counts the requests since then that have gone unanswered, or had their credentials refused.
	cutOff backoff.Backoff

	// nextAudit is when the Nodes are next listed, to be compared with the cache.
	nextAudit time.Time
	// differences are those that the last audit found.
	differences map[string]observed.Difference
	// stuck is set while the audits show that a watch has stopped.
	stuck       error
	steppedDown bool
}

// ec2Answered takes in how any request to EC2 has ended. A denial, throttling and a server's
// error all show that the way to EC2 is open, and would meet any other process too.
func (s *step) ec2Answered(err error) {
	_, unanswered := errors.AsType[net.Error](err)
	switch {
	case err == nil || !unanswered && vpc.Classify(err) != vpc.ClientFailure:
		s.health.served, s.health.cutOff = s.health.served || err == nil, backoff.Backoff{}
	case s.health.served:
		s.health.cutOff.Fail(err, s.now, s.now, backoff.Schedule{})
	}
}

// auditIsDue reports whether the Nodes should be listed. While the ranges are unknown,
// that is a finding already, and there is nothing to compare.
func (s *step) auditIsDue() bool {
	return s.config.CanListNodes && !s.ranges.Unknown && !s.now.Before(s.health.nextAudit)
}

// audit compares a list of the Nodes with the cache. A change may be on its way to the
// cache, so only a difference that is still the same a while later shows a stopped watch.
func (s *step) audit(listed []plan.Node) {
	h := &s.health
	first, found := h.differences, observed.Differences(s.planNodes(), listed)
	h.differences, h.stuck, h.nextAudit = found, nil, s.now.Add(auditEvery)
	if len(found) > 0 {
		h.nextAudit = s.now.Add(auditAgainAfter)
	}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		if before, now := first[name], found[name]; observed.SameClaims(before.Cached, now.Cached) && observed.SameClaims(before.Listed, now.Listed) {
			h.stuck = fmt.Errorf("a watch has stopped: for %s the cache has not shown Node %s as the API server lists it", auditAgainAfter, name)
			return
		}
	}
}

func (s *step) stepDownIfStopped() {
	h := &s.health
	if h.steppedDown || s.config.DryRun {
		return
	}
	s.out.StepDown = h.stuck
	if h.cutOff.Failing() && s.wake.Await(h.cutOff.Since.Add(cutOffLimit), s.now) {
		s.out.StepDown = fmt.Errorf("no request has reached EC2 for %s: %w", cutOffLimit, h.cutOff.Err)
	}
	h.steppedDown = s.out.StepDown != nil
}
