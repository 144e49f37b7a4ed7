package podroutes

import (
	"cmp"
	"io"

	"github.com/spf13/cobra"

	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/discover"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/render"
)

func graphCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:     "graph",
		Short:   "Draw zones, subnets, tables, gateways and findings as Graphviz DOT",
		Example: `  kubectl podroutes graph | dot -Tsvg > routes.svg`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := o.load(cmd.Context(), discover.Inspect)
			if err != nil {
				return err
			}
			findings := diagnose.Assess(s.Snapshot)
			_, err = io.WriteString(o.Out, render.Graph(s.Snapshot, findings))
			return cmp.Or(err, brokenBy(findings))
		},
	}
}
