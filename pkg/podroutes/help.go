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
	out := cmd.OutOrStdout()
	section := func(title, body string) {
		if body != "" {
			fmt.Fprintf(out, "\n%s:\n%s\n", title, strings.TrimRight(body, "\n"))
		}
	}
	fmt.Fprint(out, reflow(cmp.Or(cmd.Long, cmd.Short)))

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
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.AddFlagSet(cmd.LocalNonPersistentFlags())
	flags.AddFlag(cmd.Root().PersistentFlags().Lookup("verbose"))
	section("Flags", flags.FlagUsagesWrapped(render.Width))
	section("Settings", o.ownFlags.FlagUsagesWrapped(render.Width))

	var names []string
	o.kubectlFlags.VisitAll(func(flag *pflag.Flag) { names = append(names, "--"+flag.Name) })
	section(`Flags of kubectl, which "kubectl options" explains`, "  "+strings.Join(render.Wrap(strings.Join(names, " "), render.Width-2), "\n  "))
}

// reflow wraps each paragraph as a whole. One with an indented line is a list or a command, and keeps its lines.
func reflow(text string) string {
	paragraphs := strings.Split(strings.TrimSpace(text), "\n\n")
	for i, paragraph := range paragraphs {
		if !strings.Contains(paragraph, "\n ") && !strings.Contains(paragraph, "\t") {
			paragraphs[i] = strings.Join(render.Wrap(paragraph, render.Width), "\n")
		}
	}
	return strings.Join(paragraphs, "\n\n") + "\n"
}
