package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
)

// checkCoverage reports each subnet whose Nodes send their traffic by a table
// that is not managed. It is an error unless that table has the pod routes
// anyway, as it does when something else maintains it.
func (p *planner) checkCoverage() {
	bySubnet := map[string][]string{}
	for _, node := range p.out.Nodes {
		if node.Table != "" && p.out.Table(node.Table) == nil && node.needsRoutes() {
			subnet := node.Interface.Subnet
			bySubnet[subnet] = append(bySubnet[subnet], node.Name)
		}
	}

	for subnet, nodes := range bySubnet {
		table := TableOf(p.Tables, subnet)
		finding := Finding{
			Reason: SubnetNotCovered, Severity: Warning, Subject: subnet, Tables: []string{table.ID}, Nodes: nodes,
			Fix: p.coverageFix(table.ID),
		}
		name, effect := "route table "+table.ID, "It has every pod route now, but will not get new ones."
		if !slices.Contains(table.Subnets, subnet) {
			name = "the main " + name
		}
		if !p.hasEveryPodRoute(table) {
			finding.Severity, effect = Error, "It lacks pod routes, so its Nodes cannot reach those pods."
		}
		finding.Message = fmt.Sprintf("Subnet %s has Nodes and uses %s, which is not managed. %s", subnet, name, effect)
		p.report(finding)
	}
}

func (p *planner) coverageFix(table string) string {
	switch {
	case slices.Contains(p.Policy.ExcludeTableIDs, table):
		return fmt.Sprintf("Remove %s from [Routes] ExcludeTableID, or associate the subnet with a managed table.", table)
	case p.Policy.usesClusterTag():
		// TableID would turn the search by tag off, so it is not offered here.
		return "Associate the subnet with a managed table, set FollowNodeSubnets = true under [Routes], or tag the table: " + p.TagCommand(table, p.out)
	}
	return fmt.Sprintf("Add TableID = %s or FollowNodeSubnets = true under [Routes], or associate the subnet with a managed table.", table)
}

// TagCommand returns, in backquotes, the command that makes one of the tables the cluster's. It adds the legacy tag if a managed table has it,
// because kops's role may write only under that. A new tag's value is "shared", because "owned" would let an installer delete the table.
func (in *Input) TagCommand(id string, result *Result) string {
	key, table := ClusterTagPrefix+in.Cluster.ID, in.Tables[slices.IndexFunc(in.Tables, func(t Table) bool { return t.ID == id })]
	tags := phrase.ShellWord("Key=" + key + ",Value=" + cmp.Or(table.Tags[key], "shared"))
	if slices.ContainsFunc(result.Tables, func(t *ManagedTable) bool { return t.Tags[LegacyClusterTag] == in.Cluster.ID }) {
		tags += " " + phrase.ShellWord("Key="+LegacyClusterTag+",Value="+in.Cluster.ID)
	}
	return "`aws ec2 create-tags --resources " + id + " --tags " + tags + "`"
}

func (p *planner) hasEveryPodRoute(table *Table) bool {
	present := map[*CIDRStatus]bool{}
	p.eachCandidateRoute(table, func(podCIDR *CIDRStatus, route *Route) {
		present[podCIDR] = present[podCIDR] || p.leadsTo(route, podCIDR.node)
	})
	for _, podCIDRs := range p.candidates {
		if slices.ContainsFunc(podCIDRs, granted) && !slices.ContainsFunc(podCIDRs, func(c *CIDRStatus) bool { return present[c] }) {
			return false
		}
	}
	return true
}
