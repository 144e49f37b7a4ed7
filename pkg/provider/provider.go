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

// Name is the provider's name in the registry. Upstream has taken "aws" there,
// which is still what ProviderName returns.
const Name = "aws-multiroute"

func init() {
	cloudprovider.RegisterCloudProvider(Name, newCloud)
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
	inner, err := cloudprovider.GetCloudProvider(upstream.ProviderName, strings.NewReader(cfg.Text))
	if err != nil {
		return nil, err
	}
	aws, ok := inner.(*upstream.Cloud)
	if !ok {
		return nil, fmt.Errorf("provider %q is a %T, not upstream's", upstream.ProviderName, inner)
	}
	return &cloud{Cloud: aws, config: cfg}, nil
}

// Routes has routes to offer once the route controller has started, which is
// where the cluster CIDR comes from.
func (c *cloud) Routes() (cloudprovider.Routes, bool) {
	if c.routes == nil {
		return nil, false
	}
	return c.routes, true
}
