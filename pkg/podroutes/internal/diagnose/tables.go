package diagnose

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// FullTables returns the route quotas that are used up: those that EC2 has refused the controller a route for, whatever
// RouteQuota says, and those with exactly RouteQuota routes. A table with more than that evidently has a higher quota.
func FullTables(s *snapshot.Snapshot) map[plan.Quota]bool {
	full := map[plan.Quota]bool{}
	for _, table := range s.Plan.Tables {
		for family, used := range table.Used {
			full[plan.Quota{Table: table.ID, Family: family}] = used == s.Policy.RouteQuota
		}
	}
	for _, e := range findController(s.Controllers).latestEvents(s) {
		if e.Reason == plan.RouteTableFull && !e.Ended {
			full[quotaOf(e.Subject)] = true
		}
	}
	return full
}

// quotaOf reads the subject of a finding about a route quota.
func quotaOf(subject string) plan.Quota {
	table, family, _ := strings.Cut(subject, " ")
	return plan.Quota{Table: table, Family: plan.Family(family)}
}

// markFullTables turns the planner's warning about a nearly full table into an error if the table is full.
func markFullTables(s *snapshot.Snapshot, findings []plan.Finding) {
	full := FullTables(s)
	for i, f := range findings {
		if f.Reason == plan.RouteTableNearlyFull && full[quotaOf(f.Subject)] {
			findings[i].Reason, findings[i].Severity = plan.RouteTableFull, plan.Error
			findings[i].Message += " It is full, so a new Node gets no route in it."
		}
	}
}

// tablesInUse returns the tables that are managed, or that a Node's subnet uses.
func tablesInUse(s *snapshot.Snapshot) []plan.Table {
	ids := s.ManagedIDs()
	for _, node := range tableUsers(s) {
		ids = append(ids, node.Table)
	}
	return slices.DeleteFunc(slices.Clone(s.Tables), func(t plan.Table) bool { return !slices.Contains(ids, t.ID) })
}

// explainSharedVPC adds a finding if the tables are another account's, and
// withdraws the advice to tag or select them, which cannot help then.
func explainSharedVPC(s *snapshot.Snapshot, findings []plan.Finding) []plan.Finding {
	var accounts []string
	for _, node := range s.Plan.Nodes {
		if owner := s.Instances[node.Instance].Owner; owner != "" {
			accounts = append(accounts, owner)
		}
	}
	shared := plan.Finding{Reason: RouteTableNotOwned, Severity: plan.Error}
	for _, table := range tablesInUse(s) {
		if table.Owner != "" && len(accounts) > 0 && !slices.Contains(accounts, table.Owner) {
			shared.Subject, shared.Tables = table.Owner, append(shared.Tables, table.ID)
		}
	}
	if len(shared.Tables) == 0 {
		return findings
	}
	shared.Message = fmt.Sprintf("Account %s owns %s, and the Nodes are in account %s. Only the owner of a shared VPC can change its routes, "+
		"and Multiroute does not support that.", shared.Subject, phrase.Named("route table", shared.Tables), accounts[0])
	shared.Fix = "Run the cluster in a VPC that its own account owns, or keep an overlay network."
	for i, f := range findings {
		if f.Reason == plan.NoRouteTable || f.Reason == plan.SubnetNotCovered {
			findings[i].Fix = "See " + string(RouteTableNotOwned) + ": no tag or setting helps while the tables belong to account " + shared.Subject + "."
		}
	}
	return append(findings, shared)
}

// goneGateways reports the blackholes that are not pod routes: those to a
// gateway, and default routes to anything. There is one finding for each target.
func goneGateways(s *snapshot.Snapshot) []plan.Finding {
	tables, destinations := map[string][]string{}, map[string][]string{}
	for _, table := range tablesInUse(s) {
		for _, route := range table.Routes {
			if route.Blackhole && (route.Gateway != "" || route.Destination.Bits() == 0) {
				tables[route.Target()] = append(tables[route.Target()], table.ID)
				destinations[route.Target()] = append(destinations[route.Target()], cmp.Or(route.PrefixList, route.Destination.String()))
			}
		}
	}
	var findings []plan.Finding
	for target := range tables {
		ids := distinct(tables[target])
		findings = append(findings, plan.Finding{
			Reason: GatewayGone, Severity: plan.Warning, Subject: target, Tables: ids,
			Message: fmt.Sprintf("%s is deleted, detached or stopped, so traffic for %s is dropped in %s.",
				target, phrase.Some(distinct(destinations[target])), phrase.Named("route table", ids)),
			Fix: "Point the route at a target that works, or delete it. Multiroute changes only pod routes.",
		})
	}
	return findings
}

// routesInClusterCIDR reports the routes of others that lie inside the cluster
// CIDR. A Node that gets a pod CIDR there would receive a part of their traffic.
func routesInClusterCIDR(s *snapshot.Snapshot) []plan.Finding {
	type entry struct {
		table       string
		destination netip.Prefix
	}
	accounted := map[entry]bool{}
	ours, unread := plan.Removals(s.Input, s.ManagedIDs())
	for _, change := range ours {
		accounted[entry{change.Table, change.Destination}] = true
	}
	for _, f := range s.Plan.Findings {
		for _, table := range f.Tables {
			accounted[entry{table, f.Destination}] = true
		}
	}
	// Nodes outside EC2 have their ranges routed by a gateway, on purpose.
	offEC2 := plan.VPCCIDRs(s.Tables)
	nodeInstances := map[string]bool{}
	for _, node := range s.Nodes {
		if node.Instance == "" {
			offEC2 = append(offEC2, node.PodCIDRs...)
		} else {
			nodeInstances[node.Instance] = true
		}
	}

	// Each gateway gets a finding. Instances share one, as a neighbouring cluster has many.
	tables, routes, severities := map[string][]string{}, map[string][]string{}, map[string]plan.Severity{}
	for _, table := range s.Plan.Tables {
		for _, route := range table.Routes {
			if !s.Cluster.Contains(route.Destination) || accounted[entry{table.ID, route.Destination}] || nodeInstances[route.Instance] ||
				slices.Contains(unread, route.Instance) || slices.ContainsFunc(offEC2, route.Destination.Overlaps) {
				continue
			}
			subject := cmp.Or(route.Gateway, s.Cluster.VPC)
			tables[subject] = append(tables[subject], table.ID)
			routes[subject] = append(routes[subject], fmt.Sprintf("%s (to %s)", route.Destination, route.Target()))
			// An instance with no cluster tag may simply have outlived its Node, which is ordinary.
			if route.Instance == "" || len(s.Instances[route.Instance].Clusters) > 0 {
				severities[subject] = plan.Warning
			}
		}
	}
	var findings []plan.Finding
	for subject := range tables {
		ids := distinct(tables[subject])
		findings = append(findings, plan.Finding{
			Reason: RouteInClusterCIDR, Severity: cmp.Or(severities[subject], plan.Info), Subject: subject, Tables: ids,
			Message: fmt.Sprintf("Routes that are not known to be this cluster's lie inside the cluster CIDR, in %s: %s. A Node that gets a pod CIDR there would receive a part of that traffic.",
				phrase.Named("route table", ids), phrase.Some(distinct(routes[subject]))),
			Fix: "Have the route's owner remove it, or keep that range out of the cluster CIDR and of the allocator's pool. A former Node's route goes when its instance is terminated.",
		})
	}
	return findings
}

func (d *Diagnosis) checkUnusedTables(s *snapshot.Snapshot) {
	for _, table := range s.Plan.Tables {
		switch {
		case len(s.SubnetsOf(table.Table)) > 0:
		case table.Main && s.Network.SubnetsErr != nil:
			d.skip("whether a subnet uses the main table "+table.ID, s.Network.SubnetsErr.Error())
		default:
			d.add(plan.Finding{
				Reason: RouteTableUnused, Severity: plan.Warning, Subject: table.ID, Tables: []string{table.ID},
				Message: fmt.Sprintf("Route table %s is managed, but no subnet uses it.", table.ID),
				Fix:     fmt.Sprintf("Associate the subnet that it is meant for, or add ExcludeTableID = %s under [Routes].", table.ID),
			})
		}
	}
}

func distinct(values []string) []string { return slices.Compact(slices.Sorted(slices.Values(values))) }
