package vpc

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// tablesPerPage is the most that DescribeRouteTables allows.
const tablesPerPage = 100

// Tables returns every route table of the VPC, sorted by ID, or none and an error.
func (c *Client) Tables(ctx context.Context) ([]plan.Table, error) {
	tables, _, err := c.readTables(ctx, c.tablesMatching(nil))
	return tables, err
}

// tablesMatching returns the request for the VPC's tables that match all of the filters.
func (c *Client) tablesMatching(filters []types.Filter) ec2.DescribeRouteTablesInput {
	return ec2.DescribeRouteTablesInput{Filters: append(c.inVPC(), filters...), MaxResults: aws.Int32(tablesPerPage)}
}

// readTables returns tables sorted by ID, and whether they came in several pages.
func (c *Client) readTables(ctx context.Context, query ec2.DescribeRouteTablesInput) (tables []plan.Table, paged bool, err error) {
	found, paged, err := c.describeTables(ctx, query)
	for _, in := range found {
		table := convertTable(in)
		tables, err = append(tables, table), cmp.Or(err, c.checkTable(table, aws.ToString(in.VpcId)))
	}
	if wholeVPC := len(query.Filters) == 1; wholeVPC && err == nil {
		err = checkAllTables(tables)
	}
	if err != nil {
		return nil, false, fmt.Errorf("reading the route tables of %s: %w", c.VPC, err)
	}
	// Pages can overlap when tables come and go between them.
	slices.SortStableFunc(tables, byID)
	return slices.CompactFunc(tables, func(a, b plan.Table) bool { return a.ID == b.ID }), paged, nil
}

func byID(a, b plan.Table) int { return cmp.Compare(a.ID, b.ID) }

// FindVPCs returns the region's VPCs that have a matching route table.
func (c *Client) FindVPCs(ctx context.Context, match func(plan.Table) bool) ([]string, error) {
	tables, _, err := c.describeTables(ctx, ec2.DescribeRouteTablesInput{MaxResults: aws.Int32(tablesPerPage)})
	var ids []string
	for _, table := range tables {
		if id := aws.ToString(table.VpcId); !slices.Contains(ids, id) && match(convertTable(table)) {
			ids = append(ids, id)
		}
	}
	return ids, err
}

func (c *Client) describeTables(ctx context.Context, query ec2.DescribeRouteTablesInput) (tables []types.RouteTable, paged bool, err error) {
	tables, err = readPages(ctx, c, DescribeRouteTables, c.API.DescribeRouteTables,
		func(token *string) *ec2.DescribeRouteTablesInput {
			page := query
			page.NextToken, paged = token, token != nil
			return &page
		},
		func(out *ec2.DescribeRouteTablesOutput) ([]types.RouteTable, *string) {
			return out.RouteTables, out.NextToken
		})
	return tables, paged, err
}

func convertTable(in types.RouteTable) plan.Table {
	table := plan.Table{
		ID: aws.ToString(in.RouteTableId), Owner: aws.ToString(in.OwnerId), Tags: tagMap(in.Tags), Routes: make([]plan.Route, 0, len(in.Routes)),
	}
	for _, association := range in.Associations {
		if !inForce(association) {
			continue
		}
		table.Main = table.Main || aws.ToBool(association.Main)
		table.Gateway = cmp.Or(table.Gateway, aws.ToString(association.GatewayId))
		if subnet := aws.ToString(association.SubnetId); subnet != "" {
			table.Subnets = append(table.Subnets, subnet)
		}
	}
	slices.Sort(table.Subnets)
	for _, route := range in.Routes {
		table.Routes = append(table.Routes, convertRoute(route, table.Owner))
	}
	return table
}

func inForce(association types.RouteTableAssociation) bool {
	ended := []types.RouteTableAssociationStateCode{
		types.RouteTableAssociationStateCodeDisassociating,
		types.RouteTableAssociationStateCodeDisassociated,
		types.RouteTableAssociationStateCodeFailed,
	}
	return association.AssociationState == nil || !slices.Contains(ended, association.AssociationState.State)
}

func convertRoute(in types.Route, tableOwner string) plan.Route {
	instanceOwner := aws.ToString(in.InstanceOwnerId)
	route := plan.Route{
		Destination:  parsePrefix(cmp.Or(in.DestinationCidrBlock, in.DestinationIpv6CidrBlock)),
		PrefixList:   aws.ToString(in.DestinationPrefixListId),
		Instance:     aws.ToString(in.InstanceId),
		Interface:    aws.ToString(in.NetworkInterfaceId),
		Blackhole:    in.State == types.RouteStateBlackhole,
		OtherAccount: instanceOwner != "" && tableOwner != "" && instanceOwner != tableOwner,
	}
	for _, target := range []*string{
		in.GatewayId, in.NatGatewayId, in.TransitGatewayId, in.VpcPeeringConnectionId, in.EgressOnlyInternetGatewayId,
		in.LocalGatewayId, in.CarrierGatewayId, in.CoreNetworkArn, in.OdbNetworkArn, in.IpAddress,
	} {
		route.Gateway = cmp.Or(route.Gateway, aws.ToString(target))
	}
	switch {
	// A local route that is pointed at an appliance is recognised if it keeps its origin.
	case in.Origin == types.RouteOriginCreateRouteTable || route.Gateway == "local":
		route.Origin = plan.Local
	case in.Origin == types.RouteOriginCreateRoute:
		route.Origin = plan.Static
	}
	return route
}

// parsePrefix returns the zero prefix, which matches nothing, for what it cannot read.
func parsePrefix(text *string) netip.Prefix {
	prefix, _ := netip.ParsePrefix(aws.ToString(text))
	return prefix.Masked()
}
