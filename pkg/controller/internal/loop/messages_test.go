package loop

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

func TestFailedWritesMakeOneFindingForEachThingToFix(t *testing.T) {
	denied, expired := &smithy.GenericAPIError{Code: "UnauthorizedOperation"}, &smithy.GenericAPIError{Code: "RequestExpired"}
	in := func(err error, tables ...string) (failures []pending) {
		for _, node := range []string{"n1", "n2"} {
			for _, table := range tables {
				change := &plan.Change{Op: plan.Create, Table: table, Node: node}
				if table == "" {
					change.Op = plan.DisableCheck
				}
				failures = append(failures, pending{Change: change, Wait: &Wait{Err: err, Class: vpc.Classify(err)}})
			}
		}
		return failures
	}
	for name, test := range map[string]struct {
		failures []pending
		want     []string
	}{
		"one table":                 {in(denied, "a"), []string{"RouteWriteDenied a [a] [n1 n2]"}},
		"source/destination checks": {in(denied, ""), []string{"RouteWriteDenied source/destination check [] [n1 n2]"}},
		"the role":                  {in(denied, "a", "b", ""), []string{"RouteWriteDenied vpc-1 [a b] [n1 n2]"}},
		"the client":                {in(expired, "a", "b", ""), []string{"RouteWriteFailed vpc-1 [] []"}},
		"two troubles":              {slices.Concat(in(denied, "a"), in(errors.New("timeout"), "b")), []string{"RouteWriteDenied a [a] [n1 n2]", "RouteWriteFailed b [b] [n1 n2]"}},
	} {
		var got []string
		for _, f := range writesFailed("vpc-1", 2, test.failures) {
			got = append(got, fmt.Sprintf("%s %s %v %v", f.Reason, f.Subject, f.Tables, f.Nodes))
		}
		require.ElementsMatch(t, test.want, got, name)
	}
}
