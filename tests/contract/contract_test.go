package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/vpc"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

const smallQuota = 20

// simulated returns a fixture in the simulator. That has no interface without an
// instance, so stopped instances lend theirs.
func simulated(settings ec2sim.Settings) *fixture {
	world := ec2sim.ThreeZones()
	f := &fixture{goneTable: "rtb-00000404", goneInterface: "eni-00000404", subnet: ec2sim.SubnetB, quota: smallQuota}
	for i := range tableCount {
		f.tables = append(f.tables, fmt.Sprintf("rtb-1%07x", i))
		world.Tables = append(world.Tables, &ec2sim.Table{ID: f.tables[i], VPC: ec2sim.VPCID})
	}
	world.Table(f.tables[0]).Tags, world.Subnet(f.subnet).Table = ec2sim.Tags{tagKey: tagValue}, f.tables[0]
	for _, id := range []*string{&f.first, &f.second, &f.doomed} {
		instance := world.Launch(ec2sim.SubnetA, nil)
		instance.State, *id = "stopped", instance.Primary().ID
	}
	sim := ec2sim.New(world)
	settings.Quotas = map[string]int{f.tables[1]: smallQuota}
	sim.Configure(func(s *ec2sim.Settings) { *s = settings })
	f.api = sim.Client()
	f.client = vpc.NewClient(f.api, ec2sim.VPCID)
	f.deleteDoomed = func(context.Context) error {
		sim.Update(func(w *ec2sim.World) {
			instance, _ := w.Attached(f.doomed)
			instance.State = "terminated"
		})
		return nil
	}
	return f
}

func differences(t *testing.T, settings ec2sim.Settings) (names []string) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		names = checkAll(t.Context(), simulated(settings), &out)
		require.NotContains(t, out.String(), "not run")
		if len(names) > 0 {
			t.Log(out.String())
		}
	})
	return names
}

func TestSimulatorKeepsTheContract(t *testing.T) {
	require.Empty(t, differences(t, ec2sim.Settings{}))
	require.Empty(t, differences(t, ec2sim.Settings{
		Lag: 3 * time.Second, Throttle: true, EmptyPages: true, Quirks: ec2sim.Quirks{DuplicateCreateFails: true, ReplaceNotFoundCode: true},
	}), "the less likely answers are within it too")
}

func TestChecksNoticeADifference(t *testing.T) {
	slow := ec2sim.Settings{Lag: time.Minute, ReadAge: func() time.Duration { return 2 * lagBound }}
	require.Contains(t, differences(t, slow), "Reads trail writes by less than 10 s")
	require.Equal(t, []string{"A route outlives its interface as a blackhole with no instance"},
		differences(t, ec2sim.Settings{Quirks: ec2sim.Quirks{TerminatedKeepsID: true}}))
}

func TestNothingIsAskedWithoutConsentAndARegion(t *testing.T) {
	sim := ec2sim.New(ec2sim.ThreeZones())
	server := httptest.NewServer(sim)
	defer server.Close()
	harness.Setenv(t, server.URL)
	t.Setenv("AWS_REGION", ec2sim.Region)
	region := "-region=" + ec2sim.Region
	for _, args := range [][]string{nil, {region}, {"-" + consentFlag}, {region, "-" + consentFlag + "=false"}, {region, "-" + consentFlag, "false"}} {
		require.ErrorContains(t, run(t.Context(), args, t.Output()), "to agree, pass")
	}
	require.Empty(t, sim.Calls())
}

func startMoto(t *testing.T) *ec2.Client {
	program, err := harness.Tool(t.Context(), "moto_server")
	require.NoError(t, err)
	port, err := harness.FreePort(t.Context())
	require.NoError(t, err)
	endpoint := "http://127.0.0.1:" + port
	server := harness.Command(t.Context(), endpoint, program, "-H", "127.0.0.1", "-p", port)
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // The end of the test's context kills it.

	api := ec2sim.ClientAt(endpoint)
	require.NoError(t, harness.Poll(t.Context(), 200*time.Millisecond, 3*time.Minute, func() error {
		_, err := api.DescribeVpcs(t.Context(), nil, once)
		return err
	}))
	harness.Setenv(t, endpoint)
	return api
}

// inventory returns the IDs of everything of the kinds that the command makes.
func inventory(t *testing.T, api *ec2.Client) (ids []string) {
	vpcs, err := api.DescribeVpcs(t.Context(), nil)
	require.NoError(t, err)
	for _, each := range vpcs.Vpcs {
		ids = append(ids, *each.VpcId)
	}
	subnets, err := api.DescribeSubnets(t.Context(), nil)
	require.NoError(t, err)
	for _, each := range subnets.Subnets {
		ids = append(ids, *each.SubnetId)
	}
	tables, err := api.DescribeRouteTables(t.Context(), nil)
	require.NoError(t, err)
	for _, each := range tables.RouteTables {
		ids = append(ids, *each.RouteTableId)
	}
	interfaces, err := api.DescribeNetworkInterfaces(t.Context(), nil)
	require.NoError(t, err)
	for _, each := range interfaces.NetworkInterfaces {
		ids = append(ids, *each.NetworkInterfaceId)
	}
	return ids
}

// interrupter cancels a run once it has printed some text.
type interrupter struct {
	text   string
	cancel context.CancelFunc
}

func (i interrupter) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte(i.text)) {
		i.cancel()
	}
	return len(line), nil
}

func TestTheCommandOnMoto(t *testing.T) {
	api := startMoto(t)
	// Another run's VPC, with the same tags and ranges, must be left alone.
	_, err := (&throwaway{api: api, log: new(bytes.Buffer)}).build(t.Context())
	require.NoError(t, err)
	before := inventory(t, api)
	args := []string{"-region=" + ec2sim.Region, "-" + consentFlag, fmt.Sprint("-quota=", smallQuota)}

	var out bytes.Buffer
	err = run(t.Context(), args, &out)
	t.Log(out.String())
	require.EqualError(t, err, errDiffers.Error())
	require.ElementsMatch(t, before, inventory(t, api))

	// The manual has a row for each check, which says whether moto differs.
	page, err := os.ReadFile("../../docs/contributing/ec2-contract.md")
	require.NoError(t, err)
	for _, check := range checks {
		row := regexp.MustCompile(`\n\| ` + regexp.QuoteMeta(check.name) + ` \| (.*) \|\n`).FindSubmatch(page)
		require.NotNil(t, row, check.name)
		require.Equal(t, string(row[1]) == "Holds", strings.Contains(out.String(), "holds    "+check.name), check.name)
	}

	for _, text := range []string{"made     rtb-", "holds"} {
		ctx, cancel := context.WithCancel(t.Context())
		require.ErrorIs(t, run(ctx, args, interrupter{text, cancel}), context.Canceled)
		require.ElementsMatch(t, before, inventory(t, api), "interrupted after %q", text)
	}
}
