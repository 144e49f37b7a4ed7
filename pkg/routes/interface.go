package routes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// The stock controller sets no Node's condition until all of a pass's calls have
// returned, so each call waits only as long as its answer is worth.
const (
	listTimeout   = 30 * time.Second
	createTimeout = 2 * time.Minute
	deleteTimeout = time.Second
)

var _ cloudprovider.Routes = (*Controller)(nil)

// ListRoutes lists the pod CIDRs of the Nodes that are routed, whatever gaps the
// loop is repairing, and with no TargetNode our routes that are due for removal.
// So the stock controller calls CreateRoute only for Nodes that are joining.
func (c *Controller) ListRoutes(ctx context.Context, clusterName string) ([]*cloudprovider.Route, error) {
	var routes []*cloudprovider.Route
	list := func(node, cidr string) {
		routes = append(routes, &cloudprovider.Route{Name: clusterName + "-" + cidr, TargetNode: types.NodeName(node), DestinationCIDR: cidr})
	}
	err := c.await(ctx, listTimeout, func(now time.Time) (bool, error) {
		switch {
		case c.tables.trouble.persists(now) && now.Sub(c.tables.began) > 2*c.opts.Period:
			return true, c.tables.trouble.err
		case c.plan == nil:
			return false, errors.New("the Nodes, instances and route tables have not all been read yet")
		case len(c.plan.Tables) == 0:
			return true, noTableError(c.plan)
		}
		for _, node := range c.plan.Nodes {
			if seen := c.nodes.seen[node.Name]; seen.Routed {
				for _, cidr := range seen.object.Spec.PodCIDRs {
					list(node.Name, cidr) // The stock controller compares the text.
				}
			}
		}
		listed := map[string]bool{}
		for _, change := range c.plan.Changes {
			if cidr := change.Destination.String(); change.Op == plan.Delete && !listed[cidr] && !c.tables.tooEarly() {
				listed[cidr] = true
				list("", cidr)
			}
		}
		return true, nil
	})
	return routes, err
}

func noTableError(result *plan.Result) error {
	for _, f := range result.Findings {
		if f.Reason == plan.NoRouteTable && f.Severity == plan.Error {
			return errors.New(f.Message + " " + f.Remedy)
		}
	}
	return errors.New("no route table to manage")
}

// CreateRoute waits for the loop to route the Node, and returns nil if the Node
// may be reported as routed. It makes no request of its own, so a Node that
// cannot be routed costs nothing however often it is asked about.
func (c *Controller) CreateRoute(ctx context.Context, _, _ string, route *cloudprovider.Route) error {
	return c.await(ctx, createTimeout, func(now time.Time) (bool, error) {
		if c.plan == nil {
			return false, errors.New("the route tables have not been read yet")
		}
		node := c.plan.Node(string(route.TargetNode))
		cidr, _ := ParseCIDR(route.DestinationCIDR)
		switch {
		case node == nil:
			return true, fmt.Errorf("there is no Node %s with an EC2 instance as its providerID", route.TargetNode)
		case !slices.Contains(node.PodCIDRs, cidr):
			return true, fmt.Errorf("%s is not a pod CIDR of Node %s", route.DestinationCIDR, node.Name)
		case node.Routed:
			return true, nil
		}
		return c.readiness(node, now)
	})
}

// DeleteRoute waits briefly for the loop to remove the destination from every
// table. It removes nothing itself: if a Node has claimed the destination since
// it was listed, there is nothing to do.
func (c *Controller) DeleteRoute(ctx context.Context, _ string, route *cloudprovider.Route) error {
	cidr, _ := ParseCIDR(route.DestinationCIDR)
	return c.await(ctx, deleteTimeout, func(now time.Time) (bool, error) {
		if c.plan == nil {
			return false, errors.New("the route tables have not been read yet")
		}
		var failures []error
		for _, change := range c.plan.Changes {
			if change.Op != plan.Delete || change.Destination != cidr {
				continue
			}
			err := c.writes.faults.stuck(change, now)
			if err == nil {
				return false, fmt.Errorf("removing %s from %s goes on in the background", cidr, change.Table)
			}
			failures = append(failures, fmt.Errorf("removing %s from %s: %w", cidr, change.Table, err))
		}
		return true, errors.Join(failures...)
	})
}
