package discover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/multiroute-ccm/multiroute/pkg/config"
	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// findConfig chooses and reads the cloud config.
func (s *Session) findConfig(context.Context) (err error) {
	s.Config, err = config.Load(s.options.CloudConfig)
	if err != nil {
		return err
	}
	setting, w := &s.Settings.CloudConfig, s.controller
	switch {
	case s.options.CloudConfig != "":
		setting.Offer(s.options.CloudConfig, "--cloud-config")
	case w == nil:
		setting.Guess("defaults", "none found; set --cloud-config if there is one")
	case w.configPath == "":
		setting.Offer("defaults", w.Name+" has none")
	case w.configErr != nil:
		setting.Guess("defaults", "the controller's cannot be read")
		s.addSettingsProblem("the cloud config of %s cannot be read (%v); set --cloud-config to a copy of it", w.Name, w.configErr)
	default:
		s.Config, err = config.Read(strings.NewReader(w.configText))
		if err != nil {
			return fmt.Errorf("the cloud config in %s: %w", w.configSource, err)
		}
		// Whoever can edit the ConfigMap must not be able to redirect the user's signed AWS requests.
		s.Config.Upstream.ServiceOverride = nil
		setting.Offer(w.configSource, w.Name)
	}
	if s.options.CloudConfig == "" && s.Controllers.WorkloadsErr != nil {
		s.addSettingsProblem("the controller's cloud config cannot be looked for (%v); set --cloud-config, to an empty file if it has none", s.Controllers.WorkloadsErr)
	}
	s.Policy, s.SettingsWarnings = s.Config.Policy, s.Config.Warnings
	return nil
}

func (s *Session) findClusterCIDR(ctx context.Context) error {
	setting := &s.Settings.ClusterCIDR
	setting.Offer(s.options.ClusterCIDR, "--cluster-cidr")
	setting.Offer(strings.Join(phrase.Strings(s.Config.ClusterCIDRs), ","), "the cloud config")
	if s.controller != nil {
		setting.Offer(s.controller.clusterCIDR, s.controller.Name)
	}
	if setting.Value == "" && s.Kube != nil {
		found := s.Kube.installersClusterCIDR(ctx)
		setting.Guess(found.Value, found.From)
	}
	if setting.Value == "" {
		message := "the cluster CIDR in the settings of a cloud-controller-manager, kube-controller-manager, kubeadm or kube-proxy; set --cluster-cidr"
		if len(s.tenants) > 0 {
			message += fmt.Sprintf(". Ignored, as serving another cluster: %s", phrase.Some(s.tenants))
		}
		return fmt.Errorf("%w %s", ErrNotFound, message)
	}
	cidrs, warnings, err := config.ParseClusterCIDRs(setting.Value)
	s.Cluster.CIDRs, s.SettingsWarnings = cidrs, append(s.SettingsWarnings, warnings...)
	if err != nil {
		return fmt.Errorf("the cluster CIDR from %s is not usable: %w; set --cluster-cidr", setting.From, err)
	}
	return nil
}

// nodeFacts returns what each Node on EC2 tells of its region, and what its instance, once read, tells of its VPC and cluster.
func (s *Session) nodeFacts() (regions, vpcs, clusters []string) {
	for _, node := range s.Nodes {
		if region := cmp.Or(s.Details[node.Name].Labels[v1.LabelTopologyRegion], config.RegionOf(node.Zone)); node.Instance != "" && region != "" {
			regions = append(regions, region)
		}
		instance := s.Instances[node.Instance]
		if instance.VPC != "" {
			vpcs = append(vpcs, instance.VPC)
		}
		clusters = append(clusters, instance.Clusters...)
	}
	return regions, vpcs, clusters
}

// findCluster reads the Nodes' instances, and chooses the VPC and cluster ID.
// With no Nodes to go by, it looks for the VPC of the cluster's tables.
func (s *Session) findCluster(ctx context.Context) error {
	s.Instances = map[string]plan.Instance{}
	if err := s.ReadInstances(ctx, plan.Compute(s.Input).Instances); err != nil && len(s.Instances) == 0 {
		return fmt.Errorf("cannot read the Nodes' instances: %w", err)
	}
	_, vpcs, clusters := s.nodeFacts()
	id, vpc := &s.Settings.ClusterID, &s.Settings.VPC
	id.Offer(s.options.ClusterID, "--cluster-id")
	id.Offer(s.Config.Cluster().ID, "the cloud config")
	// An alias is by definition not the cluster's ID.
	clusters = slices.DeleteFunc(clusters, func(tag string) bool { return slices.Contains(s.Policy.ClusterAliases, tag) })
	id.Offer(commonest(clusters), "the Nodes' instances")
	if id.Value == "" {
		return fmt.Errorf("%w the cluster ID in the cloud config or in the tags of the Nodes' instances%s; set --cluster-id", ErrNotFound, s.whyNoInstance())
	}

	vpc.Offer(s.options.VPC, "--vpc")
	vpc.Offer(s.Config.Cluster().VPC, "the cloud config")
	vpc.Offer(commonest(vpcs), "the Nodes' instances")
	vpc.Offer(s.Config.Upstream.Global.VPC, "the cloud config")
	if vpc.Value == "" {
		named := slices.Concat(s.options.Tables, s.Policy.TableIDs)
		found, err := retried(func() ([]string, error) {
			return s.EC2.FindVPCs(ctx, func(t plan.Table) bool {
				return slices.Contains(named, t.ID) || len(named) == 0 && slices.Contains(plan.ClusterIDs(t.Tags), id.Value)
			})
		})
		if err != nil {
			return fmt.Errorf("cannot look for the cluster's VPC: %w", err)
		}
		if len(found) != 1 {
			return fmt.Errorf("%w the VPC: no Node shows it, and the cluster's route tables are in %s; set --vpc", ErrNotFound, phrase.Count(len(found), "VPC"))
		}
		vpc.Guess(found[0], "the cluster's route tables")
	}
	s.Cluster.ID, s.Cluster.VPC, s.EC2.VPC = id.Value, vpc.Value, vpc.Value
	return nil
}

// whyNoInstance returns a parenthesis that quotes a providerID, if there are Nodes and none names an instance.
func (s *Session) whyNoInstance() string {
	if len(s.Nodes) == 0 || slices.ContainsFunc(s.Nodes, func(n plan.Node) bool { return n.Instance != "" }) {
		return ""
	}
	return fmt.Sprintf(" (no Node names an EC2 instance: %s has the providerID %q)", s.Nodes[0].Name, s.Details[s.Nodes[0].Name].ProviderID)
}

// compareWithNodes reports the settings that no Node agrees with. They are
// probably another cluster's, or the kubeconfig is.
func (s *Session) compareWithNodes() {
	if len(s.Nodes) == 0 {
		return
	}
	const advice = "check the kubeconfig, or set --cloud-config and --cluster-cidr. For a cluster that is gone, set --kubeconfig to an empty file"
	regions, vpcs, clusters := s.nodeFacts()
	confirmed := s.NamesThisCluster(clusters)
	hasRange := func(node plan.Node) bool { return len(node.PodCIDRs) > 0 }
	inClusterCIDR := func(node plan.Node) bool { return slices.ContainsFunc(node.PodCIDRs, s.Cluster.Contains) }
	switch {
	case s.whyNoInstance() != "":
		s.addSettingsProblem("the Nodes do not seem to be those of cluster %s%s; %s", s.Cluster.ID, s.whyNoInstance(), advice)
	case len(regions) > 0 && !slices.Contains(regions, s.Settings.Region.Value):
		s.addSettingsProblem("the region is %s (from %s), but the Nodes are in %s; %s", s.Settings.Region.Value, s.Settings.Region.From, commonest(regions), advice)
	case len(vpcs) > 0 && !slices.Contains(vpcs, s.Cluster.VPC):
		s.addSettingsProblem("the VPC is %s (from %s), but the Nodes are in %s; %s", s.Cluster.VPC, s.Settings.VPC.From, commonest(vpcs), advice)
	case len(clusters) > 0 && !confirmed:
		s.addSettingsProblem("the cluster ID is %s (from %s), but the Nodes' instances are tagged for %s; %s", s.Cluster.ID, s.Settings.ClusterID.From, commonest(clusters), advice)
	case !confirmed && s.controller != nil && s.controller.unexpected && s.options.CloudConfig == "":
		s.addSettingsProblem("no Node's instance is tagged for cluster %s, so %s may serve another cluster; %s", s.Cluster.ID, s.controller.Name, advice)
	// A range that the user gives may be one that the cluster has left on purpose.
	case s.options.ClusterCIDR == "" && slices.ContainsFunc(s.Nodes, hasRange) && !slices.ContainsFunc(s.Nodes, inClusterCIDR):
		s.addSettingsProblem("the cluster CIDR is %s (from %s), but no Node has a pod CIDR in it; set --cluster-cidr", s.Settings.ClusterCIDR.Value, s.Settings.ClusterCIDR.From)
	}
}

// commonest returns the value that occurs most, so that one stray Node decides nothing.
func commonest(values []string) (best string) {
	counts := map[string]int{}
	for _, value := range values {
		if counts[value]++; counts[value] > counts[best] {
			best = value
		}
	}
	return best
}
