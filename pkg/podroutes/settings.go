package podroutes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/multiroute-ccm/multiroute/pkg/config"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// setting is a value and where it came from.
type setting struct {
	Value string `json:"value"`
	From  string `json:"from"`
}

// offer takes a value if the setting has none yet.
func (s *setting) offer(value, from string) {
	if s.Value == "" && value != "" {
		*s = setting{value, from}
	}
}

// settings are what a command has worked with.
type settings struct {
	CloudConfig setting `json:"cloudConfig"`
	ClusterCIDR setting `json:"clusterCIDR"`
	Region      setting `json:"region"`
	VPC         setting `json:"vpc"`
	ClusterID   setting `json:"clusterID"`
}

func (s settings) write(p *page) {
	for _, row := range []struct {
		name string
		setting
	}{
		{"Cloud config", s.CloudConfig}, {"Cluster CIDR", s.ClusterCIDR}, {"Region", s.Region}, {"VPC", s.VPC}, {"Cluster ID", s.ClusterID},
	} {
		p.item(plain, fmt.Sprintf("%-14s", row.name), fmt.Sprintf("%s (%s)", row.Value, row.From))
	}
	p.end()
}

// findConfig settles the cloud config and the cluster CIDR.
func (s *survey) findConfig(ctx context.Context, o *options) (err error) {
	if s.config, err = config.Load(o.cloudConfig); err != nil {
		return err
	}
	s.settings.CloudConfig.offer(o.cloudConfig, "--cloud-config")
	s.settings.ClusterCIDR.offer(o.clusterCIDR, "--cluster-cidr")
	if w := s.workload; w != nil {
		s.settings.ClusterCIDR.offer(w.clusterCIDR, w.name)
		if err := s.findWorkloadConfig(ctx, o.cloudConfig == ""); err != nil {
			return err
		}
	}
	s.settings.CloudConfig.offer("defaults", "none found; set --cloud-config if there is one")

	if s.settings.ClusterCIDR.Value == "" {
		return errors.New("cannot find the cluster CIDR in any cloud-controller-manager's flags; set --cluster-cidr")
	}
	if s.Cluster.CIDRs, err = config.ParseClusterCIDR(s.settings.ClusterCIDR.Value); err != nil {
		return fmt.Errorf("the cluster CIDR from %s is not usable: %w; set --cluster-cidr", s.settings.ClusterCIDR.From, err)
	}
	s.Policy = s.config.Policy
	return nil
}

func (s *survey) findWorkloadConfig(ctx context.Context, use bool) error {
	if s.workload.cloudConfig == "" {
		s.settings.CloudConfig.offer("defaults", s.workload.name+" has none")
		return nil
	}
	text, source, unreadable := s.workload.readCloudConfig(ctx, s.kube)
	if unreadable != nil {
		s.settings.CloudConfig.offer("defaults", fmt.Sprintf("cannot read the controller's: %v; set --cloud-config", unreadable))
		return nil
	}
	found, err := config.Read(strings.NewReader(text))
	s.workloadDryRun = err == nil && found.DryRun
	if !use {
		return nil
	}
	if err != nil {
		return fmt.Errorf("the cloud config in %s: %w", source, err)
	}
	// What a cluster says does not decide where the user's signed requests go.
	found.Upstream.ServiceOverride = nil
	s.config = found
	s.settings.CloudConfig.offer(source, s.workload.name)
	return nil
}

// findRegion may leave the region to the SDK.
func (s *survey) findRegion(o *options) {
	s.settings.Region.offer(o.region, "--region")
	s.settings.Region.offer(s.config.Region(), "the cloud config")
	var regions []string
	for i, node := range s.Nodes {
		if node.Instance != "" {
			regions = append(regions, cmp.Or(s.nodeObjects[i].Labels[v1.LabelTopologyRegion], config.RegionOf(node.Zone)))
		}
	}
	s.settings.Region.offer(commonest(regions), "the Nodes")
}

// findCluster settles the VPC and cluster ID, once the Nodes' instances are read.
// With no Nodes to go by, it looks for the VPC of the cluster's tables.
func (s *survey) findCluster(ctx context.Context, o *options, tableIDs []string) error {
	var vpcs, clusters []string
	for _, instance := range s.Instances {
		vpcs, clusters = append(vpcs, instance.VPC), append(clusters, instance.Clusters...)
	}
	id, vpc := &s.settings.ClusterID, &s.settings.VPC
	id.offer(o.clusterID, "--cluster-id")
	id.offer(s.config.Cluster().ID, "the cloud config")
	id.offer(commonest(clusters), "the Nodes' instances")
	if id.Value == "" {
		return errors.New("cannot find the cluster ID in the cloud config or in the tags of the Nodes' instances; set --cluster-id")
	}

	vpc.offer(o.vpc, "--vpc")
	vpc.offer(s.config.Cluster().VPC, "the cloud config")
	vpc.offer(commonest(vpcs), "the Nodes' instances")
	vpc.offer(s.config.Upstream.Global.VPC, "the cloud config")
	if vpc.Value == "" {
		named := slices.Concat(tableIDs, s.Policy.TableIDs)
		found, err := retried(func() ([]string, error) {
			return s.ec2.FindVPCs(ctx, func(t plan.Table) bool {
				return slices.Contains(named, t.ID) || len(named) == 0 && slices.Contains(plan.ClusterIDs(t.Tags), id.Value)
			})
		})
		if err != nil {
			return fmt.Errorf("cannot look for the cluster's VPC: %w", err)
		}
		if len(found) != 1 {
			return fmt.Errorf("cannot find the VPC: no Node shows it, and the cluster's route tables are in %s; set --vpc", count(len(found), "VPC"))
		}
		vpc.offer(found[0], "the cluster's route tables")
	}
	s.Cluster.ID, s.Cluster.VPC, s.ec2.VPC = id.Value, vpc.Value, vpc.Value
	return nil
}

// commonest returns the non-empty value that occurs most, so that one stray Node decides nothing.
func commonest(values []string) string {
	counts := map[string]int{}
	for _, value := range values {
		if value != "" {
			counts[value]++
		}
	}
	best := ""
	for _, value := range slices.Sorted(maps.Keys(counts)) {
		if counts[value] > counts[best] {
			best = value
		}
	}
	return best
}
