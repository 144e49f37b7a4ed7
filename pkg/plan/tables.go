package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
)

// TableOf returns the table that a subnet uses: its own, else the main one. It
// returns nil if tables has neither.
func TableOf(tables []Table, subnet string) *Table {
	var main *Table
	for i := range tables {
		if slices.Contains(tables[i].Subnets, subnet) {
			return &tables[i]
		}
		if tables[i].Main {
			main = &tables[i]
		}
	}
	return main
}

// selectTables fills in Result.Tables and each Node's own table.
func (p *planner) selectTables() {
	p.out.Tables = nil
	bySubnet := map[string]string{}
	inUse, inUseByNodeInService := map[string]bool{}, map[string]bool{}
	for _, node := range p.out.Nodes {
		instance := p.Instances[node.Instance]
		subnet := node.Interface.Subnet
		if subnet == "" || instance.ended() || p.distrusted(instance) {
			continue
		}
		if _, known := bySubnet[subnet]; !known {
			if table := TableOf(p.Tables, subnet); table != nil {
				bySubnet[subnet] = table.ID
			}
		}
		node.Table = bySubnet[subnet]
		if node.Admitted {
			inUse[node.Table] = true
			inUseByNodeInService[node.Table] = inUseByNodeInService[node.Table] || node.InService
		}
	}

	for i := range p.Tables {
		table := &p.Tables[i]
		if table.Gateway != "" || slices.Contains(p.Policy.ExcludeTableIDs, table.ID) {
			continue
		}
		if why := p.whySelected(table, inUse[table.ID]); why != "" {
			p.out.Tables = append(p.out.Tables, &ManagedTable{
				Table: table, Why: why, servesNode: inUse[table.ID], servesNodeInService: inUseByNodeInService[table.ID],
			})
		}
	}
	slices.SortFunc(p.out.Tables, func(a, b *ManagedTable) int { return cmp.Compare(a.ID, b.ID) })
}

func (p *planner) whySelected(table *Table, inUse bool) string {
	policy := p.Policy
	switch {
	case slices.Contains(policy.TableIDs, table.ID):
		return "named by ID"
	case len(policy.TableTags) > 0 && hasTags(table, policy.TableTags):
		return "TableTag"
	case policy.usesClusterTag() && slices.Contains(ClusterIDs(table.Tags), p.Cluster.ID):
		return "cluster tag"
	case !policy.FollowNodeSubnets:
		return ""
	case inUse:
		return "a Node's subnet"
	}
	why := ""
	p.eachCandidateRoute(table, func(podCIDR *CIDRStatus, _ *Route) {
		if podCIDR.Verdict == Granted {
			why = "holds pod routes"
		}
	})
	return why
}

func (p Policy) usesClusterTag() bool { return len(p.TableIDs) == 0 && len(p.TableTags) == 0 }

func hasTags(table *Table, tags []Tag) bool {
	for _, tag := range tags {
		if value, ok := table.Tags[tag.Key]; !ok || !tag.AnyValue && value != tag.Value {
			return false
		}
	}
	return true
}

// checkLocalRoute puts a table in doubt that has no route to any of the VPC's own ranges, which
// the other tables show. The route's origin does not matter, as it may have been given another target.
func (p *planner) checkLocalRoute(table *ManagedTable) {
	local := func(r Route) bool { return slices.Contains(p.vpcCIDRs, r.Destination) }
	table.inDoubt = len(p.vpcCIDRs) > 0 && !slices.ContainsFunc(table.Routes, local)
	if table.inDoubt {
		p.report(Finding{
			Reason: ReadFailed, Severity: Error, Subject: table.ID, Tables: []string{table.ID},
			Message: fmt.Sprintf("EC2 shows route table %s without its local route, so the answer may be incomplete. No route in it is deleted or replaced meanwhile.", table.ID),
			Fix:     "Compare what you see with what reaches the controller: `aws ec2 describe-route-tables --route-table-ids " + table.ID + "`",
		})
	}
}

func (p *planner) reportAbsentTables() {
	for _, id := range p.Policy.TableIDs {
		if p.out.Table(id) != nil || slices.Contains(p.Policy.ExcludeTableIDs, id) {
			continue
		}
		problem := "does not exist, or is not in " + p.Cluster.VPC
		if i := slices.IndexFunc(p.Tables, func(t Table) bool { return t.ID == id }); i >= 0 {
			problem = "is associated with gateway " + p.Tables[i].Gateway + " and cannot hold pod routes"
		}
		p.report(Finding{
			Reason: NoRouteTable, Severity: Warning, Subject: id, Tables: []string{id},
			Message: fmt.Sprintf("Route table %s is named in the cloud config, but %s.", id, problem),
			Fix:     "Correct or remove it in [Routes] TableID or [Global] RouteTableID.",
		})
	}
	if len(p.out.Tables) > 0 {
		return
	}

	var sought []string
	if p.Policy.usesClusterTag() {
		sought = append(sought, fmt.Sprintf("the tag %s%s or %s=%s", ClusterTagPrefix, p.Cluster.ID, LegacyClusterTag, p.Cluster.ID))
	}
	if len(p.Policy.TableIDs) > 0 {
		sought = append(sought, "the IDs "+strings.Join(p.Policy.TableIDs, ", "))
	}
	if len(p.Policy.TableTags) > 0 {
		sought = append(sought, fmt.Sprintf("the tags %v", p.Policy.TableTags))
	}
	if p.Policy.FollowNodeSubnets {
		sought = append(sought, "the tables of the Nodes' subnets")
	}
	message := fmt.Sprintf("No route table to manage in %s: searched for %s", p.Cluster.VPC, strings.Join(sought, ", and "))
	if len(p.Policy.ExcludeTableIDs) > 0 {
		message += ", less " + strings.Join(p.Policy.ExcludeTableIDs, ", ")
	}
	p.report(Finding{
		Reason: NoRouteTable, Severity: Error, Subject: p.Cluster.VPC, Message: phrase.AsText(message) + ".",
		Fix: "Tag the tables, or set TableID, TableTag or FollowNodeSubnets = true under [Routes] in the cloud config." +
			" Under kops, the tags must include " + LegacyClusterTag + ".",
	})
}
