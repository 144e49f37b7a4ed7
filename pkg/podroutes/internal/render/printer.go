package render

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/yaml"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/group"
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
		p := &page{coloured: printers.AllowsColorOutput(out)}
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

// Warning is a sentence for standard error.
type Warning string

func (w Warning) text(p *page) { p.item(yellow, "Warning: ", string(w)) }

// Note is a sentence for standard error.
type Note string

func (n Note) text(p *page) { p.item(plain, "", string(n)) }

// Settings shows what a command works with, in one line. If Verbose is set or
// something was guessed, it shows each value with where it came from.
type Settings struct {
	snapshot.Settings
	Verbose bool
}

func (s Settings) text(p *page) {
	names := []string{"Cloud config", "Cluster CIDR", "Region", "VPC", "Cluster ID", "PodCIDRSource"}
	values := []snapshot.Setting{s.CloudConfig, s.ClusterCIDR, s.Region, s.VPC, s.ClusterID, s.PodCIDRSource}
	if !s.Verbose && !slices.ContainsFunc(values, func(value snapshot.Setting) bool { return value.Guessed }) {
		line := fmt.Sprintf("Cluster %s, %s, %s, %s, PodCIDRSource %s", s.ClusterID.Value, s.VPC.Value, s.Region.Value, s.ClusterCIDR.Value, s.PodCIDRSource.Value)
		if strings.HasPrefix(s.PodCIDRSource.From, string(podcidr.Auto)) {
			line += " (auto)"
		}
		p.line(plain, "%s", line)
		values = nil
	}
	for i, value := range values {
		if value.Guessed {
			value.From = "guessed: " + value.From
		}
		p.item(plain, fmt.Sprintf("%-14s", names[i]), fmt.Sprintf("%s (%s)", value.Value, value.From))
	}
	p.end()
}

// Routed returns a sentence that counts the routed Nodes.
func Routed(progress diagnose.Progress) string {
	return fmt.Sprintf("%d of %s routed.", progress.Routed, phrase.Count(progress.Nodes, "Node"))
}

// writeProgress writes nothing once every Node is routed.
func writeProgress(p *page, progress diagnose.Progress) {
	if len(progress.Waiting) > 0 {
		p.item(plain, "", Routed(progress)+" Not routed: "+phrase.Some(progress.Waiting)+".")
	}
}

// header is what every report about a VPC starts with.
type header struct {
	Settings snapshot.Settings `json:"settings"`
	// TableNames has the Name tags of the VPC's tables, by ID.
	TableNames map[string]string `json:"tableNames"`
}

func headerOf(s *snapshot.Snapshot) header {
	h := header{Settings: s.Settings, TableNames: map[string]string{}}
	for _, table := range s.Tables {
		if name := table.Tags["Name"]; name != "" {
			h.TableNames[table.ID] = name
		}
	}
	return h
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
	for _, run := range group.By(findings, func(f plan.Finding) string { return string(f.Severity) + " " + string(f.Reason) }) {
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
func orEmpty[T any](list []T) []T { return append([]T{}, list...) }
