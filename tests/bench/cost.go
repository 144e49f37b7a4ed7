package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/client-go/dynamic"

	"github.com/multiroute-ccm/multiroute/tests/cni"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// cost is what the contender used while it was observed.
type cost struct {
	callsAMinute, linesAMinute, highestMiB float64
	cpu                                    time.Duration
	since                                  time.Time
}

func (t *trial) observe(ctx context.Context, window time.Duration) (cost, error) {
	c := cost{since: time.Now()}
	lines := strings.Count(t.process.Log(), "\n")
	cpu, err := t.cpuTime()
	for time.Since(c.since) < window && err == nil {
		var resident float64
		resident, err = memoryMiB(t.process.PID(), "VmRSS")
		c.highestMiB = max(c.highestMiB, resident)
		sleep(ctx, time.Second)
		err = errors.Join(err, ctx.Err())
	}
	minutes := time.Since(c.since).Minutes()
	c.callsAMinute = float64(len(t.Sim.Calls(ec2sim.Since(c.since)))) / minutes
	c.linesAMinute = float64(strings.Count(t.process.Log(), "\n")-lines) / minutes
	end, endErr := t.cpuTime()
	c.cpu = end - cpu
	return c, errors.Join(err, endErr)
}

// procNumber returns a number from a file about a process in /proc.
func procNumber(pid int, file, pattern string) (float64, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	match := regexp.MustCompile(pattern).FindSubmatch(text)
	if match == nil {
		return 0, errors.Join(fmt.Errorf("nothing like %s in the process's %s", pattern, file), err)
	}
	return strconv.ParseFloat(string(match[1]), 64)
}

// memoryMiB returns a process's resident memory: the present one for VmRSS, and the peak for VmHWM.
func memoryMiB(pid int, field string) (float64, error) {
	kib, err := procNumber(pid, "status", field+`:\s+(\d+) kB`)
	return kib / 1024, err
}

// cpuTime adds the user and system times, the 12th and 13th fields after the process's name, in hundredths of a second.
func (t *trial) cpuTime() (time.Duration, error) {
	user, userErr := procNumber(t.process.PID(), "stat", `\) (?:\S+ ){11}(\d+)`)
	system, systemErr := procNumber(t.process.PID(), "stat", `\) (?:\S+ ){12}(\d+)`)
	return time.Duration(user+system) * 10 * time.Millisecond, errors.Join(userErr, systemErr)
}

func idleMemory(ctx context.Context, t *trial) ([]string, error) {
	if _, err := t.startRouted(ctx); err != nil {
		return nil, err
	}
	sleep(ctx, 45*time.Second)
	c, err := t.observe(ctx, time.Minute)
	return []string{fmt.Sprintf("%.0f MiB", c.highestMiB)}, err
}

// idle watches for long enough to include several reads of all instances.
func idle(ctx context.Context, t *trial) ([]string, error) {
	const warmUp, window = 45 * time.Second, 3 * time.Minute
	machines, err := t.startRouted(ctx)
	if err != nil {
		return nil, err
	}
	sleep(ctx, warmUp)
	c, err := t.observe(ctx, window)
	if err != nil {
		return nil, err
	}
	cells := []string{fmt.Sprintf("%.1f", c.callsAMinute), fmt.Sprintf("%.0f MiB", c.highestMiB), fmt.Sprintf("%.0f", c.linesAMinute)}
	if c.callsAMinute < 1 {
		return append(cells, "makes no read"), nil
	}

	if err := t.nextRead(ctx); err != nil {
		return nil, err
	}
	lost := time.Now()
	t.Sim.Update(func(w *ec2sim.World) { w.Table(t.tables[0]).Remove(machines[0].CIDRs[0]) })
	routed, err := t.routedAt(ctx, machines[:1])
	if err != nil {
		return nil, err
	}
	return append(cells, fmt.Sprintf("%.1f s", routed[0].Sub(lost).Seconds())), nil
}

// firstInstall measures part of the hour that 20,000 routes take, once EC2's bucket is empty.
func firstInstall(ctx context.Context, t *trial) ([]string, error) {
	const warmUp, window = 30 * time.Second, 40 * time.Second
	machines := t.launch(t.contender.nodes)
	for n := range machines {
		machines[n].CIDRs = append(machines[n].CIDRs, fmt.Sprintf("fd00:96:1:%x::/64", n+1))
	}
	if _, err := t.register(ctx, machines, 0); err != nil {
		return nil, err
	}
	if err := t.start(ctx, "", "--cluster-cidr="+ec2sim.ClusterCIDR+",fd00:96::/32"); err != nil {
		return nil, err
	}
	sleep(ctx, warmUp)
	c, err := t.observe(ctx, window)
	routes := float64(len(t.Sim.Calls(ec2sim.Since(c.since), ec2sim.Action("CreateRoute"), succeeded)))
	return []string{fmt.Sprintf("%.1f ms", 1000*c.cpu.Seconds()/routes), fmt.Sprintf("%.2f", routes/time.Since(c.since).Seconds())}, err
}

// calicoChurn rewrites a block for each pod that starts, as Calico does.
func calicoChurn(ctx context.Context, t *trial) ([]string, error) {
	const podsInBlock, warmUp, window = 30, 40 * time.Second, 80 * time.Second
	nodes := t.contender.nodes
	client, err := dynamic.NewForConfig(t.REST)
	if err != nil {
		return nil, err
	}
	if err := cni.CalicoV1.Install(ctx, client); err != nil {
		return nil, err
	}
	machines := t.launch(nodes)
	if _, err := t.register(ctx, machines, 0); err != nil {
		return nil, err
	}
	pods := func(m harness.Machine, n int) []string { return slices.Repeat([]string{m.Name}, n) }
	for n, m := range machines {
		machines[n].CIDRs = []string{strings.Replace(m.CIDRs[0], "0/24", "0/26", 1), strings.Replace(m.CIDRs[0], "0/24", "64/26", 1)}
		for _, block := range machines[n].CIDRs {
			if err := cni.Put(ctx, client, cni.CalicoV1.Claim(m.Name, block, pods(m, podsInBlock)...)...); err != nil {
				return nil, err
			}
		}
	}
	t.putRoutes(machines)
	if err := t.start(ctx, "PodCIDRSource = calico\nRouteQuota = 2000"); err != nil {
		return nil, err
	}
	t.shareMachine()
	sleep(ctx, warmUp)
	quiet, err := t.observe(ctx, window)
	if err != nil {
		return nil, err
	}

	churned := make(chan error, 1)
	go func() {
		var err error
		for n, start := 0, time.Now(); err == nil && time.Since(start) < window; n++ {
			m := machines[n%nodes]
			err = cni.Put(ctx, client, cni.CalicoV1.Block(m.Name, m.CIDRs[1], pods(m, podsInBlock+1+n/nodes)...))
			sleep(ctx, time.Until(start.Add(time.Duration(n+1)*time.Second/20)))
		}
		churned <- err
	}()
	busy, err := t.observe(ctx, window)
	return []string{
		fmt.Sprintf("%.1f, %.1f", quiet.callsAMinute, busy.callsAMinute),
		fmt.Sprintf("%.0f MiB, %.0f MiB (%.2fx)", quiet.highestMiB, busy.highestMiB, busy.highestMiB/quiet.highestMiB),
	}, errors.Join(err, <-churned)
}
