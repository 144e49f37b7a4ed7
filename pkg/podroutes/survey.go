package podroutes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/multiroute-ccm/multiroute/pkg/config"
	"github.com/multiroute-ccm/multiroute/pkg/internal/awsclient"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/routes"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

const (
	// reachTimeout is how long a cluster gets to show that it is there.
	reachTimeout       = 7 * time.Second
	requestTimeout     = time.Minute
	credentialsTimeout = 15 * time.Second
)

// survey is the cluster and its VPC at one moment, and the plan for them.
type survey struct {
	plan.Input
	plan     *plan.Result
	settings settings
	config   *config.Config

	// kube is nil if the cluster is gone. nodeObjects parallels Input.Nodes.
	kube           kubernetes.Interface
	nodeObjects    []v1.Node
	workload       *workload
	workloadErr    error
	workloadDryRun bool

	sdk aws.Config
	api *ec2.Client
	ec2 *vpc.Client
	// The errors say why subnets, or some of Input.Instances, are missing.
	subnets                  []vpc.Subnet
	subnetsErr, instancesErr error
}

// survey reads everything, and says on standard error what settings it used.
// tableIDs are tables that the user has named.
func (o *options) survey(ctx context.Context, clusterMayBeGone bool, tableIDs []string) (*survey, error) {
	s := &survey{}
	s.Instances = map[string]plan.Instance{}
	gone := s.readCluster(ctx, o)
	if gone != nil && !clusterMayBeGone {
		return nil, gone
	}
	if gone != nil && (o.clusterCIDR == "" || o.cloudConfig == "" && o.clusterID == "") {
		return nil, fmt.Errorf("%w; to go on without it, set --cloud-config and --cluster-cidr", gone)
	}
	if err := s.findConfig(ctx, o); err != nil {
		return nil, err
	}
	s.findRegion(o)
	if err := s.connect(ctx); err != nil {
		return nil, err
	}

	var ids []string
	for _, node := range s.Nodes {
		if node.Instance != "" {
			ids = append(ids, node.Instance)
		}
	}
	if s.readInstances(ctx, ids); s.instancesErr != nil && len(s.Instances) == 0 {
		return nil, fmt.Errorf("cannot read the Nodes' instances: %w", s.instancesErr)
	}
	if err := s.findCluster(ctx, o, tableIDs); err != nil {
		return nil, err
	}
	if err := s.readTables(ctx); err != nil {
		return nil, err
	}
	s.readInstances(ctx, plan.Compute(s.Input).Instances)
	s.plan = plan.Compute(s.Input)
	s.subnets, s.subnetsErr = retried(func() ([]vpc.Subnet, error) { return s.ec2.Subnets(ctx, s.api) })

	p := newPage(o.ErrOut)
	if o.output == "" {
		s.settings.write(p)
	}
	for _, warning := range s.config.Warnings {
		p.item(yellow, "Warning: ", "cloud config, "+warning)
	}
	if s.instancesErr != nil {
		p.item(yellow, "Warning: ", fmt.Sprintf("Some instances cannot be read, so their routes are not judged: %v.", s.instancesErr))
	}
	return s, p.flush(o.ErrOut)
}

func (o *options) client(ctx context.Context) (kubernetes.Interface, error) {
	loader := o.kube.ToRawKubeConfigLoader()
	rest, err := loader.ClientConfig()
	// With no kubeconfig, the loader falls back to localhost:8080.
	if raw, _ := loader.RawConfig(); err == nil && len(raw.Clusters) == 0 && *o.kube.APIServer == "" && rest.Host == clientcmd.ClusterDefaults.Server {
		return nil, errors.New("no cluster is configured; set --kubeconfig or KUBECONFIG")
	} else if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	rest.Timeout = cmp.Or(rest.Timeout, requestTimeout)
	kube, err := kubernetes.NewForConfig(rest)
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	// A credential plugin may be waiting for the user to log in.
	if rest.ExecProvider == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, reachTimeout)
		defer cancel()
	}
	if _, err := kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		return nil, fmt.Errorf("cannot list the Nodes of the cluster at %s: %w", rest.Host, err)
	}
	return kube, nil
}

func (s *survey) readCluster(ctx context.Context, o *options) error {
	kube, err := o.client(ctx)
	if err != nil {
		return err
	}
	nodes, err := kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("cannot list the Nodes: %w", err)
	}
	s.kube, s.nodeObjects = kube, nodes.Items
	for i := range nodes.Items {
		s.Nodes = append(s.Nodes, routes.PlanNode(&nodes.Items[i]))
	}
	s.workload, s.workloadErr = findWorkload(ctx, kube, *o.kube.Namespace)
	return nil
}

func (s *survey) connect(ctx context.Context) (err error) {
	// The controller's role is not the user's to assume, so the cloud config is left out.
	if s.sdk, err = awsclient.Load(ctx, &config.Config{}, s.settings.Region.Value); err != nil {
		return err
	}
	if s.settings.Region.offer(s.sdk.Region, "the AWS configuration"); s.sdk.Region == "" {
		return errors.New("cannot find the region in the cloud config, the Nodes or the AWS configuration; set --region")
	}
	ctx, cancel := context.WithTimeout(ctx, credentialsTimeout)
	defer cancel()
	if _, err := s.sdk.Credentials.Retrieve(ctx); err != nil {
		return fmt.Errorf("found no usable AWS credentials; set AWS_PROFILE or log in (%w)", err)
	}
	s.api = awsclient.EC2(s.sdk, s.config)
	s.ec2 = &vpc.Client{API: s.api}
	return nil
}

func (s *survey) readTables(ctx context.Context) (err error) {
	if s.Tables, err = retried(func() ([]plan.Table, error) { return s.ec2.Tables(ctx) }); err == nil && len(s.Tables) == 0 {
		// Every VPC has a main table.
		return fmt.Errorf("these credentials see no %s in %s; check AWS_PROFILE, --region and --vpc", s.Cluster.VPC, s.sdk.Region)
	}
	return err
}

// readInstances reads those of the instances that are not known yet, as far as it can.
func (s *survey) readInstances(ctx context.Context, ids []string) {
	_, err := retried(func() (any, error) {
		zones := map[string]string{}
		for _, id := range ids {
			if _, known := s.Instances[id]; !known {
				zones[id] = ""
			}
		}
		for _, node := range s.Nodes {
			if _, wanted := zones[node.Instance]; wanted {
				zones[node.Instance] = node.Zone
			}
		}
		found, err := s.ec2.AllInstances(ctx, zones)
		maps.Copy(s.Instances, found)
		return nil, err
	})
	s.instancesErr = err
}

// retried repeats a request that fails in passing, for a few seconds at most.
func retried[T any](request func() (T, error)) (T, error) {
	const first, limit = 100 * time.Millisecond, 2 * time.Second
	start := time.Now()
	for pause := first; ; pause *= 2 {
		result, err := request()
		if err == nil || time.Since(start)+pause > limit || !slices.Contains([]vpc.Class{vpc.Uncertain, vpc.Throttled}, vpc.Classify(err)) {
			return result, err
		}
		time.Sleep(pause)
	}
}

// subnetsOf returns the subnets that use a table. Without DescribeSubnets, only
// those that are associated with a table or have a Node are known.
func (s *survey) subnetsOf(table *plan.Table) []vpc.Subnet {
	known := map[string]vpc.Subnet{}
	for _, id := range table.Subnets {
		known[id] = vpc.Subnet{ID: id}
	}
	for _, node := range s.plan.Nodes {
		if instance := s.Instances[node.Instance]; node.Table == table.ID {
			known[instance.Subnet] = vpc.Subnet{ID: instance.Subnet, Zone: instance.Zone}
		}
	}
	for _, subnet := range s.subnets {
		if used := plan.TableOf(s.Tables, subnet.ID); used != nil && used.ID == table.ID {
			known[subnet.ID] = subnet
		}
	}
	return slices.SortedFunc(maps.Values(known), func(a, b vpc.Subnet) int { return cmp.Compare(a.ID, b.ID) })
}

// waysOut returns the targets of a table's default routes.
func waysOut(table *plan.Table) []string {
	var targets []string
	for _, route := range table.Routes {
		if route.Destination.Bits() == 0 && !slices.Contains(targets, route.Target()) {
			targets = append(targets, route.Target())
		}
	}
	return targets
}
