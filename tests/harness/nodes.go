package harness

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// Machine is an instance and the Node that it registers.
type Machine struct {
	Name, Instance, Interface, ProviderID string
	CIDRs                                 []string
}

// Launch starts an instance with the cluster's tag. Its Node is not registered yet.
func Launch(sim *ec2sim.Sim, name, subnet string, cidrs ...string) Machine {
	m := Machine{Name: name, CIDRs: cidrs}
	sim.Update(func(w *ec2sim.World) {
		instance := w.Launch(subnet, ec2sim.ClusterTags(ec2sim.ClusterID))
		m.Instance, m.Interface = instance.ID, instance.Primary().ID
		m.ProviderID = "aws:///" + w.Subnet(subnet).Zone + "/" + instance.ID
	})
	return m
}

// LaunchNth launches the n-th machine of a cluster that spreads over three zones.
func LaunchNth(sim *ec2sim.Sim, n int) Machine {
	subnets := []string{ec2sim.SubnetA, ec2sim.SubnetB, ec2sim.SubnetC}
	return Launch(sim, fmt.Sprintf("node-%d", n), subnets[n%len(subnets)], fmt.Sprintf("100.%d.%d.0/24", 96+n/256, n%256))
}

// Node returns the machine's Node, as a ready kubelet has it.
func (m Machine) Node() *v1.Node {
	// A real API server overwrites the UID and the time; a fake one sets neither.
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: m.Name, UID: uuid.NewUUID(), CreationTimestamp: metav1.Now()},
		Spec:       v1.NodeSpec{ProviderID: m.ProviderID, PodCIDRs: m.CIDRs},
		Status:     v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}},
	}
	if len(m.CIDRs) > 0 {
		node.Spec.PodCIDR = m.CIDRs[0]
	}
	return node
}

// Register creates the machine's Node.
func (m Machine) Register(ctx context.Context, kube kubernetes.Interface) error {
	_, err := kube.CoreV1().Nodes().Create(ctx, m.Node(), metav1.CreateOptions{})
	return err
}

// RoutedIn returns an error unless each table leads the machine's pod CIDRs to
// it, and its source/destination check is off.
func (m Machine) RoutedIn(w *ec2sim.World, tables ...string) error {
	for _, table := range tables {
		for _, cidr := range m.CIDRs {
			if target := w.Table(table).Target(cidr); target != m.Interface {
				return fmt.Errorf("%s routes %s to %q, not to %s of %s", table, cidr, target, m.Interface, m.Name)
			}
		}
	}
	if w.Instance(m.Instance).Primary().SourceDestCheck {
		return fmt.Errorf("the source/destination check of %s is on", m.Name)
	}
	return nil
}

// GoneFrom returns an error if a table has a route for one of the machine's pod CIDRs.
func (m Machine) GoneFrom(w *ec2sim.World, tables ...string) error {
	for _, table := range tables {
		for _, cidr := range m.CIDRs {
			if target := w.Table(table).Target(cidr); target != "" {
				return fmt.Errorf("%s routes %s to %s", table, cidr, target)
			}
		}
	}
	return nil
}

// Network returns the status and reason of a Node's NetworkUnavailable condition,
// as in "False/RouteCreated", or "" if it has none.
func Network(node *v1.Node) string {
	for _, condition := range node.Status.Conditions {
		if condition.Type == v1.NodeNetworkUnavailable {
			return string(condition.Status) + "/" + condition.Reason
		}
	}
	return ""
}

// The values of Network that the route controller sets.
const (
	Routed      = "False/RouteCreated"
	Unavailable = "True/NoRouteCreated"
)

// Poll calls check at an interval until it returns nil. On timeout it returns check's last error.
func Poll(ctx context.Context, interval, timeout time.Duration, check func() error) error {
	deadline := time.Now().Add(timeout)
	for {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s: %w", timeout, err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(interval):
		}
	}
}
