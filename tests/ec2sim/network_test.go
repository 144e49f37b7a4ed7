package ec2sim_test

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

var inVPC = []types.Filter{{Name: new("vpc-id"), Values: []string{ec2sim.VPCID}}}

func TestGroupsMergeRulesThatDifferInPeer(t *testing.T) {
	w := ec2sim.ThreeZones()
	w.PrefixLists = map[string][]string{"pl-1": {"192.0.2.0/24"}}
	group := w.Group(ec2sim.NodeGroup)
	group.Ingress = nil
	for _, peer := range []string{"10.0.0.0/16", "fd00::/8", "sg-2", "pl-1"} {
		group.Ingress = append(group.Ingress, ec2sim.Rule{Protocol: ec2sim.TCP, From: 0, To: 443, Peer: peer})
	}
	client := ec2sim.New(w).Client()

	out, err := client.DescribeSecurityGroups(t.Context(), &ec2.DescribeSecurityGroupsInput{Filters: inVPC})
	require.NoError(t, err)
	require.Equal(t, []types.IpPermission{{
		IpProtocol: new("tcp"), FromPort: aws.Int32(0), ToPort: aws.Int32(443),
		IpRanges:         []types.IpRange{{CidrIp: new("10.0.0.0/16")}},
		Ipv6Ranges:       []types.Ipv6Range{{CidrIpv6: new("fd00::/8")}},
		UserIdGroupPairs: []types.UserIdGroupPair{{GroupId: new("sg-2"), UserId: new(ec2sim.Account)}},
		PrefixListIds:    []types.PrefixListId{{PrefixListId: new("pl-1")}},
	}}, out.SecurityGroups[0].IpPermissions)
	egress := out.SecurityGroups[0].IpPermissionsEgress[0]
	require.Equal(t, "-1", *egress.IpProtocol)
	require.Nil(t, egress.FromPort)

	list, err := client.GetManagedPrefixListEntries(t.Context(), &ec2.GetManagedPrefixListEntriesInput{PrefixListId: new("pl-1")})
	require.NoError(t, err)
	require.Equal(t, []types.PrefixListEntry{{Cidr: new("192.0.2.0/24")}}, list.Entries)
	require.Equal(t, "InvalidPrefixListID.NotFound",
		code(client.GetManagedPrefixListEntries(t.Context(), &ec2.GetManagedPrefixListEntriesInput{PrefixListId: new("pl-2")})))
}

func TestACLsListTheirSubnetsAndClosingEntries(t *testing.T) {
	w := ec2sim.ThreeZones()
	w.ACLs = append(w.ACLs, ec2sim.ACL{ID: "acl-2", VPC: ec2sim.VPCID, Ingress: []ec2sim.ACLEntry{
		{Number: 10, Allow: true, Protocol: ec2sim.UDP, From: 53, To: 54, CIDR: "fd00::/8"},
	}})
	w.Subnet(ec2sim.SubnetB).ACL = "acl-2"

	out, err := ec2sim.New(w).Client().DescribeNetworkAcls(t.Context(), &ec2.DescribeNetworkAclsInput{Filters: inVPC})
	require.NoError(t, err)
	standard, custom := out.NetworkAcls[0], out.NetworkAcls[1]
	require.True(t, *standard.IsDefault)
	require.Len(t, standard.Associations, 3)
	require.Equal(t, ec2sim.SubnetB, *custom.Associations[0].SubnetId)
	require.Len(t, custom.Entries, 5)
	require.Contains(t, custom.Entries, types.NetworkAclEntry{
		RuleNumber: aws.Int32(10), Egress: new(false), Protocol: new("17"), RuleAction: types.RuleActionAllow,
		Ipv6CidrBlock: new("fd00::/8"), PortRange: &types.PortRange{From: aws.Int32(53), To: aws.Int32(54)},
	})
}

func TestGateways(t *testing.T) {
	w := ec2sim.ThreeZones()
	w.NATGateway(ec2sim.NATB).State = "deleted"
	w.TransitAttachments = []ec2sim.TransitAttachment{
		{ID: "tgw-attach-1", Gateway: "tgw-1", VPC: ec2sim.VPCID, State: "available", Subnets: []string{ec2sim.SubnetA, ec2sim.SubnetB}},
	}
	client := ec2sim.New(w).Client()

	for table, want := range map[string]types.RouteState{ec2sim.TableA: types.RouteStateActive, ec2sim.TableB: types.RouteStateBlackhole} {
		out, err := client.DescribeRouteTables(t.Context(), &ec2.DescribeRouteTablesInput{RouteTableIds: []string{table}})
		require.NoError(t, err)
		require.Equal(t, want, out.RouteTables[0].Routes[2].State)
	}
	nat, err := client.DescribeNatGateways(t.Context(), &ec2.DescribeNatGatewaysInput{Filter: inVPC})
	require.NoError(t, err)
	require.Equal(t, types.NatGatewayStateDeleted, nat.NatGateways[1].State)
	require.Equal(t, ec2sim.PublicSubnet, *nat.NatGateways[1].SubnetId)
	transit, err := client.DescribeTransitGatewayVpcAttachments(t.Context(), &ec2.DescribeTransitGatewayVpcAttachmentsInput{Filters: inVPC})
	require.NoError(t, err)
	require.Equal(t, []string{ec2sim.SubnetA, ec2sim.SubnetB}, transit.TransitGatewayVpcAttachments[0].SubnetIds)
}

func TestInterfaceHasItsOwnSubnetAndAddresses(t *testing.T) {
	w := ec2sim.ThreeZones().DualStack()
	w.AttachIn(w.Instance(w.Self), ec2sim.PublicSubnet)

	out, err := ec2sim.New(w).Client().DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{})
	require.NoError(t, err)
	interfaces := out.Reservations[0].Instances[0].NetworkInterfaces
	require.Equal(t, ec2sim.PublicSubnet, *interfaces[0].SubnetId)
	require.Contains(t, *interfaces[0].Ipv6Addresses[0].Ipv6Address, "2001:db8:0:1::")
	require.Equal(t, ec2sim.SubnetA, *interfaces[1].SubnetId)
	require.Contains(t, *interfaces[1].Ipv6Addresses[0].Ipv6Address, "2001:db8:0:2::")
}

func TestCopyOfTheWorldKeepsItsRules(t *testing.T) {
	sim := ec2sim.New(ec2sim.ThreeZones())
	before := sim.World()
	sim.Update(func(w *ec2sim.World) {
		w.Group(ec2sim.NodeGroup).Ingress[0].Peer = "192.0.2.0/24"
		w.ACL(ec2sim.DefaultACL).Egress[0].Allow = false
		w.NATGateway(ec2sim.NATA).State = "deleted"
	})
	require.Equal(t, ec2sim.ThreeZones(), before)
}
