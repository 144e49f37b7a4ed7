package podroutes

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/discover"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/render"
)

func doctorCommand(o *options) *cobra.Command {
	var strict, all bool
	command := &cobra.Command{
		Use:   "doctor",
		Short: "List everything that is wrong, causes first, with a fix for each",
		Long: `List everything that is wrong, causes first, with a fix for each.

It checks the routes, the security groups and network ACLs between the Nodes,
the addresses of running pods, the settings of Calico and Cilium, and what the
controller reports. It exits with 1 when somebody has to act. Nodes that are
still joining do not make it fail, so you can run it on a schedule.`,
		Example: `  kubectl podroutes doctor

  # Before turning an overlay off
  kubectl podroutes doctor --strict

  # With the controller's role, see whether it may write
  AWS_PROFILE=ccm kubectl podroutes doctor --check-permissions`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := o.load(cmd.Context(), discover.Everything)
			if err != nil {
				return err
			}
			if o.discover.TryPermissions && s.Permissions == nil {
				return errors.New("the dump was made without --check-permissions")
			}
			d := diagnose.Doctor(s.Snapshot)
			failsStrict := diagnose.Count(d.Findings, plan.Warning) > 0 || len(d.Skipped) > 0
			return cmp.Or(o.print(render.Doctor(s.Snapshot, d, o.suggested(s), all)), brokenBy(d.Findings), brokenIf(strict && failsStrict))
		},
	}
	command.Flags().BoolVar(&strict, "strict", false, "Exit with 1 on warnings and skipped checks too")
	command.Flags().BoolVar(&all, "all", false, "Show every finding, even where many are alike")
	return command
}
