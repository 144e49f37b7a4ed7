package podroutes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/discover"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/render"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// cleanup is one run of the command.
type cleanup struct {
	*options
	consent
	stale, all bool
	session    *discover.Session
	tables     []string
	// tablesRead is when allRoutes last read the tables.
	tablesRead time.Time
}

func cleanupCommand(o *options) *cobra.Command {
	c := &cleanup{options: o}
	command := &cobra.Command{
		Use:   "cleanup",
		Short: "Remove the cluster's own pod routes",
		Long: `Remove the cluster's own pod routes, from the managed tables or from those named.

It lists the routes and asks first. Nobody else's route is touched. Pods that
still depend on the routes lose their connections.`,
		Example: `  # Only the routes that are assigned to no Node
  kubectl podroutes cleanup --stale

  # From a table that is no longer managed
  kubectl podroutes cleanup --table rtb-0a1b2c3d4e5f67890

  # Once the cluster is gone
  kubectl podroutes cleanup --cloud-config cloud.conf \
    --cluster-cidr 100.96.0.0/11`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	command.Flags().StringSliceVar(&o.discover.Tables, "table", nil, "Clean this route table, managed or not, and no other. May be repeated")
	command.Flags().BoolVar(&c.stale, "stale", false, "Remove only the routes that are assigned to no Node, and that no pod uses")
	command.Flags().BoolVar(&c.all, "all", false, "With --dry-run, list every route of a long list")
	c.addFlags(command)
	return command
}

func (c *cleanup) run(ctx context.Context) (err error) {
	c.discover.RoutesOnly = !c.stale
	c.session, err = c.load(ctx, discover.Routes)
	if err != nil {
		return err
	}
	s := c.session
	if len(s.SettingsProblems) > 0 {
		return errors.New("nothing is deleted, because " + s.SettingsProblems[0])
	}
	if err := c.chooseTables(ctx); err != nil {
		return err
	}
	list := c.allRoutes
	if c.stale {
		list = c.staleRoutes
	}
	routes, err := list(ctx)
	if err != nil {
		return err
	}
	// Nobody is asked to approve a shortened list.
	if err := render.Print(c.listOutput(), "", render.Diff(s.Snapshot, routes, c.all || !c.dryRun)); err != nil {
		return err
	}
	for _, finding := range s.Plan.Findings {
		if c.stale && finding.Reason == plan.RemovalPaused && len(finding.Nodes) > 0 {
			c.warn("%s", finding.Message)
		}
	}

	deleted, approved := 0, false
	if len(routes) > 0 {
		c.warnOfController(ctx, routes)
		approved, err = c.given(c.options, fmt.Sprintf("Delete %s?", phrase.Count(len(routes), "route")))
	}
	if approved {
		c.tablesRead = time.Time{} // The first delete gets a read of its own.
		deleted, err = c.delete(ctx, routes, list)
	}
	return cmp.Or(c.print(render.Cleanup(s.Snapshot, routes, len(c.tables), deleted, c.dryRun)), err)
}

// delete deletes those of the approved routes that list still returns when their turn comes, as
// DeleteRoute in package routes does. A table that refuses is given up, and the others go on.
func (c *cleanup) delete(ctx context.Context, approved []plan.Change, list vpc.Replan) (deleted int, failures error) {
	writer, givenUp := vpc.NewWriter(c.session.EC2), map[string]bool{}
	for _, route := range approved {
		if givenUp[route.Table] {
			continue
		}
		err := writer.Write(ctx, vpc.DeleteRoute, route, list)
		for err != nil && vpc.Classify(err) == vpc.Throttled {
			err = writer.Write(ctx, vpc.DeleteRoute, route, list)
		}
		switch {
		case err == nil:
			deleted++
			fmt.Fprintf(c.ErrOut, "[%d/%d] Deleted %s from %s\n", deleted, len(approved), route.Destination, route.Table)
		case errors.Is(err, vpc.ErrNotDue):
			fmt.Fprintf(c.ErrOut, "Left %s in %s: %v\n", route.Destination, route.Table, vpc.ErrNotDue)
		default:
			givenUp[route.Table], failures = true, errors.Join(failures, fmt.Errorf("cannot delete %s from %w", route.Destination, err))
		}
	}
	return deleted, failures
}

func (c *cleanup) chooseTables(ctx context.Context) error {
	s := c.session
	var all []string
	for _, table := range s.Tables {
		all = append(all, table.ID)
	}
	c.tables = slices.Compact(slices.Sorted(slices.Values(c.discover.Tables)))
	for _, id := range c.tables {
		if !slices.Contains(all, id) {
			return fmt.Errorf("there is no route table %s in %s", id, s.Cluster.VPC)
		}
	}
	if len(c.tables) > 0 {
		return nil
	}

	c.tables = s.Plan.TableIDs()
	if s.Policy.FollowNodeSubnets && len(s.Plan.Nodes) == 0 {
		// With no Nodes to follow, a route to one of the cluster's instances marks a
		// table as followed. A blackhole does not: it could be a neighbour's.
		changes, err := c.ownRoutes(ctx, slices.DeleteFunc(all, func(id string) bool { return slices.Contains(s.Policy.ExcludeTableIDs, id) }))
		if err != nil {
			return err
		}
		for _, change := range changes {
			if s.NamesThisCluster(s.Instances[change.From].Clusters) && !slices.Contains(c.tables, change.Table) {
				c.tables = append(c.tables, change.Table)
			}
		}
	}
	if len(c.tables) == 0 {
		return fmt.Errorf("no route table in %s is managed; name the tables with --table", s.Cluster.VPC)
	}
	return nil
}

// allRoutes returns the cluster's routes, whichever Nodes they are for. The deletes of one second share a read of the tables.
func (c *cleanup) allRoutes(ctx context.Context) ([]plan.Change, error) {
	if time.Since(c.tablesRead) > time.Second {
		if err := c.session.ReadTables(ctx); err != nil {
			return nil, err
		}
		c.tablesRead = time.Now()
	}
	return c.ownRoutes(ctx, c.tables)
}

// ownRoutes returns the cluster's routes in some tables. It does not guess at any.
func (c *cleanup) ownRoutes(ctx context.Context, tables []string) ([]plan.Change, error) {
	_, unread := plan.Removals(c.session.Input, tables)
	if err := c.session.ReadInstances(ctx, unread); err != nil {
		return nil, fmt.Errorf("cannot tell whose some routes are: %w", err)
	}
	changes, _ := plan.Removals(c.session.Input, tables)
	return changes, nil
}

func (c *cleanup) warnOfController(ctx context.Context, routes []plan.Change) {
	s := c.session
	if c.stale || !slices.ContainsFunc(routes, func(route plan.Change) bool { return s.Plan.Table(route.Table) != nil }) {
		return
	}
	s.ReadLeases(ctx)
	switch controller := diagnose.FindController(s.Controllers); {
	case controller.Err != nil:
		c.warn("A running controller would put these routes back, and it is not known whether there is one: %v.", controller.Err)
	case len(controller.Writers) > 0:
		c.warn("A controller is running (%s), and will put the Nodes' routes back. Uninstall it, or exclude the table, first.", controller.Writers[0])
	}
}
