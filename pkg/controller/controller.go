// Package controller is the event-driven route controller. It keeps every Node's pod CIDRs
// routed in all of a cluster's VPC route tables, and tells each Node when that is so.
//
// Every decision is made by a deterministic loop in internal/loop. This package is its
// driver: it holds the goroutines, timers and locks, makes the requests that the loop
// asks for, and tells the loop what has happened.
package controller

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// ShortestPeriod is the least time between two syncs, whatever Settings.Period says.
const ShortestPeriod = loop.ShortestPeriod

// Settings are the operator's choices.
type Settings = loop.Settings

// Options is all that a Controller needs.
type Options struct {
	Settings
	// StartupTaint is the key of the taint that a Node loses once its routes are ready. It may be empty.
	StartupTaint string

	EC2 vpc.API
	// PodCIDRs reads the Nodes' pod CIDRs, and their pods.
	PodCIDRs podcidr.Reader
	Nodes    coreinformers.NodeInformer
	// LiveNodes lists the Nodes, Conditions patches their status, and Taints patches the
	// Nodes themselves. Under some installers each of these takes another account.
	LiveNodes, Conditions, Taints corev1.NodeInterface
	Events                        corev1.EventInterface
	// LeaseValidUntil returns the time until which no other Controller can be the leader.
	// It must not block. It is nil if there is no leader election.
	LeaseValidUntil func() time.Time
}

// Controller keeps the routes. Only one may run for a cluster at a time.
type Controller struct {
	opts        Options
	ec2         *vpc.Client
	tables      *vpc.TableReader
	nodesSynced cache.InformerSynced
	// requests are the goroutines that Run has started.
	requests sync.WaitGroup

	// mu guards inputs, which wait for the next step. wake holds a token while there are any.
	mu     sync.Mutex
	inputs []loop.Input
	wake   chan struct{}
}

// New returns a Controller. Call it before the informers are started.
func New(opts Options) (*Controller, error) {
	registerMetrics()
	c := &Controller{opts: opts, wake: make(chan struct{}, 1)}
	c.ec2 = &vpc.Client{API: opts.EC2, VPC: opts.Cluster.VPC, Observe: observeRequest}
	c.tables = &vpc.TableReader{Client: c.ec2, Cluster: opts.Cluster, Policy: opts.Policy}
	if err := c.watchNodes(); err != nil {
		return nil, fmt.Errorf("watching Nodes: %w", err)
	}
	return c, nil
}

// Run keeps the routes until ctx ends, and then returns nil. It returns an error if this process must
// stop leading, so that a standby or a fresh process takes over: its lease has lapsed, it is cut off
// from EC2, or its watch of the Nodes has stopped. Once it has returned, no request is in flight.
func (c *Controller) Run(ctx context.Context) error {
	defer c.requests.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	log := klog.FromContext(ctx)
	log.Info("Keeping pod routes", "cluster", c.opts.Cluster.ID, "vpc", c.opts.Cluster.VPC,
		"clusterCIDRs", c.opts.Cluster.CIDRs, "podCIDRSource", c.opts.PodCIDRs.Source, "dryRun", c.opts.DryRun)
	if !cache.WaitForCacheSync(ctx.Done(), c.nodesSynced) {
		return nil
	}
	c.requests.Go(func() {
		c.opts.PodCIDRs.Watch(ctx, c.cachedNodes, func(snapshot podcidr.Snapshot) {
			c.tell(loop.Ranges{Unknown: !snapshot.Synced, NotInstalled: snapshot.NotInstalled, Findings: snapshot.Findings, Apply: snapshot.Apply})
		})
	})

	core, recorder := loop.New(c.opts.Settings, log), newRecorder(ctx, c.opts.Events)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		inputs := c.takeInputs()
		if c.opts.LeaseValidUntil != nil {
			inputs = append(inputs, loop.Lease{ValidUntil: c.opts.LeaseValidUntil()})
		}
		out := core.Step(time.Now(), inputs...)
		if out.StepDown != nil && ctx.Err() == nil {
			return out.StepDown
		}
		c.startRequests(ctx, out)
		exportMetrics(out)
		for _, event := range out.Events {
			c.sendEvent(recorder, event)
		}

		timer.Reset(time.Until(out.Wake))
		select {
		case <-ctx.Done():
		case <-c.wake:
		case <-timer.C:
		}
	}
	return nil
}

// watchNodes tells the loop of each Node that comes, goes or changes in a way that matters
// to it. A heartbeat does not. No change is skipped, because the loop has to see that a
// condition was set before it can tell that something has cleared it.
func (c *Controller) watchNodes() error {
	seen := func(object any) loop.NodeSeen {
		node := object.(*v1.Node)
		return loop.NodeSeen{Node: podcidr.PlanNode(node), Marks: nodes.MarksOf(node, c.opts.StartupTaint)}
	}
	registration, err := c.opts.Nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(added any) { c.tell(seen(added)) },
		UpdateFunc: func(before, after any) {
			if node := seen(after); !reflect.DeepEqual(node, seen(before)) {
				c.tell(node)
			}
		},
		DeleteFunc: func(deleted any) {
			if name, err := cache.DeletionHandlingObjectToName(deleted); err == nil {
				c.tell(loop.NodeGone{Name: name.Name})
			}
		},
	})
	if err == nil {
		c.nodesSynced = registration.HasSynced
	}
	return err
}

func (c *Controller) cachedNodes() []plan.Node {
	objects, _ := c.opts.Nodes.Lister().List(labels.Everything()) // Listing a cache cannot fail.
	cached := make([]plan.Node, len(objects))
	for i, object := range objects {
		cached[i] = podcidr.PlanNode(object)
	}
	return cached
}

// tell passes something that has happened to the next step.
func (c *Controller) tell(input loop.Input) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inputs = append(c.inputs, input)
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *Controller) takeInputs() []loop.Input {
	c.mu.Lock()
	defer c.mu.Unlock()
	inputs := c.inputs
	c.inputs = nil
	return inputs
}
