package diagnose

import (
	"cmp"
	"errors"

	"github.com/multiroute-ccm/multiroute/pkg/internal/network"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/reach"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// Trace checks a connection for every two ranges or addresses of one family that the targets have.
func Trace(s *snapshot.Snapshot, from, to Target, protocol network.Protocol, ports reach.Ports) ([]reach.Result, error) {
	sources, fromErr := resolve(s, from)
	destinations, toErr := resolve(s, to)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return nil, err
	}
	vpc := reach.New(s.Tables, s.Network)
	var traced []reach.Result
	for _, source := range sources {
		for _, destination := range destinations {
			if plan.FamilyOf(source.Range) == plan.FamilyOf(destination.Range) {
				traced = append(traced, vpc.Check(reach.Connection{From: source, To: destination, Protocol: protocol, Ports: ports}))
			}
		}
	}
	if len(traced) == 0 {
		return nil, errors.New("the two ends have no address family in common")
	}
	return traced, nil
}
