package probe

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/reach"
)

// mesh returns a check of TCP between every two Nodes, each named by a letter. Those that are listed, as in "ab ba", fail.
func mesh(nodes, failing string) *Result {
	r, address := &Result{}, netip.MustParseAddr("100.96.0.1")
	for _, from := range strings.Split(nodes, "") {
		r.Nodes = append(r.Nodes, Node{Name: from})
		for _, to := range strings.Split(strings.Replace(nodes, from, "", 1), "") {
			check := Check{Kind: TCP, From: from, To: to, Source: address, Destination: address}
			if strings.Contains(failing, from+to) {
				check.Failure = "no answer"
			}
			r.Checks = append(r.Checks, check)
		}
	}
	return r
}

func traceOf(verdict reach.Verdict, outcome reach.Outcome, text string) reach.Result {
	return reach.Result{Verdict: verdict, There: reach.Way{{Outcome: reach.OK, Text: "Leaves."}}, Back: reach.Way{{Outcome: outcome, Text: text}}}
}

func TestTheNodeToBlameIsFound(t *testing.T) {
	for _, test := range []struct {
		nodes, failing string
		// denied are those of the failing pairs that the VPC denies.
		denied string
		want   []string
	}{
		{"abc", "", "", nil},
		{"abc", "ab ba bc cb", "", []string{"to and from Node b "}},
		{"abc", "ba bc", "", []string{"fail from Node b "}},
		{"abc", "ab cb", "", []string{"fail to Node b "}},
		{"abc", "ab", "", []string{"between some Nodes that each work with others, such as from a to b"}},
		{"ab", "ab ba", "", []string{"no one of them stands out"}},
		{"ab", "ab", "", []string{"no one of them stands out"}},
		{"abc", "ab ac ba bc ca cb", "", []string{"no one of them stands out"}},
		{"abcd", "ab ac ad ba bc bd ca cb da db", "", []string{"to and from Nodes a, b "}},
		{"abcd", "ab ac ad ba ca da cd", "", []string{"to and from Node a ", "between some Nodes"}},
		{"abc", "ab ac ba bc ca cb", "ab ba", []string{"On the way back: rtb-1 has no route", "to and from Node c "}},
		{"abcd", "ab ba ac ca ad da bd db cd dc", "ab ba ac ca", []string{"rtb-1 has no route", "to and from Node d "}},
	} {
		r := mesh(test.nodes, test.failing)
		r.Explain(func(c Check) (reach.Result, error) {
			if strings.Contains(test.denied, c.From+c.To) {
				return traceOf(reach.Denied, reach.Fails, "rtb-1 has no route for "+c.To), nil
			}
			return traceOf(reach.Allowed, reach.OK, ""), nil
		})
		require.Len(t, r.Causes, len(test.want), test.failing)
		for i, want := range test.want {
			require.Contains(t, r.Causes[i].Message, want, test.failing)
		}
		for _, check := range r.Checks {
			require.Equal(t, check.Failure != "", check.Cause > 0)
		}
	}
}

func TestTheVPCIsClearedOnlyIfItAllows(t *testing.T) {
	for want, trace := range map[string]Tracer{
		"The VPC was not examined: no credentials.": func(Check) (reach.Result, error) { return reach.Result{}, errors.New("no credentials") },
		"admits pods. By sg-1.": func(Check) (reach.Result, error) {
			return traceOf(reach.ProbablyAllowed, reach.Probably, "By sg-1."), nil
		},
		"as far as it can be followed. acl-1 cannot be read.": func(Check) (reach.Result, error) {
			return traceOf(reach.Unknown, reach.NotChecked, "acl-1 cannot be read."), nil
		},
	} {
		r := mesh("abc", "ab cb")
		r.Explain(trace)
		require.Len(t, r.Causes, 1)
		require.Contains(t, r.Causes[0].Message, want)
		require.NotContains(t, r.Causes[0].Message, "The VPC allows it")
	}
}
