package provider

import (
	"context"
	"fmt"
	"maps"
	"net"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider-aws/pkg/controllers/tagging"
	"k8s.io/cloud-provider/app"
	appconfig "k8s.io/cloud-provider/app/config"
	stock "k8s.io/cloud-provider/controllers/route"
	"k8s.io/cloud-provider/names"
	manager "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"
	"k8s.io/klog/v2"

	"github.com/multiroute-ccm/multiroute/pkg/routes"
)

// controllers returns the standard controllers and upstream's tagging controller.
func (s *startup) controllers(tagger *tagging.ControllerWrapper) map[string]app.ControllerInitFuncConstructor {
	all := maps.Clone(app.DefaultInitFuncConstructors)
	// The client keeps its standard name, the only one that kops issues a token for.
	all[names.NodeRouteController] = app.ControllerInitFuncConstructor{
		InitContext: all[names.NodeRouteController].InitContext,
		Constructor: func(init app.ControllerInitContext, cfg *appconfig.CompletedConfig, provider cloudprovider.Interface) app.InitFunc {
			return func(ctx context.Context, managerContext manager.ControllerContext) (controller.Interface, bool, error) {
				if !cfg.ComponentConfig.KubeCloudShared.ConfigureCloudRoutes {
					klog.FromContext(ctx).Info("Routes are off: --configure-cloud-routes=false")
					return nil, false, nil
				}
				return nil, true, provider.(*cloud).startRoutes(ctx, init.ClientName, cfg, managerContext)
			}
		},
	}
	all[tagging.TaggingControllerKey] = app.ControllerInitFuncConstructor{
		InitContext: app.ControllerInitContext{ClientName: tagging.TaggingControllerClientName},
		Constructor: func(init app.ControllerInitContext, cfg *appconfig.CompletedConfig, provider cloudprovider.Interface) app.InitFunc {
			// It takes nothing but upstream's own type.
			return tagger.StartTaggingControllerWrapper(init, cfg, provider.(*cloud).Cloud)
		},
	}
	for name, original := range all {
		all[name] = stoppable(s.running, original)
	}
	return all
}

// startRoutes runs on the leader only.
func (c *cloud) startRoutes(ctx context.Context, clientName string, cfg *appconfig.CompletedConfig, managerContext manager.ControllerContext) error {
	shared := cfg.ComponentConfig.KubeCloudShared
	nodes := cfg.SharedInformers.Core().V1().Nodes()

	// Events get a client of their own, so that they never use up the request rate
	// of the one that sets conditions.
	events := record.NewBroadcaster(record.WithContext(ctx))
	events.StartRecordingToSink(&typedv1.EventSinkImpl{Interface: cfg.ClientBuilder.ClientOrDie(clientName).CoreV1().Events("")})

	options := c.options
	options.Nodes, options.Period = nodes, shared.RouteReconciliationPeriod.Duration
	options.Recorder = events.NewRecorder(scheme.Scheme, v1.EventSource{Component: "multiroute"})
	var err error
	if c.routes, err = routes.New(options); err != nil {
		return fmt.Errorf("setting up routes: %w", err)
	}
	go c.routes.Run(klog.NewContext(ctx, klog.FromContext(ctx).WithName("multiroute")))
	if options.DryRun {
		return nil // The stock controller would set the Nodes' conditions.
	}

	var cidrs []*net.IPNet
	for _, cidr := range options.Cluster.CIDRs {
		cidrs = append(cidrs, &net.IPNet{IP: cidr.Addr().AsSlice(), Mask: net.CIDRMask(cidr.Bits(), cidr.Addr().BitLen())})
	}
	reporter, err := stock.New(c.routes, cfg.ClientBuilder.ClientOrDie(clientName), routes.EC2Nodes(nodes), shared.ClusterName, cidrs)
	if err != nil {
		return fmt.Errorf("setting up the route controller: %w", err)
	}
	go reporter.Run(ctx, options.Period, managerContext.ControllerManagerMetrics)
	return nil
}
