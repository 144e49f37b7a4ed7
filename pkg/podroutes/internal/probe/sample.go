package probe

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/group"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

const (
	// DefaultSample is the size up to which every Node is a peer of every other.
	// A client's results for that many peers, in two families, just fit its termination message.
	DefaultSample = 20
	// minPeers is enough to tell which end of a failing connection is to blame.
	minPeers = 6
	// podsPerNode are a server and two clients.
	podsPerNode = 3
)

// Node is a Node that gets pods.
type Node struct {
	Name string `json:"name"`
	Zone string `json:"zone"`
	// class is the same for Nodes that the VPC treats alike.
	class     string
	addresses []netip.Addr
	// maxPods is the most pods that the kubelet admits, or 0 if it has not said.
	maxPods int64
}

// Describe returns those of some Nodes that can run the pods, and why the others cannot. A Node that waits for its routes is
// probed only if the user has named it. If the snapshot has no plan, zones and roles stand in for subnets and security groups.
func Describe(s *snapshot.Snapshot, candidates []plan.Node, named bool) (nodes []Node, unfit []Omission) {
	for _, candidate := range candidates {
		details := s.Details[candidate.Name]
		if why := whyUnfit(details, named); why != "" {
			unfit = append(unfit, Omission{candidate.Name, why})
			continue
		}
		node := Node{Name: candidate.Name, Zone: cmp.Or(candidate.Zone, "unknown"), addresses: details.InternalIPs, maxPods: details.MaxPods}
		node.class = fmt.Sprint(node.Zone, details.ControlPlane)
		if s.Plan != nil && s.Plan.Node(node.Name) != nil && s.Plan.Node(node.Name).Interface.Subnet != "" {
			eni := s.Plan.Node(node.Name).Interface
			node.class = fmt.Sprint(eni.Subnet, slices.Sorted(slices.Values(eni.SecurityGroups)))
		}
		nodes = append(nodes, node)
	}
	return nodes, unfit
}

func whyUnfit(node snapshot.NodeDetails, named bool) string {
	switch system := cmp.Or(node.Labels[v1.LabelOSStable], "linux"); {
	case system != "linux":
		return fmt.Sprintf("it runs %s, and the probe runs only on Linux", system)
	case node.Labels["eks.amazonaws.com/compute-type"] == "fargate":
		return "it is Fargate's, and runs only the pod that it was made for"
	case !node.KubeletReady:
		return "it is down, or its kubelet is not ready"
	case !named && (node.Unavailable || node.Tainted):
		return "it still waits for its routes; name it to probe it"
	}
	return ""
}

// Full reports whether the kubelet would reject some of the probe's pods as too many. If the Node's pods cannot be listed, it is worth a try.
func (n Node) Full(ctx context.Context, kube kubernetes.Interface) bool {
	unfinished := "spec.nodeName=" + n.Name + ",status.phase!=Succeeded,status.phase!=Failed"
	pods, err := kube.CoreV1().Pods(v1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: unfinished})
	return err == nil && n.maxPods > 0 && int64(len(pods.Items))+podsPerNode > n.maxPods
}

// Sample returns two Nodes of each class that are not full, and at most limit. If that is too few, every zone
// gets a Node before any class gets its second. It also counts the classes that the limit leaves out.
func Sample(nodes []Node, limit int, full func(Node) bool) (sample []Node, missed int) {
	// turns holds the first Nodes of each zone's first class, then of each zone's second class, and so on.
	turns, classesInZone := make([][]Node, len(nodes)), map[string]int{}
	var seconds []Node
	for _, class := range group.By(nodes, Node.vpcClass) {
		fits := func(node Node) bool { return !full(node) }
		if first := slices.IndexFunc(class, fits); first >= 0 {
			turn := classesInZone[class[0].Zone]
			turns[turn], classesInZone[class[0].Zone] = append(turns[turn], class[first]), turn+1
			if second := slices.IndexFunc(class[first+1:], fits); second >= 0 {
				seconds = append(seconds, class[first+1+second])
			}
		}
	}
	sample = slices.Concat(turns...)
	return append(sample, seconds...)[:min(limit, len(sample)+len(seconds))], max(0, len(sample)-limit)
}

func (n Node) vpcClass() string { return n.class }

// peersOf returns the Nodes that each Node sends to: all others, if they are few. Otherwise it has
// one of each class, so that the answers use its route in each subnet's table, and they take turns.
func peersOf(nodes []Node) map[string][]Node {
	peers, classes := map[string][]Node{}, group.By(nodes, Node.vpcClass)
	wanted := len(nodes) - 1
	if len(nodes) > DefaultSample {
		wanted = min(max(minPeers, len(classes)), DefaultSample-1)
	}
	for own, class := range classes {
		for position, node := range class {
			for turn := 0; len(peers[node.Name]) < wanted; turn++ {
				other := classes[(own+turn)%len(classes)]
				peer := other[(position+1+turn/len(classes))%len(other)]
				if peer.Name != node.Name && !slices.ContainsFunc(peers[node.Name], func(n Node) bool { return n.Name == peer.Name }) {
					peers[node.Name] = append(peers[node.Name], peer)
				}
			}
		}
	}
	return peers
}
