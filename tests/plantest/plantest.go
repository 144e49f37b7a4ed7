// Package plantest builds small plans for the tests of the loop's mechanisms.
package plantest

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// World is a planner's input. Table x serves subnet-x, and Node x is on instance i-x with interface eni-x.
type World struct{ plan.Input }

// New returns a cluster with managed tables and no Nodes.
func New(tables ...string) *World {
	w := &World{plan.Input{
		Cluster: plan.Cluster{ID: "c", VPC: "vpc-1", CIDRs: []netip.Prefix{netip.MustParsePrefix("100.96.0.0/11")}},
		Policy:  plan.DefaultPolicy(), Instances: map[string]plan.Instance{},
	}}
	for _, id := range tables {
		w.Tables = append(w.Tables, plan.Table{ID: id, Subnets: []string{"subnet-" + id}, Tags: map[string]string{"KubernetesCluster": "c"}})
	}
	return w
}

// Add adds a Node that uses a table, is newer than the others, and has its route in the tables routedIn.
func (w *World) Add(name, table string, routedIn ...string) *plan.Node {
	cidr := netip.MustParsePrefix(fmt.Sprintf("100.96.%d.0/24", len(w.Nodes)))
	w.Instances["i-"+name] = plan.Instance{
		ID: "i-" + name, VPC: "vpc-1", State: plan.Running, Clusters: []string{"c"},
		Interfaces: []plan.Interface{{ID: "eni-" + name, Subnet: "subnet-" + table}},
	}
	for _, id := range routedIn {
		w.Put(id, plan.Route{Destination: cidr, Origin: plan.Static, Instance: "i-" + name, Interface: "eni-" + name})
	}
	w.Nodes = append(w.Nodes, plan.Node{Name: name, Instance: "i-" + name, PodCIDRs: []netip.Prefix{cidr}, Created: time.Unix(int64(len(w.Nodes)), 0)})
	return &w.Nodes[len(w.Nodes)-1]
}

// Put adds a route to a table.
func (w *World) Put(table string, route plan.Route) {
	for i := range w.Tables {
		if w.Tables[i].ID == table {
			w.Tables[i].Routes = append(w.Tables[i].Routes, route)
		}
	}
}
