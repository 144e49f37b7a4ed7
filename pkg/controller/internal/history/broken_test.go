package history

import (
	"regexp"
	"testing"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// A check that cannot fail passes every history. So each broken controller must bring about its violation.
func TestTheOracleCatchesBrokenControllers(t *testing.T) {
	for _, c := range []struct {
		name, violation string
		broken          staging
	}{
		{"sees no pods", "packets to the pod", misled(func(in *loop.PodsListed) { in.Pods.Pods = nil })},
		{"takes a forbidden list for an empty one", "packets to the pod", misled(func(in *loop.PodsListed) { in.Pods.Forbidden = false })},
		{"takes every route for a leftover of its own", "somebody else's route", misled(forgetsGateways)},
		{"ignores the lease", "without the lease", misled(func(in *loop.Lease) { in.ValidUntil = in.ValidUntil.Add(forEver) })},
		{"takes a failed write for a success", "told that it is ready", misled(func(in *loop.Written) { in.Err = nil })},
		{"leaves a Node's table out", "told that it is ready, but", staging{misconfigure: func(p *plan.Policy) { p.ExcludeTableIDs = []string{ec2sim.TableB} }}},
		{"leaves the public table out", "in the end, .* does not lead", staging{misconfigure: func(p *plan.Policy) { p.ExcludeTableIDs = []string{ec2sim.PublicTable} }}},
		{"never removes a working route", "is left over", staging{misconfigure: func(p *plan.Policy) { p.RemovalDelay = forEver }}},
		{"never removes the taint", "takes no pods", misled(func(in *loop.NodeSeen) { in.Marks.Tainted = false })},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			violation := regexp.MustCompile(c.violation)
			for seed := range uint64(1000) {
				if violation.MatchString(play(seed, c.broken).violation) {
					return
				}
			}
			t.Errorf("no history ends with %q", c.violation)
		})
	}
}

// misled is a controller that gets one kind of input wrong.
func misled[T loop.Input](change func(*T)) staging {
	return staging{mislead: func(input loop.Input) loop.Input {
		if in, is := input.(T); is {
			change(&in)
			return in
		}
		return input
	}}
}

func forgetsGateways(in *loop.TablesRead) {
	for _, table := range in.Tables {
		for i, route := range table.Routes {
			if route.Origin == plan.Static && route.Gateway != "" {
				table.Routes[i] = plan.Route{Destination: route.Destination, Origin: plan.Static, Interface: "eni-gone", Blackhole: true}
			}
		}
	}
}
