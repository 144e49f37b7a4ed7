package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// highQuota keeps a full table out of the measurements.
const highQuota = 2000

// trial is one contender in a cluster of its own.
type trial struct {
	*harness.Cluster
	contender contender
	tables    []string
	process   *harness.Process
	// shareMachine says that the trial only waits from now on.
	shareMachine func()
}

func newTrial(ctx context.Context, c contender) (*trial, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	t := &trial{contender: c, tables: []string{ec2sim.TableA, ec2sim.TableB, ec2sim.TableC, ec2sim.PublicTable}}
	w := ec2sim.ThreeZones()
	for len(t.tables) < c.tables {
		id := fmt.Sprintf("rtb-1%07x", len(t.tables))
		t.tables, w.Tables = append(t.tables, id), append(w.Tables, &ec2sim.Table{ID: id, VPC: ec2sim.VPCID})
	}
	t.tables = t.tables[:c.tables]
	quotas := map[string]int{}
	for _, table := range w.Tables {
		table.Tags = nil
		if slices.Contains(t.tables, table.ID) {
			table.Tags, quotas[table.ID] = ec2sim.ClusterTags(ec2sim.ClusterID), highQuota
		}
	}
	for i := range w.Subnets {
		if c.tables == 1 {
			w.Subnets[i].Table = t.tables[0]
		}
	}
	var err error
	if t.Cluster, err = harness.Start(w); err != nil {
		return nil, err
	}
	t.Sim.Configure(func(s *ec2sim.Settings) {
		s.ReadLatency, s.WriteLatency, s.Throttle, s.Deny = 50*time.Millisecond, 150*time.Millisecond, true, ec2sim.UpstreamPolicy
		s.Quotas = quotas
	})
	return t, nil
}

// start starts the contender with more lines for [Routes] and more flags, and waits for its first read of the tables.
func (t *trial) start(ctx context.Context, config string, flags ...string) (err error) {
	c := t.contender
	if config = strings.TrimSpace(c.config + "\n" + config); config != "" {
		file, err := t.WriteFile("cloud.conf", "[Routes]\n"+config+"\n")
		if err != nil {
			return err
		}
		flags = append(flags, "--cloud-config="+file)
	}
	if !c.complete {
		flags = append(flags, "--controllers=route")
	}
	if t.process, err = t.Run(cmp.Or(c.binary, harness.CCM), t.Args(slices.Concat([]string{"--v=2"}, c.flags, flags)...)); err != nil {
		return err
	}
	return t.nextRead(ctx)
}

// startRouted starts the contender in a cluster whose Nodes have their routes, and then shares the machine.
func (t *trial) startRouted(ctx context.Context) ([]harness.Machine, error) {
	defer t.shareMachine()
	machines := t.launch(t.contender.nodes)
	t.putRoutes(machines)
	for _, m := range machines {
		routed := v1.NodeCondition{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse, Reason: "RouteCreated"}
		if err := t.createNode(ctx, m, routed); err != nil {
			return nil, err
		}
	}
	return machines, t.start(ctx, "")
}

// nextRead waits until the route tables have been read once more.
func (t *trial) nextRead(ctx context.Context) error {
	since := ec2sim.Since(time.Now())
	return harness.Poll(ctx, 20*time.Millisecond, time.Minute, func() error {
		if len(t.Sim.Calls(since, ec2sim.Action("DescribeRouteTables"), succeeded)) == 0 {
			return errors.New("the route tables have not been read")
		}
		return nil
	})
}

func succeeded(c ec2sim.Call) bool { return c.Code == "OK" }

func (t *trial) launch(n int) []harness.Machine {
	machines := make([]harness.Machine, n)
	for i := range machines {
		machines[i] = harness.LaunchNth(t.Sim, i)
	}
	return machines
}

// createNode creates a Node of about 14 KB. As in a real one, most of that is the list of images and the managed fields.
func (t *trial) createNode(ctx context.Context, m harness.Machine, conditions ...v1.NodeCondition) error {
	node := m.Node()
	node.Status.Conditions = append(node.Status.Conditions, conditions...)
	node.Labels = map[string]string{}
	for i := range 25 {
		node.Labels[fmt.Sprint("node.example.com/label-", i)] = "general-purpose"
	}
	for i := range 50 {
		image := fmt.Sprint("111122223333.dkr.ecr.eu-west-1.example.com/team/service-", i)
		node.Status.Images = append(node.Status.Images, v1.ContainerImage{Names: []string{fmt.Sprintf("%s@sha256:%064x", image, i), image + ":v1.20.3"}, SizeBytes: 123456789})
	}
	_, err := t.Kube.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
	return err
}

// register creates the machines' Nodes one after the other, and returns when it began with each.
func (t *trial) register(ctx context.Context, machines []harness.Machine, gap time.Duration) ([]time.Time, error) {
	var created []time.Time
	for _, m := range machines {
		created = append(created, time.Now())
		if err := t.createNode(ctx, m); err != nil {
			return nil, err
		}
		sleep(ctx, time.Until(created[0].Add(time.Duration(len(created))*gap)))
	}
	return created, nil
}

// putRoutes gives machines their routes, as an earlier controller would have.
func (t *trial) putRoutes(machines []harness.Machine) {
	t.Sim.Update(func(w *ec2sim.World) {
		for _, m := range machines {
			w.Instance(m.Instance).Primary().SourceDestCheck = false
			for _, table := range t.tables {
				for _, cidr := range m.CIDRs {
					w.Table(table).Put(cidr, m.Interface)
				}
			}
		}
	})
}

// patience is how long a contender may go without a write while Nodes wait. It is three syncs.
const patience = 30 * time.Second

// gaveUpError says how many Nodes a contender has left unrouted.
type gaveUpError int

func (e gaveUpError) Error() string { return fmt.Sprintf("stops with %d Nodes unrouted", int(e)) }

// routedAt waits until the machines are routed in every table with their source/destination checks
// off, and returns when EC2 answered the last write for each.
func (t *trial) routedAt(ctx context.Context, machines []harness.Machine) ([]time.Time, error) {
	start := time.Now()
	var waiting []harness.Machine
	err := harness.Poll(ctx, 500*time.Millisecond, 5*time.Minute, func() error {
		w := t.Sim.World()
		waiting = slices.DeleteFunc(slices.Clone(machines), func(m harness.Machine) bool { return m.RoutedIn(w, t.tables...) == nil })
		if len(waiting) == 0 || time.Since(start) > patience && len(t.Sim.Calls(ec2sim.Since(time.Now().Add(-patience)), ec2sim.Call.Write)) == 0 {
			return nil
		}
		return fmt.Errorf("%d Nodes are not routed", len(waiting))
	})
	if err != nil {
		return nil, err
	}
	if len(waiting) > 0 {
		return nil, gaveUpError(len(waiting))
	}
	times := make([]time.Time, len(machines))
	for _, call := range t.Sim.Calls(ec2sim.Call.Write, succeeded) {
		i := slices.IndexFunc(machines, func(m harness.Machine) bool {
			return m.CIDRs[0] == call.Destination() || m.Instance == call.Params.Get("InstanceId")
		})
		if i >= 0 && call.Answered.After(times[i]) {
			times[i] = call.Answered
		}
	}
	return times, nil
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
