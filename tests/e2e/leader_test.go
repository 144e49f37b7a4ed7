package e2e

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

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

func setFault(l *scenario.Live, fault func(ec2sim.Call) ec2sim.Fault) {
	l.Sim.Configure(func(s *ec2sim.Settings) { s.Fault = fault })
}

func patchLease(l *scenario.Live, patch string) {
	_, err := l.Kube.CoordinationV1().Leases("kube-system").Patch(l.Context(), usualLease, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	require.NoError(l, err)
}

// stop sends SIGTERM, and returns the exit code.
func stop(l *scenario.Live, process *harness.Process) int {
	sendSignal(l, process, syscall.SIGTERM)
	return awaitExit(l, process)
}

func awaitExit(l *scenario.Live, process *harness.Process) (code int) {
	l.Helper()
	l.Within(time.Minute, func() error {
		if !process.Exited() {
			return errors.New("the process is still running")
		}
		return nil
	})
	return process.ExitCode()
}

func TestFrozenLeaderWritesNothingWhenItResumes(t *testing.T) {
	l := scenario.NewLive(t)
	nodes := l.Populate(3)
	connection := newRelay(l)
	frozen := replica(l, "frozen", connection.flag, "--leader-elect-lease-duration=10s", "--leader-elect-renew-deadline=9s")
	l.Routed(nodes...)
	replica(l, "standby")
	require.Empty(t, l.Sim.Calls(signedBy("standby"), func(c ec2sim.Call) bool { return c.Action != "DescribeInstances" }), "a standby only finds its VPC")

	sendSignal(l, frozen, syscall.SIGSTOP)
	defer connection.requests.freeze()()
	defer connection.answers.freeze()()
	// The frozen leader will still believe that the old Node, whose instance runs on, has this CIDR.
	l.Delete(nodes[0])
	heir := l.Join("heir", ec2sim.SubnetB, nodes[0].CIDRs...)
	l.Routed(heir)
	// This is a create, which needs no read from the API server. The standby may not make it first.
	l.Deny(signedBy("standby"))
	l.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableA).Remove(heir.CIDRs[0]) })

	resumed := time.Now()
	sendSignal(l, frozen, syscall.SIGCONT)
	require.Equal(t, 1, awaitExit(l, frozen))
	require.Empty(t, l.Writes(signedBy("frozen"), ec2sim.Since(resumed)))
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
	require.Zero(t, stop(l, standby))
	require.Equal(t, first, holder(l, usualLease), "a standby leaves the lease alone")

	connection := newRelay(l)
	heir := replica(l, "third", append(long, connection.flag)...)
	require.Zero(t, stop(l, leader))
	require.Contains(t, leader.Log(), "Gave the lease up")
	l.Routed(l.Join("late", ec2sim.SubnetA, "100.96.9.0/24"))
	require.Len(t, l.Writes(signedBy("third")), 3+1, "the late Node's routes and source/destination check")

	defer connection.requests.freeze()()
	require.Zero(t, stop(l, heir))
	require.Contains(t, heir.Log(), "Could not give the lease up", "an API server that does not answer does not keep it alive")
}

func TestOnlyAReplicaThatEC2AnswersLeads(t *testing.T) {
	l := scenario.NewLive(t)
	nodes := l.Populate(3)
	setFault(l, func(c ec2sim.Call) ec2sim.Fault {
		return map[string]ec2sim.Fault{"hung": ec2sim.Hang, "refused": ec2sim.BadCredentials}[c.AccessKey]
	})
	m, served := newMetrics(l)
	args := l.Args("--controllers=route", "--leader-elect")
	// With the VPC in the config, upstream's provider would start without asking EC2.
	configured := l.CloudConfig("[Global]\nKubernetesClusterID = demo\nSubnetID = s\nVPC = " + ec2sim.VPCID)
	hung := l.Spawn(harness.CCM, slices.Concat(args, served), "AWS_ACCESS_KEY_ID=hung")
	for cause, process := range map[string]*harness.Process{
		"AuthFailure":        l.Spawn(harness.CCM, append(args, configured), "AWS_ACCESS_KEY_ID=refused"),
		"connection refused": l.Spawn(harness.CCM, append(args, configured), "AWS_ENDPOINT_URL="+harness.Nowhere),
	} {
		l.Logged(process, "Waiting for EC2")
		require.Contains(t, process.Log(), cause)
		require.Zero(t, stop(l, process))
		require.NotContains(t, process.Log(), "to acquire leader lease")
	}

	// A denial is an answer.
	l.Deny(signedBy("denied"))
	leader := replica(l, "denied", configured)
	l.Event("ReadFailed", "UnauthorizedOperation")
	l.Logged(hung, "Waiting for EC2")
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err := harness.Get(ctx, m.port, "/healthz", "")
	require.Error(t, err, "a replica that is waiting is not ready")

	// A leader whose lease is given to another exits. The hung replica is answered at last, and takes over.
	patchLease(l, `{"spec": {"holderIdentity": "another", "leaseDurationSeconds": 3}}`)
	setFault(l, nil)
	require.Equal(t, 1, awaitExit(l, leader))
	l.Routed(nodes...)
	m.reach(`multiroute_nodes{state="ready"} 3`)
}
