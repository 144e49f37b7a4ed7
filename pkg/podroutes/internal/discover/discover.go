// Package discover does the plugin's reading. It finds the settings, and fills
// in a snapshot from the cluster and from EC2. What a command can do without is
// recorded in the snapshot as unread, and is no error.
package discover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/multiroute-ccm/multiroute/pkg/config"
	"github.com/multiroute-ccm/multiroute/pkg/internal/paging"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// ErrNotFound starts the errors about something that a cluster lacks, and may still get if it is being created.
var ErrNotFound = errors.New("cannot find")

// Kube is a connection to a cluster.
type Kube struct {
	kubernetes.Interface
	// Dynamic reads the CNIs' settings, and CNI the ranges that they have given the Nodes.
	Dynamic dynamic.Interface
	CNI     podcidr.Client
	// Namespace is the one that kubectl would use.
	Namespace string
}

// Options are what the user has said. Any string may be empty.
type Options struct {
	Connect func(context.Context) (*Kube, error)
	// Namespace is where the controller is looked for first.
	Namespace                                        string
	CloudConfig, ClusterCIDR, Region, VPC, ClusterID string
	// Tables are tables that the user has named. They tell the VPC if no Node does.
	Tables []string
	// RoutesOnly is for a command that needs only to know which routes are the
	// cluster's. It goes on without the Nodes' ranges, and even without the cluster.
	RoutesOnly bool
	// TryPermissions has Everything try the controller's writes.
	TryPermissions bool

	// credentials are kept from one read to the next, so that the user is asked for an MFA code only once.
	credentials aws.CredentialsProvider
}

// Session is a snapshot, and the connections with which more can be read into it.
type Session struct {
	*snapshot.Snapshot
	Config *config.Config
	// Kube is nil if the cluster is gone, or if the snapshot is from a dump.
	Kube *Kube
	EC2  *vpc.Client

	options *Options
	// nodesBySpec are the Nodes before a source has given them their ranges.
	nodesBySpec []plan.Node
	// controller is the workload that the settings are taken from, or nil.
	controller *workload
	// tenants are the workloads that run in the cluster, and serve another one.
	tenants []string
	sdk     aws.Config
}

// Cluster reads the Nodes, the controller's workload and its cloud config. It does not speak to AWS.
func Cluster(ctx context.Context, o *Options) (*Session, error) {
	s := &Session{Snapshot: &snapshot.Snapshot{Now: time.Now()}, options: o}
	kube, gone := o.Connect(ctx)
	switch {
	case gone == nil:
		s.Kube, s.Namespace = kube, kube.Namespace
		s.findController(ctx)
		return s, inTurn(ctx, s.findConfig, s.readNodes)
	case !o.RoutesOnly:
		return nil, gone
	case o.CloudConfig == "" && (o.ClusterCIDR == "" || o.ClusterID == ""):
		return nil, fmt.Errorf("%w; to go on without it, set --cloud-config and --cluster-cidr", gone)
	}
	return s, s.findConfig(ctx)
}

// Routes reads what Cluster does, and the instances and route tables, and makes a plan.
func Routes(ctx context.Context, o *Options) (*Session, error) {
	s, err := Cluster(ctx, o)
	if err != nil {
		return nil, err
	}
	if err := inTurn(ctx, s.findClusterCIDR, s.readRanges, s.connectAWS, s.findCluster, s.ReadTables); err != nil {
		return nil, err
	}
	s.compareWithNodes()
	s.MakePlan(ctx)
	return s, nil
}

// Inspect reads what Routes does, and the rest of what diagnose.Assess needs.
func Inspect(ctx context.Context, o *Options) (*Session, error) {
	s, err := Routes(ctx, o)
	if err == nil {
		s.ReadNetwork(ctx)
		s.ReadLeases(ctx)
		s.readEvents(ctx)
	}
	return s, err
}

// Everything reads what Inspect does, and the rest of what diagnose.Doctor needs. That is also what a dump contains.
func Everything(ctx context.Context, o *Options) (*Session, error) {
	s, err := Inspect(ctx, o)
	if err != nil {
		return nil, err
	}
	s.Calico, s.CalicoErr = s.Kube.readCalico(ctx)
	s.Cilium, s.CiliumErr = s.Kube.readCilium(ctx)
	s.readPods(ctx)
	s.readOtherSources(ctx)
	s.readServiceCIDRs(ctx)
	s.readHeartbeats(ctx)
	if o.TryPermissions {
		s.tryPermissions(ctx)
	}
	return s, nil
}

// inTurn stops at the first step that fails.
func inTurn(ctx context.Context, steps ...func(context.Context) error) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// RefreshNodes reads the Nodes and their ranges again. It makes no new plan.
func (s *Session) RefreshNodes(ctx context.Context) error {
	return inTurn(ctx, s.readNodes, s.readRanges)
}

// MakePlan makes the plan that the controller would. It first reads what the plan depends on: the
// instances that are not known yet, and the pods of the Nodes whose routes are in question.
func (s *Session) MakePlan(ctx context.Context) {
	s.InstancesErr = s.ReadInstances(ctx, plan.Compute(s.Input).Instances)
	s.Input.Pods, s.NodePodsErr = map[string]plan.NodePods{}, nil
	for {
		s.Plan = plan.Compute(s.Input)
		unread := slices.DeleteFunc(slices.Clone(s.Plan.PodsNeeded), func(node string) bool {
			_, read := s.Input.Pods[node]
			return read
		})
		if len(unread) == 0 || s.NodePodsErr != nil {
			return
		}
		s.NodePodsErr = s.readPodsOf(ctx, unread)
	}
}

// readPodsOf lists the pods of some Nodes into the planner's input. The routes to a Node that it fails for stay.
func (s *Session) readPodsOf(ctx context.Context, nodes []string) error {
	list := podcidr.NewPodLister(s.Kube.CoreV1())
	// An API server may scan all pods to find those of one Node, so for more than a few Nodes one list of all is faster.
	const few = 5
	if len(nodes) > few {
		byNode := map[string][]plan.Pod{}
		err := paging.Each(ctx, s.Kube.CoreV1().Pods(v1.NamespaceAll).List, "", func(object *v1.Pod) {
			if pod := podcidr.PlanPod(object); len(pod.Addresses) > 0 {
				byNode[object.Spec.NodeName] = append(byNode[object.Spec.NodeName], pod)
			}
		})
		// A role that may not list pods is left to the lister, for which that is an answer.
		if !apierrors.IsForbidden(err) {
			list = func(_ context.Context, node string) (plan.NodePods, error) {
				return plan.NodePods{Pods: byNode[node]}, err
			}
		}
	}
	for _, node := range nodes {
		pods, err := list(ctx, node)
		if err != nil {
			return err
		}
		s.Input.Pods[node] = pods
	}
	return nil
}
