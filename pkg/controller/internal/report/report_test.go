package report_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/observed"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/report"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
	"github.com/multiroute-ccm/multiroute/tests/plantest"
)

var config = report.Config{Gather: 10 * time.Second, Repeat: 100 * time.Second}

func at(seconds int) time.Time { return time.Date(2026, 1, 1, 0, 0, seconds, 0, time.UTC) }

func TestFindingIsSaidOnceAndItsEventKeptAlive(t *testing.T) {
	r := report.New(config)
	warning, grave := []plan.Finding{{Severity: plan.Warning}}, []plan.Finding{{Severity: plan.Error}}
	for _, step := range []struct {
		second        int
		findings      []plan.Finding
		lines, events int
	}{
		{0, warning, 1, 1}, {50, warning, 0, 0}, {100, warning, 0, 1},
		{110, nil, 0, 0}, {115, warning, 0, 0}, // It was gone for only a moment.
		{120, nil, 0, 0}, {140, warning, 1, 1},
		{141, grave, 1, 1},
	} {
		r.Found(step.findings, at(step.second))
		out := r.Take()
		require.Len(t, out.Log, step.lines, step)
		require.Len(t, out.Events, step.events, step)
	}
}

func TestFailedWritesMakeOneFindingForEachThingToMend(t *testing.T) {
	denied, expired := &smithy.GenericAPIError{Code: "UnauthorizedOperation"}, &smithy.GenericAPIError{Code: "RequestExpired"}
	in := func(err error, tables ...string) (failures []report.FailedWrite) {
		for _, node := range []string{"n1", "n2"} {
			for _, table := range tables {
				change := &plan.Change{Op: plan.Create, Table: table, Node: node}
				if table == "" {
					change.Op = plan.DisableCheck
				}
				failures = append(failures, report.FailedWrite{Change: change, Err: err, Class: vpc.Classify(err)})
			}
		}
		return failures
	}
	for name, test := range map[string]struct {
		failures []report.FailedWrite
		want     []string
	}{
		"one table":    {in(denied, "a"), []string{"RouteWriteDenied a [a] [n1 n2]"}},
		"the checks":   {in(denied, ""), []string{"RouteWriteDenied source/destination check [] [n1 n2]"}},
		"the role":     {in(denied, "a", "b", ""), []string{"RouteWriteDenied vpc-1 [a b] [n1 n2]"}},
		"the client":   {in(expired, "a", "b", ""), []string{"RouteWriteFailed vpc-1 [] []"}},
		"two troubles": {slices.Concat(in(denied, "a"), in(errors.New("timeout"), "b")), []string{"RouteWriteDenied a [a] [n1 n2]", "RouteWriteFailed b [b] [n1 n2]"}},
	} {
		var got []string
		for _, f := range report.WritesFailed("vpc-1", plan.Policy{NoConfigKeys: true}, 2, test.failures) {
			got = append(got, fmt.Sprintf("%s %s %v %v", f.Reason, f.Subject, f.Tables, f.Nodes))
			require.NotContains(t, f.Fix, "[Routes]")
		}
		require.Equal(t, test.want, got, name)
	}
}

func TestWhatCountsAsARepair(t *testing.T) {
	for name, test := range map[string]struct {
		routedIn []string
		lostAt   int
		repair   bool
	}{
		"a route that was there":             {[]string{"a"}, 20, true},
		"one that was not":                   {nil, 20, false},
		"one that a lagging read has missed": {[]string{"a"}, 5, false},
	} {
		r, cache, w := report.New(config), observed.NewTables(10*time.Second), plantest.New("a")
		w.Add("n", "a", test.routedIn...)
		replan := func(second int) *plan.Result {
			cache.AcceptAll(w.Tables, at(second))
			result := plan.Compute(w.Input)
			r.Planned(result, cache, at(second))
			return result
		}
		replan(0)
		w.Tables = plantest.New("a").Tables
		create := replan(test.lostAt).Changes[0]
		r.Wrote(vpc.CreateRoute, &create, at(21))
		w.Put("a", plan.Route{Destination: create.Destination, Origin: plan.Static, Interface: create.Interface})
		replan(21)

		out := r.Take()
		require.Equal(t, test.repair, len(out.Repaired) == 1, name)
		require.Equal(t, test.repair, len(out.Events) == 1, name)
		require.Equal(t, []time.Duration{21 * time.Second}, out.Routed, name)
	}
}
