package vpc

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/multiroute-ccm/multiroute/pkg/internal/network"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// The reads in this file serve the plugin's diagnosis. The controller makes none of them.
const (
	describeSubnets        Action = "DescribeSubnets"
	describeSecurityGroups Action = "DescribeSecurityGroups"
	describeNetworkACLs    Action = "DescribeNetworkAcls"
	describeAttachments    Action = "DescribeTransitGatewayVpcAttachments"
	getPrefixListEntries   Action = "GetManagedPrefixListEntries"

	itemsPerPage = 1000
	// entriesPerPage is the most that GetManagedPrefixListEntries allows.
	entriesPerPage = 100
	// valuesPerFilter is the most that EC2 allows in one request.
	valuesPerFilter = 200
)

// Network reads what decides, beside the route tables, whether a packet crosses
// the VPC. Of the prefix lists it reads those that the tables, or the security
// groups of the instances, name. A part that cannot be read is left out, and
// the result says why. The result's type is internal, and may change.
func (c *Client) Network(ctx context.Context, tables []plan.Table, instances map[string]plan.Instance) network.VPC {
	v := network.VPC{PrefixLists: map[string][]netip.Prefix{}}
	v.Subnets, v.SubnetsErr = c.subnets(ctx)
	inUse := groupsInUse(instances)
	v.Groups, v.GroupsErr = c.allGroups(ctx, inUse)
	v.ACLs, v.ACLsErr = c.acls(ctx)
	v.Attachments, v.AttachmentsErr = c.attachments(ctx)
	for _, id := range prefixListsInUse(tables, inUse, v.Groups) {
		entries, err := c.prefixList(ctx, id)
		if err != nil {
			v.PrefixListsErr = err
			continue
		}
		v.PrefixLists[id] = entries
	}
	return v
}

func (c *Client) subnets(ctx context.Context) ([]network.Subnet, error) {
	pages := ec2.NewDescribeSubnetsPaginator(c.api, &ec2.DescribeSubnetsInput{Filters: c.inVPC(), MaxResults: aws.Int32(itemsPerPage)})
	found, err := readPages(ctx, c, describeSubnets, pages, func(out *ec2.DescribeSubnetsOutput) []types.Subnet { return out.Subnets })
	var subnets []network.Subnet
	for _, in := range found {
		subnet := network.Subnet{ID: aws.ToString(in.SubnetId), Zone: aws.ToString(in.AvailabilityZone), Tags: tagMap(in.Tags)}
		if in.BlockPublicAccessStates != nil {
			subnet.BlockPublicAccess = string(in.BlockPublicAccessStates.InternetGatewayBlockMode)
		}
		if in.CidrBlock != nil {
			subnet.CIDRs = append(subnet.CIDRs, parsePrefix(in.CidrBlock))
		}
		for _, block := range in.Ipv6CidrBlockAssociationSet {
			// A block stays listed for a while after it has been disassociated.
			if block.Ipv6CidrBlockState == nil || block.Ipv6CidrBlockState.State == types.SubnetCidrBlockStateCodeAssociated {
				subnet.CIDRs = append(subnet.CIDRs, parsePrefix(block.Ipv6CidrBlock))
			}
		}
		subnets = append(subnets, subnet)
	}
	return subnets, err
}

// allGroups returns the VPC's security groups, and any others that are in use. A group
// that is associated with the VPC is listed only under the VPC that it was created in.
func (c *Client) allGroups(ctx context.Context, inUse []string) (map[string]network.Group, error) {
	groups, err := c.groups(ctx, c.inVPC())
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(slices.Clone(inUse), func(id string) bool { _, read := groups[id]; return read })
	for ids := range slices.Chunk(others, valuesPerFilter) {
		found, err := c.groups(ctx, []types.Filter{{Name: aws.String("group-id"), Values: ids}})
		if err != nil {
			return nil, err
		}
		maps.Copy(groups, found)
	}
	return groups, nil
}

func (c *Client) groups(ctx context.Context, filters []types.Filter) (map[string]network.Group, error) {
	pages := ec2.NewDescribeSecurityGroupsPaginator(c.api, &ec2.DescribeSecurityGroupsInput{Filters: filters, MaxResults: aws.Int32(itemsPerPage)})
	found, err := readPages(ctx, c, describeSecurityGroups, pages, func(out *ec2.DescribeSecurityGroupsOutput) []types.SecurityGroup { return out.SecurityGroups })
	groups := make(map[string]network.Group, len(found))
	for _, in := range found {
		groups[aws.ToString(in.GroupId)] = network.Group{Inbound: groupRules(in.IpPermissions), Outbound: groupRules(in.IpPermissionsEgress)}
	}
	return groups, err
}

func (c *Client) acls(ctx context.Context) ([]network.ACL, error) {
	pages := ec2.NewDescribeNetworkAclsPaginator(c.api, &ec2.DescribeNetworkAclsInput{Filters: c.inVPC(), MaxResults: aws.Int32(itemsPerPage)})
	found, err := readPages(ctx, c, describeNetworkACLs, pages, func(out *ec2.DescribeNetworkAclsOutput) []types.NetworkAcl { return out.NetworkAcls })
	var acls []network.ACL
	for _, in := range found {
		acls = append(acls, convertACL(in))
	}
	return acls, err
}

// attachments returns the transit gateway attachments that carry traffic.
func (c *Client) attachments(ctx context.Context) ([]network.Attachment, error) {
	pages := ec2.NewDescribeTransitGatewayVpcAttachmentsPaginator(c.api, &ec2.DescribeTransitGatewayVpcAttachmentsInput{Filters: c.inVPC(), MaxResults: aws.Int32(itemsPerPage)})
	found, err := readPages(ctx, c, describeAttachments, pages, func(out *ec2.DescribeTransitGatewayVpcAttachmentsOutput) []types.TransitGatewayVpcAttachment {
		return out.TransitGatewayVpcAttachments
	})
	var attachments []network.Attachment
	for _, in := range found {
		if in.State == types.TransitGatewayAttachmentStateAvailable || in.State == types.TransitGatewayAttachmentStateModifying {
			attachments = append(attachments, network.Attachment{Gateway: aws.ToString(in.TransitGatewayId), Subnets: slices.Sorted(slices.Values(in.SubnetIds))})
		}
	}
	return attachments, err
}

func (c *Client) prefixList(ctx context.Context, id string) ([]netip.Prefix, error) {
	pages := ec2.NewGetManagedPrefixListEntriesPaginator(c.api, &ec2.GetManagedPrefixListEntriesInput{PrefixListId: &id, MaxResults: aws.Int32(entriesPerPage)})
	found, err := readPages(ctx, c, getPrefixListEntries, pages, func(out *ec2.GetManagedPrefixListEntriesOutput) []types.PrefixListEntry { return out.Entries })
	var entries []netip.Prefix
	for _, entry := range found {
		entries = append(entries, parsePrefix(entry.Cidr))
	}
	return entries, err
}

func groupsInUse(instances map[string]plan.Instance) []string {
	var used []string
	for _, instance := range instances {
		for _, eni := range instance.Interfaces {
			used = append(used, eni.SecurityGroups...)
		}
	}
	slices.Sort(used)
	return slices.Compact(used)
}

func prefixListsInUse(tables []plan.Table, usedGroups []string, groups map[string]network.Group) []string {
	var lists []string
	for _, id := range usedGroups {
		for _, rule := range slices.Concat(groups[id].Inbound, groups[id].Outbound) {
			lists = append(lists, rule.PrefixList)
		}
	}
	for _, table := range tables {
		for _, route := range table.Routes {
			lists = append(lists, route.PrefixList)
		}
	}
	lists = slices.DeleteFunc(lists, func(id string) bool { return id == "" })
	slices.Sort(lists)
	return slices.Compact(lists)
}

// groupRules returns one rule for each peer of each permission.
func groupRules(permissions []types.IpPermission) []network.GroupRule {
	var rules []network.GroupRule
	for _, in := range permissions {
		traffic := convertTraffic(in.IpProtocol, in.FromPort, in.ToPort)
		for _, peer := range in.IpRanges {
			rules = append(rules, network.GroupRule{Traffic: traffic, CIDR: parsePrefix(peer.CidrIp)})
		}
		for _, peer := range in.Ipv6Ranges {
			rules = append(rules, network.GroupRule{Traffic: traffic, CIDR: parsePrefix(peer.CidrIpv6)})
		}
		for _, peer := range in.PrefixListIds {
			rules = append(rules, network.GroupRule{Traffic: traffic, PrefixList: aws.ToString(peer.PrefixListId)})
		}
		for _, peer := range in.UserIdGroupPairs {
			rules = append(rules, network.GroupRule{Traffic: traffic, Group: aws.ToString(peer.GroupId)})
		}
	}
	return rules
}

func convertACL(in types.NetworkAcl) network.ACL {
	acl := network.ACL{ID: aws.ToString(in.NetworkAclId)}
	for _, association := range in.Associations {
		acl.Subnets = append(acl.Subnets, aws.ToString(association.SubnetId))
	}
	slices.SortFunc(in.Entries, func(a, b types.NetworkAclEntry) int {
		return cmp.Compare(aws.ToInt32(a.RuleNumber), aws.ToInt32(b.RuleNumber))
	})
	for _, entry := range in.Entries {
		var from, to *int32
		if entry.PortRange != nil {
			from, to = entry.PortRange.From, entry.PortRange.To
		} else if entry.IcmpTypeCode != nil {
			from, to = entry.IcmpTypeCode.Type, entry.IcmpTypeCode.Code
		}
		rule := network.ACLRule{
			Traffic: convertTraffic(entry.Protocol, from, to), Number: int(aws.ToInt32(entry.RuleNumber)),
			CIDR: parsePrefix(cmp.Or(entry.CidrBlock, entry.Ipv6CidrBlock)), Allow: entry.RuleAction == types.RuleActionAllow,
		}
		if aws.ToBool(entry.Egress) {
			acl.Outbound = append(acl.Outbound, rule)
		} else {
			acl.Inbound = append(acl.Inbound, rule)
		}
	}
	return acl
}

var protocolsByName = map[string]network.Protocol{"tcp": network.TCP, "udp": network.UDP, "icmp": network.ICMP, "icmpv6": network.ICMPv6}

// convertTraffic reads a protocol's name or number, and the two numbers beside
// it: the first and last port, or for ICMP the type and the code.
func convertTraffic(name *string, from, to *int32) network.Traffic {
	protocol, named := protocolsByName[aws.ToString(name)]
	if !named {
		number, _ := strconv.Atoi(aws.ToString(name)) // Anything else becomes 0, which is never asked about.
		protocol = network.Protocol(number)
	}
	traffic := network.Traffic{Protocol: protocol, To: network.MaxPort}
	isICMP := protocol == network.ICMP || protocol == network.ICMPv6
	switch {
	case from == nil || *from < 0:
	case protocol == network.TCP || protocol == network.UDP:
		traffic.From, traffic.To = int(*from), int(aws.ToInt32(to))
	case isICMP && aws.ToInt32(to) > 0:
		// Only pings are asked about, and their code is 0, so the rule matches no type.
		traffic.From, traffic.To = 1, 0
	case isICMP:
		traffic.From, traffic.To = int(*from), int(*from)
	}
	return traffic
}
