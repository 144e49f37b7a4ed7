package podroutes

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/discover"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/render"
)

func versionCommand(o *options) *cobra.Command {
	var client bool
	command := &cobra.Command{
		Use:   "version",
		Short: "Show the plugin's version, and the image that the controller runs",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if client {
				return o.print(render.Version(nil))
			}
			workloads, err := discover.Workloads(cmd.Context(), &o.discover)
			if err == nil && len(workloads) == 0 {
				o.warn("No controller was found in the cluster.")
			}
			return cmp.Or(o.print(render.Version(workloads)), err)
		},
	}
	command.Flags().BoolVar(&client, "client", false, "Show only the plugin's version, without contacting the cluster")
	return command
}
