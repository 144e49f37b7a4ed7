package history

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/gate"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// The other histories stand in for package vpc and the SDK, whose encoding and signing would take
// most of their time. These show that the promises hold with the real requests, answers and errors too.
func TestHistoriesThroughTheSDK(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+min(*histories, 20); seed++ {
		h := play(seed, staging{throughSDK: true, logging: *histories == 1})
		h.show(t)
		require.Empty(t, h.violation, "Replay it with -run SDK -seed %d -histories 1", seed)
		require.NotEmpty(t, h.ec2.Calls(), "no request went through the SDK")
	}
}

// writeBySDK makes a write at once. The history lets the time pass for one that hangs, so here it only fails.
func (e *ec2) writeBySDK(w gate.Write, fault ec2sim.Fault) error {
	switch fault {
	case ec2sim.Hang:
		fault = ec2sim.FailBefore
	case ec2sim.HangAfter:
		fault = ec2sim.FailAfter
	default:
	}
	e.Configure(func(s *ec2sim.Settings) { s.Fault = func(ec2sim.Call) ec2sim.Fault { return fault } })
	defer e.Configure(func(s *ec2sim.Settings) { s.Fault = nil })
	return e.sdk.Write(context.Background(), w.Action, w.Change)
}
