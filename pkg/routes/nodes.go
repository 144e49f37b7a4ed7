package routes

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	netutils "k8s.io/utils/net"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// routeCreated is the reason with which the stock route controller reports a Node as routed.
const routeCreated = "RouteCreated"

var instanceID = regexp.MustCompile(`^i-[0-9A-Za-z-]{1,64}$`)

// PlanNode returns what planning needs to know of a Node.
func PlanNode(node *v1.Node) plan.Node {
	out := plan.Node{Name: node.Name, Created: node.CreationTimestamp.Time, Routed: reportedRouted(node)}
	out.Instance, out.Zone = parseProviderID(node.Spec.ProviderID)
	out.Zone = cmp.Or(out.Zone, node.Labels[v1.LabelTopologyZone])
	if i := slices.IndexFunc(node.Status.Addresses, func(a v1.NodeAddress) bool { return a.Type == v1.NodeInternalIP }); i >= 0 {
		out.Address, _ = netip.ParseAddr(node.Status.Addresses[i].Address) // One that cannot be read matches no interface.
	}
	for _, text := range node.Spec.PodCIDRs {
		if cidr, ok := ParseCIDR(text); ok {
			out.PodCIDRs = append(out.PodCIDRs, cidr)
		}
	}
	return out
}

// ParseCIDR reads a CIDR as Kubernetes does, which allows leading zeros and host bits.
func ParseCIDR(text string) (netip.Prefix, bool) {
	_, network, err := netutils.ParseCIDRSloppy(text)
	if err != nil {
		return netip.Prefix{}, false
	}
	prefix, err := netip.ParsePrefix(network.String())
	return prefix, err == nil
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

func reportedRouted(node *v1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
		return c.Type == v1.NodeNetworkUnavailable && c.Status == v1.ConditionFalse && c.Reason == routeCreated
	})
}

// nodeWatch is the Node cache as the planner sees it.
type nodeWatch struct {
	lister corelisters.NodeLister
	// seen holds the Nodes as of the last list, by name.
	seen map[string]seenNode
}

type seenNode struct {
	plan.Node
	object *v1.Node
}

// watchNodes calls changed whenever a Node comes, goes or changes in a way that
// matters to its routes. A heartbeat does not.
func watchNodes(informer coreinformers.NodeInformer, changed func()) (*nodeWatch, error) {
	_, err := informer.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { changed() },
		DeleteFunc: func(any) { changed() },
		UpdateFunc: func(oldObj, newObj any) {
			before, wasNode := oldObj.(*v1.Node)
			after, isNode := newObj.(*v1.Node)
			if wasNode && isNode && (!sameClaims(before, after) || reportedRouted(before) != reportedRouted(after)) {
				changed()
			}
		},
	})
	return &nodeWatch{lister: informer.Lister()}, err
}

func sameClaims(a, b *v1.Node) bool {
	return a.UID == b.UID && a.Spec.ProviderID == b.Spec.ProviderID && slices.Equal(a.Spec.PodCIDRs, b.Spec.PodCIDRs)
}

// list returns the Nodes, and the instances of those that have come, gone or
// changed their claims since the last call.
func (w *nodeWatch) list() (nodes []plan.Node, moved []string) {
	objects, _ := w.lister.List(labels.Everything()) // A cache cannot fail to list.
	seen := make(map[string]seenNode, len(objects))
	nodes = make([]plan.Node, 0, len(objects))
	for _, object := range objects {
		node, known := w.seen[object.Name]
		if known && sameClaims(node.object, object) {
			// It stays routed when a CNI writes its own reason over the condition.
			node.Routed = node.Routed || reportedRouted(object)
			delete(w.seen, object.Name)
		} else {
			node.Node = PlanNode(object)
			moved = append(moved, node.Instance)
		}
		node.object = object
		seen[object.Name] = node
		nodes = append(nodes, node.Node)
	}
	for _, left := range w.seen {
		moved = append(moved, left.Instance)
	}
	w.seen = seen
	return nodes, moved
}

func (w *nodeWatch) uid(name string) types.UID {
	if node, ok := w.seen[name]; ok {
		return node.object.UID
	}
	return ""
}
