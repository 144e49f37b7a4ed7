package vpc

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

const instancesPerCall = 500

var instanceIDPattern = regexp.MustCompile(`i-[0-9A-Za-z-]+`)

// Lookup is the answer for some of the instances that were asked for.
type Lookup struct {
	// Instances has the state plan.NotFound for an ID that EC2 does not know, and also
	// Omitted for one that it has left out of its answer.
	Instances []plan.Instance
	// Failed are the IDs that Err kept from being read.
	Failed []string
	Err    error
}

// Instances reads the instances that are the keys of zones, and gives each to
// deliver exactly once, as soon as it is known. Calls of deliver may overlap.
//
// While a zone is impaired, EC2 fails any request that names an instance there or names none. So instances are asked
// for by ID, not by filter, and a batch that fails is asked for again zone by zone. The values of zones may be empty.
func (c *Client) Instances(ctx context.Context, zones map[string]string, deliver func(Lookup)) {
	var running sync.WaitGroup
	var read func(ids []string)
	read = func(ids []string) {
		failure := c.lookUp(ctx, ids, deliver)
		byZone := map[string][]string{}
		for _, id := range failure.Failed {
			byZone[zones[id]] = append(byZone[zones[id]], id)
		}
		if len(byZone) > 1 && mayBeOneZones(failure.Err) {
			for _, inZone := range byZone {
				running.Go(func() { read(inZone) })
			}
		} else if failure.Err != nil {
			deliver(failure)
		}
	}
	for batch := range slices.Chunk(slices.Sorted(maps.Keys(zones)), instancesPerCall) {
		running.Go(func() { read(batch) })
	}
	running.Wait()
}

// AllInstances is Instances for a caller that waits for all of them. It returns
// those that it could read, and an error if there were others.
func (c *Client) AllInstances(ctx context.Context, zones map[string]string) (map[string]plan.Instance, error) {
	found := make(map[string]plan.Instance, len(zones))
	var err error
	var mu sync.Mutex
	c.Instances(ctx, zones, func(lookup Lookup) {
		mu.Lock()
		defer mu.Unlock()
		for _, instance := range lookup.Instances {
			found[instance.ID] = instance
		}
		err = cmp.Or(err, lookup.Err)
	})
	return found, err
}

// mayBeOneZones reports whether an error may be due to the instances of a single zone.
func mayBeOneZones(err error) bool {
	return !slices.Contains([]Class{Throttled, Denied, ClientFailure}, Classify(err)) && !errors.Is(err, errImplausible)
}

// lookUp delivers what it can read, and returns the rest.
func (c *Client) lookUp(ctx context.Context, ids []string, deliver func(Lookup)) Lookup {
	// With no IDs, EC2 would return every instance.
	for len(ids) > 0 {
		found, err := c.describeInstances(ctx, ids)
		if err == nil {
			deliver(Lookup{Instances: found})
			break
		}
		// One unknown ID fails the request, and the message names it.
		named := instanceIDPattern.FindAllString(err.Error(), -1)
		var unknown []plan.Instance
		var rest []string
		for _, id := range ids {
			if len(ids) == 1 || slices.Contains(named, id) {
				unknown = append(unknown, plan.Instance{ID: id, State: plan.NotFound})
			} else {
				rest = append(rest, id)
			}
		}
		if Classify(err) != InstanceNotFound || len(unknown) == 0 {
			return Lookup{Failed: ids, Err: err}
		}
		deliver(Lookup{Instances: unknown})
		ids = rest
	}
	return Lookup{}
}

// describeInstances returns one instance for each of the IDs, which are sorted.
func (c *Client) describeInstances(ctx context.Context, ids []string) ([]plan.Instance, error) {
	pages := ec2.NewDescribeInstancesPaginator(c.api, &ec2.DescribeInstancesInput{InstanceIds: ids})
	reservations, err := readPages(ctx, c, DescribeInstances, pages, func(out *ec2.DescribeInstancesOutput) []types.Reservation { return out.Reservations })
	found := make([]plan.Instance, len(ids))
	for i, id := range ids {
		found[i] = plan.Instance{ID: id, State: plan.NotFound, Omitted: true}
	}
	for _, reservation := range reservations {
		for _, in := range reservation.Instances {
			// One that is shown without a state counts as left out, which proves nothing about it.
			if i, asked := slices.BinarySearch(ids, aws.ToString(in.InstanceId)); asked && in.State != nil {
				found[i] = convertInstance(&in, aws.ToString(reservation.OwnerId))
			}
		}
	}
	return found, err
}

func convertInstance(in *types.Instance, owner string) plan.Instance {
	instance := plan.Instance{
		ID: aws.ToString(in.InstanceId), VPC: aws.ToString(in.VpcId), Owner: owner, State: plan.State(in.State.Name),
		Clusters: plan.ClusterIDs(tagMap(in.Tags)),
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
	eni.Device = -1 // An interface that EC2 shows with no attachment must not be mistaken for the primary one.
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
