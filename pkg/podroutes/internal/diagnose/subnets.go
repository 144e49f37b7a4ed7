package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/reach"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// checkOtherSubnets reports the subnets that have no Node, but from which traffic may be sent to pods.
func (r *report) checkOtherSubnets(s *snapshot.Snapshot) {
	r.skipOn(s.Network.SubnetsErr, "the subnets of load balancers")
	r.skipOn(s.Network.AttachmentsErr, "the subnets of transit gateways")
	users := map[string][]string{}
	for _, subnet := range s.Network.Subnets {
		_, public := subnet.Tags["kubernetes.io/role/elb"]
		_, internal := subnet.Tags["kubernetes.io/role/internal-elb"]
		clusters := plan.ClusterIDs(subnet.Tags)
		if (public || internal) && (len(clusters) == 0 || slices.Contains(clusters, s.Cluster.ID)) {
			users[subnet.ID] = []string{"load balancers"}
		}
	}
	for _, attachment := range s.Network.Attachments {
		for _, subnet := range attachment.Subnets {
			users[subnet] = append(users[subnet], "transit gateway "+attachment.Gateway)
		}
	}

	for subnet := range users {
		if table := uncheckedTableOf(s, subnet); table != nil {
			r.addItem(plan.Finding{
				Reason: SubnetWithoutPodRoutes, Severity: plan.Info, Subject: table.ID, Tables: []string{table.ID},
				Message: "Route table " + table.ID + " gets no pod routes, and serves {}. Traffic from there reaches the Nodes, but not a pod's own address.",
				Fix:     "If it has to reach pods, " + howToManage(s, table.ID),
			}, "subnet", fmt.Sprintf("%s (for %s)", subnet, strings.Join(users[subnet], " and ")))
		}
	}
}

// checkFargateSubnets reports the tables from which a Node that is not an instance, such as
// Fargate's, cannot reach the pods. The planner knows the subnets of instances only.
func (r *report) checkFargateSubnets(s *snapshot.Snapshot, vpc *reach.Network) {
	bySubnet := map[string][]string{}
	for _, node := range s.Nodes {
		details := s.Details[node.Name]
		if node.Instance == "" && details.ProviderID != "" && !hasNoAgent(s, node) && len(details.InternalIPs) > 0 {
			subnet := subnetWith(s, details.InternalIPs[0])
			bySubnet[subnet] = append(bySubnet[subnet], node.Name)
		}
	}
	delete(bySubnet, "") // These are outside the VPC.

	endpoints := nodeEndpoints(s)
	for subnet, nodes := range bySubnet {
		table := uncheckedTableOf(s, subnet)
		if table != nil && slices.ContainsFunc(endpoints, func(to reach.Endpoint) bool { return to.Pod && vpc.Route(subnet, to).Outcome == reach.Fails }) {
			r.add(plan.Finding{
				Reason: plan.SubnetNotCovered, Severity: plan.Error, Subject: subnet, Tables: []string{table.ID}, Nodes: nodes,
				Message: fmt.Sprintf("Subnet %s has %s, with no EC2 instance, and uses route table %s, which is not managed. "+
					"It lacks pod routes, so pods there cannot reach those of the other Nodes.", subnet, phrase.Named("Node", nodes), table.ID),
				Fix: "FollowNodeSubnets follows only instances. Associate the subnet with a managed table, or " + howToManage(s, table.ID),
			})
		}
	}
}

// uncheckedTableOf returns a subnet's table, or nil if the planner reports on it: if it is managed, or an instance's.
func uncheckedTableOf(s *snapshot.Snapshot, subnet string) *plan.Table {
	table := plan.TableOf(s.Tables, subnet)
	if table == nil || slices.ContainsFunc(tablesInUse(s), func(t plan.Table) bool { return t.ID == table.ID }) {
		return nil
	}
	return table
}

// howToManage says how to add a table to those that are managed.
func howToManage(s *snapshot.Snapshot, id string) string {
	// A TableID would end the search by cluster tag, so it is offered only if there is no such search.
	advice := "tag the table: " + s.TagCommand(id, s.Plan)
	if len(s.Policy.TableIDs) > 0 || len(s.Policy.TableTags) > 0 {
		advice = "add this under [Routes]: `TableID = " + id + "`" + offerTags(s, id)
	}
	if slices.Contains(s.Policy.ExcludeTableIDs, id) {
		return "remove it from ExcludeTableID, and " + advice
	}
	return advice
}

func offerTags(s *snapshot.Snapshot, id string) string {
	return " If the controller's role may write only to tables with the cluster's tags, as under kops, add any that are missing: " + s.TagCommand(id, s.Plan)
}
