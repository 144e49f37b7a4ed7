package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// check is one assumption. Where it can, it goes through package vpc, so that what
// is checked is the conclusion that the controller would draw. It returns what it saw.
type check struct {
	name string
	run  func(context.Context, *fixture) (seen string, err error)
}

var checks = []check{
	{"A VPC has a main table, and every table has a local route", tablesAreWhole},
	{"A VPC that does not exist has no tables", unknownVPC},
	{"Tables come in pages", tablesComeInPages},
	{"A filter by ID leaves out a deleted table", func(ctx context.Context, f *fixture) (string, error) {
		return findsFirstTable(ctx, f, "route-table-id", f.tables[0], f.goneTable)
	}},
	{"A filter by subnet finds only the table that it is associated with", func(ctx context.Context, f *fixture) (string, error) {
		return findsFirstTable(ctx, f, "association.subnet-id", f.subnet)
	}},
	{"A filter by tag key matches any of its keys", func(ctx context.Context, f *fixture) (string, error) {
		return findsFirstTable(ctx, f, "tag-key", "absent", tagKey)
	}},
	{"A filter by tag value reads wildcards literally after a backslash", func(ctx context.Context, f *fixture) (string, error) {
		return findsFirstTable(ctx, f, "tag:"+tagKey, `a\*b\?c\\d`)
	}},
	{"A write to a deleted table says that it is not found", deletedTable},
	{"An unknown instance is refused, and named", unknownInstances},
	{"A created route is static and names its interface", createdRoute},
	{"An IPv6 range can be routed", ipv6Route},
	{"A repeated create succeeds, or says that the route exists", repeatedCreate},
	{"A create never overwrites a route to another target", createOverAnother},
	{"A create for a deleted interface is rejected", deletedTarget},
	{"A create inside the VPC's own range is rejected", insideVPC},
	{"A replace changes the target", replace},
	{"A replace of a missing route says that it is missing", replaceMissing},
	{"A delete removes the route, and a second one says that it is missing", deleteTwice},
	{"A route to an interface with no running instance is a blackhole", idleInterface},
	{"A route outlives its interface as a blackhole with no instance", outlivesInterface},
	{"A dry run changes nothing", dryRun},
	{"The source/destination check can be turned off twice", checkOffTwice},
	{"Reads trail writes by less than 10 s", readLag},
	{"A full table says that it is full", fullTable},
}

var errNotAsked = errors.New("it needs -quota")

// refused returns EC2's words if err is of the class that is expected.
func refused(err error, want vpc.Class) (string, error) {
	switch {
	case err == nil:
		return "", errors.New("it was accepted")
	case vpc.Classify(err) != want:
		return "", fmt.Errorf("it was refused in a way that is not recognised: %w", err)
	}
	return err.Error(), nil
}

func tablesAreWhole(ctx context.Context, f *fixture) (string, error) {
	tables, err := f.client.Tables(ctx) // It refuses a table with no local route.
	if err == nil && !slices.ContainsFunc(tables, func(t plan.Table) bool { return t.Main && t.Owner != "" }) {
		err = errors.New("no table is the main one and has an owner")
	}
	return fmt.Sprint(len(tables), " tables"), err
}

func unknownVPC(ctx context.Context, f *fixture) (string, error) {
	_, err := vpc.NewClient(f.api, "vpc-0123456789abcdef0").Tables(ctx)
	if !errors.Is(err, vpc.ErrNoTables) {
		return "", errors.Join(errors.New("the answer was not an empty list"), err)
	}
	return "an empty list", nil
}

func tablesComeInPages(ctx context.Context, f *fixture) (string, error) {
	const smallestPage = 5
	pages := ec2.NewDescribeRouteTablesPaginator(f.api, &ec2.DescribeRouteTablesInput{
		Filters: []types.Filter{{Name: aws.String("vpc-id"), Values: []string{f.client.VPC}}}, MaxResults: aws.Int32(smallestPage),
	})
	missing := slices.Clone(f.tables)
	var sizes []int
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return "", err
		}
		sizes = append(sizes, len(page.RouteTables))
		for _, table := range page.RouteTables {
			missing = slices.DeleteFunc(missing, func(id string) bool { return id == aws.ToString(table.RouteTableId) })
		}
	}
	if len(missing) > 0 || slices.Max(sizes) > smallestPage {
		return "", fmt.Errorf("pages of at most %d had %v tables, and lacked %v", smallestPage, sizes, missing)
	}
	return fmt.Sprint("pages of ", sizes), nil
}

// findsFirstTable checks that a filter matches the first table, and no other.
func findsFirstTable(ctx context.Context, f *fixture, filter string, values ...string) (string, error) {
	pages := ec2.NewDescribeRouteTablesPaginator(f.api, &ec2.DescribeRouteTablesInput{
		Filters: []types.Filter{{Name: aws.String("vpc-id"), Values: []string{f.client.VPC}}, {Name: &filter, Values: values}},
	})
	var found []string
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return "", err
		}
		for _, table := range page.RouteTables {
			found = append(found, aws.ToString(table.RouteTableId))
		}
	}
	if !slices.Equal(found, f.tables[:1]) {
		return "", fmt.Errorf("it found %v, and not only %s", found, f.tables[0])
	}
	return found[0], nil
}

func deletedTable(ctx context.Context, f *fixture) (string, error) {
	route := f.newRoute(f.first)
	route.Table = f.goneTable
	return refused(f.write(ctx, vpc.CreateRoute, route), vpc.TableNotFound)
}

func unknownInstances(ctx context.Context, f *fixture) (string, error) {
	ids := []string{"i-0123456789abcdef0", "i-0123456789abcdef1"}
	_, err := f.api.DescribeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: ids})
	if _, err := refused(err, vpc.InstanceNotFound); err != nil {
		return "", err
	}
	named := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !strings.Contains(err.Error(), id) })
	if len(named) == 0 {
		return "", fmt.Errorf("the message names neither: %w", err)
	}
	return fmt.Sprintf("the message names %d of %d", len(named), len(ids)), nil
}

func createdRoute(ctx context.Context, f *fixture) (string, error) {
	route, err := f.put(ctx, vpc.CreateRoute, f.newRoute(f.first))
	if err == nil && (route.Origin != plan.Static || route.Gateway != "") {
		err = fmt.Errorf("it reads as %+v", route)
	}
	return route.Interface, err
}

func ipv6Route(ctx context.Context, f *fixture) (string, error) {
	change := f.newRoute(f.first)
	change.Destination = netip.MustParsePrefix("fd00:10:96::/64")
	route, err := f.put(ctx, vpc.CreateRoute, change)
	return route.Destination.String(), err
}

func repeatedCreate(ctx context.Context, f *fixture) (string, error) {
	route := f.newRoute(f.first)
	if _, err := f.put(ctx, vpc.CreateRoute, route); err != nil {
		return "", err
	}
	if err := f.write(ctx, vpc.CreateRoute, route); err != nil {
		return refused(err, vpc.RouteExists)
	}
	return "it succeeds", nil
}

// createOverAnother does not wait to see the first route, because a write must be
// judged by the table as it is, and not as a read may still show it.
func createOverAnother(ctx context.Context, f *fixture) (string, error) {
	route := f.newRoute(f.first)
	if err := f.write(ctx, vpc.CreateRoute, route); err != nil {
		return "", err
	}
	route.Interface = f.second
	return refused(f.write(ctx, vpc.CreateRoute, route), vpc.RouteExists)
}

func deletedTarget(ctx context.Context, f *fixture) (string, error) {
	return refused(f.write(ctx, vpc.CreateRoute, f.newRoute(f.goneInterface)), vpc.Rejected)
}

func insideVPC(ctx context.Context, f *fixture) (string, error) {
	route := f.newRoute(f.first)
	route.Destination = netip.MustParsePrefix("10.0.200.0/24")
	return refused(f.write(ctx, vpc.CreateRoute, route), vpc.Rejected)
}

func replace(ctx context.Context, f *fixture) (string, error) {
	change := f.newRoute(f.first)
	if _, err := f.put(ctx, vpc.CreateRoute, change); err != nil {
		return "", err
	}
	change.Interface = f.second
	route, err := f.put(ctx, vpc.ReplaceRoute, change)
	return route.Interface, err
}

func replaceMissing(ctx context.Context, f *fixture) (string, error) {
	return refused(f.write(ctx, vpc.ReplaceRoute, f.newRoute(f.first)), vpc.RouteNotFound)
}

func deleteTwice(ctx context.Context, f *fixture) (string, error) {
	route := f.newRoute(f.first)
	if _, err := f.put(ctx, vpc.CreateRoute, route); err != nil {
		return "", err
	}
	route.Interface = ""
	if _, err := f.put(ctx, vpc.DeleteRoute, route); err != nil {
		return "", err
	}
	// Write treats a missing route as success, so the SDK is asked directly.
	_, err := f.api.DeleteRoute(ctx, &ec2.DeleteRouteInput{RouteTableId: &route.Table, DestinationCidrBlock: aws.String(route.Destination.String())})
	if _, err := refused(err, vpc.RouteNotFound); err != nil {
		return "", err
	}
	return "InvalidRoute.NotFound", nil
}

func idleInterface(ctx context.Context, f *fixture) (string, error) {
	route := f.newRoute(f.first)
	if err := f.write(ctx, vpc.CreateRoute, route); err != nil {
		return "", err
	}
	_, err := f.await(ctx, route, func(r plan.Route) bool { return r.Blackhole })
	return "blackhole", err
}

func outlivesInterface(ctx context.Context, f *fixture) (string, error) {
	route := f.newRoute(f.doomed)
	if _, err := f.put(ctx, vpc.CreateRoute, route); err != nil {
		return "", err
	}
	if err := f.deleteDoomed(ctx); err != nil {
		return "", err
	}
	_, err := f.await(ctx, route, func(r plan.Route) bool { return r.Blackhole && r.Interface == f.doomed && r.Instance == "" })
	return "blackhole", err
}

// dryRun also creates a route to another target, because a read that lags would miss one that the dry run made.
func dryRun(ctx context.Context, f *fixture) (string, error) {
	route := f.newRoute(f.first)
	if err := f.client.Try(ctx, vpc.CreateRoute, route); err != nil {
		return "", err
	}
	if made, err := f.route(ctx, route); err != nil || made.Destination.IsValid() {
		return "", cmp.Or(err, errors.New("it created the route"))
	}
	route.Interface = f.second
	if err := f.write(ctx, vpc.CreateRoute, route); err != nil {
		return "", fmt.Errorf("after the dry run: %w", err)
	}
	return "no route was created", nil
}

func checkOffTwice(ctx context.Context, f *fixture) (string, error) {
	change := plan.Change{Interface: f.first}
	return "both succeed", errors.Join(f.write(ctx, vpc.ModifyNetworkInterfaceAttribute, change), f.write(ctx, vpc.ModifyNetworkInterfaceAttribute, change))
}

// readLag gives a sample, never a bound. A read can also go back to an older state,
// so the lag of a write lasts until it has been seen several times in a row.
func readLag(ctx context.Context, f *fixture) (string, error) {
	const writes, inARow = 10, 3
	var longest time.Duration
	for range writes {
		route := f.newRoute(f.first)
		if err := f.write(ctx, vpc.CreateRoute, route); err != nil {
			return "", err
		}
		written, seen := time.Now(), 0
		_, err := f.await(ctx, route, func(r plan.Route) bool {
			seen++
			if r.Interface != f.first {
				seen, longest = 0, max(longest, time.Since(written))
			}
			return seen == inARow
		})
		if err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("the longest lag of %d writes was %s", writes, longest.Round(time.Millisecond)), nil
}

func fullTable(ctx context.Context, f *fixture) (string, error) {
	if f.quota <= 0 {
		return "", errNotAsked
	}
	for created := range f.quota + 1 {
		route := f.newRoute(f.first)
		route.Table = f.tables[1]
		if err := f.write(ctx, vpc.CreateRoute, route); err != nil {
			words, err := refused(err, vpc.TableFull)
			return fmt.Sprintf("after %d routes, %s", created, words), err
		}
	}
	return "", fmt.Errorf("it accepted %d routes", f.quota+1)
}
