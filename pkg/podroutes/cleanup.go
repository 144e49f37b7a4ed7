package podroutes

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

const (
	// rereadEvery bounds the age of the read on whose word a route is deleted.
	rereadEvery = 5 * time.Second
	// triesPerRoute counts the requests that fail with a server error or a timeout.
	triesPerRoute = 5
)

type cleanupReport struct {
	Settings settings      `json:"settings"`
	Routes   []plan.Change `json:"routes"`
	Deleted  int           `json:"deleted"`
}

func cleanupCommand(o *options) *cobra.Command {
	var tables []string
	var yes bool
	command := &cobra.Command{
		Use:   "cleanup",
		Short: "Remove the cluster's own pod routes",
		Long: `Remove the cluster's own pod routes, from the managed tables or from those named.

It lists the routes and asks first. Nobody else's route is touched. Pods that
still depend on the routes lose their connections.`,
		Example: `  # From a table that is no longer managed
  kubectl podroutes cleanup --table rtb-0a1b2c3d4e5f67890

  # Once the cluster is gone
  kubectl podroutes cleanup --cloud-config cloud.conf \
    --cluster-cidr 100.96.0.0/11`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := o.survey(cmd.Context(), true, tables)
			if err != nil {
				return err
			}
			return o.cleanup(cmd.Context(), s, tables, yes)
		},
	}
	command.Flags().StringSliceVar(&tables, "table", nil, "Clean this route table, managed or not, and no other. May be repeated")
	command.Flags().BoolVarP(&yes, "yes", "y", false, "Do not ask")
	return command
}

func (o *options) cleanup(ctx context.Context, s *survey, named []string, yes bool) error {
	tables, err := s.tablesToClean(ctx, named)
	if err != nil {
		return err
	}
	r := &cleanupReport{Settings: s.settings}
	if r.Routes, err = s.removals(ctx, tables); err != nil {
		return err
	}

	// With --output, standard output is for the report alone.
	talk := o.Out
	if o.output != "" {
		talk = o.ErrOut
	}
	p := newPage(talk)
	writeDiff(p, r.Routes, nil)
	if len(r.Routes) > 0 {
		s.warnOfController(ctx, p, r.Routes)
		if err := p.flush(talk); err != nil {
			return err
		}
		if !yes {
			yes, err = o.confirm(fmt.Sprintf("Delete %s?", count(len(r.Routes), "route")))
		}
		if yes {
			err = s.deleteAll(ctx, tables, r.Routes, func(change plan.Change) {
				r.Deleted++
				fmt.Fprintf(o.ErrOut, "[%d/%d] Deleted %s from %s\n", r.Deleted, len(r.Routes), change.Destination, change.Table)
			})
		}
	}
	return cmp.Or(o.print(r, func(p *page) {
		p.line(plain, "Deleted %d of %s in %s.", r.Deleted, count(len(r.Routes), "pod route"), count(len(tables), "table"))
	}), err)
}

func (s *survey) tablesToClean(ctx context.Context, named []string) ([]string, error) {
	for _, id := range named {
		if !slices.ContainsFunc(s.Tables, func(t plan.Table) bool { return t.ID == id }) {
			return nil, fmt.Errorf("there is no route table %s in %s", id, s.Cluster.VPC)
		}
	}
	if len(named) > 0 {
		return named, nil
	}

	tables := s.managedIDs()
	if s.Policy.FollowNodeSubnets && len(s.plan.Nodes) == 0 {
		// With no Nodes to follow, a route to one of the cluster's instances marks a
		// table as followed. A blackhole does not: it could be a neighbour's.
		var others []string
		for _, table := range s.Tables {
			if !slices.Contains(tables, table.ID) && !slices.Contains(s.Policy.ExcludeTableIDs, table.ID) {
				others = append(others, table.ID)
			}
		}
		changes, err := s.removals(ctx, others)
		if err != nil {
			return nil, err
		}
		for _, change := range changes {
			if slices.Contains(s.Instances[change.From].Clusters, s.Cluster.ID) && !slices.Contains(tables, change.Table) {
				tables = append(tables, change.Table)
			}
		}
	}
	if len(tables) == 0 {
		return nil, fmt.Errorf("no route table in %s is managed; name the tables with --table", s.Cluster.VPC)
	}
	return tables, nil
}

// removals returns our routes in the tables. It does not guess at any.
func (s *survey) removals(ctx context.Context, tables []string) ([]plan.Change, error) {
	_, unread := plan.Removals(s.Input, tables)
	if s.readInstances(ctx, unread); s.instancesErr != nil {
		return nil, fmt.Errorf("cannot tell whose some routes are: %w", s.instancesErr)
	}
	changes, _ := plan.Removals(s.Input, tables)
	return orEmpty(changes), nil
}

func (s *survey) warnOfController(ctx context.Context, p *page, changes []plan.Change) {
	managed := s.managedIDs()
	if !slices.ContainsFunc(changes, func(c plan.Change) bool { return slices.Contains(managed, c.Table) }) {
		return
	}
	switch running, evidence, err := s.controller(ctx); {
	case err != nil:
		p.item(yellow, "Warning: ", fmt.Sprintf("A running controller would put these routes back, and it is not known whether there is one: %v.", err))
	case running:
		p.item(yellow, "Warning: ", "A controller is running ("+evidence+"), and will put the Nodes' routes back. Uninstall it, or exclude the table, first.")
	}
}

func (o *options) confirm(question string) (bool, error) {
	fmt.Fprint(o.ErrOut, question+" [y/N] ")
	answer, err := bufio.NewReader(o.In).ReadString('\n')
	if err != nil && answer == "" {
		fmt.Fprintln(o.ErrOut)
		return false, errors.New("there was no answer; pass --yes to delete without asking")
	}
	return slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer))), nil
}

// deleteAll deletes the approved routes that a recent read still shows as they
// were listed. A table that refuses is given up, and the others go on.
func (s *survey) deleteAll(ctx context.Context, tables []string, approved []plan.Change, deleted func(plan.Change)) error {
	tries := make(map[plan.Change]int, len(approved))
	for _, change := range approved {
		tries[change] = triesPerRoute
	}
	var pacer vpc.Pacer
	var failure error
	for {
		if err := s.readTables(ctx); err != nil {
			return err
		}
		read := time.Now()
		current, _ := plan.Removals(s.Input, tables)
		if current = slices.DeleteFunc(current, func(c plan.Change) bool { return tries[c] == 0 }); len(current) == 0 {
			return failure
		}
		for _, change := range current {
			time.Sleep(time.Until(pacer.Next()))
			if time.Since(read) > rereadEvery {
				break
			}
			sent := time.Now()
			pacer.Sent(sent)
			err := s.ec2.Write(ctx, vpc.DeleteRoute, change)
			if err == nil {
				tries[change] = 0
				deleted(change)
				continue
			}
			if vpc.Classify(err) == vpc.Throttled {
				pacer.Throttled(sent, time.Now())
				continue
			}
			if tries[change]--; tries[change] == 0 || vpc.Classify(err) != vpc.Uncertain {
				failure = fmt.Errorf("cannot delete %s from %s: %w", change.Destination, change.Table, err)
				tables = slices.DeleteFunc(slices.Clone(tables), func(id string) bool { return id == change.Table })
				break
			}
		}
	}
}
