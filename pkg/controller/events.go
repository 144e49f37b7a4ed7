package controller

import (
	"context"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// newRecorder returns a recorder that neither merges different events about one object nor lets one
// of them crowd out another. The plugin goes by the last event of each finding, so none may be lost.
func newRecorder(ctx context.Context, sink corev1.EventInterface) record.EventRecorder {
	key := func(e *v1.Event) string { return e.InvolvedObject.Name + e.Type + e.Reason + e.Message }
	events := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{
		SpamKeyFunc: key, KeyFunc: func(e *v1.Event) (string, string) { return key(e), e.Message },
	}))
	events.StartRecordingToSink(&corev1.EventSinkImpl{Interface: sink})
	return events.NewRecorder(scheme.Scheme, v1.EventSource{Component: "multiroute"})
}

// sendEvent sends an event to the first Node concerned, or else to the table or VPC.
func (d *driver) sendEvent(recorder record.EventRecorder, e loop.Event) {
	object := &v1.ObjectReference{Kind: "VPC", Name: d.Cluster.VPC}
	if len(e.Nodes) > 0 {
		object = &v1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: e.Nodes[0], UID: d.cachedNode(e.Nodes[0]).UID}
	} else if len(e.Tables) > 0 {
		object = &v1.ObjectReference{Kind: "RouteTable", Name: e.Tables[0]}
	}
	var annotations map[string]string
	if e.Subject != "" {
		annotations = map[string]string{plan.SubjectAnnotation: e.Subject, plan.SeverityAnnotation: string(e.Severity)}
	}
	kind, message := v1.EventTypeWarning, strings.TrimSpace(e.Message+" "+e.Fix)
	if e.Ended {
		kind, message = v1.EventTypeNormal, "This has ended: "+e.Message
	}
	recorder.AnnotatedEventf(object, annotations, kind, string(e.Reason), "%s", message)
}
