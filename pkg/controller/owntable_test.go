package controller_test

import (
	"cmp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// A Node joins in a new zone, whose table nobody has tagged.
func TestOwnTableCountsEvenIfItIsNotManaged(t *testing.T) {
	const (
		table        = "rtb-0000000d"
		anywhere     = "0.0.0.0/0"
		anywhereIPv6 = "::/0"
		nat          = "nat-0000000d"
		transit      = "tgw-00000001"
		// These stand for the interfaces of the Node in service, and of an instance that is no Node.
		veteran, appliance = "veteran", "appliance"
	)
	type targets = map[string]string
	type story struct {
		routes    targets
		config    []string
		dualStack bool
		ready     bool
	}
	inEach(t, map[string]story{
		"a NAT gateway":                         {routes: targets{anywhere: nat}},
		"an internet gateway":                   {routes: targets{anywhere: "igw-00000001"}},
		"an egress-only gateway":                {routes: targets{anywhere: transit, anywhereIPv6: "eigw-00000001"}, dualStack: true},
		"no route":                              {},
		"a NAT gateway by the narrower route":   {routes: targets{anywhere: transit, ec2sim.ClusterCIDR: nat}},
		"a transit gateway":                     {routes: targets{anywhere: transit}, ready: true},
		"a transit gateway in both families":    {routes: targets{anywhere: transit, anywhereIPv6: transit}, dualStack: true, ready: true},
		"a transit gateway by the narrower one": {routes: targets{anywhere: nat, ec2sim.ClusterCIDR: transit}, ready: true},
		"an appliance":                          {routes: targets{anywhere: appliance}, ready: true},
		"pod routes that another keeps":         {routes: targets{anywhere: nat, "100.96.0.0/24": veteran}, ready: true},
		"left out by ExcludeTableID":            {routes: targets{anywhere: nat}, config: []string{"ExcludeTableID = " + table}, ready: true},
		"left out by RouteTableID":              {routes: targets{anywhere: nat}, config: []string{"[Global]", "RouteTableID = " + ec2sim.TableA}, ready: true},
	}, func(e *scenario.Env, _ *rig, s story) {
		first, second := []string{"100.96.0.0/24"}, []string{"100.96.1.0/24"}
		if s.dualStack {
			e.ClusterCIDR = ec2sim.ClusterCIDR + "," + ec2sim.ClusterIPv6CIDR
			first, second = append(first, "fd00:100::/64"), append(second, "fd00:100:0:1::/64")
		}
		inService := e.Join(veteran, ec2sim.SubnetA, first...)
		interfaces := targets{veteran: inService.Interface, appliance: harness.Launch(e.Sim, appliance, ec2sim.PublicSubnet).Interface}
		subnet := addUntaggedZone(e)
		e.Sim.Update(func(w *ec2sim.World) { w.Table(table).Routes = nil })
		for destination, target := range s.routes {
			e.Put(destination, cmp.Or(interfaces[target], target), table)
		}
		e.Start(s.config...)
		e.Reported(harness.Routed, inService)

		pioneer := harness.Launch(e.Sim, "pioneer", subnet, second...)
		e.RegisterAs(scenario.Tainted(scenario.StartupTaint), pioneer)
		if !s.ready {
			time.Sleep(5 * time.Minute)
			e.NeverReady(pioneer)
			e.Says(0, pioneer, scenario.Joining, table)
			e.Event(plan.SubnetNotCovered, table)
			e.Sim.Update(func(w *ec2sim.World) { w.Table(table).Tags = ec2sim.ClusterTags(ec2sim.ClusterID) })
			e.Tables = []string{table}
			e.InTables(2*syncPeriod, inService)
		}
		e.Says(time.Second, pioneer, scenario.Ready)
		e.Settle()
		require.False(e, e.HasTaint(pioneer, scenario.StartupTaint))
	})
}

func TestTableThatNodesInServiceUseStopsNoNewNode(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, _ *rig) {
		e.Running()
		e.Kill()
		subnet := addUntaggedZone(e)
		e.RegisterAs(scenario.CNIIsUp, harness.Launch(e.Sim, "on-an-overlay", subnet, "100.96.8.0/24"))
		e.Start()
		e.Settle()
		late := e.Join("late", subnet, "100.96.9.0/24")
		e.Routed(late)
		e.NeverUnavailable(late)
	})
}

func addUntaggedZone(e *scenario.Env) (subnet string) {
	e.Sim.Update(func(w *ec2sim.World) {
		var table string
		subnet, table = w.AddZone("d", "10.0.128.0/19")
		w.Table(table).Tags = nil
	})
	return subnet
}
