// Package provider wraps upstream's AWS cloud provider, exchanges its routes for
// those of package routes, and builds the cloud-controller-manager around it.
package provider

import (
	"errors"
	"io"
	"strings"

	cloudprovider "k8s.io/cloud-provider"
	upstream "k8s.io/cloud-provider-aws/pkg/providers/v1"

	"github.com/multiroute-ccm/multiroute/pkg/config"
	"github.com/multiroute-ccm/multiroute/pkg/controller"
)

// registryName is the provider's name in the registry, and a second value for
// --cloud-provider. Upstream has taken "aws", which is still what ProviderName returns.
const registryName = "aws-multiroute"

func init() {
	// A factory cannot build this provider. Upstream's comes only from the registry,
	// which is locked while a factory runs, and routes need flags that a factory is not given.
	cloudprovider.RegisterCloudProvider(registryName, func(io.Reader) (cloudprovider.Interface, error) {
		return nil, errors.New("it cannot run in a standard main: build the command with provider.NewCommand, " +
			"or give your own provider the routes of routes.New")
	})
}

// cloud is upstream's provider in all but Routes.
type cloud struct {
	*upstream.Cloud
	config     *config.Config
	routesOnly bool
	// options is filled in by connect, and routes by the route controller's start.
	options controller.Options
}

func newCloud(cfg *config.Config, routesOnly bool) (*cloud, error) {
	inner, err := cloudprovider.GetCloudProvider(upstream.ProviderName, strings.NewReader(cfg.Text))
	if err != nil {
		return nil, err
	}
	return &cloud{Cloud: inner.(*upstream.Cloud), config: cfg, routesOnly: routesOnly}, nil
}

// Initialize gives upstream's provider its Kubernetes client, unless none of its
// controllers runs. A manager that runs only routes may not be allowed that client's
// token, and every new leader would spend seconds on asking for it.
func (c *cloud) Initialize(clients cloudprovider.ControllerClientBuilder, stop <-chan struct{}) {
	if !c.routesOnly {
		c.Cloud.Initialize(clients, stop)
	}
}
