package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// printTables prints the zones' tables side by side, with Nodes in place of their interfaces.
func (d *demo) printTables() {
	w := d.Sim.World()
	names := map[string]string{}
	for _, m := range d.machines {
		names[m.Interface] = m.Name
	}
	var destinations []string
	for _, id := range zones {
		for _, route := range w.Table(id).Routes {
			destinations = append(destinations, route.Destination)
		}
	}
	slices.Sort(destinations)

	row := func(first string, cell func(table string) string) {
		line := fmt.Sprintf("    %-16s", first)
		for _, id := range zones {
			line += fmt.Sprintf("%-16s", cell(id))
		}
		fmt.Println(strings.TrimRight(line, " "))
	}
	row("DESTINATION", func(table string) string { return table })
	for _, destination := range slices.Compact(destinations) {
		row(destination, func(table string) string {
			target := w.Table(table).Target(destination)
			return cmp.Or(names[target], target, "-")
		})
	}
}
