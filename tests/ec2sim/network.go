package ec2sim

import (
	"cmp"
	"slices"
)

func (s *Sim) describeSubnets(call Call, out *document) *apiError {
	subnets, err := query[Subnet]{
		idParam: "SubnetId", notFound: "InvalidSubnetID.NotFound", maxResults: 1000,
		id: func(n Subnet) string { return n.ID },
		fields: func(n Subnet) (fields, Tags) {
			return fields{"vpc-id": {n.VPC}, "subnet-id": {n.ID}, "owner-id": {Account}}, n.Tags
		},
	}.run(s, call, s.visible().Subnets, out)
	set(out, "subnetSet", subnets, func(n Subnet) {
		out.text("subnetId", n.ID, "vpcId", n.VPC, "availabilityZone", n.Zone, "cidrBlock", n.CIDR, "state", "available")
		writeTags(out, n.Tags)
		out.element("blockPublicAccessStates", func() { out.text("internetGatewayBlockMode", cmp.Or(n.BlockPublicAccess, "off")) })
		set(out, "ipv6CidrBlockAssociationSet", ifSet(n.IPv6CIDR), func(cidr string) {
			out.text("ipv6CidrBlock", cidr)
			out.element("ipv6CidrBlockState", func() { out.text("state", "associated") })
		})
	})
	return err
}

func (s *Sim) describeAvailabilityZones(_ Call, out *document) *apiError {
	var zones []string
	for _, subnet := range s.world.Subnets {
		zones = append(zones, subnet.Zone)
	}
	slices.Sort(zones)
	set(out, "availabilityZoneInfo", slices.Compact(zones), func(zone string) {
		out.text("zoneName", zone, "zoneId", "euw1-az"+zone[len(zone)-1:], "zoneType", "availability-zone", "regionName", Region)
	})
	return nil
}

// ifSet returns a list of the one value, or an empty list if the value is empty.
func ifSet(value string) []string {
	if value == "" {
		return nil
	}
	return []string{value}
}
