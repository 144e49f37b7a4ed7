package podroutes

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/render"
)

func doctorCommand(o *options) *cobra.Command {
	var permissions, strict, all bool
	command := &cobra.Command{
		Use:   "doctor",
		Short: "List everything that is wrong, worst first, with remedies",
		Long: `List everything that is wrong, worst first, with remedies.

It checks the routes, the security groups and network ACLs between the Nodes,
the addresses of running pods, the settings of Calico and Cilium, and what the
controller has reported. It exits with 1 when somebody should act, and not for
Nodes that are still joining, so it can serve as a monitor.`,
		Example: `  kubectl podroutes doctor

  # Before turning an overlay off
  kubectl podroutes doctor --strict

  # With the controller's role, see whether it may write
  AWS_PROFILE=ccm kubectl podroutes doctor --check-permissions`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			s, err := o.inspect(ctx)
			if err != nil {
				return err
			}
			s.ReadPods(ctx)
			s.ReadOtherSources(ctx)
			s.ReadCNI(ctx)
			s.ReadServiceCIDRs(ctx)
			s.ReadHeartbeats(ctx)
			if permissions {
				s.TryPermissions(ctx)
			}
			d := diagnose.Doctor(s.Snapshot)
			failsStrict := diagnose.Count(d.Findings, plan.Warning) > 0 || len(d.Skipped) > 0
			broken := diagnose.Count(d.Findings, plan.Error) > 0 || strict && failsStrict
			return cmp.Or(o.print(render.Doctor(s.Snapshot, d, o.suggested(s), all)), brokenIf(broken))
		},
	}
	command.Flags().BoolVar(&permissions, "check-permissions", false, "Try the controller's writes with EC2's DryRun, as your own AWS identity")
	command.Flags().BoolVar(&strict, "strict", false, "Exit with 1 on warnings and skipped checks too")
	command.Flags().BoolVar(&all, "all", false, "Show every finding, not folding those that are alike")
	return command
}
