package e2e

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

const otherTaint = "example.com/other"

// allow grants the user "manager" some verbs on a resource, which is written as group/resource.
func allow(l *scenario.Live, verbs, resource string, names ...string) {
	group, resource, _ := strings.Cut(resource, "/")
	role, err := l.Kube.RbacV1().ClusterRoles().Create(l.Context(), &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "manager-"},
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{group}, Resources: []string{resource}, Verbs: strings.Fields(verbs), ResourceNames: names}},
	}, metav1.CreateOptions{})
	require.NoError(l, err)
	_, err = l.Kube.RbacV1().ClusterRoleBindings().Create(l.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role.Name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role.Name},
		Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: "manager"}},
	}, metav1.CreateOptions{})
	require.NoError(l, err)
}

// spawnRestricted runs only routes, with service account credentials, as a user who
// may read Nodes and have the route controller's token.
func spawnRestricted(l *scenario.Live, args ...string) *harness.Process {
	allow(l, "list watch", "/nodes")
	allow(l, "get create", "/serviceaccounts")
	allow(l, "create", "/serviceaccounts/token", "route-controller")
	kubeconfig, err := l.Cluster.KubeconfigFor("manager")
	require.NoError(l, err)
	return l.Spawn(harness.CCM, l.Args(append(args, "--controllers=route", "--use-service-account-credentials", "--kubeconfig="+kubeconfig)...))
}

func joinTainted(l *scenario.Live, n int) harness.Machine {
	m := harness.LaunchNth(l.Sim, n)
	l.RegisterAs(scenario.Tainted(scenario.StartupTaint, otherTaint), m)
	return m
}

func awaitTaintRemoved(l *scenario.Live, m harness.Machine) {
	l.Helper()
	l.Within(time.Minute, func() error {
		if l.HasTaint(m, scenario.StartupTaint) {
			return errors.New(m.Name + " still has the startup taint")
		}
		return nil
	})
	require.True(l, l.HasTaint(m, otherTaint))
}

func TestNodeControllerRemovesTheTaintAndListsPods(t *testing.T) {
	l := scenario.NewLive(t)
	allow(l, "create", "/serviceaccounts/token", "node-controller")
	l.Deny(ec2sim.Action("CreateRoute"))
	m := joinTainted(l, 0)
	spawnRestricted(l)
	l.Says(time.Minute, m, scenario.Joining, "UnauthorizedOperation")
	l.Reported("", m) // The taint keeps pods away, so the Node is not marked unavailable as well.
	l.NeverReady(m)

	l.Deny(nil)
	l.Routed(m)
	awaitTaintRemoved(l, m)

	l.RunPod(m, m.CIDRs[0])
	l.Routed(l.RegisterAgain(m, "100.96.9.0/24"))
	l.Event(plan.RemovalPaused, "default/on-"+m.Name)
	l.NeverCut(m)
}

func TestTaintThatMayNotBeRemovedHarmsNothingElse(t *testing.T) {
	l := scenario.NewLive(t)
	nodes := []harness.Machine{joinTainted(l, 0), joinTainted(l, 1)}
	process := spawnRestricted(l)
	l.Routed(nodes...)
	l.Event(plan.NodeUpdateFailed, "forbidden")
	l.Routed(l.Join("late", ec2sim.SubnetA, "100.96.9.0/24"))
	require.Len(t, l.Events(plan.NodeUpdateFailed), 1)
	require.NotContains(t, process.Log(), "get token failed")

	// The manager's own account will do too.
	allow(l, "patch", "/nodes")
	awaitTaintRemoved(l, nodes[0])
	awaitTaintRemoved(l, nodes[1])
}

func TestReplacedNodeDoesNotInheritItsCondition(t *testing.T) {
	l := scenario.NewLive(t)
	connection := newRelay(l)
	l.Spawn(harness.CCM, l.Args("--controllers=route", connection.flag))
	l.Routed(l.Populate(1)...)

	// The watch still delivers, but the patch that reports the Node as ready is delayed on its way.
	thaw := connection.requests.freeze()
	defer thaw()
	old := l.Join("reused", ec2sim.SubnetA, "100.96.8.0/24")
	l.InTables(time.Minute, old)
	l.Within(time.Minute, func() error {
		if connection.requests.waiting.Load() == 0 {
			return errors.New("no request is on its way")
		}
		return nil
	})
	l.Deny(ec2sim.Action("CreateRoute"))
	l.Delete(old)
	replacement := l.Join("reused", ec2sim.SubnetB, "100.96.9.0/24")
	thaw()

	// Had it inherited the condition it would be in service, and never be marked unavailable.
	l.Reported(harness.Unavailable, replacement)
}
