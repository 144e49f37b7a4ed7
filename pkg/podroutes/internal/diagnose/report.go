package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// report collects the results of the checks.
type report struct {
	Diagnosis
	work  workUnderWay
	lists map[string]*list
}

// list is what a finding of addItem is about.
type list struct {
	// index is that of the finding in Findings.
	index int
	noun  string
	items []string
}

func (r *report) add(f plan.Finding) { r.Findings = append(r.Findings, r.work.excuse(f)) }

// addItem adds a finding about one of many things, such as Nodes or routes. Findings that have the same reason,
// severity, subject and message become one, with the first one's fix. The list of their items takes the
// place of "{}" in the message, after the noun if there is one: "Nodes a, b, c and 7 more".
func (r *report) addItem(f plan.Finding, noun, item string) {
	f = r.work.excuse(f)
	key := fmt.Sprintln(f.Reason, f.Severity, f.Subject, f.Message)
	l := r.lists[key]
	if l == nil {
		r.lists[key] = &list{index: len(r.Findings), noun: noun, items: []string{item}}
		r.Findings = append(r.Findings, f)
		return
	}
	merged := &r.Findings[l.index]
	merged.Nodes, merged.Tables, l.items = append(merged.Nodes, f.Nodes...), append(merged.Tables, f.Tables...), append(l.items, item)
}

// finish completes the findings of addItem, and sorts all findings.
func (r *report) finish(s *snapshot.Snapshot) Diagnosis {
	for _, l := range r.lists {
		f, items := &r.Findings[l.index], distinct(l.items)
		text := phrase.Some(items)
		if l.noun != "" {
			text = phrase.Named(l.noun, items)
		}
		f.Message, f.Nodes, f.Tables = strings.Replace(f.Message, "{}", text, 1), distinct(f.Nodes), distinct(f.Tables)
	}
	sortFindings(s, r.Findings)
	return r.Diagnosis
}

// skip records a check as skipped, if there is a reason.
func (r *report) skip(check, why string) {
	if why != "" && !slices.Contains(r.Skipped, Skipped{check, why}) {
		r.Skipped = append(r.Skipped, Skipped{check, why})
	}
}

// skipOn records a check as skipped if err is not nil.
func (r *report) skipOn(err error, check string) {
	if err != nil {
		r.skip(check, err.Error())
	}
}

// nodesWith returns the set of the Nodes that the findings with a reason name.
func (r *report) nodesWith(reason plan.Reason) map[string]bool {
	named := map[string]bool{}
	for _, f := range r.Findings {
		for _, node := range f.Nodes {
			named[node] = named[node] || f.Reason == reason
		}
	}
	return named
}

func distinct(values []string) []string { return slices.Compact(slices.Sorted(slices.Values(values))) }
