package vpc

import (
	"cmp"
	"context"
	"errors"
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

// ErrNoTables is in the error of Tables when the answer has no table. Every VPC has
// a main table, so the VPC is in another account or region.
var ErrNoTables = errors.New("it has no route table, or these credentials do not see the VPC in this region")

// Tables returns the VPC's route tables that match all of the filters, sorted by ID, or none and an error.
func (c *Client) Tables(ctx context.Context, filters ...types.Filter) (tables []plan.Table, err error) {
	found, err := c.describeTables(ctx, append(c.inVPC(), filters...))
	for _, in := range found {
		tables = append(tables, convertTable(in))
	}
	switch {
	case err != nil || len(filters) > 0:
	case len(tables) == 0:
		err = ErrNoTables
	case len(plan.VPCCIDRs(tables)) == 0:
		// The planner learns from the local routes which addresses are the VPC's own, so some table
		// has to show them. A single table may not: its owner can point them at an appliance.
		err = fmt.Errorf("%w: no table has a local route", errImplausible)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the route tables of %s: %w", c.VPC, err)
	}
	// Pages can overlap when tables come and go between them.
	slices.SortStableFunc(tables, byID)
	return slices.CompactFunc(tables, func(a, b plan.Table) bool { return a.ID == b.ID }), nil
}

func byID(a, b plan.Table) int { return cmp.Compare(a.ID, b.ID) }

// FindVPCs returns the region's VPCs that have a matching route table.
func (c *Client) FindVPCs(ctx context.Context, match func(plan.Table) bool) ([]string, error) {
	tables, err := c.describeTables(ctx, nil)
	var ids []string
	for _, table := range tables {
		if id := aws.ToString(table.VpcId); !slices.Contains(ids, id) && match(convertTable(table)) {
			ids = append(ids, id)
		}
	}
	return ids, err
}

func (c *Client) describeTables(ctx context.Context, filters []types.Filter) ([]types.RouteTable, error) {
	pages := ec2.NewDescribeRouteTablesPaginator(c.api, &ec2.DescribeRouteTablesInput{Filters: filters, MaxResults: aws.Int32(tablesPerPage)})
	return readPages(ctx, c, DescribeRouteTables, pages, func(out *ec2.DescribeRouteTablesOutput) []types.RouteTable { return out.RouteTables })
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
