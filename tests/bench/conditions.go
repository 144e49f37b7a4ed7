package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// conditions records when each Node's NetworkUnavailable condition first had each value, as a scheduler would see it.
type conditions struct {
	mu    sync.Mutex
	first map[[2]string]time.Time
}

func watchConditions(ctx context.Context, kube kubernetes.Interface) (*conditions, error) {
	// With no version, the API server would wait for its cache to reach etcd's latest, and give up if no Node changes.
	watch, err := kube.CoreV1().Nodes().Watch(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return nil, err
	}
	c := &conditions{first: map[[2]string]time.Time{}}
	go func() {
		for event := range watch.ResultChan() {
			if node, ok := event.Object.(*v1.Node); ok {
				c.record([2]string{node.Name, harness.Network(node)})
			}
		}
	}()
	return c, nil
}

func (c *conditions) record(key [2]string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.first[key].IsZero() {
		c.first[key] = time.Now()
	}
}

// await waits until all of the machines are ready, and returns when each was first held and first ready.
func (c *conditions) await(ctx context.Context, machines []harness.Machine) (held, ready []time.Time, err error) {
	err = harness.Poll(ctx, 200*time.Millisecond, 2*time.Minute, func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		held, ready = nil, nil
		for _, m := range machines {
			held, ready = append(held, c.first[[2]string{m.Name, harness.Unavailable}]), append(ready, c.first[[2]string{m.Name, harness.Routed}])
			if ready[len(ready)-1].IsZero() {
				return fmt.Errorf("%s is not ready", m.Name)
			}
		}
		return nil
	})
	return held, ready, err
}
