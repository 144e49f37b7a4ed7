package provider

import (
	"context"
	"fmt"

	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/klog/v2"

	"github.com/multiroute-ccm/multiroute/pkg/controller"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
)

// A Node that joins costs up to two patches of its conditions and one of its taints.
// At the library's default of 20 a second, the last of 100 Nodes would wait 9 s for
// its turn. Package routes has at most a few patches in flight, whatever the rate.
const (
	nodePatchQPS   = 100
	nodePatchBurst = 200
)

// startRoutes runs on the leader only. clientName is the identity of the route controller.
func (s *startup) startRoutes(ctx context.Context, c *cloud, clientName string, cfg *appconfig.CompletedConfig) error {
	options, err := s.routeOptions(c, clientName, cfg)
	if err != nil {
		return fmt.Errorf("building the clients for routes: %w", err)
	}
	routes, err := controller.New(options)
	if err != nil {
		return fmt.Errorf("setting up routes: %w", err)
	}
	stopped := make(chan struct{})
	s.routesStopped.Store(&stopped)
	go func() {
		defer close(stopped)
		if err := routes.Run(klog.NewContext(ctx, klog.FromContext(ctx).WithName("multiroute"))); err != nil {
			s.stepDown(err)
		}
	}()
	return nil
}

// routeOptions adds what comes from Kubernetes to the options that connect found.
func (s *startup) routeOptions(c *cloud, clientName string, cfg *appconfig.CompletedConfig) (controller.Options, error) {
	options := c.options
	options.Period = cfg.ComponentConfig.KubeCloudShared.RouteReconciliationPeriod.Duration
	if options.Period < controller.ShortestPeriod {
		klog.Warningf("--route-reconciliation-period is %s, but the tables are read at most every %s", options.Period, controller.ShortestPeriod)
	}
	if cfg.ComponentConfig.Generic.LeaderElection.LeaderElect {
		options.LeaseValidUntil = s.leases.validUntil
	}

	// Reads are made as the manager's own account, like those of every informer.
	// Kubernetes' built-in role for the route controller knows nothing of a CNI's objects.
	options.Nodes, options.LiveNodes = cfg.SharedInformers.Core().V1().Nodes(), cfg.Client.CoreV1().Nodes()
	ranges, err := podcidr.NewClient(rest.AddUserAgent(rest.CopyConfig(cfg.Kubeconfig), "pod-cidr-source"))
	if err != nil {
		return options, err
	}
	options.PodCIDRs = podcidr.Reader{
		Source: podcidr.Source(c.config.PodCIDRSource), Cluster: options.Cluster, Client: ranges, ListPods: podcidr.NewPodLister(cfg.Client.CoreV1()),
	}
	// Events get a client of their own, so that they never use up the request rate
	// of the one that sets conditions.
	options.Events = cfg.ClientBuilder.ClientOrDie(clientName).CoreV1().Events("")

	asRouteController, err := cfg.ClientBuilder.Config(clientName)
	if err != nil {
		return options, err
	}
	conditions, err := s.nodePatchClient(asRouteController)
	if err != nil {
		return options, err
	}
	taints, err := s.taintClient(cfg)
	options.Conditions, options.Taints, options.HoldNodes, options.StartupTaint = conditions, taints, c.config.HoldNodes, c.config.StartupTaint
	return options, err
}

// nodePatchClient returns a client with a rate of its own, which is the operator's if they have set one.
func (s *startup) nodePatchClient(identity *rest.Config) (typedv1.NodeInterface, error) {
	config := rest.CopyConfig(identity)
	if !s.rateFlagSet {
		config.QPS, config.Burst = nodePatchQPS, nodePatchBurst
	}
	client, err := typedv1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return client.Nodes(), nil
}
