package vpc_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

func setUp() (*ec2sim.Sim, *vpc.Client) {
	sim := ec2sim.New(ec2sim.ThreeZones())
	return sim, vpc.NewClient(sim.Client(), ec2sim.VPCID)
}

// launch spreads instances over the zones, and returns their IDs and zones.
func launch(sim *ec2sim.Sim, n int) map[string]string {
	zones := map[string]string{}
	sim.Update(func(w *ec2sim.World) {
		for i := range n {
			subnet := w.Subnets[1+i%3]
			zones[w.Launch(subnet.ID, nil).ID] = subnet.Zone
		}
	})
	return zones
}

func TestTablesReadsEveryPage(t *testing.T) {
	sim, client := setUp()
	sim.Update(func(w *ec2sim.World) {
		for i := range 150 {
			w.Tables = append(w.Tables, &ec2sim.Table{ID: fmt.Sprintf("rtb-1%07x", i), VPC: ec2sim.VPCID})
		}
	})
	tables, err := client.Tables(t.Context())
	require.NoError(t, err)
	require.Len(t, tables, 155)
	require.Len(t, sim.Calls(), 2)
}

func TestUnknownInstancesCostOneRequest(t *testing.T) {
	sim, client := setUp()
	zones := launch(sim, 90)
	zones["i-dead1"], zones["i-dead10"] = "", ""
	found, err := client.AllInstances(t.Context(), zones)
	require.NoError(t, err)
	require.Len(t, found, 92)
	require.Equal(t, plan.NotFound, found["i-dead10"].State)
	require.Len(t, sim.Calls(), 2)
}

func TestOmittedInstanceIsAnOrdinaryAnswer(t *testing.T) {
	for _, others := range []int{0, 3} {
		sim, client := setUp()
		zones := launch(sim, others)
		ended := sim.World().Self
		zones[ended], zones["i-never"] = "", ""
		sim.Update(func(w *ec2sim.World) { w.Instance(ended).State, w.Instance(ended).Omitted = "terminated", true })
		found, err := client.AllInstances(t.Context(), zones)
		require.NoError(t, err)
		require.Len(t, found, others+2)
		require.Equal(t, plan.Instance{ID: ended, State: plan.NotFound, Omitted: true}, found[ended])
		require.Equal(t, plan.Instance{ID: "i-never", State: plan.NotFound}, found["i-never"])
	}
}

func TestTableWithNoLocalRouteIsReturnedAsItIs(t *testing.T) {
	sim, client := setUp()
	sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).NoLocalRoute = true })
	all, err := client.Tables(t.Context())
	require.NoError(t, err)
	require.Equal(t, []plan.Route{{Destination: netip.MustParsePrefix("0.0.0.0/0"), Origin: plan.Static, Gateway: ec2sim.NATB}}, plan.TableOf(all, ec2sim.SubnetB).Routes)
}

func TestImpairedZoneIsSplitOffAtBoundedCost(t *testing.T) {
	sim, client := setUp()
	zones := launch(sim, 450)
	sim.Configure(func(s *ec2sim.Settings) { s.ImpairedZone = ec2sim.Region + "b" })
	found, err := client.AllInstances(t.Context(), zones)
	require.ErrorContains(t, err, "Unavailable")
	require.Len(t, found, 300)
	require.Len(t, sim.Calls(), 1+3, "all, and then each zone")
}

func TestNoInstancesMeansNoRequest(t *testing.T) {
	sim, client := setUp()
	found, err := client.AllInstances(t.Context(), nil)
	require.NoError(t, err)
	require.Empty(t, found)
	require.Empty(t, sim.Calls())
}

func TestWritesAreClassifiedAndNeverRepeated(t *testing.T) {
	fault := func(f ec2sim.Fault) func(*ec2sim.Settings) {
		return func(s *ec2sim.Settings) { s.Fault = func(ec2sim.Call) ec2sim.Fault { return f } }
	}
	tests := map[string]struct {
		action   vpc.Action
		settings func(*ec2sim.Settings)
		edit     func(*plan.Change)
		want     vpc.Class
	}{
		"500":          {action: vpc.DeleteRoute, settings: fault(ec2sim.FailAfter), want: vpc.Uncertain},
		"hang":         {action: vpc.CreateRoute, settings: fault(ec2sim.Hang), want: vpc.Uncertain},
		"denied":       {action: vpc.ReplaceRoute, settings: func(s *ec2sim.Settings) { s.Deny = ec2sim.UpstreamPolicy }, want: vpc.Denied},
		"full":         {action: vpc.CreateRoute, settings: func(s *ec2sim.Settings) { s.Quotas = map[string]int{ec2sim.TableA: 1} }, want: vpc.TableFull},
		"no route":     {action: vpc.ReplaceRoute, want: vpc.RouteNotFound},
		"no route too": {action: vpc.ReplaceRoute, settings: func(s *ec2sim.Settings) { s.ReplaceNotFoundCode = true }, want: vpc.RouteNotFound},
		"no table":     {action: vpc.CreateRoute, edit: func(c *plan.Change) { c.Table = "rtb-0" }, want: vpc.TableNotFound},
		"exists":       {action: vpc.CreateRoute, edit: func(c *plan.Change) { c.Destination = netip.MustParsePrefix("0.0.0.0/0") }, want: vpc.RouteExists},
		"no interface": {action: vpc.CreateRoute, edit: func(c *plan.Change) { c.Interface = "eni-0" }, want: vpc.Rejected},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sim, client := setUp()
				change := plan.Change{
					Table: ec2sim.TableA, Destination: netip.MustParsePrefix("100.96.0.0/24"), Interface: sim.World().Instances[0].Primary().ID,
				}
				if test.settings != nil {
					sim.Configure(test.settings)
				}
				if test.edit != nil {
					test.edit(&change)
				}
				start := time.Now()
				err := client.Write(t.Context(), test.action, change)
				require.Equal(t, test.want, vpc.Classify(err), "%v", err)
				require.NotContains(t, err.Error(), "RequestID")
				require.NotContains(t, err.Error(), "Encoded")
				require.Len(t, sim.Calls(), 1)
				require.Less(t, time.Since(start), time.Minute)
			})
		})
	}
}

func TestEveryInterfaceIsDescribed(t *testing.T) {
	world := ec2sim.ThreeZones().DualStack()
	instance := world.Launch(ec2sim.SubnetA, nil)
	_, second := world.Attached(world.AttachIn(instance, ec2sim.PublicSubnet))
	second.SourceDestCheck = false
	world.AttachCard(instance, 1)
	slices.Reverse(instance.Interfaces) // Device 0 of card 1 is listed after that of card 0.
	client := vpc.NewClient(ec2sim.New(world).Client(), ec2sim.VPCID)

	found, err := client.AllInstances(t.Context(), map[string]string{instance.ID: ""})
	require.NoError(t, err)
	var want []plan.Interface
	for _, eni := range instance.Interfaces {
		want = append(want, plan.Interface{
			ID: eni.ID, Subnet: instance.SubnetOf(eni), SourceDestCheck: eni.SourceDestCheck, SecurityGroups: eni.Groups, Card: eni.Card, Device: eni.Device,
			Addresses: []netip.Addr{netip.MustParseAddr(eni.Address), netip.MustParseAddr(eni.IPv6Address)},
		})
	}
	require.ElementsMatch(t, want, found[instance.ID].Interfaces)
	require.Equal(t, ec2sim.Account, found[instance.ID].Owner)
	require.Equal(t, instance.Primary().ID, found[instance.ID].Primary().ID)
}

func TestGroupAssociatedFromAnotherVPCIsRead(t *testing.T) {
	sim, client := setUp()
	sim.Update(func(w *ec2sim.World) {
		w.PrefixLists = map[string][]string{"pl-1": {ec2sim.ClusterCIDR}}
		w.Groups = append(w.Groups, ec2sim.Group{ID: "sg-shared", VPC: "vpc-other", Ingress: ec2sim.AllTraffic("pl-1")}, ec2sim.Group{ID: "sg-unused", VPC: "vpc-other"})
	})
	read := client.Network(t.Context(), nil, map[string]plan.Instance{"i-1": {Interfaces: []plan.Interface{{SecurityGroups: []string{ec2sim.NodeGroup, "sg-shared", "sg-unseen"}}}}})
	require.NoError(t, read.GroupsErr)
	require.Len(t, read.Groups, 2)
	require.Len(t, read.Groups["sg-shared"].Inbound, 1)
	require.Contains(t, read.PrefixLists, "pl-1")
}

func TestDisassociatedIPv6BlockIsNotTheSubnets(t *testing.T) {
	client := answering(http.StatusOK, `<DescribeSubnetsResponse><subnetSet><item><ipv6CidrBlockAssociationSet>
		<item><ipv6CidrBlock>2001:db8:0:1::/64</ipv6CidrBlock><ipv6CidrBlockState><state>disassociated</state></ipv6CidrBlockState></item>
		<item><ipv6CidrBlock>2001:db8:0:2::/64</ipv6CidrBlock><ipv6CidrBlockState><state>associated</state></ipv6CidrBlockState></item>
	</ipv6CidrBlockAssociationSet></item></subnetSet></DescribeSubnetsResponse>`)
	read := client.Network(t.Context(), nil, nil)
	require.Equal(t, []netip.Prefix{netip.MustParsePrefix("2001:db8:0:2::/64")}, read.Subnets[0].CIDRs)
}
