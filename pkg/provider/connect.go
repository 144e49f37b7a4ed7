package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"golang.org/x/time/rate"
	cloudprovider "k8s.io/cloud-provider"
	upstream "k8s.io/cloud-provider-aws/pkg/providers/v1"
	"k8s.io/klog/v2"

	"github.com/multiroute-ccm/multiroute/pkg/config"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// reconnectInterval is the time between attempts to reach EC2. A request that
// hangs is given up after 15 s, so EC2's return is noticed within 20 s.
const reconnectInterval = 5 * time.Second

// temporary marks a failure that may end with no change to the settings.
type temporary struct{ error }

// connect returns upstream's provider. With routes on, it keeps trying until EC2 answers. The manager
// serves its port and joins the election only afterwards, so a replica that is cut off never leads.
// Exiting would have the same effect, but the kubelet waits up to five minutes between restarts.
func (c *cloud) connect(ctx context.Context) (*upstream.Cloud, error) {
	if len(c.config.ClusterCIDRs) == 0 {
		return c.newUpstream()
	}
	logging := rate.Sometimes{Interval: 30 * time.Second}
	for {
		var provider *upstream.Cloud
		err := c.findCluster(ctx)
		if err == nil {
			provider, err = c.newUpstream()
		}
		if _, retry := errors.AsType[temporary](err); !retry {
			return provider, err
		}
		logging.Do(func() {
			klog.ErrorS(err, "Waiting for EC2; until it answers, this replica is not ready and does not lead")
		})
		time.Sleep(reconnectInterval)
	}
}

func (c *cloud) newUpstream() (*upstream.Cloud, error) {
	provider, err := cloudprovider.GetCloudProvider(upstream.ProviderName, strings.NewReader(c.config.Text))
	switch {
	case err == nil:
		return provider.(*upstream.Cloud), nil
	case strings.Contains(err.Error(), "operation error"):
		// Upstream repeats the requests that findCluster has just made, and keeps only the text of the SDK's errors.
		return nil, temporary{err}
	}
	return nil, err
}

// findCluster sets c.ec2 and c.cluster, once EC2 has answered a request. It finds the region, VPC and
// cluster ID as upstream does, which keeps them private and refuses whatever is ambiguous.
func (c *cloud) findCluster(ctx context.Context) (err error) {
	var self imds.InstanceIdentityDocument
	if c.cluster = c.config.Cluster(); c.cluster.VPC == "" || c.config.Region() == "" {
		if self, err = c.identity(ctx); err != nil {
			return fmt.Errorf("reading instance metadata (to do without it, set Region, KubernetesClusterID, VPC and SubnetID in [Global]): %w", err)
		}
	}
	// Each attempt loads the credentials again, in case they have been replaced.
	sdk, err := c.config.AWS(ctx, cmp.Or(c.config.Region(), self.Region), nil)
	if err != nil {
		return err
	}
	c.ec2 = c.config.EC2(sdk, c.cluster.VPC)
	if c.cluster.VPC != "" {
		// Any answer will do, even a denial or throttling. The leader reports those.
		if _, err := c.ec2.Tables(ctx); !vpc.Answered(err) {
			return temporary{err}
		}
		return nil
	}

	found, err := c.ec2.AllInstances(ctx, map[string]string{self.InstanceID: ""})
	if err != nil && vpc.Classify(err) != vpc.Denied {
		return temporary{err}
	}
	instance := found[self.InstanceID]
	if instance.VPC == "" {
		return fmt.Errorf("finding this machine's instance %s in %s: %w", self.InstanceID, sdk.Region, cmp.Or(err, cloudprovider.InstanceNotFound))
	}
	c.ec2.VPC, c.cluster.VPC, c.cluster.ID = instance.VPC, instance.VPC, cmp.Or(c.cluster.ID, cmp.Or(instance.Clusters...))
	return nil
}

// identity asks the instance metadata service which machine this is.
func (c *cloud) identity(ctx context.Context) (self imds.InstanceIdentityDocument, err error) {
	sdk, err := new(config.Config).AWS(ctx, "", nil)
	if err != nil {
		return self, err
	}
	out, err := imds.NewFromConfig(sdk, c.config.Upstream.GetIMDSEndpointOpts()...).GetInstanceIdentityDocument(ctx, nil)
	if _, unanswered := errors.AsType[net.Error](err); unanswered {
		return self, temporary{err}
	} else if err != nil {
		return self, err
	}
	return out.InstanceIdentityDocument, nil
}
