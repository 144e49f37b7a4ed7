package vpc

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

const (
	// extraRequestGap is the average time between the requests that are not made at every sync.
	extraRequestGap = time.Minute
	// fewRoutes, about 25 KB, is how much of other people's tables we will read to save a request.
	fewRoutes = 100
)

// TableReader reads, again and again, the tables that one cluster's plan needs. In a shared VPC,
// those can be a hundredth of all. So it makes one filtered request at each sync, and extra ones
// now and then. It reads the whole VPC when their answers show a change that they cannot explain.
type TableReader struct {
	Client  *Client
	Cluster plan.Cluster
	Policy  plan.Policy

	// managed are the tables of the last answer that the planner may write to, and unmanaged the
	// others that Nodes use. onMain are the Nodes' subnets that have no table of their own.
	managed, unmanaged []plan.Table
	onMain             []string
	// nextExtra is when the extra requests are due.
	nextExtra time.Time
	// crowded is set once an answer has had more than fewRoutes in tables that we do not manage.
	crowded bool
}

// Read returns, sorted by ID, at least the tables that the policy selects, as they are now, and those
// that the given subnets use. After an error, nothing has been forgotten. Calls must not overlap.
func (r *TableReader) Read(ctx context.Context, subnets []string) ([]plan.Table, error) {
	tables, err := r.readFiltered(ctx, subnets)
	if tables == nil && err == nil {
		if tables, err = r.Client.Tables(ctx); err == nil {
			r.nextExtra = time.Now().Add(extraRequestGap)
		}
	}
	if err != nil {
		return nil, err
	}
	r.remember(tables, subnets)
	if len(tables) <= tablesPerPage || len(r.managed) == 0 {
		return tables, nil
	}
	// A delete rests on this answer, and its first page may be old by now.
	fresh, err := r.Client.Tables(ctx, anyOf("route-table-id", idsOf(r.managed)...)...)
	return merge(tables, fresh), err
}

// readFiltered returns no tables and no error if the whole VPC has to be read instead.
func (r *TableReader) readFiltered(ctx context.Context, subnets []string) (tables []plan.Table, err error) {
	everySync, extra := r.requests()
	if time.Now().Before(r.nextExtra) {
		tables, extra = slices.Clone(r.unmanaged), nil
	}
	// No single filter finds all that these select, or shows that a subnet has left the main table.
	needsAll := r.Policy.FollowNodeSubnets || len(r.Policy.TableIDs) > 0 && len(r.Policy.TableTags) > 0 ||
		len(r.onMain) > 0 && slices.ContainsFunc(r.managed, func(t plan.Table) bool { return t.Main })
	if !r.crowded && (needsAll || len(extra) > 1) {
		return nil, nil
	}
	var fresh []plan.Table
	for _, filters := range append(extra, everySync) {
		if fresh, err = r.Client.Tables(ctx, filters...); err != nil {
			return nil, err
		}
		tables = merge(tables, fresh)
	}

	// A managed table that the last request missed is newly selected, no longer selected, or was lost on the way.
	missed := func(id string) bool { return !slices.Contains(idsOf(fresh), id) }
	unexplained := func(subnet string) bool {
		table := plan.TableOf(tables, subnet)
		return table == nil || !slices.Contains(table.Subnets, subnet) && !slices.Contains(r.onMain, subnet)
	}
	showsVPC := len(plan.VPCCIDRs(tables)) > 0
	if slices.ContainsFunc(append(idsOf(r.managed), r.managedIDs(tables, subnets)...), missed) || slices.ContainsFunc(subnets, unexplained) || !showsVPC {
		return nil, nil
	}
	if len(extra) > 0 {
		r.nextExtra = time.Now().Add(time.Duration(len(extra)) * extraRequestGap)
	}
	return tables, nil
}

// merge returns, sorted by ID, the newer tables and those of the older ones that they do not contradict.
func merge(older, newer []plan.Table) []plan.Table {
	contradicted := func(old plan.Table) bool {
		return slices.ContainsFunc(newer, func(t plan.Table) bool {
			return t.ID == old.ID || t.Main && old.Main || slices.ContainsFunc(t.Subnets, func(s string) bool { return slices.Contains(old.Subnets, s) })
		})
	}
	return slices.SortedFunc(slices.Values(append(slices.DeleteFunc(older, contradicted), newer...)), byID)
}

// requests returns the filters of one request that finds all the managed tables, and of the extra ones that
// look for new tables and refresh the unmanaged ones. EC2 combines filters only with "and", so one may not do.
func (r *TableReader) requests() (everySync []types.Filter, extra [][]types.Filter) {
	byTags := func(filters []types.Filter, tags ...plan.Tag) {
		findsAll := len(r.Policy.TableIDs) == 0 && len(r.selectedBy(plan.Policy{TableTags: tags}, r.managed)) == len(r.managed)
		if everySync == nil && findsAll {
			everySync = filters
		} else {
			extra = append(extra, filters)
		}
	}
	current, legacy := plan.Tag{Key: plan.ClusterTagPrefix + r.Cluster.ID, AnyValue: true}, plan.Tag{Key: plan.LegacyClusterTag, Value: r.Cluster.ID}
	switch {
	case len(r.Policy.TableTags) > 0:
		byTags(tagFilters(r.Policy.TableTags...), r.Policy.TableTags...)
	case len(r.Policy.TableIDs) > 0:
	case !r.crowded:
		// This finds both forms of our tag, but also every other cluster's legacy tag.
		byTags(anyOf("tag-key", current.Key, legacy.Key))
	default:
		byTags(tagFilters(current), current)
		byTags(tagFilters(legacy), legacy)
	}
	if everySync == nil {
		everySync = anyOf("route-table-id", append(idsOf(r.managed), r.Policy.TableIDs...)...)
	}
	if len(r.unmanaged) > 0 {
		extra = append(extra, anyOf("route-table-id", idsOf(r.unmanaged)...))
	}
	if len(r.onMain) > 0 {
		extra = append(extra, anyOf("association.subnet-id", r.onMain...))
	}
	return everySync, extra
}

func tagFilters(tags ...plan.Tag) (filters []types.Filter) {
	for _, tag := range tags {
		if tag.AnyValue {
			filters = append(filters, anyOf("tag-key", tag.Key)...)
		} else {
			filters = append(filters, anyOf("tag:"+tag.Key, tag.Value)...)
		}
	}
	return filters
}

// anyOf returns a filter for exact values, or none if they are more than EC2 allows beside the VPC's ID.
func anyOf(name string, values ...string) []types.Filter {
	values = slices.Compact(slices.Sorted(slices.Values(values)))
	if len(values) >= valuesPerFilter {
		return nil
	}
	for i, value := range values {
		values[i] = escapeWildcards(value)
	}
	return []types.Filter{{Name: &name, Values: values}}
}

var escapeWildcards = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`).Replace

func (r *TableReader) remember(tables []plan.Table, subnets []string) {
	managed := r.managedIDs(tables, subnets)
	r.managed, r.unmanaged, r.onMain = nil, nil, nil
	inUse := map[string]bool{}
	for _, subnet := range subnets {
		if table := plan.TableOf(tables, subnet); table != nil {
			inUse[table.ID] = true
			if !slices.Contains(table.Subnets, subnet) {
				r.onMain = append(r.onMain, subnet)
			}
		}
	}
	otherRoutes := 0
	for _, table := range tables {
		if slices.Contains(managed, table.ID) {
			r.managed = append(r.managed, table)
			continue
		}
		otherRoutes += len(table.Routes)
		if inUse[table.ID] {
			r.unmanaged = append(r.unmanaged, table)
		}
	}
	r.crowded = r.crowded || otherRoutes > fewRoutes
}

// managedIDs returns the tables that the planner may manage. With FollowNodeSubnets, its choice
// depends on the Nodes, so this includes every table with a route that could be a Node's.
func (r *TableReader) managedIDs(tables []plan.Table, subnets []string) []string {
	policy := r.Policy
	ids := r.selectedBy(policy, tables)
	if !policy.FollowNodeSubnets {
		return ids
	}
	for i, table := range tables {
		if slices.ContainsFunc(subnets, func(subnet string) bool { return plan.TableOf(tables, subnet) == &tables[i] }) ||
			slices.ContainsFunc(table.Routes, func(route plan.Route) bool { return route.Interface != "" && r.Cluster.Contains(route.Destination) }) {
			ids = append(ids, table.ID)
		}
	}
	return slices.DeleteFunc(ids, func(id string) bool { return slices.Contains(policy.ExcludeTableIDs, id) })
}

// selectedBy asks the planner which tables a policy selects in a cluster with no Nodes.
func (r *TableReader) selectedBy(policy plan.Policy, tables []plan.Table) []string {
	return plan.Compute(plan.Input{Cluster: plan.Cluster{ID: r.Cluster.ID}, Policy: policy, Tables: tables}).TableIDs()
}

func idsOf(tables []plan.Table) (ids []string) {
	for _, table := range tables {
		ids = append(ids, table.ID)
	}
	return ids
}
