package podroutes

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

type statusReport struct {
	Settings settings      `json:"settings"`
	Tables   []tableStatus `json:"tables"`
	Routes   []routeStatus `json:"routes"`
	// OtherNodes have no pod CIDR yet, or are not EC2 instances.
	OtherNodes []string       `json:"otherNodes"`
	Findings   []plan.Finding `json:"findings"`
}

type tableStatus struct {
	ID         string              `json:"id"`
	Name       string              `json:"name"`
	Zones      []string            `json:"zones"`
	Subnets    []string            `json:"subnets"`
	WaysOut    []string            `json:"waysOut"`
	Used       map[plan.Family]int `json:"used"`
	Quota      int                 `json:"quota"`
	SelectedBy string              `json:"selectedBy"`
}

// routeStatus is one pod CIDR of one Node.
type routeStatus struct {
	Node     string       `json:"node"`
	Instance string       `json:"instance"`
	CIDR     netip.Prefix `json:"cidr"`
	Verdict  plan.Verdict `json:"verdict"`
	Why      string       `json:"why,omitempty"`
	// States is keyed by table ID, and is empty unless the verdict is "granted".
	States map[string]string `json:"states,omitempty"`
}

func statusCommand(o *options) *cobra.Command {
	var all bool
	command := &cobra.Command{
		Use:   "status",
		Short: "Show the managed route tables, and each Node's route in each",
		Example: `  kubectl podroutes status
  kubectl podroutes status -o json | jq '.routes[] | select(.node == "node-1")'`,
		Args: cobra.NoArgs,
		RunE: o.surveyed(func(_ context.Context, s *survey, _ []string) error {
			r := s.status()
			return cmp.Or(o.print(r, func(p *page) { r.write(p, all) }), verdict(r.Findings))
		}),
	}
	command.Flags().BoolVar(&all, "all", false, "Show every row, not folding those that are alike")
	return command
}

func (s *survey) status() *statusReport {
	r := &statusReport{Settings: s.settings, Tables: []tableStatus{}, Routes: []routeStatus{}, OtherNodes: []string{}, Findings: orEmpty(s.findings())}
	for _, table := range s.plan.Tables {
		t := tableStatus{
			ID: table.ID, Name: table.Tags["Name"], Zones: []string{}, Subnets: []string{}, WaysOut: orEmpty(waysOut(table.Table)),
			Used: table.Used, Quota: s.Policy.RouteQuota, SelectedBy: table.Why,
		}
		for _, subnet := range s.subnetsOf(table.Table) {
			if t.Subnets = append(t.Subnets, subnet.ID); subnet.Zone != "" && !slices.Contains(t.Zones, subnet.Zone) {
				t.Zones = append(t.Zones, subnet.Zone)
			}
		}
		r.Tables = append(r.Tables, t)
	}

	for _, node := range s.Nodes {
		status := s.plan.Node(node.Name)
		if status == nil || len(status.Claims) == 0 {
			r.OtherNodes = append(r.OtherNodes, node.Name)
			continue
		}
		for _, claim := range status.Claims {
			row := routeStatus{Node: node.Name, Instance: node.Instance, CIDR: claim.CIDR, Verdict: claim.Verdict, Why: claim.Why, States: map[string]string{}}
			for t, cell := range claim.Cells {
				row.States[r.Tables[t].ID] = cellState(cell)
			}
			// A narrower route is a conflict too, though the Node's own is in place.
			for _, f := range s.plan.Findings {
				if f.Reason == plan.RouteConflict && f.Nodes[0] == node.Name && f.Destination.Overlaps(claim.CIDR) {
					for _, table := range f.Tables {
						row.States[table] = stateConflict
					}
				}
			}
			r.Routes = append(r.Routes, row)
		}
	}
	return r
}

func (r *statusReport) write(p *page, all bool) {
	for i, t := range r.Tables {
		p.item(plain, fmt.Sprintf("%-4s", columnName(i)), t.ID+" "+t.Name)
		used := fmt.Sprintf("%d of %d routes", t.Used[plan.IPv4], t.Quota)
		if t.Used[plan.IPv6] > 0 {
			used += fmt.Sprintf(" (IPv6: %d)", t.Used[plan.IPv6])
		}
		p.item(plain, "    ", fmt.Sprintf("%s; %s; way out: %s", cmp.Or(strings.Join(t.Zones, ", "), "no zone"),
			cmp.Or(some(t.Subnets), "no subnet"), cmp.Or(some(t.WaysOut), "none")))
		p.item(plain, "    ", used+"; selected by: "+t.SelectedBy)
	}
	if len(r.Tables) == 0 {
		p.line(red, "No route table is managed.")
	} else {
		p.end()
		writeMatrix(p, r, all)
	}

	for _, row := range r.Routes {
		if row.Verdict == plan.Refused || row.Verdict == plan.Undecided {
			p.item(red, "Not routed: ", fmt.Sprintf("%s of %s: %s.", row.CIDR, row.Node, row.Why))
		}
	}
	if len(r.OtherNodes) > 0 {
		p.item(plain, "Left alone: ", some(r.OtherNodes)+" (no pod CIDR, or no EC2 instance).")
	}
	if len(r.Findings) > 0 {
		var reasons []string
		for _, f := range r.Findings {
			reasons = append(reasons, string(f.Reason))
		}
		p.end()
		p.item(yellow, "Findings: ", strings.Join(slices.Compact(reasons), ", ")+". For remedies: `kubectl podroutes doctor`")
	}
}
