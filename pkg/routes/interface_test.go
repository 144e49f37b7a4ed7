package routes_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/multiroute-ccm/multiroute/pkg/routes"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

func TestListRoutes(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		r.fork = true
		e.ClusterCIDR = ec2sim.ClusterCIDR + ",fd00::/32"
		e.Put("100.97.0.0/24", "eni-dead", ec2sim.TableA, ec2sim.TableB)
		e.Put("100.64.0.0/10", "eni-dead", ec2sim.TableA)
		e.Deny(ec2sim.Action("DeleteRoute"))
		oddly := e.Join("oddly", ec2sim.SubnetA, "100.96.000.7/24", "FD00:0:0:0::/64")
		refused := e.Join("refused", ec2sim.SubnetA, "8.8.8.0/24")
		e.Start()
		e.Reported(harness.Routed, oddly)
		e.Reported(harness.Unavailable, refused)
		e.Settle()

		listed, err := r.controller.ListRoutes(e.Context(), "k")
		require.NoError(e, err)
		require.Equal(e, []*cloudprovider.Route{
			{Name: "k-100.96.000.7/24", TargetNode: "oddly", DestinationCIDR: "100.96.000.7/24"},
			{Name: "k-FD00:0:0:0::/64", TargetNode: "oddly", DestinationCIDR: "FD00:0:0:0::/64"},
			{Name: "k-100.97.0.0/24", DestinationCIDR: "100.97.0.0/24"},
		}, listed)
		require.ErrorContains(e, r.controller.DeleteRoute(e.Context(), "k", listed[2]), ec2sim.TableB+": ec2:DeleteRoute: UnauthorizedOperation")

		e.Deny(ec2sim.Action("DescribeRouteTables"))
		e.Settle()
		_, err = r.controller.ListRoutes(e.Context(), "k")
		require.ErrorContains(e, err, "ec2:DescribeRouteTables: UnauthorizedOperation")
	})
}

func TestCallsCannotOverruleTheNodes(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		nodes := e.Running()
		e.Settle()
		own := &cloudprovider.Route{TargetNode: "node-0", DestinationCIDR: nodes[0].CIDRs[0]}
		require.NoError(e, r.controller.DeleteRoute(e.Context(), "k", own))
		require.NoError(e, r.controller.CreateRoute(e.Context(), "k", "", own))
		require.ErrorContains(e, r.controller.CreateRoute(e.Context(), "k", "", &cloudprovider.Route{TargetNode: "node-1", DestinationCIDR: own.DestinationCIDR}), "not a pod CIDR")
		require.ErrorContains(e, r.controller.CreateRoute(e.Context(), "k", "", &cloudprovider.Route{TargetNode: "gone", DestinationCIDR: own.DestinationCIDR}), "no Node gone")
		e.Quiet()
		require.Empty(e, e.Writes(ec2sim.Action("DeleteRoute", "ReplaceRoute")))
	})
}

func TestProviderIDs(t *testing.T) {
	for providerID, want := range map[string][2]string{
		"aws:///eu-west-1a/i-0abc": {"i-0abc", "eu-west-1a"},
		"aws://eu-west-1a/i-0abc":  {"i-0abc", "eu-west-1a"},
		"aws:////i-0abc":           {"i-0abc", ""},
		"aws:///i-0abc/":           {"i-0abc", ""},
		"i-0abc":                   {"i-0abc", ""},
		"":                         {},
		"aws:///eu-west-1a/0a1b/fargate-10.0.0.1": {},
		"eks-hybrid:///eu-west-1/demo/i-0abc":     {},
		"aws:///eu-west-1a/i-*":                   {},
	} {
		node := routes.PlanNode(&v1.Node{Spec: v1.NodeSpec{ProviderID: providerID}})
		require.Equal(t, want, [2]string{node.Instance, node.Zone}, providerID)
	}
}
