package podroutes

import (
	"bufio"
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

	"github.com/multiroute-ccm/multiroute/pkg/config"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/discover"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/render"
)

// options are the streams and flags that every command has.
type options struct {
	genericiooptions.IOStreams
	discover               discover.Options
	output                 string
	ownFlags, kubectlFlags *pflag.FlagSet
}

func newOptions(streams genericiooptions.IOStreams, connect connector) *options {
	o := &options{IOStreams: streams, ownFlags: new(pflag.FlagSet), kubectlFlags: new(pflag.FlagSet)}
	kube := genericclioptions.NewConfigFlags(true)
	kube.Namespace = &o.discover.Namespace
	kube.AddFlags(o.kubectlFlags)
	o.discover.Connect = func(ctx context.Context) (*discover.Kube, error) { return connect(ctx, kube) }

	o.ownFlags.StringVar(&o.discover.CloudConfig, "cloud-config", "", "Path to a cloud config, in place of the controller's")
	o.ownFlags.StringVar(&o.discover.ClusterCIDR, "cluster-cidr", "", "The cluster's pod ranges, separated by commas")
	o.ownFlags.StringVar(&o.discover.Region, "region", "", "The AWS region")
	o.ownFlags.StringVar(&o.discover.VPC, "vpc", "", "The ID of the cluster's VPC")
	o.ownFlags.StringVar(&o.discover.ClusterID, "cluster-id", "", "The ID in the cluster's tag, kubernetes.io/cluster/ID")
	return o
}

// read reads the cluster and its routes, and says on standard error what settings it used.
func (o *options) read(ctx context.Context) (*discover.Session, error) {
	s, err := discover.Routes(ctx, o.discover)
	if err != nil {
		return nil, err
	}
	if o.output == "" {
		o.tell(render.Settings(s.Settings))
	}
	o.warnOfSettings(s)
	if s.InstancesErr != nil {
		o.warn("Some instances cannot be read, so their routes are not judged: %v.", s.InstancesErr)
	}
	if s.NodePodsErr != nil {
		o.warn("Some pods cannot be listed, so the routes that they may use are shown as staying: %v.", s.NodePodsErr)
	}
	return s, nil
}

// inspect is read for a command that also looks at the subnets, the filters and the controller.
func (o *options) inspect(ctx context.Context) (*discover.Session, error) {
	s, err := o.read(ctx)
	if err == nil {
		s.ReadNetwork(ctx)
		s.ReadLeases(ctx)
		s.ReadEvents(ctx)
	}
	return s, err
}

func (o *options) warnOfSettings(s *discover.Session) {
	for _, warning := range s.Config.Warnings {
		o.warn("cloud config, %s", warning)
	}
	_, warnings, _ := config.ParseClusterCIDRs(s.Settings.ClusterCIDR.Value)
	for _, warning := range warnings {
		o.warn("cluster CIDR, %s", warning)
	}
	for _, problem := range s.SettingsProblems {
		o.warn("The settings may be wrong: %s.", problem)
	}
}

func (o *options) print(report render.Report) error { return render.Print(o.Out, o.output, report) }

// tell writes to standard error. If that fails, there is nowhere left to say so.
func (o *options) tell(report render.Report) { _ = render.Print(o.ErrOut, "", report) }

func (o *options) warn(format string, args ...any) {
	o.tell(render.Warnings{fmt.Sprintf(format, args...)})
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
	// Output gets pasted into tickets, so credentials are left out.
	secret := []string{"token", "password"}
	given := func(set *pflag.FlagSet) []string {
		var flags []string
		set.VisitAll(func(flag *pflag.Flag) {
			if !flag.Changed || slices.Contains(secret, flag.Name) {
				return
			}
			values := []string{flag.Value.String()}
			if list, repeats := flag.Value.(pflag.SliceValue); repeats {
				values = list.GetSlice()
			}
			for _, value := range values {
				flags = append(flags, render.Flag(flag.Name, value))
			}
		})
		return flags
	}
	kubectl := given(o.kubectlFlags)
	return render.Flags{Plugin: append(given(o.ownFlags), kubectl...), Kubectl: kubectl, AWS: []string{render.Flag("region", s.Settings.Region.Value)}}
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
func (o *options) nodeNames(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	kube, err := o.discover.Connect(cmd.Context())
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	nodes, _ := kube.Nodes(cmd.Context()) // A shell has no place for an error.
	var names []string
	for _, node := range nodes {
		if strings.HasPrefix(node.Name, typed) {
			names = append(names, node.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
