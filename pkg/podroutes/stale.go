package podroutes

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// staleRoutes lists the routes for cleanup --stale. It refuses to answer unless it is sure of every Node's claims.
//
// As in the controller, the tables are read last, because a delete is unconditional. A Node that
// joins meanwhile may have its route listed, but the next call, which precedes any delete, sees its claim.
func (c *cleanup) staleRoutes(ctx context.Context) (routes []plan.Change, read time.Time, err error) {
	s := c.session
	s.Policy.TableIDs, s.Policy.TableTags, s.Policy.ExcludeTableIDs, s.Policy.FollowNodeSubnets = c.tables, nil, nil, false
	if c.needsPods {
		s.ReadPods(ctx)
	}
	if err := s.RefreshNodes(ctx); err != nil {
		return nil, read, err
	}
	if err := s.ReadTables(ctx); err != nil {
		return nil, read, err
	}
	read = time.Now()
	s.MakePlan(ctx)
	if s.RangesUnknown {
		return nil, read, fmt.Errorf("cannot tell which routes are stale: the cluster does not have the objects that PodCIDRSource = %s reads", s.Ranges.Source)
	}
	if s.InstancesErr != nil {
		return nil, read, fmt.Errorf("cannot tell which routes are stale: %w", s.InstancesErr)
	}
	routes = staleIn(s.Snapshot)

	// With the wrong PodCIDRSource, the routes that a Node's pods depend on look stale.
	toNode := func(route plan.Change) bool {
		return slices.ContainsFunc(s.Nodes, func(node plan.Node) bool { return node.Instance == route.From })
	}
	switch {
	case !slices.ContainsFunc(routes, toNode):
		return routes, read, nil
	case !c.needsPods:
		// Listing the pods is slow, so it is done only now, and then ahead of the other reads.
		c.needsPods = true
		return c.staleRoutes(ctx)
	}
	return routes, read, refuseIfPodsDepend(s.Snapshot, routes)
}

// staleIn returns a Delete for each route that no Node claims, and for each that a pause keeps on the wrong
// Node. Its reason must not depend on a pause that may end halfway: a route that is listed differently is spared.
func staleIn(s *snapshot.Snapshot) []plan.Change {
	routes := snapshot.Unclaimed(s.Plan)
	for i, route := range routes {
		routes[i].Reason = "no Node claims it"
		if route.Live {
			routes[i].Reason += ", but its instance runs"
		}
	}
	for _, change := range s.Plan.Deferred {
		if change.Op == plan.Replace && change.Live && change.From != change.Instance {
			routes = append(routes, plan.Change{
				Op: plan.Delete, Table: change.Table, Destination: change.Destination, From: change.From, Live: true,
				Reason: "it leads to the wrong Node, but its instance runs",
			})
		}
	}
	return routes
}

func refuseIfPodsDepend(s *snapshot.Snapshot, routes []plan.Change) error {
	if s.PodsErr != nil {
		return fmt.Errorf("some stale routes lead to Nodes, and it cannot be told whether pods use them: %w", s.PodsErr)
	}
	if pod, found := diagnose.PodBehind(s, routes); found {
		return fmt.Errorf("nothing is deleted, because pod %s runs behind a route that its Node does not claim with PodCIDRSource = %s; "+
			"set --cloud-config to a file with the right source, or delete the pod", pod, s.Ranges.Source)
	}
	return nil
}
