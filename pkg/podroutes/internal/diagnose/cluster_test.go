package diagnose

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/internal/network"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

var (
	prefix  = netip.MustParsePrefix
	address = netip.MustParseAddr
)

const (
	podRange = "100.96.0.0/11"
	vpcRange = "10.0.0.0/16"
	anywhere = "0.0.0.0/0"
)

// cluster builds a snapshot. Zone z has subnet-z, rtb-z and acl-z, and Node n-i
// has instance i-i and interface eni-i. The main table serves subnet-spare.
type cluster struct{ *snapshot.Snapshot }

// newCluster returns a healthy cluster, whose Nodes take turns among the zones.
func newCluster(nodes, zones int) cluster {
	c := cluster{&snapshot.Snapshot{
		Input: plan.Input{
			Cluster: plan.Cluster{ID: "demo", VPC: "vpc-1", CIDRs: []netip.Prefix{prefix(podRange)}},
			Policy:  plan.DefaultPolicy(), Instances: map[string]plan.Instance{}, Pods: map[string]plan.NodePods{},
		},
		Now: time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC), Details: map[string]snapshot.NodeDetails{}, Ranges: snapshot.Ranges{Source: podcidr.Node},
	}}
	c.lead(time.Hour)
	local := plan.Route{Destination: prefix(vpcRange), Origin: plan.Local, Gateway: "local"}
	for z := range zones {
		subnets := []string{fmt.Sprint("subnet-", z)}
		c.Tables = append(c.Tables, plan.Table{
			ID: fmt.Sprint("rtb-", z), Owner: "111", Tags: map[string]string{"kubernetes.io/cluster/demo": "owned"}, Subnets: subnets,
			Routes: []plan.Route{local, toGateway(anywhere, fmt.Sprint("nat-", z))},
		})
		c.Network.Subnets = append(c.Network.Subnets, network.Subnet{ID: subnets[0], CIDRs: []netip.Prefix{prefix(fmt.Sprintf("10.0.%d.0/22", 4*z))}})
		open := []network.ACLRule{{Traffic: network.AllTraffic, Number: 100, CIDR: prefix(anywhere), Allow: true}}
		c.Network.ACLs = append(c.Network.ACLs, network.ACL{ID: fmt.Sprint("acl-", z), Subnets: subnets, Inbound: open, Outbound: open})
	}
	c.Network.Groups = map[string]network.Group{"sg-nodes": {Inbound: admit(network.AllTraffic, vpcRange, podRange), Outbound: admit(network.AllTraffic, anywhere)}}

	for i := range nodes {
		name, id, z := fmt.Sprint("n-", i), fmt.Sprint("i-", i), i%zones
		eni := plan.Interface{
			ID: fmt.Sprint("eni-", i), Subnet: fmt.Sprint("subnet-", z), SecurityGroups: []string{"sg-nodes"},
			Addresses: []netip.Addr{address(fmt.Sprintf("10.0.%d.%d", 4*z+i/250, 4+i%250))},
		}
		c.Instances[id] = plan.Instance{
			ID: id, VPC: "vpc-1", Owner: "111", State: plan.Running, Clusters: []string{"demo"}, Interfaces: []plan.Interface{eni},
		}
		cidr := fmt.Sprintf("100.%d.%d.0/24", 96+i/256, i%256)
		c.Nodes = append(c.Nodes, plan.Node{Name: name, Instance: id, PodCIDRs: []netip.Prefix{prefix(cidr)}, Created: c.Now.Add(-time.Hour)})
		c.Input.Pods[name] = plan.NodePods{}
		for t := range zones {
			c.Tables[t].Routes = append(c.Tables[t].Routes, toNode(cidr, i))
		}
	}
	c.Tables = append(c.Tables, plan.Table{ID: "rtb-main", Owner: "111", Main: true, Routes: []plan.Route{local}})
	c.Network.Subnets = append(c.Network.Subnets, network.Subnet{ID: "subnet-spare", CIDRs: []netip.Prefix{prefix("10.0.200.0/24")}})
	return c
}

func toNode(destination string, i int) plan.Route {
	return plan.Route{Destination: prefix(destination), Origin: plan.Static, Instance: fmt.Sprint("i-", i), Interface: fmt.Sprint("eni-", i)}
}

func toGateway(destination, gateway string) plan.Route {
	return plan.Route{Destination: prefix(destination), Origin: plan.Static, Gateway: gateway}
}

func dead(route plan.Route) plan.Route {
	route.Blackhole, route.Instance = true, ""
	return route
}

func admit(traffic network.Traffic, cidrs ...string) (rules []network.GroupRule) {
	for _, cidr := range cidrs {
		rules = append(rules, network.GroupRule{Traffic: traffic, CIDR: prefix(cidr)})
	}
	return rules
}

func (c cluster) remove(table int, destination string) {
	c.Tables[table].Routes = slices.DeleteFunc(c.Tables[table].Routes, func(r plan.Route) bool { return r.Destination == prefix(destination) })
}

func (c cluster) put(table int, route plan.Route) {
	c.remove(table, route.Destination.String())
	c.Tables[table].Routes = append(c.Tables[table].Routes, route)
}

func (c cluster) changeInstance(id string, change func(*plan.Instance)) {
	instance := c.Instances[id]
	change(&instance)
	c.Instances[id] = instance
}

func (c cluster) eni(i int) *plan.Interface { return &c.Instances[fmt.Sprint("i-", i)].Interfaces[0] }

// dropRange deletes a Node's pod CIDR and its routes.
func (c cluster) dropRange(i int) {
	for table := range c.Tables {
		c.remove(table, c.Nodes[i].PodCIDRs[0].String())
	}
	c.Nodes[i].PodCIDRs = nil
}

func (c cluster) inbound(rules ...network.GroupRule) {
	c.Network.Groups["sg-nodes"] = network.Group{Inbound: rules, Outbound: admit(network.AllTraffic, anywhere)}
}

func (c cluster) runPod(node, ip string) {
	addresses := []netip.Addr{address(ip)}
	c.Pods = append(c.Pods, snapshot.Pod{Name: "default/web", Node: node, Addresses: addresses})
	c.Input.Pods[node] = plan.NodePods{Pods: []plan.Pod{{Name: "default/web", Addresses: addresses}}}
}

// lead gives the cluster a controller that has been the leader for some time.
func (c cluster) lead(since time.Duration) {
	c.Controllers.Leases = map[string]snapshot.Lease{"kube-system/multiroute": {Holder: "a", Acquired: c.Now.Add(-since)}}
}

func (c cluster) event(reason plan.Reason, subject string, age time.Duration) *snapshot.Event {
	c.Events = append(c.Events, snapshot.Event{Reason: reason, Subject: subject, Severity: plan.Error, Message: "EC2 said no.", Last: c.Now.Add(-age)})
	return &c.Events[len(c.Events)-1]
}

func (c cluster) doctor() Diagnosis {
	c.Plan = plan.Compute(c.Input)
	return Doctor(c.Snapshot)
}
