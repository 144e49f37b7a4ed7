package vpc

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

const (
	instancesPerCall = 500
	// maxSplits limits the requests that one lookup spends on finding the instances that make it fail.
	maxSplits = 16
)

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
// deliver exactly once, as soon as it is known. Calls of deliver do not overlap.
//
// While a zone is impaired, EC2 fails any request that names an instance there
// or names none. So instances are asked for by ID, not by filter, and a batch
// that fails is split, first by the values of zones, which may be empty.
func (c *Client) Instances(ctx context.Context, zones map[string]string, deliver func(Lookup)) {
	l := &lookup{client: c, zones: zones, deliver: deliver}
	ids := slices.Collect(maps.Keys(zones))
	// When the splits run out, it is not the same instances that go unread every time.
	rand.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	l.read(ctx, slices.Collect(slices.Chunk(ids, instancesPerCall)), false)
}

// AllInstances is Instances for a caller that waits for all of them. It returns
// those that it could read, and an error if there were others.
func (c *Client) AllInstances(ctx context.Context, zones map[string]string) (map[string]plan.Instance, error) {
	found := make(map[string]plan.Instance, len(zones))
	var err error
	c.Instances(ctx, zones, func(lookup Lookup) {
		for _, instance := range lookup.Instances {
			found[instance.ID] = instance
		}
		if lookup.Err != nil {
			err = lookup.Err
		}
	})
	return found, err
}

type lookup struct {
	client *Client
	zones  map[string]string
	splits atomic.Int32

	mu      sync.Mutex
	deliver func(Lookup)
}

func (l *lookup) answer(result Lookup) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.deliver(result)
}

// read asks for the parts at once, and narrows down those that fail. If they are
// the halves of one zone and both fail, the whole zone is assumed to be impaired.
func (l *lookup) read(ctx context.Context, parts [][]string, oneZone bool) {
	failures := make([]Lookup, len(parts))
	var running sync.WaitGroup
	for i, part := range parts {
		running.Go(func() { failures[i] = l.try(ctx, part) })
	}
	running.Wait()

	failures = slices.DeleteFunc(failures, func(f Lookup) bool { return f.Err == nil })
	zoneWide := oneZone && len(failures) == len(parts)
	for _, failure := range failures {
		if zoneWide || len(failure.Failed) == 1 || !splitMayHelp(failure.Err) || ctx.Err() != nil || l.splits.Add(1) > maxSplits {
			l.answer(failure)
			continue
		}
		parts, oneZone := l.split(failure.Failed)
		running.Go(func() { l.read(ctx, parts, oneZone) })
	}
	running.Wait()
}

// splitMayHelp reports whether an error may be due to only some of the instances.
func splitMayHelp(err error) bool {
	return !slices.Contains([]Class{Throttled, Denied, ClientFailure}, Classify(err)) && !errors.Is(err, errImplausible)
}

// try delivers what it can read, and returns the rest.
func (l *lookup) try(ctx context.Context, ids []string) Lookup {
	// With no IDs, EC2 would return every instance.
	for len(ids) > 0 {
		found, err := l.client.describeInstances(ctx, ids)
		if err == nil {
			return l.answerFound(ids, found)
		}
		// One unknown ID fails the request, and the message names it.
		unknown, rest := namedBy(err, ids)
		if Classify(err) != InstanceNotFound || len(unknown) == 0 {
			return Lookup{Failed: ids, Err: err}
		}
		l.answer(Lookup{Instances: notFound(unknown)})
		ids = rest
	}
	return Lookup{}
}

// answerFound delivers the instances of an answer, and returns those that it has with no state.
func (l *lookup) answerFound(ids []string, found map[string]plan.Instance) Lookup {
	var read, garbled Lookup
	for _, id := range ids {
		switch instance, listed := found[id]; {
		case !listed:
			read.Instances = append(read.Instances, plan.Instance{ID: id, State: plan.NotFound, Omitted: true})
		case instance.State == "":
			garbled.Failed = append(garbled.Failed, id)
			garbled.Err = implausible(DescribeInstances, "it has instance %s with no state", slices.Min(garbled.Failed))
		default:
			read.Instances = append(read.Instances, instance)
		}
	}
	if len(read.Instances) > 0 {
		l.answer(read)
	}
	return garbled
}

func (l *lookup) split(ids []string) (parts [][]string, oneZone bool) {
	byZone := map[string][]string{}
	for _, id := range ids {
		byZone[l.zones[id]] = append(byZone[l.zones[id]], id)
	}
	if len(byZone) > 1 {
		return slices.Collect(maps.Values(byZone)), false
	}
	return [][]string{ids[:len(ids)/2], ids[len(ids)/2:]}, l.zones[ids[0]] != ""
}

func namedBy(err error, ids []string) (named, rest []string) {
	inMessage := instanceIDPattern.FindAllString(err.Error(), -1)
	for _, id := range ids {
		if len(ids) == 1 || slices.Contains(inMessage, id) {
			named = append(named, id)
		} else {
			rest = append(rest, id)
		}
	}
	return named, rest
}

func notFound(ids []string) []plan.Instance {
	instances := make([]plan.Instance, len(ids))
	for i, id := range ids {
		instances[i] = plan.Instance{ID: id, State: plan.NotFound}
	}
	return instances
}

func (c *Client) describeInstances(ctx context.Context, ids []string) (map[string]plan.Instance, error) {
	hasList := false
	reservations, err := readPages(ctx, c, DescribeInstances, c.API.DescribeInstances,
		func(token *string) *ec2.DescribeInstancesInput {
			return &ec2.DescribeInstancesInput{InstanceIds: ids, NextToken: token}
		},
		func(out *ec2.DescribeInstancesOutput) ([]types.Reservation, *string) {
			hasList = hasList || out.Reservations != nil
			return out.Reservations, out.NextToken
		})
	// EC2 sends the list even when it is empty. A proxy's page must not read as "all have ended".
	if err == nil && !hasList {
		err = implausible(DescribeInstances, "it has no list of instances")
	}
	found := make(map[string]plan.Instance, len(ids))
	for _, reservation := range reservations {
		for i := range reservation.Instances {
			instance := convertInstance(&reservation.Instances[i])
			instance.Owner = aws.ToString(reservation.OwnerId)
			found[instance.ID] = instance
		}
	}
	return found, err
}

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
