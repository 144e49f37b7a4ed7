package podroutes

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/render"
)

func statusCommand(o *options) *cobra.Command {
	var all bool
	command := &cobra.Command{
		Use:   "status",
		Short: "Show the managed route tables, and each Node's route in each",
		Example: `  kubectl podroutes status
  kubectl podroutes status -o json | jq '.routes[] | select(.node == "node-1")'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := o.inspect(cmd.Context())
			if err != nil {
				return err
			}
			assessment := diagnose.Assess(s.Snapshot)
			return cmp.Or(o.print(render.Status(s.Snapshot, assessment.Findings, o.suggested(s), all)), brokenIf(assessment.Failed))
		},
	}
	command.Flags().BoolVar(&all, "all", false, "Show every row, not folding those that are alike")
	return command
}
