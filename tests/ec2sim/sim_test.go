package ec2sim_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

func code(_ any, err error) string {
	if apiErr, ok := errors.AsType[smithy.APIError](err); ok {
		return apiErr.ErrorCode()
	} else if err != nil {
		return err.Error()
	}
	return "OK"
}

func noRetries(o *ec2.Options) { o.Retryer = aws.NopRetryer{} }

func TestCreateRouteAnswers(t *testing.T) {
	w := ec2sim.ThreeZones()
	one, other, two := w.Launch(ec2sim.SubnetA, nil), w.Launch(ec2sim.SubnetA, nil), w.Launch(ec2sim.SubnetA, nil)
	w.Attach(two)
	client := ec2sim.New(w).Client()
	for _, step := range []struct{ table, destination, instance, want string }{
		{ec2sim.TableA, "100.96.0.9/24", one.ID, "OK"},
		{ec2sim.TableA, "100.96.0.0/24", one.ID, "OK"},
		{ec2sim.TableA, "100.96.0.0/24", other.ID, "RouteAlreadyExists"},
		{ec2sim.TableA, "10.0.0.0/16", one.ID, "RouteAlreadyExists"},
		{ec2sim.TableA, "10.0.64.0/19", one.ID, "OK"},
		{ec2sim.TableA, "10.0.64.0/24", one.ID, "InvalidParameterValue"},
		{ec2sim.TableA, "fd00::/64", one.ID, "InvalidParameterValue"},
		{ec2sim.TableA, "100.96.1.0/24", two.ID, "InvalidInstanceID"},
		{ec2sim.TableA, "100.96.1.0/24", "i-0", "InvalidInstanceID.NotFound"},
		{"rtb-0", "100.96.1.0/24", one.ID, "InvalidRouteTableID.NotFound"},
		{"table", "100.96.1.0/24", one.ID, "InvalidRouteTableId.Malformed"},
	} {
		require.Equal(t, step.want, code(client.CreateRoute(t.Context(), &ec2.CreateRouteInput{
			RouteTableId: &step.table, DestinationCidrBlock: &step.destination, InstanceId: &step.instance,
		})), step)
	}
}

func TestRouteFollowsItsInstance(t *testing.T) {
	w := ec2sim.ThreeZones()
	instance := w.Launch(ec2sim.SubnetA, nil)
	w.Table(ec2sim.TableA).Put("100.96.0.0/24", instance.Primary().ID)
	sim := ec2sim.New(w)
	for state, want := range map[string]string{"running": "active " + instance.ID, "stopping": "active " + instance.ID, "stopped": "blackhole " + instance.ID, "terminated": "blackhole "} {
		sim.Update(func(*ec2sim.World) { instance.State = state })
		out, err := sim.Client().DescribeRouteTables(t.Context(), &ec2.DescribeRouteTablesInput{RouteTableIds: []string{ec2sim.TableA}})
		require.NoError(t, err)
		route := out.RouteTables[0].Routes[3]
		require.Equal(t, want, string(route.State)+" "+aws.ToString(route.InstanceId))
		require.Equal(t, instance.Primary().ID, aws.ToString(route.NetworkInterfaceId))
	}
}

func TestFiltersAndPages(t *testing.T) {
	client := ec2sim.New(ec2sim.ThreeZones()).Client()
	for value, want := range map[string]int{"private-*": 3, "p*": 4, "main?": 1, `private-\*`: 0, "Main": 0} {
		out, err := client.DescribeRouteTables(t.Context(), &ec2.DescribeRouteTablesInput{
			Filters: []types.Filter{{Name: new("tag:Name"), Values: []string{value}}},
		})
		require.NoError(t, err)
		require.Len(t, out.RouteTables, want, value)
	}
	require.Equal(t, "InvalidParameterValue", code(client.DescribeRouteTables(t.Context(), &ec2.DescribeRouteTablesInput{MaxResults: aws.Int32(101)})))
	require.Equal(t, "InvalidParameterCombination", code(client.DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{
		InstanceIds: []string{"i-0"}, MaxResults: aws.Int32(5),
	})))
	require.Equal(t, "FilterLimitExceeded", code(client.DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{
		Filters: []types.Filter{{Name: new("instance-id"), Values: make([]string, 201)}},
	})))
}

func TestBucketAndLag(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := ec2sim.New(ec2sim.ThreeZones())
		sim.Configure(func(s *ec2sim.Settings) { s.Throttle, s.Lag = true, 5*time.Second })
		remove := func() string {
			return code(sim.Client().DeleteRoute(t.Context(), &ec2.DeleteRouteInput{RouteTableId: new(ec2sim.TableA), DestinationCidrBlock: new("0.0.0.0/0")}, noRetries))
		}
		require.Equal(t, "OK", remove())
		for range 49 {
			require.Equal(t, "InvalidRoute.NotFound", remove())
		}
		require.Equal(t, "RequestLimitExceeded", remove())

		sizes := func() map[int]bool {
			seen := map[int]bool{}
			for range 30 {
				out, err := sim.Client().DescribeRouteTables(t.Context(), &ec2.DescribeRouteTablesInput{RouteTableIds: []string{ec2sim.TableA}})
				require.NoError(t, err)
				seen[len(out.RouteTables[0].Routes)] = true
			}
			return seen
		}
		time.Sleep(2 * time.Second)
		require.Equal(t, map[int]bool{2: true, 3: true}, sizes())
		time.Sleep(3 * time.Second)
		require.Equal(t, map[int]bool{2: true}, sizes())
	})
}

func TestCopyOfTheWorldKeepsItsRules(t *testing.T) {
	sim := ec2sim.New(ec2sim.ThreeZones())
	before := sim.World()
	sim.Update(func(w *ec2sim.World) {
		w.Group(ec2sim.NodeGroup).Ingress[0].Peer = "192.0.2.0/24"
		w.ACL(ec2sim.DefaultACL).Egress[0].Allow = false
		w.NATGateway(ec2sim.NATA).State = "deleted"
	})
	require.Equal(t, ec2sim.ThreeZones(), before)
}
