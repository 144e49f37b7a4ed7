package vpc

import (
	"context"
	"net/netip"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// The reads in this file explain routes. Keeping them takes none of these.

// The actions of Subnets and SecurityGroups.
const (
	DescribeSubnets        Action = "DescribeSubnets"
	DescribeSecurityGroups Action = "DescribeSecurityGroups"
)

const itemsPerPage = 1000

// Subnet is a subnet of the VPC.
type Subnet struct {
	ID, Zone string
	CIDRs    []netip.Prefix
}

// Subnets returns the VPC's subnets.
func (c *Client) Subnets(ctx context.Context, api ec2.DescribeSubnetsAPIClient) ([]Subnet, error) {
	var subnets []Subnet
	err := paginate(func(token *string) (*string, error) {
		out, err := call(ctx, c, DescribeSubnets, api.DescribeSubnets, &ec2.DescribeSubnetsInput{
			Filters: c.inVPC(), MaxResults: aws.Int32(itemsPerPage), NextToken: token,
		})
		if err != nil {
			return nil, err
		}
		for _, in := range out.Subnets {
			subnet := Subnet{ID: aws.ToString(in.SubnetId), Zone: aws.ToString(in.AvailabilityZone)}
			if in.CidrBlock != nil {
				subnet.CIDRs = append(subnet.CIDRs, parsePrefix(in.CidrBlock))
			}
			for _, block := range in.Ipv6CidrBlockAssociationSet {
				subnet.CIDRs = append(subnet.CIDRs, parsePrefix(block.Ipv6CidrBlock))
			}
			subnets = append(subnets, subnet)
		}
		return out.NextToken, nil
	})
	return subnets, err
}

// SecurityGroup is where a group's inbound rules admit traffic from, on any port.
type SecurityGroup struct {
	CIDRs       []netip.Prefix
	PrefixLists []string
}

// SecurityGroups returns the VPC's security groups by ID.
func (c *Client) SecurityGroups(ctx context.Context, api ec2.DescribeSecurityGroupsAPIClient) (map[string]SecurityGroup, error) {
	groups := map[string]SecurityGroup{}
	err := paginate(func(token *string) (*string, error) {
		out, err := call(ctx, c, DescribeSecurityGroups, api.DescribeSecurityGroups, &ec2.DescribeSecurityGroupsInput{
			Filters: c.inVPC(), MaxResults: aws.Int32(itemsPerPage), NextToken: token,
		})
		if err != nil {
			return nil, err
		}
		for _, in := range out.SecurityGroups {
			groups[aws.ToString(in.GroupId)] = convertRules(in.IpPermissions)
		}
		return out.NextToken, nil
	})
	return groups, err
}

func convertRules(rules []types.IpPermission) SecurityGroup {
	var group SecurityGroup
	for _, rule := range rules {
		for _, source := range rule.IpRanges {
			group.CIDRs = append(group.CIDRs, parsePrefix(source.CidrIp))
		}
		for _, source := range rule.Ipv6Ranges {
			group.CIDRs = append(group.CIDRs, parsePrefix(source.CidrIpv6))
		}
		for _, source := range rule.PrefixListIds {
			group.PrefixLists = append(group.PrefixLists, aws.ToString(source.PrefixListId))
		}
	}
	return group
}

// FindVPCs returns the region's VPCs that have a matching route table.
func (c *Client) FindVPCs(ctx context.Context, match func(plan.Table) bool) ([]string, error) {
	var ids []string
	err := c.eachTable(ctx, nil, func(table types.RouteTable) {
		if id := aws.ToString(table.VpcId); !slices.Contains(ids, id) && match(convertTable(table)) {
			ids = append(ids, id)
		}
	})
	return ids, err
}
