package loop

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// This file notices that this process must stop leading, so that a standby or a fresh process takes over.

const (
	// cutOffLimit is how long no request may reach EC2. It outlasts a network's brief failures, and
	// lets a standby route a new Node within three minutes.
	cutOffLimit = 2 * time.Minute
	// auditEvery is the longest time between two comparisons of the cached Nodes with the API server's.
	// After auditAgainAfter, a watch that works has delivered whatever the first one missed.
	auditEvery      = 5 * time.Minute
	auditAgainAfter = 30 * time.Second
)

// ErrLeaseLapsed means that another process may be the leader by now.
var ErrLeaseLapsed = errors.New("the leader's lease has not been renewed in time")

// health is what has been seen of the leader's way to EC2, and of its watch of the Nodes.
type health struct {
	// cutOff counts the requests in a row that have gone unanswered, or had their credentials refused.
	cutOff backoff.Backoff
	// nextAudit is when the Nodes are next listed, and differences are those that the last audit found.
	nextAudit   time.Time
	differences map[string]difference
}

// difference is a Node as the API server has been listing it for a while, and as the cache does not show it.
type difference struct {
	listed plan.Node
	since  time.Time
}

func (in Lease) apply(s *step) {
	if s.wake.Await(in.ValidUntil, s.now) {
		s.out.StepDown = ErrLeaseLapsed
	}
}

// ec2Answered takes in how any request to EC2 has ended.
func (s *step) ec2Answered(err error) {
	if vpc.Answered(err) {
		s.health.cutOff = backoff.Backoff{}
	} else {
		s.health.cutOff.Fail(err, s.now, s.now, backoff.Schedule{})
	}
}

func (s *step) stepDownIfCutOff() {
	if cutOff := s.health.cutOff; cutOff.Failing() && s.wake.Await(cutOff.Since.Add(cutOffLimit), s.now) {
		s.out.StepDown = fmt.Errorf("no request has reached EC2 for %s: %w", cutOffLimit, cutOff.Err)
	}
}

// audit compares the last list of the Nodes with the cache. A change may be on its way to the
// cache, so only a difference that is still the same a while later shows a stopped watch.
func (s *step) audit() {
	h, differing := &s.health, Differences(s.cachedNodes(), s.seen.Nodes.Listed)
	earlier := h.differences
	h.differences, h.nextAudit = map[string]difference{}, s.now.Add(auditEvery)
	for _, name := range slices.Sorted(maps.Keys(differing)) {
		d, differed := earlier[name]
		if !differed || !SameRoutes(d.listed, differing[name]) {
			d = difference{differing[name], s.now}
		}
		h.differences[name], h.nextAudit = d, s.now.Add(auditAgainAfter)
		if s.now.Sub(d.since) >= auditAgainAfter {
			s.out.StepDown = fmt.Errorf("a watch has stopped: for %s the cache has not shown Node %s as the API server lists it", auditAgainAfter, name)
		}
	}
}
