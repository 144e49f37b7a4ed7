package provider

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/multiroute-ccm/multiroute/pkg/config/awsclient"
	"github.com/multiroute-ccm/multiroute/pkg/controller"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// connect arrives at the EC2 client, VPC and cluster ID that upstream has arrived
// at and keeps private. Upstream has already refused whatever is ambiguous.
func (c *cloud) connect(ctx context.Context, cidrs []netip.Prefix) error {
	zone, err := c.GetZone(ctx)
	if err != nil {
		return fmt.Errorf("finding the region: %w", err)
	}
	sdk, err := awsclient.Load(ctx, c.config, zone.Region, nil)
	if err != nil {
		return err
	}
	ec2 := awsclient.EC2(sdk, c.config)

	cluster := c.config.Cluster()
	cluster.CIDRs = cidrs
	if cluster.VPC == "" {
		self, err := c.ownInstance(ctx, sdk, ec2)
		if err != nil {
			return fmt.Errorf("finding the VPC from this machine's instance: %w", err)
		}
		cluster.VPC = self.VPC
		cluster.ID = cmp.Or(cluster.ID, cmp.Or(self.Clusters...))
	}
	c.options = controller.Options{EC2: ec2, Settings: controller.Settings{Cluster: cluster, Policy: c.config.Policy, DryRun: c.config.DryRun}}
	return nil
}

func (c *cloud) ownInstance(ctx context.Context, sdk aws.Config, ec2 vpc.API) (plan.Instance, error) {
	var self plan.Instance
	out, err := imds.NewFromConfig(sdk, c.config.Upstream.GetIMDSEndpointOpts()...).GetMetadata(ctx, &imds.GetMetadataInput{Path: "instance-id"})
	if err != nil {
		return self, err
	}
	defer out.Content.Close()
	id, err := io.ReadAll(out.Content)
	if err != nil {
		return self, err
	}

	client := &vpc.Client{API: ec2}
	patiently := wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Steps: 7}
	err = retry.OnError(patiently, func(err error) bool { return vpc.Classify(err) != vpc.Denied }, func() error {
		found, err := client.AllInstances(ctx, map[string]string{string(id): ""})
		if self = found[string(id)]; err == nil && self.VPC == "" {
			return fmt.Errorf("instance %s is %s", id, self.State)
		}
		return err
	})
	return self, err
}
