package render

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/group"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

type statusReport struct {
	header
	Tables []tableStatus `json:"tables"`
	Routes []routeStatus `json:"routes"`
	// OtherNodes have no pod CIDR yet, or are not EC2 instances.
	OtherNodes []string          `json:"otherNodes"`
	Findings   []plan.Finding    `json:"findings"`
	Progress   diagnose.Progress `json:"progress"`

	all   bool
	flags Flags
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
	// Full lists the families whose quota is used up. EC2's real quota may be below Quota.
	Full []plan.Family `json:"full"`
}

// routeStatus is one pod CIDR of one Node.
type routeStatus struct {
	Node     string       `json:"node"`
	Instance string       `json:"instance"`
	CIDR     netip.Prefix `json:"cidr"`
	Verdict  plan.Verdict `json:"verdict"`
	Why      string       `json:"why,omitempty"`
	// States is keyed by table ID, and is empty unless the verdict is "granted".
	States map[string]diagnose.State `json:"states,omitempty"`
}

// Status shows the managed tables, and the routes of some Nodes in each. Unless all is
// set, the text counts rows that are alike instead of showing them.
func Status(s *snapshot.Snapshot, nodes []plan.Node, findings []plan.Finding, flags Flags, all bool) Report {
	r := &statusReport{
		header: headerOf(s), Tables: []tableStatus{}, Routes: []routeStatus{}, OtherNodes: []string{},
		Findings: flags.addToFixes(findings), Progress: diagnose.ProgressOf(s, nodes), all: all, flags: flags,
	}
	full := diagnose.FullTables(s)
	for _, table := range s.Plan.Tables {
		t := statusOfTable(s, table)
		t.Full = slices.DeleteFunc([]plan.Family{plan.IPv4, plan.IPv6}, func(f plan.Family) bool { return !full[plan.Quota{Table: t.ID, Family: f}] })
		r.Tables = append(r.Tables, t)
	}
	for _, node := range nodes {
		status := s.Plan.Node(node.Name)
		if status == nil || len(status.CIDRs) == 0 {
			r.OtherNodes = append(r.OtherNodes, node.Name)
			continue
		}
		for _, podCIDR := range status.CIDRs {
			row := routeStatus{Node: node.Name, Instance: node.Instance, CIDR: podCIDR.CIDR, Verdict: podCIDR.Verdict, Why: podCIDR.Why, States: map[string]diagnose.State{}}
			for t, cell := range podCIDR.Cells {
				row.States[r.Tables[t].ID] = diagnose.StateOf(cell)
				// The plan does not look into prefix lists, so only a finding shows that one takes the Node's traffic.
				if slices.ContainsFunc(findings, func(f plan.Finding) bool {
					return f.Reason == diagnose.RouteDiverted && f.Destination.Overlaps(row.CIDR) && slices.Contains(f.Nodes, node.Name) && slices.Contains(f.Tables, r.Tables[t].ID)
				}) {
					row.States[r.Tables[t].ID] = diagnose.Conflict
				}
			}
			r.Routes = append(r.Routes, row)
		}
	}
	return r
}

func statusOfTable(s *snapshot.Snapshot, table *plan.ManagedTable) tableStatus {
	t := tableStatus{
		ID: table.ID, Name: table.Tags["Name"], Zones: []string{}, Subnets: []string{}, WaysOut: orEmpty(waysOut(table.Table)),
		Used: table.Used, Quota: s.Policy.RouteQuota, SelectedBy: table.Why,
	}
	for _, subnet := range s.SubnetsOf(table.Table) {
		t.Subnets = append(t.Subnets, subnet.ID)
		if subnet.Zone != "" && !slices.Contains(t.Zones, subnet.Zone) {
			t.Zones = append(t.Zones, subnet.Zone)
		}
	}
	return t
}

// waysOut returns the targets of a table's default routes.
func waysOut(table *plan.Table) []string {
	var targets []string
	for _, route := range table.Routes {
		if route.Destination.Bits() == 0 && !slices.Contains(targets, route.Target()) {
			targets = append(targets, route.Target())
		}
	}
	return targets
}

func (r *statusReport) text(p *page) {
	for i, t := range r.Tables {
		p.item(plain, fmt.Sprintf("%-4s", columnName(i)), t.ID+" "+t.Name)
		used := fmt.Sprintf("%d of %d routes", t.Used[plan.IPv4], t.Quota)
		if slices.Contains(t.Full, plan.IPv4) {
			used = "full, with " + phrase.Count(t.Used[plan.IPv4], "route")
		}
		if slices.Contains(t.Full, plan.IPv6) {
			used += fmt.Sprintf(" (IPv6: full, with %d)", t.Used[plan.IPv6])
		} else if t.Used[plan.IPv6] > 0 {
			used += fmt.Sprintf(" (IPv6: %d)", t.Used[plan.IPv6])
		}
		p.item(plain, "    ", fmt.Sprintf("%s; %s; default route: %s", cmp.Or(strings.Join(t.Zones, ", "), "no zone"),
			cmp.Or(phrase.Some(t.Subnets), "no subnet"), cmp.Or(phrase.Some(t.WaysOut), "none")))
		p.item(plain, "    ", used+"; selected by: "+t.SelectedBy)
	}
	if len(r.Tables) == 0 {
		p.line(red, "No route table is managed.")
	} else {
		p.end()
		r.writeMatrix(p)
	}

	r.writeUnrouted(p)
	if len(r.OtherNodes) > 0 {
		p.item(plain, "No pod CIDR, or not on EC2: ", phrase.Some(r.OtherNodes)+".")
	}
	p.end()
	p.item(plain, "", Routed(r.Progress))
	r.writeReasons(p)
}

func (r *statusReport) writeUnrouted(p *page) {
	unrouted := slices.DeleteFunc(slices.Clone(r.Routes), func(row routeStatus) bool { return row.Verdict != plan.Refused && row.Verdict != plan.Undecided })
	shown, folded := fold(unrouted, r.all)
	for _, row := range shown {
		p.item(red, "Not routed: ", fmt.Sprintf("%s of %s: %s.", row.CIDR, row.Node, row.Why))
	}
	if folded > 0 {
		p.item(plain, "  ", andMore(folded))
	}
}

// writeReasons names the findings by severity, since the exit code comes from that.
func (r *statusReport) writeReasons(p *page) {
	var groups []string
	for _, alike := range group.By(r.Findings, func(f plan.Finding) string { return string(f.Severity) }) {
		var reasons []string
		for _, f := range alike {
			reasons = append(reasons, string(f.Reason))
		}
		groups = append(groups, fmt.Sprintf("%s (%s)", strings.Join(slices.Compact(reasons), ", "), alike[0].Severity))
	}
	if len(groups) > 0 {
		p.advice(severityColours[r.Findings[0].Severity], "Findings: ", strings.Join(groups, "; ")+r.flags.AddTo(". For details and fixes: `kubectl podroutes doctor`"))
	}
}
