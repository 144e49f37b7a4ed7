package e2e

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

const usualLease = "cloud-controller-manager"

// replica starts a manager that takes part in the election, and signs its requests with its name.
func replica(l *scenario.Live, name string, args ...string) *harness.Process {
	process := l.Spawn(harness.CCM, l.Args(append([]string{"--controllers=route", "--leader-elect"}, args...)...), "AWS_ACCESS_KEY_ID="+name)
	l.Logged(process, "to acquire leader lease")
	return process
}

func signedBy(name string) func(ec2sim.Call) bool {
	return func(c ec2sim.Call) bool { return c.AccessKey == name }
}

func sendSignal(l *scenario.Live, process *harness.Process, signal syscall.Signal) {
	require.NoError(l, syscall.Kill(process.PID(), signal))
}

func awaitExit(l *scenario.Live, process *harness.Process) {
	l.Helper()
	l.Within(time.Minute, func() error {
		if !process.Exited() {
			return errors.New("the process is still running")
		}
		return nil
	})
}

func TestPausedLeaderWritesNothingWhenItResumes(t *testing.T) {
	l := scenario.NewLive(t)
	nodes := l.Populate(3)
	connection := newRelay(l)
	paused := replica(l, "paused", connection.flag, "--leader-elect-lease-duration=10s", "--leader-elect-renew-deadline=9s")
	l.Routed(nodes...)
	replica(l, "standby")
	require.Empty(t, l.Sim.Calls(signedBy("standby"), func(c ec2sim.Call) bool { return c.Action != "DescribeInstances" }), "a standby only finds its VPC")

	sendSignal(l, paused, syscall.SIGSTOP)
	defer connection.requests.freeze()()
	defer connection.answers.freeze()()
	// The paused leader will still believe that the old Node, whose instance runs on, has this CIDR.
	l.Delete(nodes[0])
	heir := l.Join("heir", ec2sim.SubnetB, nodes[0].CIDRs...)
	l.Routed(heir)
	// This is a create, which needs no word from the API server. The standby may not make it first.
	l.Deny(signedBy("standby"))
	l.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableA).Remove(heir.CIDRs[0]) })

	resumed := time.Now()
	sendSignal(l, paused, syscall.SIGCONT)
	awaitExit(l, paused)
	require.Empty(t, l.Writes(signedBy("paused"), ec2sim.Since(resumed)))
}

func TestSIGTERMHandsTheLeaseOver(t *testing.T) {
	l := scenario.NewLive(t)
	nodes := l.Populate(3)
	// The test would time out long before such a lease ran out.
	long := []string{"--leader-elect-lease-duration=1h", "--leader-elect-renew-deadline=50m"}
	leader := replica(l, "first", long...)
	l.Routed(nodes...)
	first := holder(l, usualLease)

	standby := replica(l, "second", long...)
	sendSignal(l, standby, syscall.SIGTERM)
	awaitExit(l, standby)
	require.Equal(t, first, holder(l, usualLease), "a standby leaves the lease alone")

	connection := newRelay(l)
	heir := replica(l, "third", append(long, connection.flag)...)
	sendSignal(l, leader, syscall.SIGTERM)
	awaitExit(l, leader)
	require.Contains(t, leader.Log(), "Gave the lease up")
	l.Routed(l.Join("late", ec2sim.SubnetA, "100.96.9.0/24"))
	require.Len(t, l.Writes(signedBy("third")), 3+1, "the late Node's routes and check")

	defer connection.requests.freeze()()
	sendSignal(l, heir, syscall.SIGTERM)
	awaitExit(l, heir)
	require.Contains(t, heir.Log(), "Could not give the lease up", "an API server that does not answer does not keep it alive")
}
