package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/internal/network"
	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// The looks of a box.
const (
	lookGood    = `color="#2e7d32", fillcolor="#e8f5e9"`
	lookWarning = `color="#b26a00", fillcolor="#fff3d6"`
	lookError   = `color="#c62828", fillcolor="#ffebee", penwidth=2`
	lookOther   = `color="#90a4ae", fillcolor="#ffffff"`
)

type graph struct {
	*snapshot.Snapshot
	findings []plan.Finding
	// drawn marks the findings that some box shows.
	drawn []bool
	out   strings.Builder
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
	for i, f := range slices.Backward(g.findings) {
		if f.Severity == plan.Info || !concerns(f) {
			continue
		}
		g.drawn[i], look = true, lookWarning
		if f.Severity == plan.Error {
			look = lookError
		}
		if !slices.Contains(reasons, string(f.Reason)) {
			reasons = slices.Insert(reasons, 0, string(f.Reason))
		}
	}
	g.printf("  %s [label=%s, %s];", quote(id), quote(append(lines, reasons...)...), look)
}

// Graph returns Graphviz DOT of the tables that are managed or serve a Node, with their zones, subnets, ways out and findings.
func Graph(s *snapshot.Snapshot, findings []plan.Finding) string {
	g := &graph{Snapshot: s, findings: findings, drawn: make([]bool, len(findings))}
	g.printf("digraph podroutes {")
	g.printf(`  graph [labelloc=t, fontname="Helvetica", bgcolor="#ffffff", pad=0.2];`)
	g.printf(`  node [shape=box, style="rounded,filled", fontname="Helvetica", fontsize=11];`)
	g.printf(`  edge [color="#607d8b"];`)

	nodesBySubnet := map[string][]string{}
	for _, node := range g.Plan.Nodes {
		subnet := node.Interface.Subnet
		nodesBySubnet[subnet] = append(nodesBySubnet[subnet], node.Name)
	}
	zones, subnetsOf := map[string][]network.Subnet{}, map[string][]network.Subnet{}
	for _, table := range g.Tables {
		for _, subnet := range g.SubnetsOf(&table) {
			if g.Plan.Table(table.ID) != nil || nodesBySubnet[subnet.ID] != nil {
				zones[subnet.Zone], subnetsOf[table.ID] = append(zones[subnet.Zone], subnet), append(subnetsOf[table.ID], subnet)
			}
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
	for _, table := range g.Tables {
		if g.Plan.Table(table.ID) != nil || subnetsOf[table.ID] != nil {
			g.drawTable(&table, subnetsOf[table.ID])
			row = append(row, quote(table.ID))
		}
	}
	g.printf("  { rank=same; %s }", strings.Join(row, " "))
	g.printf("  label=%s;", quote(g.title()...))
	g.printf("}")
	return g.out.String()
}

// title names the cluster, and the findings that no box shows.
func (g *graph) title() []string {
	title := []string{fmt.Sprintf("Cluster %s in %s, pods %s", g.Cluster.ID, g.Cluster.VPC, g.Settings.ClusterCIDR.Value)}
	for i, f := range g.findings {
		if !g.drawn[i] && f.Severity != plan.Info {
			title = append(title, string(f.Reason)+": "+f.Subject)
		}
	}
	return title
}

func (g *graph) drawTable(table *plan.Table, subnets []network.Subnet) {
	look, summary := lookOther, "not managed"
	if managed := g.Plan.Table(table.ID); managed != nil {
		look, summary = lookGood, "all pod routes"
		if managed.Missing > 0 {
			summary = phrase.Count(managed.Missing, "pod route") + " missing"
		}
	}
	g.box(table.ID, look, func(f plan.Finding) bool { return slices.Contains(f.Tables, table.ID) }, table.Tags["Name"], table.ID, summary)
	for _, subnet := range subnets {
		g.printf("  %s -> %s;", quote(subnet.ID), quote(table.ID))
	}
	for _, target := range waysOut(table) {
		g.box(target, lookOther, func(f plan.Finding) bool { return f.Subject == target }, target)
		g.printf("  %s [shape=ellipse];", quote(target))
		g.printf("  %s -> %s;", quote(table.ID), quote(target))
	}
}

func (g *graph) drawSubnet(subnet network.Subnet, nodes []string) {
	lines := append([]string{subnet.ID}, phrase.Strings(subnet.CIDRs)...)
	// A finding about a table is drawn on the table, not on each Node that it affects.
	g.box(subnet.ID, lookOther, func(f plan.Finding) bool {
		return f.Subject == subnet.ID || len(f.Tables) == 0 && slices.ContainsFunc(f.Nodes, func(n string) bool { return slices.Contains(nodes, n) })
	}, append(lines, phrase.Count(len(nodes), "Node"))...)
}
