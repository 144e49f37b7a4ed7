// Package podroutes is the kubectl plugin. Its commands are thin: the internal
// package discover reads a snapshot, diagnose and reach judge it with the
// controller's own planner, probe sends packets, and render prints the result.
package podroutes

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/klog/v2"

	"github.com/multiroute-ccm/multiroute/pkg/internal/version"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/discover"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/render"
)

const (
	exitBroken    = 1
	exitCannotRun = 2
)

// errBroken ends a command whose output has already said what is wrong.
var errBroken = errors.New("pod traffic is broken")

// brokenBy returns errBroken if a finding is an error.
func brokenBy(findings []plan.Finding) error {
	return brokenIf(diagnose.Count(findings, plan.Error) > 0)
}

func brokenIf(broken bool) error {
	if broken {
		return errBroken
	}
	return nil
}

// connector returns the cluster that kubectl's flags name.
type connector func(context.Context, *genericclioptions.ConfigFlags) (*discover.Kube, error)

// Main runs the plugin with a process's arguments, and returns its exit code.
func Main(ctx context.Context, argv []string, streams genericiooptions.IOStreams) int {
	klog.SetLogger(logr.Discard()) // client-go would log the errors that it also returns.
	args := argv[1:]
	// kubectl completes a plugin's arguments by calling it under this name.
	if strings.HasPrefix(filepath.Base(argv[0]), "kubectl_complete-") {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	return run(ctx, args, streams, discover.Connect)
}

func run(ctx context.Context, args []string, streams genericiooptions.IOStreams, connect connector) int {
	root := newRoot(newOptions(streams, connect))
	root.SetArgs(args)
	switch err := root.ExecuteContext(ctx); {
	case err == nil:
		return 0
	case errors.Is(err, errBroken):
		return exitBroken
	default:
		fmt.Fprintln(streams.ErrOut, render.Error(err))
		return exitCannotRun
	}
}

func newRoot(o *options) *cobra.Command {
	root := &cobra.Command{
		Use:         "kubectl-podroutes",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl podroutes"},
		Short:       "See, check and explain the VPC routes of pod CIDRs",
		Long: `See, check and explain the VPC routes of pod CIDRs.

The plugin finds its settings in the controller's workload and ConfigMap, and in
the Nodes and their instances. The flags under Settings override them. AWS
credentials come from the SDK's usual chain. Only cleanup and release change
anything, and probe runs pods for a moment.

The exit code is 0 if all is well or there are only warnings, 1 if pod traffic
is or will be broken, and 2 if the command could not run.`,
		Example: `  kubectl podroutes status
  kubectl podroutes doctor --cluster-cidr 100.96.0.0/11`,
		Version:       version.Multiroute(),
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			// An unset variable in a script must not turn a replay into a look at the current cluster.
			if cmd.Flags().Changed("from") && o.from == "" {
				return errors.New("--from needs the name of a file")
			}
			if !slices.Contains([]string{"", "json", "yaml"}, o.output) {
				return fmt.Errorf("--output is %q, and must be json or yaml", o.output)
			}
			return nil
		},
	}
	root.SetIn(o.In)
	root.SetOut(o.Out)
	root.SetErr(o.ErrOut)
	root.SetHelpFunc(o.help)
	root.PersistentFlags().AddFlagSet(o.ownFlags)
	root.PersistentFlags().AddFlagSet(o.kubectlFlags)

	root.PersistentFlags().BoolVarP(&o.verbose, "verbose", "v", false, "Show every setting, and where it came from")

	root.AddCommand(statusCommand(o), doctorCommand(o), planCommand(o), traceCommand(o), graphCommand(o), dumpCommand(o),
		probeCommand(o), cleanupCommand(o), releaseCommand(o), versionCommand(o))
	for _, command := range root.Commands() {
		if slices.Contains([]string{"status", "doctor", "plan", "trace", "graph"}, command.Name()) {
			command.Flags().StringVar(&o.from, "from", "", "Read the output of dump from this file (- for standard input), and contact nothing")
		}
		if slices.Contains([]string{"doctor", "dump"}, command.Name()) {
			command.Flags().BoolVar(&o.discover.TryPermissions, "check-permissions", false, "Try the controller's writes with EC2's DryRun, as your own AWS identity")
		}
		if !slices.Contains([]string{"graph", "dump"}, command.Name()) {
			command.Flags().StringVarP(&o.output, "output", "o", "", "Output format: json or yaml")
			completeWith(command, "output", "json", "yaml")
		}
	}
	root.AddCommand(probeAgentCommand())
	return root
}

func completeWith(command *cobra.Command, flag string, values ...string) {
	cobra.CheckErr(command.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)))
}
