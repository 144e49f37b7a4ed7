// Package provider registers the cloud provider "aws-multiroute": upstream's AWS provider, with
// the routes of package routes. Any cloud-controller-manager gets it with a blank import.
//
// NewCommand builds the manager that Multiroute ships. It runs package controller in
// place of Kubernetes' route controller.
package provider

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	cloudprovider "k8s.io/cloud-provider"
	upstream "k8s.io/cloud-provider-aws/pkg/providers/v1"
	"k8s.io/controller-manager/pkg/features"
	"k8s.io/klog/v2"

	"github.com/multiroute-ccm/multiroute/pkg/config"
	"github.com/multiroute-ccm/multiroute/pkg/internal/version"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/routes"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// registryName is the provider's name in the registry, where upstream already has "aws".
const registryName = "aws-multiroute"

func init() {
	// Upstream's provider comes only from the registry, which is locked while a
	// factory runs. So this one only reads the config, and leaves the rest to start.
	cloudprovider.RegisterCloudProvider(registryName, func(file io.Reader) (cloudprovider.Interface, error) {
		cfg, err := config.Read(file)
		if err != nil {
			return nil, err
		}
		c := &cloud{config: cfg}
		c.upstream, c.routes = sync.OnceValue(c.start), sync.OnceValue(c.newRoutes)
		return c, nil
	})
}

// cloud is upstream's provider in all but Routes.
type cloud struct {
	// config has ClusterCIDRs only if routes are on.
	config *config.Config
	// ownController and routesOnly are set by NewCommand. Both are false in a standard main.
	ownController, routesOnly bool

	// upstream and routes build their results on first use.
	upstream func() *upstream.Cloud
	routes   func() *routes.Routes
	// ec2 and cluster are set by start, if routes are on. Initialize and SetInformers set the rest.
	ec2       *vpc.Client
	cluster   plan.Cluster
	clients   cloudprovider.ControllerClientBuilder
	informers informers.SharedInformerFactory
}

func (c *cloud) ProviderName() string                             { return upstream.ProviderName }
func (c *cloud) HasClusterID() bool                               { return c.upstream().HasClusterID() }
func (c *cloud) Clusters() (cloudprovider.Clusters, bool)         { return c.upstream().Clusters() }
func (c *cloud) Instances() (cloudprovider.Instances, bool)       { return c.upstream().Instances() }
func (c *cloud) InstancesV2() (cloudprovider.InstancesV2, bool)   { return c.upstream().InstancesV2() }
func (c *cloud) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return c.upstream().LoadBalancer() }
func (c *cloud) Zones() (cloudprovider.Zones, bool)               { return c.upstream().Zones() }
func (c *cloud) Routes() (cloudprovider.Routes, bool)             { return c.routes(), true }

func (c *cloud) SetInformers(factory informers.SharedInformerFactory) {
	c.informers = factory
	c.upstream().SetInformers(factory)
}

// Initialize gives upstream's provider its Kubernetes client, unless none of its
// controllers runs. A manager that runs only routes may not be allowed that client's
// token, and every new leader would spend seconds on asking for it.
func (c *cloud) Initialize(clients cloudprovider.ControllerClientBuilder, stop <-chan struct{}) {
	c.clients = clients
	if !c.routesOnly {
		c.upstream().Initialize(clients, stop)
	}
}

// start builds upstream's provider. With routes on, it first waits until EC2 answers.
func (c *cloud) start() *upstream.Cloud {
	klog.InfoS("Starting", "version", version.String())
	for _, warning := range c.config.Warnings {
		klog.InfoS("Check the settings", "problem", warning)
	}
	if source := c.config.PodCIDRSource; !c.ownController && (c.config.DryRun || source != podcidr.Auto && source != podcidr.Node) {
		exitOn(errors.New("[Routes] DryRun, and a PodCIDRSource that names a CNI, do not work with Kubernetes' route controller; " +
			"remove the key, or run Multiroute's own aws-cloud-controller-manager"))
	}
	provider, err := c.connect(context.Background())
	exitOn(err)
	return provider
}

// newRoutes builds the routes for Kubernetes' route controller, which asks for them before it starts.
func (c *cloud) newRoutes() *routes.Routes {
	if len(c.config.ClusterCIDRs) == 0 {
		exitOn(errors.New("routes are on, but the cloud config has no [Routes] ClusterCIDR; " +
			"set it to the value of --cluster-cidr, or set --configure-cloud-routes=false"))
	}
	// With this gate, that controller syncs only when a Node changes. A Node whose
	// route has failed once would stay unavailable, and a wiped table would stay empty.
	if gate := features.CloudControllerManagerWatchBasedRoutesReconciliation; utilfeature.DefaultFeatureGate.Enabled(gate) {
		klog.InfoS("Turning a feature gate off, because routes need a periodic sync", "gate", gate)
		exitOn(utilfeature.DefaultMutableFeatureGate.Set(string(gate) + "=false"))
	}
	return routes.New(routes.Options{
		EC2: c.ec2, Cluster: c.cluster, Policy: c.config.Policy,
		CachedNodes: c.informers.Core().V1().Nodes().Lister(),
		LiveNodes:   trimmedNodes{c.clients.ClientOrDie(routeController).CoreV1().Nodes(), true},
		ListPods:    podcidr.NewPodLister(c.clients.ClientOrDie(nodeController).CoreV1()),
	})
}

// exitOn ends the process, without a stack trace, where the provider's interface has no way to return an error.
func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "Error: cannot start the AWS cloud provider:", err)
		klog.FlushAndExit(klog.ExitFlushTimeout, 1)
	}
}
