package ec2sim

import "slices"

func (s *Sim) describeSubnets(call Call, out *document) *apiError {
	subnets, err := query[Subnet]{
		idParam: "SubnetId", notFound: "InvalidSubnetID.NotFound", maxResults: 1000,
		id: func(n Subnet) string { return n.ID },
		fields: func(n Subnet) (fields, Tags) {
			return fields{"vpc-id": {n.VPC}, "subnet-id": {n.ID}, "owner-id": {Account}}, nil
		},
	}.run(s, call, s.visible().Subnets, out)
	set(out, "subnetSet", subnets, func(n Subnet) {
		out.text("subnetId", n.ID, "vpcId", n.VPC, "availabilityZone", n.Zone, "cidrBlock", n.CIDR, "state", "available")
	})
	return err
}

func (s *Sim) describeSecurityGroups(call Call, out *document) *apiError {
	groups, err := query[Group]{
		idParam: "GroupId", notFound: "InvalidGroup.NotFound", maxResults: 1000,
		id:     func(g Group) string { return g.ID },
		fields: func(g Group) (fields, Tags) { return fields{"vpc-id": {g.VPC}, "group-id": {g.ID}}, nil },
	}.run(s, call, s.visible().Groups, out)
	set(out, "securityGroupInfo", groups, func(g Group) {
		out.text("groupId", g.ID, "vpcId", g.VPC)
		set(out, "ipPermissions", []Group{g}, func(g Group) {
			out.text("ipProtocol", "-1")
			v4, v6 := byFamily(g.Admits)
			set(out, "ipRanges", v4, func(cidr string) { out.text("cidrIp", cidr) })
			set(out, "ipv6Ranges", v6, func(cidr string) { out.text("cidrIpv6", cidr) })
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
