package podroutes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/discover"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/render"
)

func releaseCommand(o *options) *cobra.Command {
	var c consent
	command := &cobra.Command{
		Use:   "release [NODE...]",
		Short: "Let pods onto Nodes that wait for a controller that is gone",
		Long: `Let pods onto Nodes that wait for a controller that is gone.

It removes the startup taint, and the condition NetworkUnavailable=True that the
controller has set, from the named Nodes or from all. It marks them as in
service, so that no later controller keeps pods off them again. It lists the
Nodes and asks first. It creates no route, and does not contact AWS.`,
		Example: `  kubectl podroutes release
  kubectl podroutes release node-1 node-2 --yes`,
		ValidArgsFunction: o.nodeNames,
		RunE:              func(cmd *cobra.Command, names []string) error { return o.release(cmd.Context(), names, c) },
	}
	c.addFlags(command)
	return command
}

func (o *options) release(ctx context.Context, names []string, c consent) error {
	s, err := discover.Cluster(ctx, &o.discover)
	if err != nil {
		return err
	}
	o.warnOfSettings(s)
	nodes, err := namedNodes(s.Nodes, names)
	if err != nil {
		return err
	}
	list := render.WaitingNodes{}
	for _, node := range nodes {
		details := s.Details[node.Name]
		row := render.WaitingNode{Name: node.Name, UID: node.UID, Unavailable: details.Unavailable, Joining: details.Joining}
		if details.Tainted {
			row.Taint = s.Config.StartupTaint
		}
		if details.Unavailable || details.Tainted {
			list = append(list, row)
		}
	}
	if err := render.Print(o.listOutput(), "", list); err != nil {
		return err
	}

	released, approved := 0, false
	if len(list) > 0 {
		s.ReadLeases(ctx)
		if writers := diagnose.FindController(s.Controllers).Writers; len(writers) > 0 {
			o.warn("A controller is running (%s). It lets pods onto each Node by itself once that has its routes.", writers[0])
		}
		approved, err = c.given(o, fmt.Sprintf("Release %s, with or without routes?", phrase.Count(len(list), "Node")))
	}
	for i := 0; approved && i < len(list); i++ {
		if failure := releaseNode(ctx, s.Kube, list[i], s.Config.StartupTaint); failure != nil {
			err = cmp.Or(err, fmt.Errorf("cannot release Node %s: %w", list[i].Name, failure))
		} else {
			released++
		}
	}
	return cmp.Or(o.print(render.Release{Nodes: list, Released: released, DryRun: c.dryRun}), err)
}

// namedNodes returns the Nodes with the names, or all if there is no name.
func namedNodes(all []plan.Node, names []string) ([]plan.Node, error) {
	wanted := map[string]bool{}
	for _, name := range names {
		name = strings.TrimPrefix(name, "node/")
		if !slices.ContainsFunc(all, func(node plan.Node) bool { return node.Name == name }) {
			return nil, fmt.Errorf("%w Node %q", discover.ErrNotFound, name)
		}
		wanted[name] = true
	}
	return slices.DeleteFunc(slices.Clone(all), func(node plan.Node) bool { return len(names) > 0 && !wanted[node.Name] }), nil
}

func releaseNode(ctx context.Context, kube *discover.Kube, listed render.WaitingNode, taint string) error {
	// The user may have taken a while to answer, and the condition may be somebody else's by now.
	nodes := kube.CoreV1().Nodes()
	node, err := nodes.Get(ctx, listed.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if string(node.UID) != listed.UID {
		return errors.New("another Node has taken its name")
	}
	// The taint goes first: once the condition is gone, Kubernetes removes a taint of its own, which would move ours in the list.
	if err := nodepatch.RemoveTaint(ctx, nodes, node, taint); err != nil {
		return err
	}
	// A Node that is not an EC2 instance gets no condition, because no controller would ever update it.
	if node.Spec.ProviderID != "" && podcidr.PlanNode(node).Instance == "" && nodepatch.MarksOf(node, "").Network != nodepatch.NoRouteCreated {
		return nil
	}
	return nodepatch.Release(ctx, nodes, node)
}
