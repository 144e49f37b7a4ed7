package render

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// Report is a command's result. Its exported fields are its JSON and YAML.
type Report interface {
	text(*page)
}

// Print writes a report in a format: json, yaml, or else text.
func Print(out io.Writer, format string, report Report) error {
	var data []byte
	var err error
	switch format {
	case "json":
		data, err = json.MarshalIndent(report, "", "  ")
		data = append(data, '\n')
	case "yaml":
		data, err = yaml.Marshal(report)
	default:
		p := newPage(out)
		report.text(p)
		data = []byte(p.String())
	}
	if err == nil {
		_, err = out.Write(data)
	}
	return err
}

// Error returns the one line that says why a command could not run.
func Error(err error) string {
	return "error: " + printable(strings.Join(strings.Fields(err.Error()), " "))
}

// Warnings are sentences for standard error.
type Warnings []string

func (w Warnings) text(p *page) {
	for _, warning := range w {
		p.item(yellow, "Warning: ", warning)
	}
}

// Settings lists what a command works with, and where each value came from.
type Settings snapshot.Settings

func (s Settings) text(p *page) {
	for _, row := range []struct {
		name string
		snapshot.Setting
	}{
		{"Cloud config", s.CloudConfig}, {"Cluster CIDR", s.ClusterCIDR}, {"Region", s.Region}, {"VPC", s.VPC}, {"Cluster ID", s.ClusterID},
	} {
		p.item(plain, fmt.Sprintf("%-14s", row.name), fmt.Sprintf("%s (%s)", row.Value, row.From))
	}
	p.end()
}

// header is what every report about a VPC starts with.
type header struct {
	Settings snapshot.Settings `json:"settings"`
	// TableNames has the Name tags of the VPC's tables, by ID.
	TableNames map[string]string `json:"tableNames"`
}

func headerOf(s *snapshot.Snapshot) header {
	return header{Settings: s.Settings, TableNames: s.TableNames()}
}

var tableID = regexp.MustCompile(`\brtb-[0-9a-f]+\b`)

// namer returns a function that puts each table's name after the first mention of its ID.
func (h header) namer() func(string) string {
	named := map[string]bool{}
	return func(text string) string {
		return tableID.ReplaceAllStringFunc(text, func(id string) string {
			if named[id] || h.TableNames[id] == "" {
				return id
			}
			named[id] = true
			return id + " (" + h.TableNames[id] + ")"
		})
	}
}

var severityColours = map[plan.Severity]colour{plan.Error: red, plan.Warning: yellow, plan.Info: plain}

// writeFindings takes sorted findings. Unless all is set, it counts most of a long run of one kind.
func (h header) writeFindings(p *page, findings []plan.Finding, all bool) {
	for _, run := range runs(findings, func(f plan.Finding) string { return string(f.Severity) + " " + string(f.Reason) }) {
		c, label, reason := severityColours[run[0].Severity], fmt.Sprintf("%-9s", strings.ToUpper(string(run[0].Severity))), string(run[0].Reason)
		shown, folded := fold(run, all)
		for _, f := range shown {
			p.item(c, label, reason+": "+h.namer()(f.Message))
			p.advice(plain, "    Fix: ", f.Fix)
			p.end()
		}
		if folded > 0 {
			p.item(c, label, reason+": "+andMore(folded))
			p.end()
		}
	}
}

// orEmpty keeps a list from being null in JSON.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
