package diagnose

import (
	"cmp"
	"fmt"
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
			full[plan.Quota{Table: table.ID, Family: family}] = used >= s.Policy.RouteQuota && table.AtQuota(s.Policy.RouteQuota)
		}
	}
	for _, e := range FindController(s.Controllers).latestEvents(s) {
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
// It also withdraws the advice to create routes there by hand.
func (r *report) markFullTables(s *snapshot.Snapshot) {
	full := FullTables(s)
	for i, f := range r.Findings {
		if f.Reason == plan.RouteTableNearlyFull && full[quotaOf(f.Subject)] {
			r.Findings[i].Reason, r.Findings[i].Severity = plan.RouteTableFull, plan.Error
			r.Findings[i].Message += " It is full, so a new Node gets no route in it."
		}
		if f.Reason == RouteMissing && (full[plan.Quota{Table: f.Subject, Family: plan.IPv4}] || full[plan.Quota{Table: f.Subject, Family: plan.IPv6}]) {
			r.Findings[i].Fix = "The table is full: see RouteTableFull. A running controller creates the routes once they fit."
		}
	}
}

// tablesInUse returns the tables that are managed, or that a Node's subnet uses.
func tablesInUse(s *snapshot.Snapshot) []plan.Table {
	ids := s.Plan.TableIDs()
	for _, node := range tableUsers(s) {
		ids = append(ids, node.Table)
	}
	return slices.DeleteFunc(slices.Clone(s.Tables), func(t plan.Table) bool { return !slices.Contains(ids, t.ID) })
}

// checkSharedVPC adds a finding if the tables are another account's, and
// withdraws the advice to tag or select them, which cannot help then.
func (r *report) checkSharedVPC(s *snapshot.Snapshot) {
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
		return
	}
	shared.Message = fmt.Sprintf("Account %s owns %s, and the Nodes are in account %s. Only the owner of a shared VPC can change its routes, "+
		"and Multiroute does not support that.", shared.Subject, phrase.Named("route table", shared.Tables), accounts[0])
	shared.Fix = "Run the cluster in a VPC that its own account owns, or keep an overlay network."
	for i, f := range r.Findings {
		if f.Reason == plan.NoRouteTable || f.Reason == plan.SubnetNotCovered {
			r.Findings[i].Fix = "See " + string(RouteTableNotOwned) + ": no tag or setting helps while the tables belong to account " + shared.Subject + "."
		}
	}
	r.add(shared)
}

// checkGateways reports the blackholes that are not pod routes: those to a gateway, and default routes to anything.
func (r *report) checkGateways(s *snapshot.Snapshot) {
	for _, table := range tablesInUse(s) {
		for _, route := range table.Routes {
			if route.Blackhole && (route.Gateway != "" || route.Destination.Bits() == 0) {
				r.addItem(plan.Finding{
					Reason: GatewayGone, Severity: plan.Warning, Subject: route.Target(), Tables: []string{table.ID},
					Message: route.Target() + " is deleted, detached or stopped, so traffic is dropped for {}.",
					Fix:     "Point the route at a target that works, or delete it. Multiroute changes only pod routes.",
				}, "", cmp.Or(route.PrefixList, route.Destination.String())+" in "+table.ID)
			}
		}
	}
}

// checkRoutesOfOthers reports other people's routes inside the cluster CIDR. A
// Node that gets a pod CIDR there would receive a part of their traffic.
func (r *report) checkRoutesOfOthers(s *snapshot.Snapshot) {
	accounted := map[entry]bool{}
	ours, unread := plan.Removals(s.Input, s.Plan.TableIDs())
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

	for _, table := range s.Plan.Tables {
		for _, route := range table.Routes {
			if !s.Cluster.Contains(route.Destination) || accounted[entry{table.ID, route.Destination}] || nodeInstances[route.Instance] ||
				slices.Contains(unread, route.Instance) || slices.ContainsFunc(offEC2, route.Destination.Overlaps) {
				continue
			}
			// Each gateway gets a finding. Instances share one, as a neighbouring cluster has many.
			finding := plan.Finding{
				Reason: RouteInClusterCIDR, Severity: plan.Warning, Subject: cmp.Or(route.Gateway, s.Cluster.VPC), Tables: []string{table.ID},
				Message: "Somebody else routes a part of the cluster CIDR: {}. A Node that gets a pod CIDR there would receive some of that traffic.",
				Fix:     "Have the route's owner remove it, or keep that range out of the cluster CIDR and of the allocator's pool.",
			}
			if route.Instance != "" && len(s.Instances[route.Instance].Clusters) == 0 {
				finding.Severity, finding.Fix = plan.Info, finding.Fix+" If the instance has only outlived its Node, nothing needs doing."
			}
			r.addItem(finding, "", fmt.Sprintf("%s (to %s)", route.Destination, route.Target()))
		}
	}
}

func (r *report) checkUnusedTables(s *snapshot.Snapshot) {
	for _, table := range s.Plan.Tables {
		switch {
		case len(s.SubnetsOf(table.Table)) > 0:
		case table.Main && s.Network.SubnetsErr != nil:
			r.skip("whether a subnet uses the main table "+table.ID, s.Network.SubnetsErr.Error())
		default:
			r.add(plan.Finding{
				Reason: RouteTableUnused, Severity: plan.Warning, Subject: table.ID, Tables: []string{table.ID},
				Message: fmt.Sprintf("Route table %s is managed, but no subnet uses it.", table.ID),
				Fix:     fmt.Sprintf("Associate the subnet that it is meant for, or add ExcludeTableID = %s under [Routes].", table.ID),
			})
		}
	}
}
