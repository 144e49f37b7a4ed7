package podroutes

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/discover"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/render"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// options are the streams and flags that every command has.
type options struct {
	genericiooptions.IOStreams
	discover               discover.Options
	output, from           string
	verbose                bool
	ownFlags, kubectlFlags *pflag.FlagSet
}

func newOptions(streams genericiooptions.IOStreams, connect connector) *options {
	o := &options{IOStreams: streams, ownFlags: new(pflag.FlagSet), kubectlFlags: new(pflag.FlagSet)}
	kube := genericclioptions.NewConfigFlags(true)
	kube.Namespace = &o.discover.Namespace
	kube.AddFlags(o.kubectlFlags)
	o.discover.Connect = func(ctx context.Context) (*discover.Kube, error) { return connect(ctx, kube) }

	o.ownFlags.StringVar(&o.discover.CloudConfig, "cloud-config", "", "A cloud config file to use instead of the controller's")
	o.ownFlags.StringVar(&o.discover.ClusterCIDR, "cluster-cidr", "", "The ranges that pod CIDRs come from, separated by commas")
	o.ownFlags.StringVar(&o.discover.Region, "region", "", "The AWS region")
	o.ownFlags.StringVar(&o.discover.VPC, "vpc", "", "The ID of the cluster's VPC")
	o.ownFlags.StringVar(&o.discover.ClusterID, "cluster-id", "", "The ID in the cluster's tag, kubernetes.io/cluster/ID")
	return o
}

// load returns the dump if --from names one, and otherwise reads the live cluster. It says on standard error what settings it used.
func (o *options) load(ctx context.Context, live func(context.Context, *discover.Options) (*discover.Session, error)) (s *discover.Session, err error) {
	if o.from != "" {
		s, err = o.readDump()
	} else {
		s, err = live(ctx, &o.discover)
	}
	if err == nil {
		o.tellSettings(s)
	}
	return s, err
}

// tellSettings says on standard error what a command's result rests on, and what it could not read.
func (o *options) tellSettings(s *discover.Session) {
	if o.output == "" || o.verbose {
		o.tell(render.Settings{Settings: s.Settings, Verbose: o.verbose})
	}
	o.warnOfSettings(s)
	if err := cmp.Or(s.InstancesErr, s.NodePodsErr); err != nil {
		o.warn("Some instances or pods cannot be read, so no change is shown for their routes: %v.", err)
	}
	if slices.ContainsFunc(s.Plan.PodsNeeded, func(node string) bool { return s.Input.Pods[node].Forbidden }) {
		o.warn("You may not list pods. A controller that may could decide otherwise about the routes to %s.", phrase.Named("Node", s.Plan.PodsNeeded))
	}
}

func (o *options) warnOfSettings(s *discover.Session) {
	for _, warning := range s.SettingsWarnings {
		o.warn("In the cloud config or cluster CIDR: %s", warning)
	}
	for _, problem := range s.SettingsProblems {
		o.warn("The settings may be wrong: %s.", problem)
	}
}

func (o *options) print(report render.Report) error { return render.Print(o.Out, o.output, report) }

// tell writes to standard error. If that fails, there is nowhere left to say so.
func (o *options) tell(report render.Report) { _ = render.Print(o.ErrOut, "", report) }

func (o *options) warn(format string, args ...any) {
	o.tell(render.Warning(fmt.Sprintf(format, args...)))
}

// listOutput returns where a command lists what it is about to change. With
// --output, standard output is for the report alone.
func (o *options) listOutput() io.Writer {
	if o.output != "" {
		return o.ErrOut
	}
	return o.Out
}

// suggested returns the flags that the user gave, for the commands that a report suggests.
func (o *options) suggested(s *discover.Session) render.Flags {
	flags := render.Flags{AWS: []string{render.Flag("region", s.Settings.Region.Value)}}
	o.kubectlFlags.VisitAll(func(flag *pflag.Flag) {
		values := []string{flag.Value.String()}
		// Output gets pasted into tickets, so credentials are left out.
		if !flag.Changed || flag.Name == "token" || flag.Name == "proxy-url" && strings.Contains(values[0], "@") {
			return
		}
		if list, repeats := flag.Value.(pflag.SliceValue); repeats {
			values = list.GetSlice()
		}
		for _, value := range values {
			flags.Kubectl = append(flags.Kubectl, render.Flag(flag.Name, value))
		}
	})
	// Our own flags are taken from the settings, so that a dump suggests the same commands as the cluster did.
	for _, setting := range []snapshot.Setting{s.Settings.CloudConfig, s.Settings.ClusterCIDR, s.Settings.Region, s.Settings.VPC, s.Settings.ClusterID} {
		if name, isFlag := strings.CutPrefix(setting.From, "--"); isFlag && o.ownFlags.Lookup(name) != nil {
			flags.Plugin = append(flags.Plugin, render.Flag(name, setting.Value))
		}
	}
	flags.Plugin = append(flags.Plugin, flags.Kubectl...)
	return flags
}

// consent holds the flags of a command that changes something.
type consent struct{ yes, dryRun bool }

func (c *consent) addFlags(command *cobra.Command) {
	command.Flags().BoolVarP(&c.yes, "yes", "y", false, "Do not ask")
	command.Flags().BoolVar(&c.dryRun, "dry-run", false, "Show the list, and change nothing")
}

// given reports whether the command may go ahead, and asks if no flag says.
func (c *consent) given(o *options, question string) (bool, error) {
	if c.yes || c.dryRun {
		return !c.dryRun, nil
	}
	fmt.Fprint(o.ErrOut, question+" [y/N] ")
	answer, err := bufio.NewReader(o.In).ReadString('\n')
	if err != nil && answer == "" {
		fmt.Fprintln(o.ErrOut)
		return false, errors.New("there was no answer; pass --yes to go ahead without asking")
	}
	return slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer))), nil
}

// nodeNames completes an argument with the names of Nodes.
func (o *options) nodeNames(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	kube, err := o.discover.Connect(cmd.Context())
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	nodes, _ := podcidr.ListNodes(cmd.Context(), kube.CoreV1().Nodes(), podcidr.PlanNode) // Shell completion cannot show an error.
	var names []string
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
