package podcidr

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/internal/paging"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

var instanceID = regexp.MustCompile(`^i-[0-9A-Za-z-]{1,64}$`)

// ListNodes asks the API server for all Nodes. It converts them a page at a time, because a whole Node is large.
func ListNodes(ctx context.Context, client corev1.NodeInterface, convert func(*v1.Node) plan.Node) (nodes []plan.Node, err error) {
	page := func(ctx context.Context, options metav1.ListOptions) (*v1.NodeList, error) {
		ctx, cancel := context.WithTimeout(ctx, coreTimeout)
		defer cancel()
		return client.List(ctx, options)
	}
	if err := paging.Each(ctx, page, "", func(node *v1.Node) { nodes = append(nodes, convert(node)) }); err != nil {
		return nil, fmt.Errorf("listing the Nodes: %w", err)
	}
	return nodes, nil
}

// PlanNode returns what planning needs to know of a Node, with the pod CIDRs of its spec.
func PlanNode(node *v1.Node) plan.Node {
	const windows = string(v1.Windows)
	out := plan.Node{
		Name: node.Name, UID: string(node.UID), Created: node.CreationTimestamp.Time, InService: nodepatch.MarksOf(node, "").InService(),
		Windows: node.Labels[v1.LabelOSStable] == windows || node.Status.NodeInfo.OperatingSystem == windows,
	}
	out.Instance, out.Zone = parseProviderID(node.Spec.ProviderID)
	out.Ignored = out.Instance == "" && node.Spec.ProviderID != ""
	out.Zone = cmp.Or(out.Zone, node.Labels[v1.LabelTopologyZone])
	if i := slices.IndexFunc(node.Status.Addresses, func(a v1.NodeAddress) bool { return a.Type == v1.NodeInternalIP }); i >= 0 {
		out.Address, _ = netip.ParseAddr(node.Status.Addresses[i].Address) // One that cannot be read matches no interface.
	}
	for _, text := range node.Spec.PodCIDRs {
		if cidr := Parse(text); cidr.IsValid() {
			out.PodCIDRs = append(out.PodCIDRs, cidr)
		}
	}
	return out
}

// parseProviderID reads aws:///ZONE/ID, aws:////ID, aws:///ID and a bare ID.
// For anything else, Fargate's aws:///ZONE/TASK/NAME included, it returns nothing.
func parseProviderID(providerID string) (id, zone string) {
	path, isURL := strings.CutPrefix(providerID, "aws://")
	parts := strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
	if len(parts) == 0 || !isURL && len(parts) > 1 || !instanceID.MatchString(parts[len(parts)-1]) {
		return "", ""
	}
	if len(parts) > 1 {
		zone = parts[0]
	}
	return parts[len(parts)-1], zone
}
