package vpc

import (
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// The reads in this file and in inspect_network.go explain routes. Keeping them takes none of these.

// The actions of Subnets and SecurityGroups.
const (
	DescribeSubnets        Action = "DescribeSubnets"
	DescribeSecurityGroups Action = "DescribeSecurityGroups"
)

const itemsPerPage = 1000

// FindVPCs returns the region's VPCs that have a matching route table.
func (c *Client) FindVPCs(ctx context.Context, match func(plan.Table) bool) ([]string, error) {
	tables, err := c.describeTables(ctx, ec2.DescribeRouteTablesInput{MaxResults: aws.Int32(tablesPerPage)})
	var ids []string
	for _, table := range tables {
		if id := aws.ToString(table.VpcId); !slices.Contains(ids, id) && match(convertTable(table)) {
			ids = append(ids, id)
		}
	}
	return ids, err
}
