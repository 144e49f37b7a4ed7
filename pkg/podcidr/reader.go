package podcidr

import (
	"context"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// Client reads the CNIs' objects.
type Client = dynamic.Interface

// NewClient returns a Client.
func NewClient(config *rest.Config) (Client, error) { return dynamic.NewForConfig(config) }

// Reader reads the Nodes' pod CIDRs from a source.
type Reader struct {
	Source   Source
	Cluster  plan.Cluster
	Client   Client
	ListPods PodLister
}

// Watch calls changed with a first Snapshot at once, and with each one that differs, until ctx
// ends. The function nodes returns the Nodes as PlanNode gives them.
func (r Reader) Watch(ctx context.Context, _ func() []plan.Node, changed func(Snapshot)) {
	var w *Watcher
	w = NewWatcher(r.Client, r.Source, func() { changed(w.Snapshot()) })
	changed(w.Snapshot())
	w.Run(ctx)
}
