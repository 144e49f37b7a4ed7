// Package provider wraps upstream's AWS cloud provider, exchanges its routes for
// those of package routes, and builds the cloud-controller-manager around it.
package provider

import (
	"fmt"
	"io"
	"strings"

	cloudprovider "k8s.io/cloud-provider"
	upstream "k8s.io/cloud-provider-aws/pkg/providers/v1"

	"github.com/multiroute-ccm/multiroute/pkg/config"
	"github.com/multiroute-ccm/multiroute/pkg/routes"
)

// registryName is the provider's name in the registry. Upstream has taken "aws" there,
// which is still what ProviderName returns.
const registryName = "aws-multiroute"

func init() {
	cloudprovider.RegisterCloudProvider(registryName, newCloud)
}

// cloud is upstream's provider in all but Routes.
type cloud struct {
	*upstream.Cloud
	config *config.Config
	// options is filled in by connect, and routes by the route controller's start.
	options routes.Options
	routes  *routes.Controller
}

func newCloud(file io.Reader) (cloudprovider.Interface, error) {
	cfg, err := config.Read(file)
	if err != nil {
		return nil, fmt.Errorf("reading the cloud config: %w", err)
	}
	return &cloud{config: cfg}, nil
}

// wrapUpstream completes what the registry returned. The factory cannot do this:
// upstream's provider comes only from the registry, which is locked while a factory runs.
func (c *cloud) wrapUpstream() error {
	inner, err := cloudprovider.GetCloudProvider(upstream.ProviderName, strings.NewReader(c.config.Text))
	if err != nil {
		return err
	}
	c.Cloud = inner.(*upstream.Cloud)
	return nil
}

// Routes has routes to offer once the route controller has started, which is
// where the cluster CIDR comes from.
func (c *cloud) Routes() (cloudprovider.Routes, bool) {
	if c.routes == nil {
		return nil, false
	}
	return c.routes, true
}
