package podroutes

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/discover"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/render"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

func dumpCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "dump",
		Short: "Write all that doctor reads as JSON, for a bug report",
		Long: `Write all that doctor reads to standard output, as one JSON document. The
commands doctor, status, plan, trace and graph read it with --from.

It has no credentials, environment variables or annotations. It does have names,
addresses, account IDs, Node labels, tags and firewall rules, so read it before
you publish it.`,
		Example: `  kubectl podroutes dump > cluster.json
  kubectl podroutes doctor --from cluster.json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := o.load(cmd.Context(), discover.Everything)
			if err != nil {
				return err
			}
			return s.WriteDump(o.Out)
		},
	}
}

// readDump returns the snapshot of --from, in a session that is connected to nothing.
func (o *options) readDump() (s *discover.Session, err error) {
	o.ownFlags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			err = fmt.Errorf("--%s cannot be used with --from, because a dump has its own settings", flag.Name)
		}
	})
	if err != nil {
		return nil, err
	}
	in := o.In
	if o.from != "-" {
		file, err := os.Open(o.from)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in = file
	}
	read, err := snapshot.ReadDump(in)
	if err != nil {
		return nil, fmt.Errorf("cannot read the dump %s: %w", o.from, err)
	}
	o.tell(render.Note("This is the cluster as it was at " + read.Now.UTC().Format(time.DateTime) + " UTC."))
	return &discover.Session{Snapshot: read}, nil
}
