package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// apiTimeout bounds a request to the API server. Package vpc bounds those to EC2.
const apiTimeout = 15 * time.Second

var errLeaseLapsed = errors.New("the leader's lease has not been renewed in time")

// startRequests makes each request of a step in a goroutine of its own.
func (c *Controller) startRequests(ctx context.Context, out loop.Output) {
	start := func(request func() loop.Input) { c.requests.Go(func() { c.tell(request()) }) }
	for _, write := range out.Writes {
		start(func() loop.Input {
			return loop.Written{Write: write, Err: c.asLeader(ctx, func(ctx context.Context) error { return c.ec2.Write(ctx, write.Action, write.Change) })}
		})
	}
	for _, patch := range out.Patches {
		start(func() loop.Input {
			return loop.NodePatched{Request: patch, Err: c.asLeader(ctx, func(ctx context.Context) error { return c.patchNode(ctx, patch) })}
		})
	}
	if len(out.ReadInstances) > 0 {
		c.requests.Go(func() {
			c.ec2.Instances(ctx, out.ReadInstances, func(lookup vpc.Lookup) { c.tell(loop.InstancesRead{Lookup: lookup}) })
		})
	}
	if out.ReadTables {
		start(func() loop.Input {
			tables, err := c.ec2.Tables(ctx)
			return loop.TablesRead{Tables: tables, Err: err}
		})
	}
	for _, id := range out.ReadTable {
		start(func() loop.Input {
			table, err := c.ec2.Table(ctx, id)
			return loop.TableRead{ID: id, Table: table, Err: err}
		})
	}
	if out.ListNodes {
		start(func() loop.Input {
			listed, err := c.listNodes(ctx)
			return loop.NodesListed{Nodes: listed, Err: err}
		})
	}
}

// asLeader makes a write, and abandons it if the lease lapses first. The loop has looked at the
// lease too, but the process may have been paused since, or the write may wait for credentials.
func (c *Controller) asLeader(ctx context.Context, write func(context.Context) error) error {
	if c.opts.LeaseValidUntil == nil {
		return write(ctx)
	}
	remaining := func() time.Duration { return time.Until(c.opts.LeaseValidUntil()) }
	if remaining() <= 0 {
		return errLeaseLapsed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c.requests.Go(func() {
		defer cancel()
		for ctx.Err() == nil && remaining() > 0 {
			select {
			case <-ctx.Done():
			case <-time.After(remaining()):
			}
		}
	})
	return write(ctx)
}

func (c *Controller) patchNode(ctx context.Context, patch nodes.Request) error {
	node, err := c.opts.Nodes.Lister().Get(patch.Name)
	if err != nil || node.UID != patch.UID {
		return fmt.Errorf("there is no longer a Node %s with UID %s", patch.Name, patch.UID)
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	readiness := c.opts.Readiness
	return nodes.Writer{Conditions: readiness.Conditions, Taints: readiness.Taints, TaintKey: readiness.StartupTaint}.Write(ctx, node, patch.Patch)
}

// listNodes reads the Nodes and their ranges from the API server. It lists them
// all, since a controller that runs only routes may list Nodes but not get one.
func (c *Controller) listNodes(ctx context.Context) ([]plan.Node, error) {
	ranges, err := podcidr.Read(ctx, c.opts.Dynamic, c.opts.source())
	if err != nil {
		return nil, err
	}
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		ctx, cancel := context.WithTimeout(ctx, apiTimeout)
		defer cancel()
		return c.opts.LiveNodes.List(ctx, options)
	})
	var listed []plan.Node
	err = pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		object := item.(*v1.Node)
		node := c.planNode(object)
		ranges.Apply(&node, object.UID)
		listed = append(listed, node)
		return nil
	})
	return listed, err
}
