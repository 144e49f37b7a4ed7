package provider

import (
	"context"
	"maps"

	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider-aws/pkg/controllers/tagging"
	"k8s.io/cloud-provider/app"
	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	manager "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"
	"k8s.io/klog/v2"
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
				return nil, true, s.startRoutes(ctx, provider.(*cloud), init.ClientName, cfg)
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
