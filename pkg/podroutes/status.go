package podroutes

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/discover"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/render"
)

// status is one run of the command.
type status struct {
	*options
	all      bool
	names    []string
	selector labels.Selector

	// The latest look at the cluster has shown these of the chosen Nodes.
	session  *discover.Session
	nodes    []plan.Node
	findings []plan.Finding
}

func statusCommand(o *options) *cobra.Command {
	c := &status{options: o}
	var selector string
	var wait bool
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "status [NODE...]",
		Short: "Show the managed route tables, and each Node's route in each",
		Example: `  kubectl podroutes status
  kubectl podroutes status node-1 node-2
  kubectl podroutes status -l topology.kubernetes.io/zone=eu-west-1a

  # After an install or upgrade
  kubectl podroutes status --wait --timeout 10m`,
		ValidArgsFunction: o.nodeNames,
		RunE: func(cmd *cobra.Command, names []string) (err error) {
			c.names = names
			switch c.selector, err = labels.Parse(selector); {
			case err != nil:
				return fmt.Errorf("--selector is not a label selector: %w", err)
			case len(names) > 0 && selector != "":
				return errors.New("give either the names of Nodes or --selector")
			case cmd.Flags().Changed("timeout") && !wait:
				return errors.New("--timeout needs --wait")
			case timeout < 0:
				return errors.New("--timeout must not be negative")
			case wait && o.from != "":
				return errors.New("--wait cannot be used with --from, because a dump never changes")
			case wait:
				return c.wait(cmd.Context(), timeout)
			}
			if err := c.assess(o.load(cmd.Context(), discover.Inspect)); err != nil {
				return err
			}
			return cmp.Or(c.report(), brokenBy(c.findings))
		},
	}
	command.Flags().BoolVar(&c.all, "all", false, "Show every row, even where many are alike")
	command.Flags().StringVarP(&selector, "selector", "l", "", "Show only the Nodes that match this label selector")
	command.Flags().BoolVar(&wait, "wait", false, "Wait until every Node is routed and a controller holds its lease")
	command.Flags().DurationVar(&timeout, "timeout", 5*time.Minute, "With --wait, exit with 1 after this long")
	return command
}

// assess takes the result of a read. It keeps the chosen Nodes, and the findings about them or about the whole cluster.
func (c *status) assess(s *discover.Session, err error) error {
	if err != nil {
		return err
	}
	if c.nodes, err = namedNodes(s.Nodes, c.names); err != nil {
		return err
	}
	c.session, c.nodes = s, slices.DeleteFunc(c.nodes, func(node plan.Node) bool { return !c.selector.Matches(labels.Set(s.Details[node.Name].Labels)) })
	chosen := sets.New[string]()
	for _, node := range c.nodes {
		chosen.Insert(node.Name)
	}
	if len(c.nodes) == 0 && !c.selector.Empty() {
		return fmt.Errorf("%w a Node that matches %s", discover.ErrNotFound, c.selector)
	}
	c.findings = slices.DeleteFunc(diagnose.Assess(s.Snapshot), func(f plan.Finding) bool {
		return len(c.nodes) < len(s.Nodes) && len(f.Nodes) > 0 && !chosen.HasAny(f.Nodes...)
	})
	return nil
}

func (c *status) report() error {
	return c.print(render.Status(c.session.Snapshot, c.nodes, c.findings, c.suggested(c.session), c.all))
}
