package podroutes

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// The looks of a box.
const (
	lookGood    = `color="#2e7d32", fillcolor="#e8f5e9"`
	lookWarning = `color="#b26a00", fillcolor="#fff3d6"`
	lookError   = `color="#c62828", fillcolor="#ffebee", penwidth=2`
	lookOther   = `color="#90a4ae", fillcolor="#ffffff"`
)

func graphCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:     "graph",
		Short:   "Draw zones, subnets, tables, gateways and faults as Graphviz DOT",
		Example: `  kubectl podroutes graph | dot -Tsvg > routes.svg`,
		Args:    cobra.NoArgs,
		RunE: o.surveyed(func(_ context.Context, s *survey, _ []string) error {
			g := &graph{survey: s, findings: s.findings()}
			_, err := io.WriteString(o.Out, g.draw())
			return cmp.Or(err, verdict(g.findings))
		}),
	}
}

type graph struct {
	*survey
	findings []plan.Finding
	out      strings.Builder
}

var dotEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;")

// quote returns lines as one DOT string, in which nothing that they contain has a meaning.
func quote(lines ...string) string {
	var kept []string
	for _, line := range lines {
		if line != "" {
			kept = append(kept, dotEscapes.Replace(printable(line)))
		}
	}
	return `"` + strings.Join(kept, `\n`) + `"`
}

func (g *graph) printf(format string, args ...any) { fmt.Fprintf(&g.out, format+"\n", args...) }

// box draws one thing, with the reasons of the findings that concern it.
func (g *graph) box(id, look string, concerns func(plan.Finding) bool, lines ...string) {
	// The worst finding comes first, and so is the last to set the look.
	var reasons []string
	for _, f := range slices.Backward(g.findings) {
		if !concerns(f) {
			continue
		}
		if look = lookWarning; isError(f) {
			look = lookError
		}
		if !slices.Contains(reasons, string(f.Reason)) {
			reasons = slices.Insert(reasons, 0, string(f.Reason))
		}
	}
	g.printf("  %s [label=%s, %s];", quote(id), quote(append(lines, reasons...)...), look)
}

// draw shows the tables that are managed or serve a Node, with their subnets and ways out.
func (g *graph) draw() string {
	title := []string{fmt.Sprintf("Cluster %s in %s, pods %s", g.Cluster.ID, g.Cluster.VPC, g.settings.ClusterCIDR.Value)}
	for _, f := range g.findings {
		if f.Reason == plan.NoRouteTable || f.Reason == clusterCIDROverlapsVPC {
			title = append(title, string(f.Reason)+": "+f.Subject)
		}
	}
	g.printf("digraph podroutes {")
	g.printf(`  graph [label=%s, labelloc=t, fontname="Helvetica", bgcolor="#ffffff", pad=0.2];`, quote(title...))
	g.printf(`  node [shape=box, style="rounded,filled", fontname="Helvetica", fontsize=11];`)
	g.printf(`  edge [color="#607d8b"];`)

	nodesBySubnet := map[string][]string{}
	for _, node := range g.plan.Nodes {
		subnet := g.Instances[node.Instance].Subnet
		nodesBySubnet[subnet] = append(nodesBySubnet[subnet], node.Name)
	}
	zones, shown := map[string][]vpc.Subnet{}, map[string][]vpc.Subnet{}
	for i := range g.Tables {
		table := &g.Tables[i]
		subnets := g.subnetsOf(table)
		if g.managed(table.ID) == nil {
			if subnets = slices.DeleteFunc(subnets, func(n vpc.Subnet) bool { return nodesBySubnet[n.ID] == nil }); len(subnets) == 0 {
				continue
			}
		}
		shown[table.ID] = subnets
		for _, subnet := range subnets {
			zones[subnet.Zone] = append(zones[subnet.Zone], subnet)
		}
	}

	// Graphviz lays things out in the order in which they are first named.
	for _, zone := range slices.Sorted(maps.Keys(zones)) {
		g.printf(`  subgraph %s { label=%s; style="rounded,dashed"; color="#90a4ae"; fontsize=12;`, quote("cluster_"+zone), quote(cmp.Or(zone, "unknown zone")))
		for _, subnet := range zones[zone] {
			g.drawSubnet(subnet, nodesBySubnet[subnet.ID])
		}
		g.printf("  }")
	}
	var row []string
	for i := range g.Tables {
		if subnets, ok := shown[g.Tables[i].ID]; ok {
			g.drawTable(&g.Tables[i], subnets)
			row = append(row, quote(g.Tables[i].ID))
		}
	}
	g.printf("  { rank=same; %s }", strings.Join(row, " "))
	g.printf("}")
	return g.out.String()
}

func (g *graph) managed(id string) *plan.ManagedTable {
	for _, table := range g.plan.Tables {
		if table.ID == id {
			return table
		}
	}
	return nil
}

func (g *graph) drawTable(table *plan.Table, subnets []vpc.Subnet) {
	look, summary := lookOther, "not managed"
	if managed := g.managed(table.ID); managed != nil {
		look, summary = lookGood, "all pod routes"
		if managed.Missing > 0 {
			summary = count(managed.Missing, "pod route") + " missing"
		}
	}
	g.box(table.ID, look, func(f plan.Finding) bool { return slices.Contains(f.Tables, table.ID) }, table.Tags["Name"], table.ID, summary)
	for _, subnet := range subnets {
		g.printf("  %s -> %s;", quote(subnet.ID), quote(table.ID))
	}
	for _, target := range waysOut(table) {
		g.printf("  %s [shape=ellipse, %s];", quote(target), lookOther)
		g.printf("  %s -> %s;", quote(table.ID), quote(target))
	}
}

func (g *graph) drawSubnet(subnet vpc.Subnet, nodes []string) {
	lines := []string{subnet.ID}
	for _, cidr := range subnet.CIDRs {
		lines = append(lines, cidr.String())
	}
	// A finding about a table is drawn on the table, not on each Node that it affects.
	g.box(subnet.ID, lookOther, func(f plan.Finding) bool {
		return f.Subject == subnet.ID || len(f.Tables) == 0 && slices.ContainsFunc(f.Nodes, func(n string) bool { return slices.Contains(nodes, n) })
	}, append(lines, count(len(nodes), "Node"))...)
}
