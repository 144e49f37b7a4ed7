package scenario

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// Main runs a package's tests once make has built the targets that they start.
func Main(m *testing.M, targets ...string) {
	if err := harness.Make(context.Background(), targets...); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// Read returns a file of the checkout.
func Read(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(harness.Root(), file))
	require.NoError(t, err)
	return string(text)
}

// Live is an Env with a real control plane and the built binaries.
type Live struct {
	*Env
	Cluster *harness.Cluster
}

// NewLive makes a test parallel, and gives it a cluster of its own.
func NewLive(t *testing.T, options ...harness.Option) *Live {
	t.Helper()
	t.Parallel()
	cluster, err := harness.Start(ec2sim.ThreeZones(), options...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, cluster.Stop()) })

	l := &Live{Cluster: cluster, Env: &Env{T: t, Sim: cluster.Sim, Kube: cluster.Kube, Period: time.Second}}
	l.Launch = func(cloudConfig, clusterCIDR string) func() {
		return l.Spawn(harness.CCM, l.Args("--controllers=route", "--cluster-cidr="+clusterCIDR, l.CloudConfig(cloudConfig))).Kill
	}
	return l
}

// DefaultPeriod is the period of a controller that is given none.
const DefaultPeriod = 10 * time.Second

// Args is the cluster's Args with the Env's period.
func (l *Live) Args(extra ...string) []string {
	if l.Period == DefaultPeriod {
		return l.Cluster.Args(extra...)
	}
	return l.Cluster.Args(append([]string{"--route-reconciliation-period=" + l.Period.String()}, extra...)...)
}

// File writes a file that lasts as long as the test, and returns its path.
func (l *Live) File(name, content string) string {
	l.Helper()
	path, err := l.Cluster.WriteFile(name, content)
	require.NoError(l, err)
	return path
}

// CloudConfig returns the flag that names a file with the given text.
func (l *Live) CloudConfig(text string) string { return "--cloud-config=" + l.File("cloud.conf", text) }

// Spawn starts a program whose log is shown if the test fails.
func (l *Live) Spawn(program string, args []string, env ...string) *harness.Process {
	l.Helper()
	process, err := l.Cluster.Run(program, args, env...)
	require.NoError(l, err)
	l.Cleanup(func() {
		if log := process.Log(); l.Failed() {
			l.Logf("%s %s:\n%s", program, args, log[max(0, len(log)-8000):])
		}
	})
	return process
}

// Logged waits until a process has printed something.
func (l *Live) Logged(process *harness.Process, text string) {
	l.Helper()
	l.Within(realTimeout, func() error {
		exited := process.Exited()
		if strings.Contains(process.Log(), text) {
			return nil
		}
		require.False(l, exited, "it ended without printing %q", text)
		return fmt.Errorf("%q is not in the log", text)
	})
}

// Output is what a finished command left.
type Output struct {
	Stdout, Stderr string
	Code           int
}

// Exec runs a program to its end, with the cluster as its default one.
func (l *Live) Exec(stdin string, env []string, program string, args ...string) Output {
	l.Helper()
	cmd := l.Cluster.Command(l.Context(), program, args...)
	cmd.Env = append(cmd.Env, env...)
	var stdout, stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	err := cmd.Run()
	require.NotNil(l, cmd.ProcessState, "%v", err)
	return Output{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Must runs a program that has to succeed, and returns its standard output.
func (l *Live) Must(program string, args ...string) string {
	l.Helper()
	return l.MustWith(nil, program, args...)
}

// MustWith is Must with extra environment variables.
func (l *Live) MustWith(env []string, program string, args ...string) string {
	l.Helper()
	out := l.Exec("", env, program, args...)
	require.Zero(l, out.Code, "%s %s\n%s%s", program, args, out.Stdout, out.Stderr)
	return out.Stdout
}

// Tool returns the path of a program that tests/tool.sh knows.
func (l *Live) Tool(name string) string {
	l.Helper()
	path, err := harness.Tool(l.Context(), name)
	require.NoError(l, err)
	return path
}
