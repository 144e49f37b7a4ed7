package ec2sim

import "fmt"

// The names in ThreeZones.
const (
	Region      = "eu-west-1"
	Account     = "111122223333"
	ClusterID   = "demo"
	ClusterCIDR = "100.96.0.0/11"
	VPCID       = "vpc-00000001"
	// ClusterIPv6CIDR is the second cluster CIDR of a world that is made DualStack.
	ClusterIPv6CIDR = "fd00:100::/56"

	NodeGroup  = "sg-00000001"
	DefaultACL = "acl-00000001"

	SubnetA      = "subnet-0000000a"
	SubnetB      = "subnet-0000000b"
	SubnetC      = "subnet-0000000c"
	PublicSubnet = "subnet-0000000f"

	TableA      = "rtb-0000000a"
	TableB      = "rtb-0000000b"
	TableC      = "rtb-0000000c"
	PublicTable = "rtb-0000000f"
	MainTable   = "rtb-00000001"

	NATA = "nat-0000000a"
	NATB = "nat-0000000b"
	NATC = "nat-0000000c"
)

// ClusterTags returns the tags that mark a resource as a cluster's.
func ClusterTags(id string) Tags { return Tags{"kubernetes.io/cluster/" + id: "owned"} }

// ThreeZones returns a VPC with a private subnet, NAT gateway and tagged table in
// each of three zones, an untagged public table and main table, and an instance
// for the controller to run on. New interfaces are in NodeGroup, which admits the
// VPC and the pods. The default ACL allows everything.
func ThreeZones() *World {
	w := &World{
		VPCs:    []VPC{{ID: VPCID, CIDRs: []string{"10.0.0.0/16", "2001:db8::/56"}}},
		Groups:  []Group{{ID: NodeGroup, VPC: VPCID, Name: "nodes", Ingress: AllTraffic("10.0.0.0/16", ClusterCIDR), Egress: AllTraffic("0.0.0.0/0", "::/0")}},
		ACLs:    []ACL{{ID: DefaultACL, VPC: VPCID, Default: true, Ingress: AllowAll(), Egress: AllowAll()}},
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

// DualStack gives each subnet of ThreeZones an IPv6 CIDR and each interface an IPv6
// address, and opens NodeGroup to those and to ClusterIPv6CIDR.
func (w *World) DualStack() *World {
	for i := range w.Subnets {
		w.Subnets[i].IPv6CIDR = fmt.Sprintf("2001:db8:0:%x::/64", i+1)
	}
	for _, instance := range w.Instances {
		for i, eni := range instance.Interfaces {
			w.serial++
			instance.Interfaces[i].IPv6Address = w.addressIn(w.Subnet(instance.SubnetOf(eni)).IPv6CIDR)
		}
	}
	group := w.Group(NodeGroup)
	group.Ingress = append(group.Ingress, AllTraffic("2001:db8::/56", ClusterIPv6CIDR)...)
	return w
}

// AddZone adds a private subnet with a tagged table and a NAT gateway of its own.
// The gateway is in PublicSubnet.
func (w *World) AddZone(letter, cidr string) (subnet, table string) {
	subnet, table = "subnet-0000000"+letter, "rtb-0000000"+letter
	tags := ClusterTags(ClusterID)
	tags["Name"] = "private-" + letter
	w.Subnets = append(w.Subnets, Subnet{ID: subnet, VPC: VPCID, Zone: Region + letter, CIDR: cidr, Table: table})
	w.Tables = append(w.Tables, &Table{ID: table, VPC: VPCID, Tags: tags, Routes: []Route{{Destination: "0.0.0.0/0", Target: "nat-0000000" + letter}}})
	// Instances never get these addresses: theirs end at the subnet's 4,003rd.
	n := len(w.NATGateways) + 1
	w.NATGateways = append(w.NATGateways, NATGateway{
		ID: "nat-0000000" + letter, Subnet: PublicSubnet, State: "available",
		Address: fmt.Sprintf("10.0.15.%d", 200+n), PublicAddress: fmt.Sprintf("203.0.113.%d", n),
	})
	return subnet, table
}

// AddNeighbours adds tables that belong to other clusters, and are tagged in both forms, as kops does it.
func (w *World) AddNeighbours(tables, routes int) {
	for i := range tables {
		cluster := fmt.Sprint("neighbour-", i)
		table := &Table{ID: fmt.Sprintf("rtb-2%07x", i), VPC: VPCID, Tags: ClusterTags(cluster)}
		table.Tags["KubernetesCluster"] = cluster
		for n := range routes {
			table.Routes = append(table.Routes, Route{Destination: fmt.Sprintf("172.%d.%d.0/24", 16+n/256, n%256), Target: fmt.Sprintf("eni-2%016x", n)})
		}
		w.Tables = append(w.Tables, table)
	}
}

// ExampleRules returns the rules of the Nodes' security group in manifests/terraform.
// tests/moto checks that the example makes exactly these, and tests/cluster sends packets through them.
func ExampleRules(group, clusterCIDR string) (ingress, egress []Rule) {
	return AllTraffic(clusterCIDR, group), AllTraffic("0.0.0.0/0")
}
