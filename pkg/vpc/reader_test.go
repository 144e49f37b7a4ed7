package vpc_test

import (
	"fmt"
	"maps"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

func readerOf(client *vpc.Client, policy plan.Policy) *vpc.TableReader {
	cluster := plan.Cluster{ID: ec2sim.ClusterID, VPC: ec2sim.VPCID, CIDRs: []netip.Prefix{netip.MustParsePrefix(ec2sim.ClusterCIDR)}}
	return &vpc.TableReader{Client: client, Cluster: cluster, Policy: policy}
}

// Each selection is taken through the same changes, alone in its VPC and beside other clusters. After each
// change, the reader must agree with a read of the whole VPC in time, and then go back to being cheap.
func TestReaderFollowsTheVPCCheaply(t *testing.T) {
	current, legacy, team := ec2sim.ClusterTags(ec2sim.ClusterID), ec2sim.Tags{"KubernetesCluster": ec2sim.ClusterID}, ec2sim.Tags{"team": `a*\b`, "pods": "x"}
	byTeam := []plan.Tag{{Key: "team", Value: `a*\b`}, {Key: "pods", AnyValue: true}}
	ids := []string{ec2sim.TableA, ec2sim.TableB, ec2sim.TableC, "rtb-00000404"}
	for name, test := range map[string]struct {
		policy plan.Policy
		// tags are on the zones' tables, and newTags are put on another later.
		tags, newTags ec2sim.Tags
		// slow is set if no one request finds that table without the other clusters' tables.
		slow bool
	}{
		"cluster tag":       {tags: current, newTags: current},
		"legacy tag":        {tags: legacy, newTags: legacy},
		"both forms":        {tags: current, newTags: legacy, slow: true},
		"no table":          {newTags: current},
		"exclusion":         {policy: plan.Policy{ExcludeTableIDs: ids[:1]}, tags: current, newTags: current},
		"TableTag":          {policy: plan.Policy{TableTags: byTeam}, tags: team, newTags: team},
		"TableID":           {policy: plan.Policy{TableIDs: ids}},
		"TableID, TableTag": {policy: plan.Policy{TableIDs: ids, TableTags: byTeam}, newTags: team, slow: true},
		"FollowNodeSubnets": {policy: plan.Policy{FollowNodeSubnets: true}, newTags: current, slow: true},
	} {
		for _, neighbours := range []int{0, 3} {
			t.Run(fmt.Sprint(name, ", ", neighbours, " neighbours"), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					sim, client := setUp()
					sim.Update(func(w *ec2sim.World) {
						for _, id := range ids[:3] {
							w.Table(id).Tags = maps.Clone(test.tags)
						}
						w.Table(ec2sim.TableC).Put("100.96.0.0/24", w.Instances[0].Primary().ID)
						w.AddNeighbours(neighbours, 300)
					})
					reader, subnets := readerOf(client, test.policy), []string{ec2sim.SubnetA, ec2sim.SubnetB, ec2sim.SubnetC}
					sync := func(times int) (tables []plan.Table) {
						for range times {
							time.Sleep(10 * time.Second)
							var err error
							tables, err = reader.Read(t.Context(), subnets)
							require.NoError(t, err)
						}
						return tables
					}
					expect := func(step string, syncs int, change func(*ec2sim.World)) {
						sim.Update(change)
						got := sync(syncs)
						all, err := client.Tables(t.Context())
						require.NoError(t, err)
						managed := func(tables []plan.Table) []*plan.ManagedTable {
							return plan.Compute(plan.Input{Cluster: reader.Cluster, Policy: test.policy, Tables: tables}).Tables
						}
						require.Equal(t, managed(all), managed(got), step)
						require.Equal(t, plan.VPCCIDRs(all), plan.VPCCIDRs(got), step)
						for _, subnet := range subnets {
							require.Equal(t, plan.TableOf(all, subnet).ID, plan.TableOf(got, subnet).ID, step)
						}
						if test.policy.FollowNodeSubnets {
							require.Contains(t, got, all[3], "%s: zone c's table has a pod route", step)
						}

						sync(1)
						since := ec2sim.Since(time.Now().Add(time.Second))
						sync(36)
						require.LessOrEqual(t, len(sim.Calls(since)), 7*6, "%s: calls in 6 minutes", step)
						require.Empty(t, sim.Calls(since, func(c ec2sim.Call) bool { return c.Bytes > 20_000 }), "%s: a neighbour's table was read", step)
					}
					// What the request of every sync cannot show waits for the extra ones, of which there are up to three.
					const extra = 3*6 + 1
					tagged, moved, leftMain := 1, 1, 1
					if test.slow && neighbours > 0 {
						tagged = extra
					}
					if name == "no table" {
						moved = extra
					}
					if neighbours > 0 || test.newTags == nil {
						leftMain = extra
					}
					expect("at first", 1, func(*ec2sim.World) {})
					expect("a table is tagged", tagged, func(w *ec2sim.World) { w.Table(ec2sim.PublicTable).Tags = test.newTags })
					expect("it is untagged", 1, func(w *ec2sim.World) { w.Table(ec2sim.PublicTable).Tags = nil })
					expect("a subnet moves", moved, func(w *ec2sim.World) { w.Subnet(ec2sim.SubnetC).Table = ec2sim.PublicTable })
					expect("one falls back to the main table", moved, func(w *ec2sim.World) { w.Subnet(ec2sim.SubnetB).Table = "" })
					expect("the main table is tagged", tagged, func(w *ec2sim.World) { w.Table(ec2sim.MainTable).Tags = test.newTags })
					expect("the subnet leaves it", leftMain, func(w *ec2sim.World) { w.Subnet(ec2sim.SubnetB).Table = ec2sim.PublicTable })
				})
			})
		}
	}
}

func TestManagedTablesAreReadAgainAfterSeveralPages(t *testing.T) {
	sim, client := setUp()
	sim.Update(func(w *ec2sim.World) { w.AddNeighbours(100, 1) })
	tables, err := readerOf(client, plan.Policy{}).Read(t.Context(), nil)
	require.NoError(t, err)
	require.Len(t, tables, 103)
	require.Len(t, sim.Calls(), 3)
	require.Equal(t, ec2sim.TableC, sim.Calls()[2].Params.Get("Filter.2.Value.3"))
}
