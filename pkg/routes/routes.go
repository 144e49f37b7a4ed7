// Package routes implements cloudprovider.Routes for all of a cluster's VPC route tables.
//
// It reads the Nodes, instances and tables, lets package plan decide what may change, and writes
// that through package vpc. It does nothing between calls: Kubernetes' route controller drives it.
package routes

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/klog/v2"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// Options are all required.
type Options struct {
	EC2     *vpc.Client
	Cluster plan.Cluster
	Policy  plan.Policy
	// CachedNodes serves each listing. LiveNodes is asked before a route is deleted or replaced.
	CachedNodes corelisters.NodeLister
	LiveNodes   corev1.NodeInterface
	ListPods    podcidr.PodLister
}

// Routes keeps one cluster's pod routes. It is safe for concurrent use.
type Routes struct {
	options Options
	writer  *vpc.Writer
	// reading is a lock for tables and latest. listing is the read of the last ListRoutes.
	reading chan struct{}
	tables  *vpc.TableReader
	latest  *snapshot
	listing atomic.Pointer[snapshot]
	// destinations maps each CIDR to its *destination, and full has each plan.Quota that EC2 has said is used up.
	destinations, full sync.Map
	replaceDenied      atomic.Bool
}

// destination lets the calls for one CIDR take turns, as the route controller deletes and creates at the same time.
type destination struct {
	turn chan struct{}
	// created holds, by table, when the route was last created.
	created map[string]time.Time
}

// New returns the Routes of a cluster. It makes no request.
func New(o Options) *Routes {
	o.Policy.RemovalDelay = math.MaxInt64 // No working route is removed on a timer.
	return &Routes{
		options: o, writer: vpc.NewWriter(o.EC2), reading: make(chan struct{}, 1),
		tables: &vpc.TableReader{Client: o.EC2, Cluster: o.Cluster, Policy: o.Policy},
		latest: &snapshot{input: plan.Input{Cluster: o.Cluster, Policy: o.Policy}},
	}
}

// ListRoutes lists the pod CIDRs that need no more work, since the route controller calls CreateRoute
// for all others. It also lists, with no Node, the routes that may go, and so has them deleted.
func (r *Routes) ListRoutes(ctx context.Context, _ string) ([]*cloudprovider.Route, error) {
	s, err := r.readSince(ctx, time.Now(), fromCache)
	if err != nil {
		return nil, err
	}
	r.listing.Store(s)

	var routes []*cloudprovider.Route
	for _, node := range s.input.Nodes {
		for _, cidr := range node.PodCIDRs {
			if changes, obstacle := s.WorkFor(node, cidr); len(changes) == 0 && obstacle == nil {
				routes = append(routes, &cloudprovider.Route{Name: node.Name, TargetNode: types.NodeName(node.Name), DestinationCIDR: cidr.String()})
			}
		}
	}
	listed := map[netip.Prefix]bool{}
	for _, change := range s.Changes {
		if change.Op == plan.Delete && !listed[change.Destination] {
			listed[change.Destination] = true
			routes = append(routes, &cloudprovider.Route{Name: change.From, DestinationCIDR: change.Destination.String(), Blackhole: !change.Live})
		}
	}
	return routes, nil
}

// CreateRoute writes a Node's route in every table that lacks it, and turns off the source/destination
// check. It goes by the last listing, unless the Node got the pod CIDR after that.
func (r *Routes) CreateRoute(ctx context.Context, _, _ string, route *cloudprovider.Route) (err error) {
	cidr := podcidr.Parse(route.DestinationCIDR) // No Node has one that cannot be parsed.
	d := r.lock(cidr)
	defer d.unlock()
	s := r.listing.Load()
	if s == nil || s.owner(route.TargetNode, cidr) == nil {
		if s, err = r.readSince(ctx, time.Now(), live); err != nil {
			return err
		}
	}
	node := s.owner(route.TargetNode, cidr)
	if node == nil {
		return fmt.Errorf("there is no Node %s with pod CIDR %s", route.TargetNode, route.DestinationCIDR)
	}

	changes, err := s.WorkFor(*node, cidr)
	for _, change := range changes {
		if change.Op == plan.DisableCheck && !node.InService && err != nil && vpc.Classify(err) == vpc.Throttled {
			continue // This Node waits for the next sync anyway, so the token is better spent on one that has its routes.
		}
		// The entries that come free in a full table go to the Nodes that run pods.
		goesFirst := func(c plan.Change) bool {
			return c.Op == plan.Create && c.Priority != plan.Joining && c.Quota() == change.Quota()
		}
		if _, full := r.full.Load(change.Quota()); full && !node.InService && slices.ContainsFunc(s.Changes, goesFirst) {
			err = errors.Join(err, fmt.Errorf("route table %s has been full, and Nodes in service lack routes in it", change.Table))
		} else if failure := r.apply(ctx, s, d, change); failure != nil {
			if err = errors.Join(err, failure); vpc.Classify(failure) == vpc.TableFull {
				r.full.Store(change.Quota(), true)
			}
		}
	}
	if err != nil && node.InService {
		// The route controller would mark the Node NetworkUnavailable, so one bad table could close every Node to new pods.
		klog.FromContext(ctx).Error(err, "Could not route a Node that is in service; the next sync tries again", "node", node.Name, "cidr", cidr)
		return nil
	}
	return err
}

// DeleteRoute reads again, and deletes a route from each table where the plan lets it go. Otherwise it says why not.
func (r *Routes) DeleteRoute(ctx context.Context, _ string, route *cloudprovider.Route) error {
	cidr := podcidr.Parse(route.DestinationCIDR)
	defer r.lock(cidr).unlock()
	s, err := r.readSince(ctx, time.Now(), live)
	if err != nil {
		return err
	}
	deletes, err := s.DeletesOf(cidr)
	for _, change := range deletes {
		err = errors.Join(err, r.writer.Write(ctx, vpc.DeleteRoute, change, r.replan))
	}
	return err
}

// apply makes one change for a Node. Upstream's IAM policy lacks ReplaceRoute, so a replace may take a delete and a create.
func (r *Routes) apply(ctx context.Context, s *snapshot, d *destination, change plan.Change) error {
	action := vpc.ActionFor(change, s.input.Instances[change.Instance])
	// A route that reaches the Node must not be deleted even for a moment. It may lead to another
	// interface of the Node, or EC2 may still be showing the route that ours has just replaced.
	mayReachNode := change.ReachesNode() || s.began.Sub(d.created[change.Table]) < vpc.ReadLag
	if action != vpc.ReplaceRoute || mayReachNode {
		return r.writer.Write(ctx, action, change, r.replan)
	}
	if !r.replaceDenied.Load() {
		if err := r.writer.Write(ctx, action, change, r.replan); err == nil || vpc.Classify(err) != vpc.Denied {
			return err
		}
		r.replaceDenied.Store(true)
	}
	if err := r.writer.Write(ctx, vpc.DeleteRoute, change, r.replan); err != nil {
		return err
	}
	defer func() { d.created[change.Table] = time.Now() }()
	return r.writer.Write(ctx, vpc.CreateRoute, change, nil)
}

func (r *Routes) lock(cidr netip.Prefix) *destination {
	stored, _ := r.destinations.LoadOrStore(cidr, &destination{turn: make(chan struct{}, 1), created: map[string]time.Time{}})
	d := stored.(*destination)
	d.turn <- struct{}{}
	return d
}

func (d *destination) unlock() { <-d.turn }
