// Package podroutes is the kubectl plugin: its commands and their output. It
// judges routes with the controller's own planner.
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
)

const (
	exitBroken    = 1
	exitCannotRun = 2
)

// errBroken ends a command whose output has already said what is wrong.
var errBroken = errors.New("pod traffic is broken")

// options are the flags that every command has.
type options struct {
	genericiooptions.IOStreams
	kube                                             *genericclioptions.ConfigFlags
	cloudConfig, clusterCIDR, region, vpc, clusterID string
	output                                           string
}

// Main runs the plugin with a process's arguments, and returns its exit code.
func Main(ctx context.Context, argv []string, streams genericiooptions.IOStreams) int {
	klog.SetLogger(logr.Discard()) // client-go would log the errors that it also returns.
	args := argv[1:]
	// kubectl completes a plugin's arguments by calling it under this name.
	if strings.HasPrefix(filepath.Base(argv[0]), "kubectl_complete-") {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	root := newRoot(&options{IOStreams: streams, kube: genericclioptions.NewConfigFlags(true)})
	root.SetArgs(args)

	switch err := root.ExecuteContext(ctx); {
	case err == nil:
		return 0
	case errors.Is(err, errBroken):
		return exitBroken
	default:
		fmt.Fprintln(streams.ErrOut, "error:", printable(strings.Join(strings.Fields(err.Error()), " ")))
		return exitCannotRun
	}
}

func newRoot(o *options) *cobra.Command {
	root := &cobra.Command{
		Use:         "kubectl-podroutes",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl podroutes"},
		Short:       "See, check and explain the VPC routes of pod CIDRs",
		Long: `See, check and explain the VPC routes of pod CIDRs.

Settings that no flag gives are taken from the cloud-controller-manager's
workload and ConfigMap, and from the Nodes and their instances. AWS credentials
come from the SDK's usual chain. Only cleanup changes anything.

Exit code 0: fine, or warnings only. 1: pod traffic is, or will be, broken.
2: the command could not run.`,
		Example: `  kubectl podroutes status
  kubectl podroutes doctor --cluster-cidr 100.96.0.0/11`,
		Version:       version.Multiroute(),
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRunE: func(*cobra.Command, []string) error {
			if !slices.Contains([]string{"", "json", "yaml"}, o.output) {
				return fmt.Errorf("--output is %q, and must be json or yaml", o.output)
			}
			return nil
		},
	}
	root.SetIn(o.In)
	root.SetOut(o.Out)
	root.SetErr(o.ErrOut)

	flags := root.PersistentFlags()
	o.kube.AddFlags(flags)
	flags.StringVar(&o.cloudConfig, "cloud-config", "", "Path to a cloud config, in place of the controller's")
	flags.StringVar(&o.clusterCIDR, "cluster-cidr", "", "The cluster's pod range, or one per family, separated by a comma")
	flags.StringVar(&o.region, "region", "", "The AWS region")
	flags.StringVar(&o.vpc, "vpc", "", "The ID of the cluster's VPC")
	flags.StringVar(&o.clusterID, "cluster-id", "", "The ID in the cluster's tag, kubernetes.io/cluster/ID")

	for _, command := range []*cobra.Command{statusCommand(o), doctorCommand(o), planCommand(o), traceCommand(o), cleanupCommand(o)} {
		command.Flags().StringVarP(&o.output, "output", "o", "", "Output format: json or yaml")
		cobra.CheckErr(command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"json", "yaml"}, cobra.ShellCompDirectiveNoFileComp)))
		root.AddCommand(command)
	}
	root.AddCommand(graphCommand(o))
	return root
}

// surveyed turns a function of a survey into a command's RunE.
func (o *options) surveyed(run func(ctx context.Context, s *survey, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		s, err := o.survey(cmd.Context(), false, nil)
		if err != nil {
			return err
		}
		return run(cmd.Context(), s, args)
	}
}

// verdict returns errBroken if there is an error among the findings.
func verdict(findings []plan.Finding) error {
	if slices.ContainsFunc(findings, isError) {
		return errBroken
	}
	return nil
}

func isError(f plan.Finding) bool { return f.Severity == plan.Error }
