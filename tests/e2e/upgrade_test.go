package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// format is what one version of Multiroute accepted and stored.
type format struct {
	CloudConfig string
	// Tables have a route for each Node's pod CIDRs, to its primary interface.
	Tables []string
	Nodes  []struct {
		Name, Subnet string
		PodCIDRs     []string
		Conditions   []v1.NodeCondition
	}
}

func TestEachFormatIsTakenOverWithNoWrite(t *testing.T) {
	t.Parallel()
	for version := 1; version <= 3; version++ {
		t.Run(fmt.Sprint(version), func(t *testing.T) {
			var stored format
			require.NoError(t, yaml.UnmarshalStrict([]byte(scenario.Read(t, fmt.Sprintf("tests/e2e/testdata/format-%d.yaml", version))), &stored))
			l := scenario.NewLive(t)
			l.Sim.Update(func(w *ec2sim.World) { w.DualStack() })
			var nodes []harness.Machine
			var before []*v1.Node
			for _, node := range stored.Nodes {
				m := harness.Launch(l.Sim, node.Name, node.Subnet, node.PodCIDRs...)
				l.Sim.Update(func(w *ec2sim.World) { w.Instance(m.Instance).Primary().SourceDestCheck = false })
				for _, cidr := range m.CIDRs {
					l.Put(cidr, m.Interface, stored.Tables...)
				}
				l.RegisterAs(func(n *v1.Node) { n.Status.Conditions = append(n.Status.Conditions, node.Conditions...) }, m)
				nodes, before = append(nodes, m), append(before, l.Node(m))
			}

			process := l.Spawn(harness.CCM, l.Args("--controllers=route", "--cluster-cidr="+ec2sim.ClusterCIDR+","+ec2sim.ClusterIPv6CIDR, l.CloudConfig(stored.CloudConfig)))
			l.Logged(process, "Managed route tables changed")
			l.Quiet()
			require.Empty(t, l.Writes())
			l.NeverMarkedUnavailable(nodes...)
			for i, m := range nodes {
				l.Says(time.Minute, m, scenario.Ready)
				require.Subset(t, l.Node(m).Status.Conditions, before[i].Status.Conditions)
				if version > 1 { // The first had no PodRoutesReady, so that is added.
					require.Equal(t, before[i].ResourceVersion, l.Node(m).ResourceVersion)
				}
			}
		})
	}
}
