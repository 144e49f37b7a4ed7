package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go"

	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// nameTag lets a person find what a run that was killed has left. Nothing is ever removed by its tag.
const nameTag = "multiroute-contract"

// throwaway makes a VPC, and removes exactly the IDs that EC2 gave it.
type throwaway struct {
	api *ec2.Client
	log io.Writer
	// ids are those of the resources that exist, in the order in which they were made.
	ids []string
}

func tagged(kind types.ResourceType) []types.TagSpecification {
	return []types.TagSpecification{{ResourceType: kind, Tags: []types.Tag{{Key: aws.String("Name"), Value: aws.String(nameTag)}}}}
}

// build makes what a fixture needs. None of it is charged for.
func (t *throwaway) build(ctx context.Context) (*fixture, error) {
	vpcID, err := t.create(ctx, t.createVPC, "")
	if err != nil {
		return nil, err
	}
	f := &fixture{api: t.api, client: vpc.NewClient(t.api, vpcID), tables: make([]string, tableCount)}
	f.deleteDoomed = func(ctx context.Context) error { return t.remove(ctx, f.doomed) }
	for i := range f.tables {
		if f.tables[i], err = t.create(ctx, t.createTable, vpcID); err != nil {
			return nil, err
		}
	}
	if f.goneTable, err = t.create(ctx, t.createTable, vpcID); err != nil {
		return nil, err
	}
	if f.subnet, err = t.create(ctx, t.createSubnet, vpcID); err != nil {
		return nil, err
	}
	for _, id := range []*string{&f.first, &f.second, &f.doomed, &f.goneInterface} {
		if *id, err = t.create(ctx, t.createInterface, f.subnet); err != nil {
			return nil, err
		}
	}

	// EC2 may not know a new ID yet, or may still know a deleted one. Neither should fail a check.
	for _, step := range []func() error{
		func() error { return t.awaitVisible(ctx, f) },
		func() error {
			_, tagErr := t.api.CreateTags(ctx, &ec2.CreateTagsInput{Resources: f.tables[:1], Tags: []types.Tag{{Key: aws.String(tagKey), Value: aws.String(tagValue)}}})
			_, err := t.create(ctx, func(ctx context.Context, table string) (*string, error) { return t.associate(ctx, table, f.subnet) }, f.tables[0])
			return errors.Join(tagErr, err)
		},
		func() error { return errors.Join(t.remove(ctx, f.goneTable), t.remove(ctx, f.goneInterface)) },
		func() error { return t.awaitGone(ctx, f) },
	} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return f, nil
}

func (t *throwaway) awaitVisible(ctx context.Context, f *fixture) error {
	return retryWhile(ctx, "NotFound", func() error {
		_, tablesErr := t.api.DescribeRouteTables(ctx, &ec2.DescribeRouteTablesInput{RouteTableIds: append([]string{f.goneTable}, f.tables...)})
		_, interfacesErr := t.api.DescribeNetworkInterfaces(ctx, &ec2.DescribeNetworkInterfacesInput{
			NetworkInterfaceIds: []string{f.first, f.second, f.doomed, f.goneInterface},
		})
		return errors.Join(tablesErr, interfacesErr)
	})
}

func (t *throwaway) awaitGone(ctx context.Context, f *fixture) error {
	for deadline := time.Now().Add(lagBound); time.Now().Before(deadline) && sleep(ctx, pollInterval); {
		if _, err := t.api.DescribeRouteTables(ctx, &ec2.DescribeRouteTablesInput{RouteTableIds: []string{f.goneTable}}); err != nil {
			break
		}
	}
	return ctx.Err()
}

// create makes one resource inside parent. An interrupt does not cancel the
// request, or its ID would be lost. For the same reason the SDK does not retry it.
func (t *throwaway) create(ctx context.Context, send func(ctx context.Context, parent string) (*string, error), parent string) (string, error) {
	var id *string
	err := retryWhile(ctx, "NotFound", func() (err error) {
		request, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		id, err = send(request, parent)
		return err
	})
	if err != nil {
		return "", err
	}
	t.ids = append(t.ids, *id)
	fmt.Fprintln(t.log, "made    ", *id)
	return *id, nil
}

func once(o *ec2.Options) { o.Retryer = aws.NopRetryer{} }

func (t *throwaway) createVPC(ctx context.Context, _ string) (*string, error) {
	out, err := t.api.CreateVpc(ctx, &ec2.CreateVpcInput{
		CidrBlock: aws.String(vpcCIDR), AmazonProvidedIpv6CidrBlock: aws.Bool(true), TagSpecifications: tagged(types.ResourceTypeVpc),
	}, once)
	if err != nil {
		return nil, err
	}
	return out.Vpc.VpcId, nil
}

func (t *throwaway) createSubnet(ctx context.Context, vpcID string) (*string, error) {
	out, err := t.api.CreateSubnet(ctx, &ec2.CreateSubnetInput{VpcId: &vpcID, CidrBlock: aws.String(subnetCIDR), TagSpecifications: tagged(types.ResourceTypeSubnet)}, once)
	if err != nil {
		return nil, err
	}
	return out.Subnet.SubnetId, nil
}

func (t *throwaway) createTable(ctx context.Context, vpcID string) (*string, error) {
	out, err := t.api.CreateRouteTable(ctx, &ec2.CreateRouteTableInput{VpcId: &vpcID, TagSpecifications: tagged(types.ResourceTypeRouteTable)}, once)
	if err != nil {
		return nil, err
	}
	return out.RouteTable.RouteTableId, nil
}

func (t *throwaway) createInterface(ctx context.Context, subnet string) (*string, error) {
	out, err := t.api.CreateNetworkInterface(ctx, &ec2.CreateNetworkInterfaceInput{SubnetId: &subnet, TagSpecifications: tagged(types.ResourceTypeNetworkInterface)}, once)
	if err != nil {
		return nil, err
	}
	return out.NetworkInterface.NetworkInterfaceId, nil
}

func (t *throwaway) associate(ctx context.Context, table, subnet string) (*string, error) {
	out, err := t.api.AssociateRouteTable(ctx, &ec2.AssociateRouteTableInput{RouteTableId: &table, SubnetId: &subnet}, once)
	if err != nil {
		return nil, err
	}
	return out.AssociationId, nil
}

// removeAll removes the newest resource first, and names whatever is left.
func (t *throwaway) removeAll(ctx context.Context) error {
	var failures error
	for _, id := range slices.Backward(slices.Clone(t.ids)) {
		failures = errors.Join(failures, t.remove(ctx, id))
	}
	if failures != nil {
		return fmt.Errorf("please delete %s by hand: %w", strings.Join(t.ids, ", "), failures)
	}
	return nil
}

func (t *throwaway) remove(ctx context.Context, id string) error {
	// A resource that was made a moment ago may not be found yet, and one that was
	// deleted a moment ago may still count as a dependant.
	err := retryWhile(ctx, "DependencyViolation", func() error {
		return retryWhile(ctx, "NotFound", func() error { return t.delete(ctx, id) })
	})
	if err != nil {
		return fmt.Errorf("removing %s: %w", id, err)
	}
	t.ids = slices.DeleteFunc(t.ids, func(other string) bool { return other == id })
	fmt.Fprintln(t.log, "removed ", id)
	return nil
}

func (t *throwaway) delete(ctx context.Context, id string) (err error) {
	switch kind, _, _ := strings.Cut(id, "-"); kind {
	case "eni":
		_, err = t.api.DeleteNetworkInterface(ctx, &ec2.DeleteNetworkInterfaceInput{NetworkInterfaceId: &id})
	case "rtb":
		_, err = t.api.DeleteRouteTable(ctx, &ec2.DeleteRouteTableInput{RouteTableId: &id})
	case "rtbassoc":
		_, err = t.api.DisassociateRouteTable(ctx, &ec2.DisassociateRouteTableInput{AssociationId: &id})
	case "subnet":
		_, err = t.api.DeleteSubnet(ctx, &ec2.DeleteSubnetInput{SubnetId: &id})
	default:
		_, err = t.api.DeleteVpc(ctx, &ec2.DeleteVpcInput{VpcId: &id})
	}
	return err
}

// retryWhile repeats a request, for up to half a minute, while its error's code ends with the given one.
func retryWhile(ctx context.Context, code string, request func() error) error {
	const attempts = 30
	for attempt := 1; ctx.Err() == nil; attempt++ {
		err := request()
		apiErr, refused := errors.AsType[smithy.APIError](err)
		if !refused || !strings.HasSuffix(apiErr.ErrorCode(), code) || attempt == attempts {
			return err
		}
		sleep(ctx, time.Second)
	}
	return ctx.Err()
}
