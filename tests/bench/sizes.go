package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/multiroute-ccm/multiroute/tests/cni"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// pluginCommands are run in this order, in a healthy cluster. probe is missing, as it needs kubelets.
var pluginCommands = []string{
	"status", "plan", "plan --cloud-config wrong-source.conf", "doctor", "trace node-0 node-1", "graph",
	"cleanup --stale --yes", "release node-0", "dump", "doctor --from dump.out",
}

func ciliumRows() []string {
	rows := []string{
		"Start to the first route, `PodCIDRSource = cilium`", "The same with `auto`",
		"A range moves to another Node, while the old one has 110 pods", "Peak memory of the controller",
	}
	for _, command := range pluginCommands {
		rows = append(rows, "`kubectl podroutes "+command+"`")
	}
	return rows
}

// withCilium times the controller and the plugin in a cluster whose pod CIDRs come from Cilium.
func withCilium(ctx context.Context, t *trial) (cells []string, err error) {
	const movingRange, settle = "100.127.0.0/24", 12 * time.Second
	client, err := dynamic.NewForConfig(t.REST)
	if err != nil {
		return nil, err
	}
	if err := cni.Cilium.Install(ctx, client); err != nil {
		return nil, err
	}
	// Each entry takes about 100 bytes.
	padding := slices.Repeat([]any{map[string]any{"ip": "100.96.100.100", "owner": "production/checkout-7d9f8b6c5d-x2x4q", "resource": "eni-0123456789abcdef0"}}, t.contender.ciliumNodeBytes/100)
	assign := func(m harness.Machine) error {
		return cni.Put(ctx, client, cni.With(cni.CiliumNode(m.Name, "", m.CIDRs...), "ipam.used", padding))
	}
	machines := t.launch(t.contender.nodes)
	machines[0].CIDRs = append(machines[0].CIDRs, movingRange)
	t.putRoutes(machines)
	for i, m := range machines {
		withoutCIDRs, pods := m, 2
		if i == 0 {
			pods = 110
		}
		withoutCIDRs.CIDRs = nil
		if err := errors.Join(t.createNode(ctx, withoutCIDRs), assign(m), t.runPods(ctx, m, pods)); err != nil {
			return nil, err
		}
	}
	if err := os.WriteFile(filepath.Join(t.Dir, "wrong-source.conf"), []byte("[Routes]\nPodCIDRSource = node\n"), 0o600); err != nil {
		return nil, err
	}
	timeRoute := func(m harness.Machine, cause func() error) error {
		since := time.Now()
		if err := cause(); err != nil {
			return err
		}
		routed, err := t.routedAt(ctx, []harness.Machine{m})
		if err == nil {
			cells = append(cells, fmt.Sprintf("%.2f s", routed[0].Sub(since).Seconds()))
		}
		return err
	}

	for _, source := range []string{"cilium", "auto"} {
		if t.process != nil {
			t.process.Kill()
		}
		t.Sim.Update(func(w *ec2sim.World) { w.Table(t.tables[0]).Remove(machines[2].CIDRs[0]) })
		if err := timeRoute(machines[2], func() error { return t.start(ctx, "PodCIDRSource = "+source+"\nRouteQuota = 2000") }); err != nil {
			return nil, err
		}
	}
	// A new leader removes nothing in its first 10 s, and is marking the Nodes ready.
	sleep(ctx, settle)
	if err := t.awaitAllReady(ctx, machines); err != nil {
		return nil, err
	}
	from, to := machines[0], machines[1]
	from.CIDRs, to.CIDRs = from.CIDRs[:1], []string{movingRange, to.CIDRs[0]}
	if err := timeRoute(to, func() error { return errors.Join(assign(from), assign(to)) }); err != nil {
		return nil, err
	}
	peak, err := memoryMiB(t.process.PID(), "VmHWM")
	cells = append(cells, fmt.Sprintf("%.0f MiB", peak))
	for _, command := range pluginCommands {
		cell, commandErr := t.runPlugin(ctx, strings.Fields(command))
		cells, err = append(cells, cell), errors.Join(err, commandErr)
	}
	return cells, err
}

func (t *trial) awaitAllReady(ctx context.Context, machines []harness.Machine) error {
	watch, err := harness.WatchNetwork(ctx, t.Kube)
	if err == nil {
		_, _, err = awaitReady(ctx, watch, machines)
	}
	return err
}

// runPods gives a machine running pods, with addresses in its first pod CIDR.
func (t *trial) runPods(ctx context.Context, m harness.Machine, count int) error {
	pods := t.Kube.CoreV1().Pods(metav1.NamespaceDefault)
	for n := range count {
		pod, err := pods.Create(ctx, &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(m.Name, "-pod-", n)},
			Spec:       v1.PodSpec{NodeName: m.Name, Containers: []v1.Container{{Name: "app", Image: "example.com/app"}}},
		}, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		pod.Status.Phase, pod.Status.PodIP = v1.PodRunning, strings.Replace(m.CIDRs[0], "0/24", fmt.Sprint(n+2), 1)
		if _, err := pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	return nil
}

// runPlugin returns a command's time and peak memory. Its output is left in a file named after it.
func (t *trial) runPlugin(ctx context.Context, args []string) (string, error) {
	if !slices.Contains(args, "--from") {
		args = append(args, "--cluster-cidr="+ec2sim.ClusterCIDR)
	}
	cmd := t.Command(ctx, harness.Plugin, args...)
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	started := time.Now()
	if err := cmd.Start(); err != nil {
		return "", err
	}
	// The peak that the kernel reports at exit would include the benchmark's own memory from before the exec.
	// Once the process has ended, its status has no such figure.
	var peak float64
	for mib, err := 0.0, error(nil); err == nil; mib, err = memoryMiB(cmd.Process.Pid, "VmHWM") {
		peak = mib
		sleep(ctx, 5*time.Millisecond)
	}
	// Exit code 1 means findings, such as tables that are over the default quota.
	if err := cmd.Wait(); err != nil && cmd.ProcessState.ExitCode() != 1 {
		return "failed", fmt.Errorf("%v: %w: %s", args, err, &stderr)
	}
	return fmt.Sprintf("%.2f s, %.0f MiB", time.Since(started).Seconds(), peak), os.WriteFile(filepath.Join(t.Dir, args[0]+".out"), []byte(stdout.String()), 0o600)
}

// besideNeighbours counts the bytes from EC2 in a minute in which three Nodes leave, before and after other
// clusters' tables are added to the VPC.
func besideNeighbours(ctx context.Context, t *trial) ([]string, error) {
	const leaving, fullTable, warmUp = 3, 500, 20 * time.Second
	machines, err := t.startRouted(ctx)
	if err != nil {
		return nil, err
	}
	var megabytes [2]float64
	var calls [2]int
	for i, neighbours := range []int{0, t.contender.neighbours} {
		t.Sim.Update(func(w *ec2sim.World) { w.AddNeighbours(neighbours, fullTable) })
		sleep(ctx, warmUp)
		since := time.Now()
		for _, m := range machines[i*leaving:][:leaving] {
			t.Sim.Update(func(w *ec2sim.World) { w.Instance(m.Instance).State = "terminated" })
			err = errors.Join(err, t.Kube.CoreV1().Nodes().Delete(ctx, m.Name, metav1.DeleteOptions{}))
			sleep(ctx, time.Minute/leaving)
			err = errors.Join(err, m.GoneFrom(t.Sim.World(), t.tables...))
		}
		for _, call := range t.Sim.Calls(ec2sim.Since(since)) {
			megabytes[i] += float64(call.Bytes) / 1e6
			calls[i]++
		}
	}
	return []string{
		fmt.Sprintf("%.2f MB, %.2f MB (%.2fx)", megabytes[0], megabytes[1], megabytes[1]/megabytes[0]), fmt.Sprintf("%d, %d", calls[0], calls[1]),
	}, err
}
