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
)

// cleanup is one run of the command.
type cleanup struct {
	*options
	consent
	stale   bool
	session *discover.Session
	tables  []string
	// needsPods is set once a stale route has been found that leads to a Node.
	needsPods bool
}

func cleanupCommand(o *options) *cobra.Command {
	c := &cleanup{options: o}
	command := &cobra.Command{
		Use:   "cleanup",
		Short: "Remove the cluster's own pod routes",
		Long: `Remove the cluster's own pod routes, from the managed tables or from those named.

It lists the routes and asks first. Nobody else's route is touched. Pods that
still depend on the routes lose their connections.`,
		Example: `  # Only the routes that no Node claims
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
	command.Flags().BoolVar(&c.stale, "stale", false, "Remove only the routes that no Node claims, and those that paused removals keep on the wrong Node")
	c.addFlags(command)
	return command
}

func (c *cleanup) run(ctx context.Context) (err error) {
	c.discover.RoutesOnly = !c.stale
	c.session, err = c.read(ctx)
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
	routes, _, err := c.list(ctx)
	if err != nil {
		return err
	}
	if err := render.Print(c.listOutput(), "", render.Diff(s.Snapshot, routes, true)); err != nil {
		return err
	}

	deleted, approved := 0, false
	if len(routes) > 0 {
		c.warnOfController(ctx, routes)
		approved, err = c.given(c.options, fmt.Sprintf("Delete %s?", phrase.Count(len(routes), "route")))
	}
	if approved {
		err = deleteRoutes(ctx, s.EC2, routes, c.list, func(change plan.Change) {
			deleted++
			fmt.Fprintf(c.ErrOut, "[%d/%d] Deleted %s from %s\n", deleted, len(routes), change.Destination, change.Table)
		})
	}
	return cmp.Or(c.print(render.Cleanup(s.Snapshot, routes, len(c.tables), deleted, c.dryRun)), err)
}

func (c *cleanup) chooseTables(ctx context.Context) error {
	s := c.session
	c.tables = slices.Compact(slices.Sorted(slices.Values(c.discover.Tables)))
	for _, id := range c.tables {
		if !slices.ContainsFunc(s.Tables, func(t plan.Table) bool { return t.ID == id }) {
			return fmt.Errorf("there is no route table %s in %s", id, s.Cluster.VPC)
		}
	}
	if len(c.tables) > 0 {
		return nil
	}

	c.tables = s.ManagedIDs()
	if s.Policy.FollowNodeSubnets && len(s.Plan.Nodes) == 0 {
		// With no Nodes to follow, a route to one of the cluster's instances marks a
		// table as followed. A blackhole does not: it could be a neighbour's.
		var others []string
		for _, table := range s.Tables {
			if !slices.Contains(c.tables, table.ID) && !slices.Contains(s.Policy.ExcludeTableIDs, table.ID) {
				others = append(others, table.ID)
			}
		}
		changes, err := c.ownRoutes(ctx, others)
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

// list reads afresh which routes are to go. It also returns when EC2 described their tables.
func (c *cleanup) list(ctx context.Context) (routes []plan.Change, read time.Time, err error) {
	if c.stale {
		return c.staleRoutes(ctx)
	}
	if err := c.session.ReadTables(ctx); err != nil {
		return nil, read, err
	}
	read = time.Now()
	routes, err = c.ownRoutes(ctx, c.tables)
	return routes, read, err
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
	if c.stale || !slices.ContainsFunc(routes, func(route plan.Change) bool { return s.Managed(route.Table) != nil }) {
		return
	}
	s.ReadLeases(ctx)
	switch writers, _, err := diagnose.Writers(s.Controllers); {
	case err != nil:
		c.warn("A running controller would put these routes back, and it is not known whether there is one: %v.", err)
	case len(writers) > 0:
		c.warn("A controller is running (%s), and will put the Nodes' routes back. Uninstall it, or exclude the table, first.", writers[0])
	}
}
