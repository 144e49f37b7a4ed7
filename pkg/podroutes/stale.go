package podroutes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// staleRoutes reads the Nodes and the tables again, and returns a Delete for each route that is assigned to no Node.
// It does not wait for the RemovalDelay, or for the instance to stop, but leaves out a route that a pod uses.
func (c *cleanup) staleRoutes(ctx context.Context) ([]plan.Change, error) {
	s := c.session
	s.Policy.TableIDs, s.Policy.TableTags, s.Policy.ExcludeTableIDs, s.Policy.FollowNodeSubnets = c.tables, nil, nil, false
	s.AskAboutAll = true
	if err := s.RefreshNodes(ctx); err != nil {
		return nil, err
	}
	s.MakePlan(ctx)
	podsHidden := func(node plan.Node) bool { return s.Input.Pods[node.Name].Forbidden || len(node.PossibleCIDRs) > 0 }
	unsure := cmp.Or(s.InstancesErr, s.NodePodsErr)
	if s.RangesUnknown {
		unsure = fmt.Errorf("the cluster does not have the objects that PodCIDRSource = %s reads", s.Ranges.Source)
	} else if slices.ContainsFunc(s.Nodes, podsHidden) {
		unsure = errors.New("pods may use some of them, and you may not list pods")
	}
	if unsure != nil {
		return nil, fmt.Errorf("cannot tell which routes are stale: %w", unsure)
	}
	// The tables are read last, so that a delete follows them closely.
	if err := s.ReadTables(ctx); err != nil {
		return nil, err
	}
	s.Plan = plan.Compute(s.Input)

	var routes []plan.Change
	for _, route := range s.Plan.Deletes() {
		if slices.Contains([]plan.Deferral{0, plan.DelayRunning, plan.MayBeInUse}, route.Deferral) {
			route.Deferral, route.Reason = 0, "it is assigned to no Node"
			if route.Live {
				route.Reason += ", but its instance runs"
			}
			routes = append(routes, route)
		}
	}
	return routes, nil
}
