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
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// Settings are the operator's choices.
type Settings = loop.Settings

// Options is all that Run needs.
type Options struct {
	Settings
	// StartupTaint is the key of the taint that a Node loses once its routes are ready. It may be empty.
	StartupTaint string

	EC2 *vpc.Client
	// PodCIDRs reads the Nodes' pod CIDRs, and their pods.
	PodCIDRs podcidr.Reader
	// Nodes is started by the caller.
	Nodes cache.SharedInformer
	// LiveNodes lists the Nodes, Conditions patches their status, and Taints patches the
	// Nodes themselves. Under some installers each of these takes another account.
	LiveNodes, Conditions, Taints corev1.NodeInterface
	Events                        corev1.EventInterface
	// LeaseValidUntil returns the time until which no other process can be the leader.
	// It must not block. It is nil if there is no leader election.
	LeaseValidUntil func() time.Time
}

// driver is the state of one Run.
type driver struct {
	Options
	tables *vpc.TableReader
	// requests are the goroutines that Run has started, and inputs has their answers and the watches' events.
	requests sync.WaitGroup
	inputs   chan loop.Input
}

// Run keeps the routes until ctx ends, and then returns nil. It returns an error if this process must
// stop leading, so that a standby or a fresh process takes over: its lease has lapsed, it is cut off
// from EC2, or its watch of the Nodes has stopped. Once it has returned, no request is in flight.
func Run(ctx context.Context, opts Options) error {
	registerMetrics()
	opts.EC2.Observe = observeRequest
	// The buffer lets one step take in a whole burst.
	d := &driver{Options: opts, tables: &vpc.TableReader{Client: opts.EC2, Cluster: opts.Cluster, Policy: opts.Policy}, inputs: make(chan loop.Input, 1024)}
	defer d.requests.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	log := klog.FromContext(ctx)
	log.Info("Keeping pod routes", "cluster", d.Cluster.ID, "vpc", d.Cluster.VPC, "clusterCIDRs", d.Cluster.CIDRs, "podCIDRSource", d.PodCIDRs.Source, "dryRun", d.DryRun)
	nodesSeen, err := d.Nodes.AddEventHandler(d.nodeHandler(ctx))
	if err != nil {
		return fmt.Errorf("watching Nodes: %w", err)
	}
	d.requests.Go(func() {
		if cache.WaitFor(ctx, "", nodesSeen.HasSyncedChecker()) {
			d.PodCIDRs.Watch(ctx, d.cachedNodes, func(snapshot podcidr.Snapshot) {
				d.tell(ctx, loop.Ranges{Unknown: !snapshot.Synced, NotInstalled: snapshot.NotInstalled, Findings: snapshot.Findings, Apply: snapshot.Apply})
			})
		}
	})

	core, recorder := loop.New(d.Settings, log), newRecorder(ctx, d.Events)
	for out := (loop.Output{}); ; {
		inputs := d.awaitInputs(ctx, out.Wake)
		if ctx.Err() != nil {
			return nil
		}
		if out = core.Step(time.Now(), inputs...); out.StepDown != nil {
			return out.StepDown
		}
		d.startRequests(ctx, out)
		exportMetrics(out)
		for _, event := range out.Events {
			d.sendEvent(recorder, event)
		}
	}
}

// awaitInputs waits until something happens or it is time to wake, and returns all that has happened.
func (d *driver) awaitInputs(ctx context.Context, wake time.Time) (inputs []loop.Input) {
	select {
	case <-ctx.Done():
	case <-time.After(time.Until(wake)):
	case first := <-d.inputs:
		inputs = append(inputs, first)
	}
	for range len(d.inputs) {
		inputs = append(inputs, <-d.inputs)
	}
	if d.LeaseValidUntil != nil {
		inputs = append(inputs, loop.Lease{ValidUntil: d.LeaseValidUntil()})
	}
	return inputs
}

// tell passes something that has happened to the next step.
func (d *driver) tell(ctx context.Context, input loop.Input) {
	select {
	case d.inputs <- input:
	case <-ctx.Done():
	}
}

// nodeHandler tells the loop of each Node that comes, goes or changes in a way that matters
// to it. A heartbeat does not. No change is skipped, because the loop has to see that a
// condition was set before it can tell that something has cleared it.
func (d *driver) nodeHandler(ctx context.Context) cache.ResourceEventHandler {
	seen := func(object any) loop.NodeSeen {
		node := object.(*v1.Node)
		return loop.NodeSeen{Node: podcidr.PlanNode(node), Marks: nodepatch.MarksOf(node, d.StartupTaint)}
	}
	return cache.ResourceEventHandlerFuncs{
		AddFunc: func(added any) { d.tell(ctx, seen(added)) },
		UpdateFunc: func(before, after any) {
			if node := seen(after); !reflect.DeepEqual(node, seen(before)) {
				d.tell(ctx, node)
			}
		},
		DeleteFunc: func(deleted any) {
			if name, err := cache.DeletionHandlingObjectToName(deleted); err == nil {
				d.tell(ctx, loop.NodeGone{Name: name.Name})
			}
		},
	}
}

func (d *driver) cachedNodes() (cached []plan.Node) {
	for _, object := range d.Nodes.GetStore().List() {
		cached = append(cached, podcidr.PlanNode(object.(*v1.Node)))
	}
	return cached
}

// cachedNode returns the named Node, or an empty one.
func (d *driver) cachedNode(name string) *v1.Node {
	if object, found, _ := d.Nodes.GetStore().GetByKey(name); found {
		return object.(*v1.Node)
	}
	return &v1.Node{}
}
