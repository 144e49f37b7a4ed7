package provider

import (
	"context"
	"errors"
	"fmt"

	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	cloudprovider "k8s.io/cloud-provider"
	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/controller-manager/pkg/clientbuilder"
	"k8s.io/klog/v2"

	"github.com/multiroute-ccm/multiroute/pkg/controller"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
)

// A Node that joins costs up to two patches of its conditions and one of its taints.
// At the library's default of 20 a second, the last of 100 Nodes would wait 9 s for
// its turn. The controller has at most a few patches in flight, whatever the rate.
const nodePatchQPS, nodePatchBurst = 100, 200

// startRoutes starts package controller in place of Kubernetes' route controller. It runs on the leader only.
func (m *manager) startRoutes(ctx context.Context, cfg *appconfig.CompletedConfig) error {
	options, err := m.routeOptions(cfg)
	if err != nil {
		return fmt.Errorf("building the clients for routes: %w", err)
	}
	m.writing <- struct{}{}
	go func() {
		defer func() { <-m.writing }()
		if err := controller.Run(klog.NewContext(ctx, klog.FromContext(ctx).WithName("multiroute")), options); err != nil {
			m.stop(fmt.Errorf("stepped down, so that a standby or a fresh process can take over: %w", err))
		}
	}()
	return nil
}

func (m *manager) routeOptions(cfg *appconfig.CompletedConfig) (controller.Options, error) {
	c, shared := m.cloud, cfg.ComponentConfig.KubeCloudShared

	// Reads are made as the manager's own account, like those of every informer.
	// Kubernetes' built-in role for the route controller knows nothing of a CNI's objects.
	cni, cniErr := podcidr.NewClient(rest.AddUserAgent(rest.CopyConfig(cfg.Kubeconfig), "pod-cidr-source"))
	own, ownErr := m.patchClient(clientbuilder.SimpleControllerClientBuilder{ClientConfig: cfg.Kubeconfig}, nodeController)
	conditions, err := m.patchClient(cfg.ClientBuilder, routeController)
	if err := errors.Join(cniErr, ownErr, err); err != nil {
		return controller.Options{}, err
	}
	account := &nodeAccount{NodeInterface: own.Nodes(), own: own}
	if shared.UseServiceAccountCredentials {
		account.build = func() (*typedv1.CoreV1Client, error) { return m.patchClient(cfg.ClientBuilder, nodeController) }
	}

	options := controller.Options{
		Settings:     controller.Settings{Cluster: c.cluster, Policy: c.config.Policy, Period: shared.RouteReconciliationPeriod.Duration, DryRun: c.config.DryRun, HoldNodes: c.config.HoldNodes},
		StartupTaint: c.config.StartupTaint,
		EC2:          c.ec2,
		PodCIDRs:     podcidr.Reader{Source: c.config.PodCIDRSource, Cluster: c.cluster, Client: cni, ListPods: account.listPods},
		Nodes:        cfg.SharedInformers.Core().V1().Nodes().Informer(),
		LiveNodes:    trimmedNodes{cfg.Client.CoreV1().Nodes(), true},
		Conditions:   conditions.Nodes(),
		Taints:       account,
		// Events get a client of their own, so that they never use up the request rate of the one that sets conditions.
		Events: cfg.ClientBuilder.ClientOrDie(routeController).CoreV1().Events(""),
	}
	if cfg.ComponentConfig.Generic.LeaderElection.LeaderElect {
		options.LeaseValidUntil = m.leases.validUntil
	}
	return options, nil
}

// patchClient returns a client with a request rate of its own, which is the operator's if they have set one.
func (m *manager) patchClient(clients cloudprovider.ControllerClientBuilder, name string) (*typedv1.CoreV1Client, error) {
	config, err := clients.Config(name)
	if err != nil {
		return nil, err
	}
	if !m.rateFlagSet {
		config.QPS, config.Burst = nodePatchQPS, nodePatchBurst
	}
	return typedv1.NewForConfig(config)
}
