// Package vpc reads and writes one VPC's routes through the EC2 API.
//
// It turns the SDK's types into those of package plan, and classifies EC2's
// errors. Client makes each request once: the caller retries, or uses a
// Writer, because only the caller knows whether a write is still wanted.
package vpc

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"golang.org/x/time/rate"
)

// callTimeout bounds one request, so that a connection that hangs costs little
// more than a sync.
const callTimeout = 15 * time.Second

// ReadLag is how far EC2's reads are assumed to trail its writes.
const ReadLag = 10 * time.Second

// maxPages is where a read is given up. At 100 tables a page, it is a hundred
// times what a VPC may have by default.
const maxPages = 200

// Action is the name of an EC2 action, as IAM spells it after "ec2:".
type Action string

// The actions that are needed to maintain routes.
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

// Client speaks to EC2 about one VPC. It is safe for concurrent use.
type Client struct {
	VPC string
	// Observe, if set, is told of every request. The code is "OK", EC2's error
	// code, or "NoResponse".
	Observe func(action Action, code string, took time.Duration)

	api       *ec2.Client
	transport *transport
	// credentials is nil if they are not cached. renewal keeps them from being fetched again for every request.
	credentials *aws.CredentialsCache
	renewal     rate.Sometimes
}

// NewClient returns a Client with the settings of one of the SDK's, but without the SDK's
// retries. A retried delete could remove a route that somebody created in between.
func NewClient(sdk *ec2.Client, vpcID string) *Client {
	options := sdk.Options()
	t := &transport{signer: options.HTTPSignerV4, client: options.HTTPClient}
	options.HTTPSignerV4, options.HTTPClient = t, t
	options.AuthSchemes = nil // They hold the old signer, and are built again.
	options.Retryer, options.RetryMaxAttempts = aws.NopRetryer{}, 0
	cache, _ := options.Credentials.(*aws.CredentialsCache)
	options.Credentials = markedCredentials{options.Credentials}
	return &Client{VPC: vpcID, api: ec2.New(options), transport: t, credentials: cache, renewal: rate.Sometimes{Interval: 30 * time.Second}}
}

// call makes one request, with a deadline.
func (c *Client) call(ctx context.Context, action Action, send func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	start, skew := time.Now(), c.transport.skew.Load()
	err := send(ctx)
	if c.Observe != nil {
		c.Observe(action, codeOf(err), time.Since(start))
	}
	// A slow clock makes expired credentials look valid, and a revoked session stays in the cache until its time is up.
	if _, fromEC2 := ec2Error(err); fromEC2 && Classify(err) == ClientFailure && c.transport.skew.Load() == skew && c.credentials != nil {
		c.renewal.Do(c.credentials.Invalidate)
	}
	return wrap(action, err)
}

// paginator is one of the SDK's.
type paginator[Page any] interface {
	HasMorePages() bool
	NextPage(context.Context, ...func(*ec2.Options)) (Page, error)
}

// readPages returns the items of all pages of a read, or none and an error.
func readPages[Page, Item any](ctx context.Context, c *Client, action Action, pages paginator[Page], itemsOf func(Page) []Item) (all []Item, err error) {
	for range maxPages {
		skew := c.transport.skew.Load()
		err := c.call(ctx, action, func(ctx context.Context) error {
			page, err := pages.NextPage(ctx)
			if err == nil {
				all = append(all, itemsOf(page)...)
			}
			return err
		})
		// A read that EC2 has refused because our clock is wrong is sent again, so that a caller who reads first never notices.
		if err != nil && c.transport.skew.Load() == skew {
			return nil, err
		} else if !pages.HasMorePages() {
			return all, nil
		}
	}
	return nil, fmt.Errorf("ec2:%s: %w: it has not ended after %d pages", action, errImplausible, maxPages)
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
