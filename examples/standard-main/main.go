// Command standard-main is a cloud-controller-manager with Kubernetes' default controllers. One
// blank import adds Multiroute. Run it with --cloud-provider=aws-multiroute, and give the cluster
// CIDR both as --cluster-cidr and as ClusterCIDR in the cloud config's [Routes] section.
package main

import (
	"os"

	"k8s.io/apimachinery/pkg/util/wait"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/component-base/cli"
	"k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	_ "github.com/multiroute-ccm/multiroute/pkg/provider" // Registers aws-multiroute.
)

func main() {
	opts, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		klog.Exit(err)
	}
	os.Exit(cli.Run(app.NewCloudControllerManagerCommand(
		opts, fromRegistry, app.DefaultInitFuncConstructors, names.CCMControllerAliases(), flag.NamedFlagSets{}, wait.NeverStop)))
}

func fromRegistry(cfg *config.CompletedConfig) cloudprovider.Interface {
	chosen := cfg.ComponentConfig.KubeCloudShared.CloudProvider
	cloud, err := cloudprovider.InitCloudProvider(chosen.Name, chosen.CloudConfigFile)
	if err != nil {
		klog.Exit(err)
	}
	if !cloud.HasClusterID() {
		klog.Exit("The cluster has no ID")
	}
	return cloud
}
