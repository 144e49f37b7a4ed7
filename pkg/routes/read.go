package routes

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	cloudapi "k8s.io/cloud-provider/api"
	"k8s.io/klog/v2"

	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
)

// origin says where a read gets the Nodes.
type origin bool

const fromCache, live origin = false, true

// snapshot is the outcome of one read: a plan and the Nodes and instances that it was made from, or an error.
type snapshot struct {
	*plan.Result
	input plan.Input
	began time.Time
	nodes origin
	err   error
}

// owner returns the named Node if it has the pod CIDR, or else nil.
func (s *snapshot) owner(name types.NodeName, cidr netip.Prefix) *plan.Node {
	if i := slices.IndexFunc(s.input.Nodes, func(n plan.Node) bool { return n.Name == string(name) && slices.Contains(n.PodCIDRs, cidr) }); i >= 0 {
		return &s.input.Nodes[i]
	}
	return nil
}

// readSince returns the outcome of a read that began after t. So the calls that wait at the same time share one read.
func (r *Routes) readSince(ctx context.Context, t time.Time, nodes origin) (*snapshot, error) {
	r.reading <- struct{}{}
	defer func() { <-r.reading }()
	if !r.latest.began.After(t) || nodes == live && r.latest.nodes != live {
		r.latest = &snapshot{input: r.latest.input, began: time.Now(), nodes: nodes}
		r.latest.Result, r.latest.err = r.read(ctx, &r.latest.input, nodes)
	}
	return r.latest, r.latest.err
}

// replan is a vpc.Replan. The writes of one second share a read.
func (r *Routes) replan(ctx context.Context) ([]plan.Change, error) {
	s, err := r.readSince(ctx, time.Now().Add(-time.Second), live)
	if err != nil {
		return nil, err
	}
	return s.Changes, nil
}

// read reads whatever the plan asks for. The tables come last, so that a write follows them closely.
// Until then, those of the previous read show which instances and pods will be needed.
func (r *Routes) read(ctx context.Context, in *plan.Input, nodes origin) (_ *plan.Result, err error) {
	if in.Nodes, err = r.readNodes(ctx, nodes); err != nil {
		return nil, err
	}
	in.Instances, in.Pods, in.Memory.Now = map[string]plan.Instance{}, map[string]plan.NodePods{}, time.Now()
	askedInstances, askedPods := sets.New[string](), sets.New[string]()
	for first := true; ; first = false {
		result := plan.Compute(*in)
		if !first && askedInstances.HasAll(result.Instances...) && askedPods.HasAll(result.PodsNeeded...) {
			in.Memory.Learn(result, in.Policy.RemovalDelay)
			return result, nil
		}
		if err := r.readInto(ctx, in, sets.New(result.Instances...).Difference(askedInstances), sets.New(result.PodsNeeded...).Difference(askedPods)); err != nil {
			klog.FromContext(ctx).Error(err, "Could not read everything; the routes that depend on it stay as they are")
		}
		askedInstances.Insert(result.Instances...)
		askedPods.Insert(result.PodsNeeded...)

		subnets := sets.New[string]()
		for _, node := range in.Nodes {
			for _, eni := range in.Instances[node.Instance].Interfaces {
				subnets.Insert(eni.Subnet)
			}
		}
		if in.Tables, err = r.tables.Read(ctx, sets.List(subnets)); err != nil {
			return nil, err
		}
	}
}

func (r *Routes) readNodes(ctx context.Context, from origin) (nodes []plan.Node, err error) {
	if from == live {
		return podcidr.ListNodes(ctx, r.options.LiveNodes, planNode)
	}
	cached, err := r.options.CachedNodes.List(labels.Everything())
	for _, node := range cached {
		nodes = append(nodes, planNode(node))
	}
	return nodes, err
}

// planNode counts two more kinds of Node as in service: one that a CNI has marked as available, and one that has no providerID
// and is not waiting for one. They take pods now, and the route controller would close them to pods if their route failed.
func planNode(object *v1.Node) plan.Node {
	node := podcidr.PlanNode(object)
	available := nodepatch.Condition(object, v1.NodeNetworkUnavailable).Status == v1.ConditionFalse
	unmanaged := object.Spec.ProviderID == "" && !nodepatch.Tainted(object, cloudapi.TaintExternalCloudProvider)
	node.InService = node.InService || available || unmanaged
	return node
}

// readInto reads some instances, and the pods of some Nodes, as far as it can.
func (r *Routes) readInto(ctx context.Context, in *plan.Input, instances, nodes sets.Set[string]) error {
	found, failures := r.options.EC2.AllInstances(ctx, in.Zones(sets.List(instances)))
	maps.Copy(in.Instances, found)
	for node := range nodes {
		pods, err := r.options.ListPods(ctx, node)
		if err == nil {
			in.Pods[node] = pods
		}
		failures = errors.Join(failures, err)
	}
	return failures
}
