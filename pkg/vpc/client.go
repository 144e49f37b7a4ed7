// Package vpc reads and writes one VPC's routes through the EC2 API.
//
// It turns the SDK's types into those of package plan, classifies EC2's
// errors, and paces writes. Client makes each request once: the caller retries, or
// uses a Writer, because only the caller knows whether a write is still wanted.
package vpc

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// callTimeout bounds one request, so that a connection that hangs costs little
// more than a sync.
const callTimeout = 15 * time.Second

// ReadLag is how far EC2's reads are assumed to trail its writes.
const ReadLag = 10 * time.Second

// maxPages is where a read is given up. At 100 tables a page, it is a hundred
// times what a VPC may have by default.
const maxPages = 200

// API is the part of *ec2.Client that is needed to maintain routes.
type API interface {
	ec2.DescribeRouteTablesAPIClient
	ec2.DescribeInstancesAPIClient
	CreateRoute(context.Context, *ec2.CreateRouteInput, ...func(*ec2.Options)) (*ec2.CreateRouteOutput, error)
	ReplaceRoute(context.Context, *ec2.ReplaceRouteInput, ...func(*ec2.Options)) (*ec2.ReplaceRouteOutput, error)
	DeleteRoute(context.Context, *ec2.DeleteRouteInput, ...func(*ec2.Options)) (*ec2.DeleteRouteOutput, error)
	ModifyInstanceAttribute(context.Context, *ec2.ModifyInstanceAttributeInput, ...func(*ec2.Options)) (*ec2.ModifyInstanceAttributeOutput, error)
	ModifyNetworkInterfaceAttribute(context.Context, *ec2.ModifyNetworkInterfaceAttributeInput, ...func(*ec2.Options)) (*ec2.ModifyNetworkInterfaceAttributeOutput, error)
}

// Action is the name of an EC2 action, as IAM spells it after "ec2:".
type Action string

// The actions of API.
const (
	DescribeRouteTables             Action = "DescribeRouteTables"
	DescribeInstances               Action = "DescribeInstances"
	CreateRoute                     Action = "CreateRoute"
	ReplaceRoute                    Action = "ReplaceRoute"
	DeleteRoute                     Action = "DeleteRoute"
	ModifyInstanceAttribute         Action = "ModifyInstanceAttribute"
	ModifyNetworkInterfaceAttribute Action = "ModifyNetworkInterfaceAttribute"
)

// WriteActions are the actions that change something. EC2 has a token bucket for each.
var WriteActions = []Action{CreateRoute, ReplaceRoute, DeleteRoute, ModifyInstanceAttribute, ModifyNetworkInterfaceAttribute}

// Client speaks to EC2 about one VPC. It is safe for concurrent use, and must not
// be copied once it has been used.
type Client struct {
	API API
	VPC string
	// Observe, if set, is told of every request. The code is "OK", EC2's error
	// code, or "NoResponse".
	Observe func(action Action, code string, took time.Duration)

	signing signing
}

// operation is a method of the SDK's client.
type operation[In, Out any] = func(context.Context, In, ...func(*ec2.Options)) (Out, error)

// call makes one request, with a deadline and without the SDK's own retries. A
// retried delete could remove a route that somebody created in between.
//
// The one exception is a read that EC2 refused because our clock is wrong. It is
// sent again with EC2's time, so that a caller who reads first never notices.
func call[In, Out any](ctx context.Context, c *Client, action Action, send operation[In, Out], in In) (Out, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	attempt := func() (out Out, clockCorrected bool, err error) {
		var skew time.Duration
		start := time.Now()
		out, err = send(ctx, in, func(o *ec2.Options) {
			o.Retryer = aws.NopRetryer{}
			o.HTTPClient = plainBodies{o.HTTPClient}
			skew = c.signing.configure(o)
			if action.writes() {
				o.APIOptions = append(o.APIOptions, checkReceipt(action))
			}
		})
		if c.Observe != nil {
			c.Observe(action, codeOf(err), time.Since(start))
		}
		return out, err != nil && c.signing.learn(err, skew), wrap(action, err)
	}
	out, clockCorrected, err := attempt()
	if clockCorrected && !action.writes() {
		out, _, err = attempt()
	}
	return out, err
}

// plainBodies hides the WriteTo method of a request's body. The SDK closes the body
// as soon as the answer begins, and its WriteTo then fails with io.EOF. If net/http
// has not yet checked that the body is at its end, it treats that as a broken request
// and closes the connection under the answer. The SDK's retries usually hide this.
type plainBodies struct{ ec2.HTTPClient }

func (c plainBodies) Do(request *http.Request) (*http.Response, error) {
	if request.Body != nil && request.Body != http.NoBody {
		request.Body = struct{ io.ReadCloser }{request.Body}
	}
	return c.HTTPClient.Do(request)
}

func (a Action) writes() bool { return slices.Contains(WriteActions, a) }

// readPages returns the items of all pages of a read, or none and an error. request
// builds the request for a token, and unpack returns a page's items and the next token.
// A page may be empty and still have one.
func readPages[In, Out, Item any](ctx context.Context, c *Client, action Action, send operation[In, Out],
	request func(token *string) In, unpack func(Out) ([]Item, *string),
) ([]Item, error) {
	var all []Item
	var token *string
	seen := map[string]bool{}
	for range maxPages {
		page, err := call(ctx, c, action, send, request(token))
		if err != nil {
			return nil, err
		}
		items, next := unpack(page)
		all = append(all, items...)
		if aws.ToString(next) == "" {
			return all, nil
		}
		if seen[*next] {
			return nil, fmt.Errorf("%w: its pages go round in a circle", errImplausible)
		}
		seen[*next], token = true, next
	}
	return nil, fmt.Errorf("%w: it has not ended after %d pages", errImplausible, maxPages)
}

func (c *Client) inVPC() []types.Filter {
	return []types.Filter{{Name: aws.String("vpc-id"), Values: []string{c.VPC}}}
}

func tagMap(tags []types.Tag) map[string]string {
	m := make(map[string]string, len(tags))
	for _, tag := range tags {
		m[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	return m
}
