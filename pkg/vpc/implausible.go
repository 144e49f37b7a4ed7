package vpc

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// The SDK treats any 200 as success, so a proxy's own page or an answer that was
// cut short reads as "there is nothing" or "it is done". The checks in this file
// turn what EC2 cannot have said into errors, whose class is Uncertain.

// errImplausible is in every such error.
var errImplausible = errors.New("the answer cannot be EC2's")

// ErrNoTables is in the error of Tables when the answer has no table. Every VPC has
// a main table, so the VPC is in another account or region, or something other than
// EC2 has answered.
var ErrNoTables = errors.New("it has no route table, or these credentials do not see the VPC in this region")

func implausible(action Action, format string, args ...any) error {
	return fmt.Errorf("ec2:%s: %w: %w", action, errImplausible, fmt.Errorf(format, args...))
}

// checkTable refuses a table that cannot be one of the VPC's.
func (c *Client) checkTable(table plan.Table, vpc string) error {
	switch {
	case table.ID == "":
		return implausible(DescribeRouteTables, "it has a table with no ID")
	case vpc != "" && vpc != c.VPC:
		return implausible(DescribeRouteTables, "it has table %s of %s", table.ID, vpc)
	}
	return nil
}

// checkAllTables refuses an answer that cannot be all of a VPC's tables. The planner
// learns from the local routes which addresses are the VPC's own, so some table has to
// show them. A single table may not: its owner can point them at an appliance.
func checkAllTables(tables []plan.Table) error {
	if len(tables) == 0 {
		return implausible(DescribeRouteTables, "%w", ErrNoTables)
	}
	for _, table := range tables {
		if slices.ContainsFunc(table.Routes, func(r plan.Route) bool { return r.Origin == plan.Local }) {
			return nil
		}
	}
	return implausible(DescribeRouteTables, "no table has a local route")
}

// maxReceipt is far more than the answer to a write, which is a request ID and "true".
const maxReceipt = 64 << 10

// checkReceipt returns middleware that looks at the answer to a write, which the
// SDK discards unread for every write but CreateRoute.
func checkReceipt(action Action) func(*middleware.Stack) error {
	check := func(ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler) (middleware.DeserializeOutput, middleware.Metadata, error) {
		out, metadata, err := next.HandleDeserialize(ctx, in)
		response, ok := out.RawResponse.(*smithyhttp.Response)
		if err != nil || !ok || response.StatusCode >= http.StatusMultipleChoices {
			return out, metadata, err
		}
		body, err := io.ReadAll(io.LimitReader(response.Body, maxReceipt))
		_ = response.Body.Close() // It has been read.
		response.Body = io.NopCloser(bytes.NewReader(body))
		if err == nil && !confirms(action, body) {
			err = fmt.Errorf("%w: it does not confirm the write with <return>true</return>", errImplausible)
		}
		return out, metadata, err
	}
	return func(stack *middleware.Stack) error {
		return stack.Deserialize.Add(middleware.DeserializeMiddlewareFunc("CheckReceipt", check), middleware.After)
	}
}

// confirms reports whether a body says that a write was made. EC2 sends "return"
// for every write, but its API model promises it only for CreateRoute, and emulators
// that follow the model leave it out. So for the others a request ID will do.
func confirms(action Action, body []byte) bool {
	var receipt struct {
		XMLName   xml.Name
		RequestID string `xml:"requestId"`
		Return    *bool  `xml:"return"`
	}
	if xml.Unmarshal(body, &receipt) != nil || receipt.XMLName.Local != string(action)+"Response" {
		return false
	}
	if receipt.Return != nil {
		return *receipt.Return
	}
	return action != CreateRoute && receipt.RequestID != ""
}
