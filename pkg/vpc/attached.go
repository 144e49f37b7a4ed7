package vpc

import (
	"net/netip"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

func convertInstance(in *types.Instance) plan.Instance {
	instance := plan.Instance{
		ID: aws.ToString(in.InstanceId), VPC: aws.ToString(in.VpcId),
		Clusters: plan.ClusterIDs(tagMap(in.Tags)),
	}
	if in.State != nil {
		instance.State = plan.State(in.State.Name)
	}
	if in.Placement != nil {
		instance.Zone = aws.ToString(in.Placement.AvailabilityZone)
	}
	for _, eni := range in.NetworkInterfaces {
		attached := convertInterface(eni)
		// Read the flag where it is written: on the instance, if it has one interface.
		if len(in.NetworkInterfaces) == 1 && in.SourceDestCheck != nil {
			attached.SourceDestCheck = *in.SourceDestCheck
		}
		instance.Interfaces = append(instance.Interfaces, attached)
		for _, prefix := range eni.Ipv4Prefixes {
			instance.Prefixes = append(instance.Prefixes, parsePrefix(prefix.Ipv4Prefix))
		}
		for _, prefix := range eni.Ipv6Prefixes {
			instance.Prefixes = append(instance.Prefixes, parsePrefix(prefix.Ipv6Prefix))
		}
	}
	return instance
}

func convertInterface(in types.InstanceNetworkInterface) plan.Interface {
	eni := plan.Interface{
		ID: aws.ToString(in.NetworkInterfaceId), Subnet: aws.ToString(in.SubnetId), SourceDestCheck: in.SourceDestCheck == nil || *in.SourceDestCheck,
	}
	eni.Device = -1 // An interface that EC2 shows with no attachment must not pass for the primary one.
	if in.Attachment != nil {
		eni.Card, eni.Device = int(aws.ToInt32(in.Attachment.NetworkCardIndex)), int(aws.ToInt32(in.Attachment.DeviceIndex))
	}
	for _, group := range in.Groups {
		eni.SecurityGroups = append(eni.SecurityGroups, aws.ToString(group.GroupId))
	}
	// The primary address comes first. EC2 lists it again among the others.
	texts := []*string{in.PrivateIpAddress}
	for _, private := range in.PrivateIpAddresses {
		texts = append(texts, private.PrivateIpAddress)
	}
	for _, v6 := range in.Ipv6Addresses {
		texts = append(texts, v6.Ipv6Address)
	}
	for _, text := range texts {
		address, err := netip.ParseAddr(aws.ToString(text))
		if err == nil && !slices.Contains(eni.Addresses, address) {
			eni.Addresses = append(eni.Addresses, address)
		}
	}
	return eni
}
