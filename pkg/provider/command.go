package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider-aws/pkg/controllers/tagging"
	upstream "k8s.io/cloud-provider-aws/pkg/providers/v1"
	"k8s.io/cloud-provider/app"
	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	cliflag "k8s.io/component-base/cli/flag"
	generic "k8s.io/controller-manager/app"
	managerconfig "k8s.io/controller-manager/config"
	"k8s.io/controller-manager/controller"
	"k8s.io/klog/v2"

	"github.com/multiroute-ccm/multiroute/pkg/config"
	"github.com/multiroute-ccm/multiroute/pkg/internal/version"
)

// NewCommand returns the cloud-controller-manager that Multiroute ships, with upstream's flags
// and controllers. On SIGTERM or SIGINT it stops the controllers, gives its lease up and returns
// nil; the process must then exit. It does the same, but returns an error, if routes have
// stopped working in a way that a standby or a fresh process may not share.
func NewCommand() (*cobra.Command, error) {
	opts, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		return nil, fmt.Errorf("setting up the flags: %w", err)
	}
	var tagger tagging.ControllerWrapper
	var extraFlags cliflag.NamedFlagSets
	tagger.Options.AddFlags(extraFlags.FlagSet("tagging controller"))
	app.ControllersDisabledByDefault.Insert(tagging.TaggingControllerKey)

	m := &manager{writing: make(chan struct{}, 1)}
	m.running, m.stop = context.WithCancelCause(context.Background())
	command := app.NewCloudControllerManagerCommand(opts, m.initCloud, m.controllers(&tagger), names.CCMControllerAliases(), extraFlags, wait.NeverStop)
	run := command.RunE
	command.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flag("version").Value.String() == "true" {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), version.String())
			return err
		}
		if cmd.Flag("version").Value.String() == "raw" {
			cmd.Println(version.String())
		} else if err := m.configure(cmd, opts); err != nil {
			return err
		}
		return m.untilStopped(cmd.Context(), func() error { return run(cmd, args) })
	}
	return command, nil
}

// manager is the state of NewCommand's process.
type manager struct {
	cloud *cloud
	// rateFlagSet is true if the operator has chosen the rate of requests to the API server.
	rateFlagSet bool

	leases leases
	// stop ends running, and with it the controllers. Its argument is the command's result.
	running context.Context
	stop    context.CancelCauseFunc
	// writing is a lock that the route controller has until its last request has ended.
	writing chan struct{}
}

// configure gets the provider and applies the flags to it. It contacts nothing, so every replica reports a mistake at once.
func (m *manager) configure(cmd *cobra.Command, opts *options.CloudControllerManagerOptions) error {
	shared := opts.KubeCloudShared
	shared.CloudProvider.Name = cmp.Or(shared.CloudProvider.Name, upstream.ProviderName)
	if name := shared.CloudProvider.Name; name != upstream.ProviderName && name != registryName {
		return fmt.Errorf("unknown cloud provider %q: set --cloud-provider=%s", name, upstream.ProviderName)
	}
	// cloudprovider.InitCloudProvider would meet a missing file with a stack trace, and name no file in its errors.
	file, err := config.Load(shared.CloudProvider.CloudConfigFile)
	if err != nil {
		return err
	}
	provider, err := cloudprovider.GetCloudProvider(registryName, strings.NewReader(file.Text))
	if err != nil {
		return err
	}
	m.cloud = provider.(*cloud)
	m.rateFlagSet = cmd.Flags().Changed("kube-api-qps") || cmd.Flags().Changed("kube-api-burst")

	var resolved managerconfig.GenericControllerManagerConfiguration // It has the controllers' full names.
	if err := opts.Generic.ApplyTo(&resolved, nil, nil, names.CCMControllerAliases()); err != nil {
		return err
	}
	m.cloud.ownController, m.cloud.routesOnly = true, slices.Equal(resolved.Controllers, []string{names.NodeRouteController})
	if m.cloud.routesOnly && opts.Generic.LeaderElection.LeaderElect && !cmd.Flags().Changed("leader-elect-resource-name") {
		klog.InfoS("Only routes are on, but the lease is the usual one. Beside another cloud-controller-manager, set --leader-elect-resource-name")
	}

	cfg := m.cloud.config
	if !shared.ConfigureCloudRoutes || !generic.IsControllerEnabled(names.NodeRouteController, app.ControllersDisabledByDefault, resolved.Controllers) {
		cfg.ClusterCIDRs = nil
		return nil
	}
	if period := shared.RouteReconciliationPeriod.Duration; period <= 0 {
		return fmt.Errorf("--route-reconciliation-period is %s, and must be positive", period)
	}
	if err = cfg.UseClusterCIDRFlag(shared.ClusterCIDR); err == nil && len(cfg.ClusterCIDRs) == 0 {
		err = errors.New("neither --cluster-cidr nor [Routes] ClusterCIDR is set")
	}
	if err != nil {
		return fmt.Errorf("%w. Routes need the cluster's pod range; to turn them off, set --configure-cloud-routes=false", err)
	}
	return nil
}

// initCloud returns once EC2 has answered. The library then serves its port, and builds its elector from cfg.
func (m *manager) initCloud(cfg *appconfig.CompletedConfig) cloudprovider.Interface {
	m.cloud.upstream()
	exitOn(m.leases.observe(m.running, cfg.Kubeconfig, cfg.ComponentConfig.Generic.LeaderElection.RenewDeadline.Duration))
	exitOn(trimmedNodes{cfg.VersionedClient.CoreV1().Nodes(), m.cloud.routesOnly}.cacheIn(cfg.SharedInformers))
	return m.cloud
}

// controllers returns Kubernetes' controllers, with ours for routes, and upstream's tagging controller.
func (m *manager) controllers(tagger *tagging.ControllerWrapper) map[string]app.ControllerInitFuncConstructor {
	all := maps.Clone(app.DefaultInitFuncConstructors)
	all[tagging.TaggingControllerKey] = app.ControllerInitFuncConstructor{
		InitContext: app.ControllerInitContext{ClientName: tagging.TaggingControllerClientName},
		Constructor: tagger.StartTaggingControllerWrapper,
	}
	for name, entry := range all {
		construct := entry.Constructor
		entry.Constructor = func(init app.ControllerInitContext, cfg *appconfig.CompletedConfig, _ cloudprovider.Interface) app.InitFunc {
			return func(leading context.Context, shared generic.ControllerContext) (controller.Interface, bool, error) {
				// The library has no way to stop its controllers before a handover, so they end with m.running too.
				ctx, cancel := context.WithCancel(m.running)
				context.AfterFunc(leading, cancel)
				switch {
				case name != names.NodeRouteController:
					// The tagging controller accepts only upstream's own type.
					return construct(init, cfg, m.cloud.upstream())(ctx, shared)
				case len(m.cloud.config.ClusterCIDRs) == 0:
					klog.InfoS("Routes are off: --configure-cloud-routes=false")
					return nil, false, nil
				}
				return nil, true, m.startRoutes(ctx, cfg)
			}
		}
		all[name] = entry
	}
	return all
}
