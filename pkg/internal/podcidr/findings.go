package podcidr

import (
	"fmt"
	"net/netip"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

func readFailed(source Source, err error) plan.Finding {
	remedy := "Check that the API server is healthy. Until it answers, Nodes keep the ranges that they were last seen with."
	switch {
	case apierrors.IsNotFound(err):
		remedy = fmt.Sprintf("Its CRDs are not installed. Install the CNI, or correct PodCIDRSource = %s. No route is removed in the meantime.", source)
	case apierrors.IsForbidden(err):
		remedy = "Grant list and watch on that resource; the chart does when PodCIDRSource is set. No route is removed in the meantime."
	}
	return plan.Finding{
		Reason: plan.ReadFailed, Severity: plan.Error, Subject: "PodCIDRSource " + string(source),
		Message: fmt.Sprintf("The Nodes' pod ranges cannot be read from %s: %v.", source, err), Remedy: remedy,
	}
}

func tooManyRanges(source Source, node string) plan.Finding {
	return plan.Finding{
		Reason: plan.NodeNotRoutable, Severity: plan.Error, Subject: node + " ranges", Nodes: []string{node},
		Message: fmt.Sprintf("Node %s has more than %d pod ranges from %s. Only its first %d are routed.", node, MaxRanges, source, MaxRanges),
		Remedy:  "If the Node really needs that many addresses, give the pool larger ranges. If not, find out what wrote them: any Node's agent can.",
	}
}

func malformedRange(node, text string) plan.Finding {
	return plan.Finding{
		Reason: plan.NodeNotRoutable, Severity: plan.Error, Subject: node + " malformed range", Nodes: []string{node},
		Message: fmt.Sprintf("The CiliumNode of Node %s lists %.60q as a pod range, which is not a CIDR and gets no route.", node, text),
		Remedy:  fmt.Sprintf("Find out what wrote it: `kubectl get ciliumnode %s -o yaml --show-managed-fields`", node),
	}
}

// addressBorrowed names neither addresses nor their number, which change with every pod.
func addressBorrowed(node string, blocks []netip.Prefix) plan.Finding {
	first := slices.MinFunc(blocks, netip.Prefix.Compare)
	where := fmt.Sprintf("block %s, which is not its own", first)
	if len(blocks) > 1 {
		where = fmt.Sprintf("%d blocks that are not its own, such as %s", len(blocks), first)
	}
	return plan.Finding{
		Reason: plan.AddressBorrowed, Severity: plan.Error, Subject: node, Nodes: []string{node}, Destination: first,
		Message: fmt.Sprintf("Pods on Node %s have borrowed addresses from %s. Those addresses get no route, so other Nodes cannot reach the pods.", node, where),
		Remedy: "Set strictAffinity in Calico's IPAM configuration, make sure that the pool has free blocks, and recreate those pods: " +
			"`calicoctl ipam configure --strictaffinity=true`, `calicoctl ipam show --show-borrowed`",
	}
}
