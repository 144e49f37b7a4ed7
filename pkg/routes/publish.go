package routes

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/loop"
)

// publish passes what a step has to say on to the log, the events, the metrics and the waiting calls.
func (c *Controller) publish(ctx context.Context, out loop.Output) {
	logger := klog.FromContext(ctx)
	for _, line := range out.Log {
		if line.Err != nil {
			logger.Error(line.Err, line.Message, line.Fields...)
		} else {
			logger.V(line.Verbosity).Info(line.Message, line.Fields...)
		}
	}
	exportMeasurements(out.Output)
	if out.Status == nil {
		return
	}
	previous, _ := c.latestStatus()
	exportStatus(previous, out.Status, c.opts.Policy.RouteQuota)
	c.setStatus(out.Status)
	for _, finding := range out.Events {
		c.sendEvent(finding, out.Status)
	}
}

// sendEvent sends an event to the first Node concerned, or else to the table or VPC.
func (c *Controller) sendEvent(f plan.Finding, status *loop.Status) {
	if c.opts.Recorder == nil {
		return
	}
	object := &v1.ObjectReference{Kind: "VPC", Name: c.opts.Cluster.VPC}
	if len(f.Nodes) > 0 {
		object = &v1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: f.Nodes[0], UID: status.Nodes[f.Nodes[0]].UID}
	} else if len(f.Tables) > 0 {
		object = &v1.ObjectReference{Kind: "RouteTable", Name: f.Tables[0]}
	}
	c.opts.Recorder.Event(object, v1.EventTypeWarning, string(f.Reason), f.Message+" "+f.Remedy)
}
