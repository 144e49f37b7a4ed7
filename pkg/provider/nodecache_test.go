package provider

import (
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
)

func TestTrimmedNodeMeansTheSame(t *testing.T) {
	for _, edit := range []func(*v1.Node){
		func(n *v1.Node) {
			n.Labels = map[string]string{v1.LabelOSStable: "windows", v1.LabelTopologyZone: "eu-west-1a"}
		},
		func(n *v1.Node) { n.Status.NodeInfo.OperatingSystem = "windows" },
	} {
		whole := &v1.Node{Status: v1.NodeStatus{Addresses: []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "10.0.1.5"}}}}
		edit(whole)
		trimmed := whole.DeepCopy()
		trimmedNodes{routesOnly: true}.trim(trimmed)
		require.Equal(t, podcidr.PlanNode(whole), podcidr.PlanNode(trimmed))
	}
}
