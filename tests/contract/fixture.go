package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

const (
	vpcCIDR    = "10.0.0.0/16"
	subnetCIDR = "10.0.0.0/20"
	// tagValue has each character that is special in a filter.
	tagKey, tagValue = "multiroute/contract", `a*b?c\d`
	// tableCount is, with the main table, more than the smallest page holds.
	tableCount = 6
	// lagBound is how far the controller assumes that reads trail writes.
	lagBound     = 10 * time.Second
	pollInterval = 100 * time.Millisecond
)

// fixture is the VPC that the checks work in. They write to nothing else.
type fixture struct {
	api    *ec2.Client
	client *vpc.Client
	// tables are empty at first. Checks write to the first, and only the one of the quota to the second.
	tables []string
	// subnet is associated with the first table, which alone has the tag tagKey=tagValue.
	subnet string
	// first, second and doomed are interfaces that no running instance has.
	first, second, doomed string
	deleteDoomed          func(context.Context) error
	// goneTable and goneInterface were in the VPC, and have been deleted.
	goneTable, goneInterface string
	// quota is the number of routes that a table takes, or 0 if no table is to be filled.
	quota int

	ranges int
}

// newRoute returns a change for a range that no check has used yet.
func (f *fixture) newRoute(target string) plan.Change {
	f.ranges++
	address := netip.AddrFrom4([4]byte{100, byte(96 + f.ranges/256), byte(f.ranges), 0})
	return plan.Change{Table: f.tables[0], Destination: netip.PrefixFrom(address, 24), Interface: target}
}

// write makes a request as the controller does, and waits throttling out.
func (f *fixture) write(ctx context.Context, action vpc.Action, change plan.Change) error {
	for {
		err := f.client.Write(ctx, action, change)
		if err == nil || vpc.Classify(err) != vpc.Throttled || !sleep(ctx, time.Second) {
			return err
		}
	}
}

// route reads the route for a change's destination. It has no destination if there is none.
func (f *fixture) route(ctx context.Context, change plan.Change) (plan.Route, error) {
	tables, err := f.client.Tables(ctx)
	for _, table := range tables {
		for _, route := range table.Routes {
			if table.ID == change.Table && route.Destination == change.Destination {
				return route, nil
			}
		}
	}
	return plan.Route{}, err
}

// await returns the route for a change's destination once it meets a condition, or
// an error if it has not within the lag bound.
func (f *fixture) await(ctx context.Context, change plan.Change, holds func(plan.Route) bool) (plan.Route, error) {
	deadline := time.Now().Add(lagBound)
	for {
		// The deadline is checked first, so that a slow read cannot fail the check by itself.
		last := time.Now().After(deadline)
		route, err := f.route(ctx, change)
		if err == nil && holds(route) {
			return route, nil
		}
		if last || !sleep(ctx, pollInterval) {
			return route, errors.Join(err, fmt.Errorf("after %s the route reads as %+v", lagBound, route))
		}
	}
}

// put writes a route, and waits until it is seen.
func (f *fixture) put(ctx context.Context, action vpc.Action, change plan.Change) (plan.Route, error) {
	if err := f.write(ctx, action, change); err != nil {
		return plan.Route{}, err
	}
	return f.await(ctx, change, func(r plan.Route) bool { return r.Interface == change.Interface })
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
