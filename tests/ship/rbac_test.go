package ship

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// may asks the API server whether an account of kube-system may do something there.
func may(l *scenario.Live, account string, request ...string) bool {
	out := l.Exec("", nil, l.Tool("kubectl"), append([]string{
		"--cache-dir=" + l.Cluster.Dir, "--namespace=" + namespace, "--as=system:serviceaccount:kube-system:" + account, "auth", "can-i",
	}, request...)...)
	require.Regexp(l, `^(yes|no)\b`, out.Stdout, out.Stderr)
	return out.Code == 0
}

// Neither role may list pods, or the CNIs' objects.
func TestBinaryRunsUnderUpstreamsAndKopssRBAC(t *testing.T) {
	l := scenario.NewLive(t)
	helm(l, "install", complete, upstreamChart(t))
	checkRoutes(l, complete, "--cluster-cidr="+ec2sim.ClusterCIDR)

	// kops grants the same, but may read ServiceAccounts, and gets tokens for only three.
	role, err := l.Kube.RbacV1().ClusterRoles().Get(t.Context(), "system:cloud-controller-manager", metav1.GetOptions{})
	require.NoError(t, err)
	i := slices.IndexFunc(role.Rules, func(r rbacv1.PolicyRule) bool { return r.Resources[0] == "serviceaccounts/token" })
	role.Rules[i].ResourceNames = []string{"node-controller", "service-controller", "route-controller"}
	role.Rules = append(role.Rules, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"serviceaccounts"}, Verbs: []string{"get"}})
	_, err = l.Kube.RbacV1().ClusterRoles().Update(t.Context(), role, metav1.UpdateOptions{})
	require.NoError(t, err)
	checkRoutes(l, complete, "--cluster-cidr="+ec2sim.ClusterCIDR, ownTokens)
}

func TestEachControllerRunsAsItsOwnAccount(t *testing.T) {
	l := scenario.NewLive(t)
	install(l, routesOnly, withOwnTokens, "--set=removeStartupTaint=true")
	checkRoutes(l, routesOnly)

	install(l, complete, withOwnTokens, `--set=extraArgs={--controllers=*\,tagging,--tags=team=network,--resources=instance}`, "--set=doctor.enabled=true")
	runPod(l, complete)
	m := join(l)
	l.Within(time.Minute, func() error {
		if l.Node(m).Labels["k8s.io/cloud-provider-aws"] == "" {
			return errors.New("the tagging controller has not labelled the Node")
		}
		return nil
	})

	// These are the bounds that docs/security.md gives.
	for _, account := range []string{"cloud-controller-manager", routesOnly, doctorName, "tagging-controller"} {
		require.False(t, may(l, account, "get", "secrets"), account)
		require.False(t, may(l, account, "create", "pods"), account)
		require.False(t, may(l, account, "create", "rolebindings"), account)
	}
	require.False(t, may(l, routesOnly, "delete", "nodes"))
}

func TestOnlyTheTokensThatAreUsedAreGranted(t *testing.T) {
	t.Parallel()
	standard := []string{"route-controller", "node-controller", "service-controller", "aws-cloud-provider"}
	for values, want := range map[string][]string{
		"routesOnly=false":                                                 nil,
		"args={" + ownTokens + "=false}":                                   nil,
		"extraArgs={" + ownTokens + "=True}":                               standard,
		"args={" + ownTokens + "=$(OWN_TOKENS)}":                           standard,
		"args={--use_service_account_credentials}":                         standard,
		"namespace=cloud,args={" + ownTokens + "}":                         standard,
		"args={" + ownTokens + `,--controllers=*\,-tagging}`:               standard,
		"args={" + ownTokens + ",--controllers,tagging,--controllers=*}":   append(standard, "tagging-controller"),
		"routesOnly=true,args={" + ownTokens + "}":                         {"route-controller"},
		"routesOnly=true,removeStartupTaint=true,args={" + ownTokens + "}": {"route-controller", "node-controller"},
		"extraTokenAccounts={route-controller}":                            {"route-controller"},
	} {
		manifests := render(t, "--set="+values)
		role := object[rbacv1.Role](t, manifests, "Role")
		if want == nil {
			require.NotContains(t, manifests, "serviceaccounts", values)
			continue
		}
		require.Equal(t, "kube-system", role.Namespace, values)
		require.Equal(t, 1, strings.Count(manifests, "serviceaccounts/token"), values)
		require.ElementsMatch(t, want, role.Rules[len(role.Rules)-1].ResourceNames, values)
	}
}

func TestOptionalGrants(t *testing.T) {
	t.Parallel()
	for values, want := range map[string][]string{
		"routesOnly=true": {"list pods", "watch ciliumnodes", "watch ipamblocks"},
		"routesOnly=true,routes.podCIDRSource=auto,rbac.listPods=false":     {"watch ciliumnodes", "watch ipamblocks"},
		"routesOnly=true,routes.podCIDRSource=node,removeStartupTaint=true": {"list pods", "patch nodes"},
		"routesOnly=true,routes.podCIDRSource=cilium":                       {"list pods", "watch ciliumnodes"},
		"rbac.listPods=false,cloudConfig=[Routes]\nPodCIDRSource = Calico":  {"patch nodes", "watch ipamblocks"},
	} {
		var granted []string
		for _, role := range objects[rbacv1.ClusterRole](t, render(t, "--set="+values), "ClusterRole") {
			for _, rule := range role.Rules {
				for _, grant := range []string{"list pods", "patch nodes", "watch ciliumnodes", "watch ipamblocks"} {
					if verb, resource, _ := strings.Cut(grant, " "); slices.Contains(rule.Verbs, verb) && slices.Contains(rule.Resources, resource) {
						granted = append(granted, grant)
					}
				}
			}
		}
		require.ElementsMatch(t, want, granted, values)
	}
}
