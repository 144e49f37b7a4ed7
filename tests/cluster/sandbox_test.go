//go:build linux

package cluster

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// machineState is what a kubelet, containerd and runc change on a machine that they have to themselves.
func machineState(t *testing.T) map[string]string {
	state := map[string]string{}
	for _, setting := range []string{
		"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops", "kernel/hostname",
		"kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes", "net/ipv4/ip_forward",
	} {
		value, err := os.ReadFile("/proc/sys/" + setting)
		require.NoError(t, err)
		state[setting] = string(value)
	}
	for _, pattern := range []string{
		"/sys/class/net/link*", "/run/netns/link*", "/sys/fs/cgroup/k8s.io", "/sys/fs/cgroup/*/k8s.io", "/sys/fs/cgroup/*/kubepods*",
		"/var/lib/kubelet", "/var/lib/cni", "/var/log/pods", "/usr/libexec/kubernetes",
	} {
		found, err := filepath.Glob(pattern)
		require.NoError(t, err)
		state[pattern] = fmt.Sprint(found)
	}
	return state
}

// TestCtrlCLeavesNothing interrupts a copy of itself, which has a kubelet and a pod running.
func TestCtrlCLeavesNothing(t *testing.T) {
	const running = "the pod is running"
	build(t, "build", "cluster-images")
	if InSandbox() {
		c := Start(t, Options{})
		node := c.Join(NodeOptions{Subnet: ec2sim.SubnetA})
		c.Spawn(harness.CCM, c.Args()...)
		c.RunPods(node)
		fmt.Println(running)
		time.Sleep(timeout)
		return
	}
	t.Parallel()

	before := machineState(t)
	cmd := exec.CommandContext(t.Context(), script("sandbox.sh"), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Stderr = t.Output()
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	lines := bufio.NewScanner(output)
	for lines.Scan() && lines.Text() != running {
		t.Log(lines.Text())
	}
	require.Equal(t, running, lines.Text())
	processes := descendants(t, cmd.Process.Pid)
	require.Greater(t, len(processes), 10, "the control plane, containerd, the kubelet and the pod")

	// A terminal sends the signal to the whole process group.
	require.NoError(t, syscall.Kill(-cmd.Process.Pid, syscall.SIGINT))
	require.Error(t, cmd.Wait())
	require.NoError(t, harness.Poll(t.Context(), 100*time.Millisecond, timeout, func() error {
		for _, pid := range processes {
			// A process that has ended has no command line, even before it is reaped.
			if command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); len(command) > 0 {
				return fmt.Errorf("%q is still running", command)
			}
		}
		return nil
	}))
	require.Equal(t, before, machineState(t))
}

func descendants(t *testing.T, pid int) []int {
	files, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	require.NoError(t, err)
	var all []int
	for _, file := range files {
		children, _ := os.ReadFile(file) // The thread may have ended.
		for field := range strings.FieldsSeq(string(children)) {
			child, err := strconv.Atoi(field)
			require.NoError(t, err)
			all = append(append(all, child), descendants(t, child)...)
		}
	}
	return all
}
