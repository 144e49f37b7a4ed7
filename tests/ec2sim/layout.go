package ec2sim

// The names in ThreeZones.
const (
	Region      = "eu-west-1"
	Account     = "111122223333"
	ClusterID   = "demo"
	ClusterCIDR = "100.96.0.0/11"
	VPCID       = "vpc-00000001"

	SubnetA      = "subnet-0000000a"
	SubnetB      = "subnet-0000000b"
	SubnetC      = "subnet-0000000c"
	PublicSubnet = "subnet-0000000f"

	TableA      = "rtb-0000000a"
	TableB      = "rtb-0000000b"
	TableC      = "rtb-0000000c"
	PublicTable = "rtb-0000000f"
	MainTable   = "rtb-00000001"
)

// ClusterTags returns the tags that mark a resource as a cluster's.
func ClusterTags(id string) Tags { return Tags{"kubernetes.io/cluster/" + id: "owned"} }

// ThreeZones returns a VPC with a private subnet, NAT gateway and tagged table in
// each of three zones, an untagged public table and main table, and an instance
// for the controller to run on.
func ThreeZones() *World {
	w := &World{
		VPCs:    []VPC{{ID: VPCID, CIDRs: []string{"10.0.0.0/16", "2001:db8::/56"}}},
		Groups:  []Group{{ID: "sg-00000001", VPC: VPCID, Admits: []string{"10.0.0.0/16", ClusterCIDR}}},
		Subnets: []Subnet{{ID: PublicSubnet, VPC: VPCID, Zone: Region + "a", CIDR: "10.0.0.0/20", Table: PublicTable}},
		Tables: []*Table{
			{ID: MainTable, VPC: VPCID, Main: true, Tags: Tags{"Name": "main"}},
			{ID: PublicTable, VPC: VPCID, Tags: Tags{"Name": "public"}, Routes: []Route{{Destination: "0.0.0.0/0", Target: "igw-00000001"}}},
		},
	}
	w.AddZone("a", "10.0.32.0/19")
	w.AddZone("b", "10.0.64.0/19")
	w.AddZone("c", "10.0.96.0/19")
	w.Self = w.Launch(SubnetA, ClusterTags(ClusterID)).ID
	return w
}

// AddZone adds a private subnet with a NAT gateway and a tagged table of its own.
func (w *World) AddZone(letter, cidr string) (subnet, table string) {
	subnet, table = "subnet-0000000"+letter, "rtb-0000000"+letter
	tags := ClusterTags(ClusterID)
	tags["Name"] = "private-" + letter
	w.Subnets = append(w.Subnets, Subnet{ID: subnet, VPC: VPCID, Zone: Region + letter, CIDR: cidr, Table: table})
	w.Tables = append(w.Tables, &Table{ID: table, VPC: VPCID, Tags: tags, Routes: []Route{{Destination: "0.0.0.0/0", Target: "nat-0000000" + letter}}})
	return subnet, table
}
