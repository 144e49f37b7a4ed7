package podroutes

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/discover"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/render"
)

func planCommand(o *options) *cobra.Command {
	var all bool
	command := &cobra.Command{
		Use:   "plan",
		Short: "Show what the controller would change now, and why",
		Example: `  kubectl podroutes plan

  # Preview a new cloud config
  kubectl podroutes plan --cloud-config new.conf`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := o.load(cmd.Context(), discover.Inspect)
			if err != nil {
				return err
			}
			findings := diagnose.Assess(s.Snapshot)
			return cmp.Or(o.print(render.Plan(s.Snapshot, findings, o.suggested(s), all)), brokenBy(findings))
		},
	}
	command.Flags().BoolVar(&all, "all", false, "Show every change, even where many are alike")
	return command
}
