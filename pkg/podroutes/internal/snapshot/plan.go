package snapshot

import (
	"cmp"
	"maps"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/internal/network"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// Managed returns the managed table with the ID, or nil.
func (s *Snapshot) Managed(id string) *plan.ManagedTable {
	for _, table := range s.Plan.Tables {
		if table.ID == id {
			return table
		}
	}
	return nil
}

// ManagedIDs returns the sorted IDs of the managed tables.
func (s *Snapshot) ManagedIDs() []string {
	ids := []string{}
	for _, table := range s.Plan.Tables {
		ids = append(ids, table.ID)
	}
	return ids
}

// NamesThisCluster reports whether one of the IDs is the cluster's, or an alias of it.
func (s *Snapshot) NamesThisCluster(ids []string) bool {
	return slices.ContainsFunc(ids, func(id string) bool { return id == s.Cluster.ID || slices.Contains(s.Policy.ClusterAliases, id) })
}

// SubnetsOf returns the subnets that use a table. If the subnets could not be
// read, only those that are associated with the table or have a Node are known.
func (s *Snapshot) SubnetsOf(table *plan.Table) []network.Subnet {
	known := map[string]network.Subnet{}
	for _, id := range table.Subnets {
		known[id] = network.Subnet{ID: id}
	}
	for _, node := range s.Plan.Nodes {
		if node.Table == table.ID {
			known[node.Interface.Subnet] = network.Subnet{ID: node.Interface.Subnet, Zone: s.Instances[node.Instance].Zone}
		}
	}
	for _, subnet := range s.Network.Subnets {
		if used := plan.TableOf(s.Tables, subnet.ID); used != nil && used.ID == table.ID {
			known[subnet.ID] = subnet
		}
	}
	return slices.SortedFunc(maps.Values(known), func(a, b network.Subnet) int { return cmp.Compare(a.ID, b.ID) })
}
