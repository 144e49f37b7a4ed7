package podroutes

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/render"
)

// help replaces cobra's, in which kubectl's twenty flags bury ours and run far past the terminal's edge.
func (o *options) help(cmd *cobra.Command, _ []string) {
	var b strings.Builder
	section := func(title, body string) {
		if body != "" {
			fmt.Fprintf(&b, "\n%s:\n%s\n", title, strings.TrimRight(body, "\n"))
		}
	}
	for line := range strings.SplitSeq(strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short)), "\n") {
		if len(line) > render.Width {
			line = strings.Join(render.Wrap(line, render.Width), "\n")
		}
		b.WriteString(line + "\n")
	}

	usage := cmd.UseLine()
	var commands strings.Builder
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			usage = cmd.CommandPath() + " COMMAND [flags]"
			fmt.Fprintf(&commands, "  %-11s %s\n", sub.Name(), sub.Short)
		}
	}
	section("Usage", "  "+usage)
	section("Examples", cmd.Example)
	section("Commands", commands.String())
	section("Flags", cmd.LocalNonPersistentFlags().FlagUsagesWrapped(render.Width))
	section("Settings", o.ownFlags.FlagUsagesWrapped(render.Width))

	var names []string
	o.kubectlFlags.VisitAll(func(flag *pflag.Flag) { names = append(names, "--"+flag.Name) })
	section(`Flags of kubectl, which "kubectl options" explains`, "  "+strings.Join(render.Wrap(strings.Join(names, " "), render.Width-2), "\n  "))
	fmt.Fprint(cmd.OutOrStdout(), b.String())
}
