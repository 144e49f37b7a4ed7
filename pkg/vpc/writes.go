package vpc

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// ActionFor returns the action that makes a change, given the instance that the
// change names.
func ActionFor(change plan.Change, instance plan.Instance) Action {
	switch change.Op {
	case plan.Create:
		return CreateRoute
	case plan.Replace:
		return ReplaceRoute
	case plan.Delete:
		return DeleteRoute
	case plan.DisableCheck:
	}
	// The usual IAM policies grant only the call on the instance, which EC2
	// refuses if the instance has several interfaces.
	if len(instance.Interfaces) > 1 {
		return ModifyNetworkInterfaceAttribute
	}
	return ModifyInstanceAttribute
}

// Write makes one request for a change. Deleting a route that is not there succeeds.
func (c *Client) Write(ctx context.Context, action Action, change plan.Change) error {
	err := c.call(ctx, action, func(ctx context.Context) error { return c.write(ctx, action, change, nil) })
	if err != nil && action == DeleteRoute && Classify(err) == RouteNotFound {
		return nil
	}
	return err
}

// Try asks EC2 whether the caller is allowed to make a Write, and changes nothing.
func (c *Client) Try(ctx context.Context, action Action, change plan.Change) error {
	err := c.call(ctx, action, func(ctx context.Context) error { return c.write(ctx, action, change, aws.Bool(true)) })
	if codeOf(err) == "DryRunOperation" {
		return nil
	}
	return err
}

// write targets the interface and not the instance, which EC2 accepts however
// many interfaces the instance has.
func (c *Client) write(ctx context.Context, action Action, change plan.Change, dryRun *bool) (err error) {
	var v4, v6 *string
	if plan.FamilyOf(change.Destination) == plan.IPv6 {
		v6 = aws.String(change.Destination.String())
	} else {
		v4 = aws.String(change.Destination.String())
	}
	off := &types.AttributeBooleanValue{Value: aws.Bool(false)}

	switch action {
	case CreateRoute:
		_, err = c.api.CreateRoute(ctx, &ec2.CreateRouteInput{
			RouteTableId: &change.Table, DestinationCidrBlock: v4, DestinationIpv6CidrBlock: v6, NetworkInterfaceId: &change.Interface, DryRun: dryRun,
		})
	case ReplaceRoute:
		_, err = c.api.ReplaceRoute(ctx, &ec2.ReplaceRouteInput{
			RouteTableId: &change.Table, DestinationCidrBlock: v4, DestinationIpv6CidrBlock: v6, NetworkInterfaceId: &change.Interface, DryRun: dryRun,
		})
	case DeleteRoute:
		_, err = c.api.DeleteRoute(ctx, &ec2.DeleteRouteInput{
			RouteTableId: &change.Table, DestinationCidrBlock: v4, DestinationIpv6CidrBlock: v6, DryRun: dryRun,
		})
	case ModifyInstanceAttribute:
		_, err = c.api.ModifyInstanceAttribute(ctx, &ec2.ModifyInstanceAttributeInput{
			InstanceId: &change.Instance, SourceDestCheck: off, DryRun: dryRun,
		})
	case ModifyNetworkInterfaceAttribute:
		_, err = c.api.ModifyNetworkInterfaceAttribute(ctx, &ec2.ModifyNetworkInterfaceAttributeInput{
			NetworkInterfaceId: &change.Interface, SourceDestCheck: off, DryRun: dryRun,
		})
	default:
		err = fmt.Errorf("%s is not a write", action)
	}
	return err
}
