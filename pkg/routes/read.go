package routes

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// snapshot is the outcome of one read: a plan and the Nodes and instances that it was made from, or an error.
type snapshot struct {
	*plan.Result
	input plan.Input
	began time.Time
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
func (r *Routes) readSince(ctx context.Context, t time.Time) (*snapshot, error) {
	r.reading <- struct{}{}
	defer func() { <-r.reading }()
	if !r.latest.began.After(t) {
		r.latest = &snapshot{input: r.latest.input, began: time.Now()}
		r.latest.Result, r.latest.err = r.read(ctx, &r.latest.input)
	}
	return r.latest, r.latest.err
}

// replan is a vpc.Replan. The writes of one second share a read.
func (r *Routes) replan(ctx context.Context) ([]plan.Change, error) {
	s, err := r.readSince(ctx, time.Now().Add(-time.Second))
	if err != nil {
		return nil, err
	}
	return s.Changes, nil
}

// read reads whatever the plan asks for. The tables come last, so that a write follows them closely.
// Until then, those of the previous read show which instances and pods will be needed.
func (r *Routes) read(ctx context.Context, in *plan.Input) (_ *plan.Result, err error) {
	if in.Nodes, err = r.options.Nodes(ctx); err != nil {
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

// readInto reads some instances, and the pods of some Nodes, as far as it can.
func (r *Routes) readInto(ctx context.Context, in *plan.Input, instances, nodes sets.Set[string]) error {
	zones := map[string]string{} // They keep an impaired zone from failing the read of the others.
	for id := range instances {
		zones[id] = ""
	}
	for _, node := range in.Nodes {
		if instances.Has(node.Instance) {
			zones[node.Instance] = node.Zone
		}
	}
	found, failures := r.options.EC2.AllInstances(ctx, zones)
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
