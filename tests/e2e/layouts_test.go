package e2e

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// TestInstallersLayouts runs the settings of docs/installers.md on the tags that each installer leaves.
func TestInstallersLayouts(t *testing.T) {
	l := scenario.NewLive(t)
	nodes := l.Populate(3)
	const clusterTag = "kubernetes.io/cluster/demo"
	withPublic := append([]string{ec2sim.PublicTable}, scenario.Zones...)
	tests := map[string]struct {
		tags, privateTags ec2sim.Tags
		recipe            string
		want              []string
	}{
		"kops": {
			tags: ec2sim.Tags{clusterTag: "owned", "KubernetesCluster": "demo", "kubernetes.io/kops/role": "public"}, want: withPublic,
			privateTags: ec2sim.Tags{"kubernetes.io/kops/role": "private-eu-west-1a"},
		},
		"Gardener": {tags: ec2sim.Tags{clusterTag: "1"}, want: withPublic},
		"Cluster API": {
			tags:   ec2sim.Tags{clusterTag: "owned", "sigs.k8s.io/cluster-api-provider-aws/cluster/demo": "owned", "Name": "demo-rt"},
			recipe: "ExcludeTableID = " + ec2sim.PublicTable, want: scenario.Zones,
		},
		"eksctl":           {tags: ec2sim.Tags{"alpha.eksctl.io/cluster-name": "demo"}, recipe: "FollowNodeSubnets = true", want: scenario.Zones},
		"Terraform module": {tags: ec2sim.Tags{"Name": "vpc"}, privateTags: ec2sim.Tags{"tier": "private"}, recipe: "TableTag = tier=private", want: scenario.Zones},
	}
	for name, test := range tests {
		t.Log(name)
		start := time.Now()
		l.Sim.Update(func(w *ec2sim.World) {
			for _, id := range withPublic {
				w.Table(id).Wipe()
				if w.Table(id).Tags = maps.Clone(test.tags); id != ec2sim.PublicTable {
					maps.Copy(w.Table(id).Tags, test.privateTags)
				}
			}
		})
		l.Tables = test.want
		l.Start(test.recipe)
		l.Routed(nodes...)
		l.Kill()
		require.Empty(t, l.Writes(ec2sim.Since(start), func(c ec2sim.Call) bool { return c.Table() != "" && !slices.Contains(test.want, c.Table()) }), name)
	}
	require.Empty(t, l.Events(plan.SubnetNotCovered))
}
