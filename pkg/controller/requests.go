package controller

import (
	"context"
	"fmt"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// apiTimeout bounds a request to the API server. Package vpc bounds those to EC2.
const apiTimeout = 15 * time.Second

// startRequests makes each request of a step in a goroutine of its own.
func (d *driver) startRequests(ctx context.Context, out loop.Output) {
	start := func(request func() loop.Input) { d.requests.Go(func() { d.tell(ctx, request()) }) }
	for _, write := range out.Writes {
		start(func() loop.Input {
			return loop.Written{Write: write, Err: d.asLeader(func() error { return d.EC2.Write(ctx, write.Action, write.Change) })}
		})
	}
	for _, patch := range out.Patches {
		start(func() loop.Input {
			return loop.NodePatched{Request: patch, Err: d.asLeader(func() error { return d.patchNode(ctx, patch) })}
		})
	}
	if len(out.ReadInstances) > 0 {
		d.requests.Go(func() {
			d.EC2.Instances(ctx, out.ReadInstances, func(lookup vpc.Lookup) { d.tell(ctx, loop.InstancesRead{Lookup: lookup}) })
		})
	}
	if out.ReadTables {
		start(func() loop.Input {
			tables, err := d.tables.Read(ctx, out.Subnets)
			return loop.TablesRead{Tables: tables, Err: err}
		})
	}
	if out.ListNodes {
		start(func() loop.Input {
			listed, err := podcidr.ListNodes(ctx, d.LiveNodes, podcidr.PlanNode)
			return loop.NodesListed{Nodes: listed, Err: err}
		})
	}
	for _, name := range out.ListPods {
		start(func() loop.Input {
			pods, err := d.PodCIDRs.ListPods(ctx, name)
			return loop.PodsListed{Node: name, Pods: pods, Err: err}
		})
	}
}

// asLeader makes a write unless the lease has lapsed. The loop has looked at the lease too, but the
// process may have been paused since. If it lapses during the write, the next step ends Run, which cancels it.
func (d *driver) asLeader(write func() error) error {
	if d.LeaseValidUntil != nil && !time.Now().Before(d.LeaseValidUntil()) {
		return loop.ErrLeaseLapsed
	}
	return write()
}

func (d *driver) patchNode(ctx context.Context, patch nodes.Request) error {
	node := d.cachedNode(patch.Name)
	if string(node.UID) != patch.UID {
		return fmt.Errorf("there is no longer a Node %s with UID %s", patch.Name, patch.UID)
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	if patch.RemoveTaint {
		return nodepatch.RemoveTaint(ctx, d.Taints, node, d.StartupTaint)
	}
	return nodepatch.SetConditions(ctx, d.Conditions, node, patch.Patch)
}
