package probe

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
)

const (
	// DefaultSample is the size up to which every Node is a peer of every other.
	// A client's results for that many peers, in two families, just fit its termination message.
	DefaultSample = 20
	// minPeers is enough to tell which end of a failing connection is at fault.
	minPeers = 6
)

// Node is a Node that gets pods.
type Node struct {
	Name string `json:"name"`
	Zone string `json:"zone"`
	// class is the same for Nodes that the VPC treats alike.
	class     string
	addresses []netip.Addr
}

// Describe returns those of the Nodes that can run the pods, and why the others cannot.
// The plan gives their subnets and security groups. If it is nil, zones and roles stand in for those.
func Describe(objects []v1.Node, p *plan.Result) (nodes []Node, unfit []Omission) {
	for i := range objects {
		object := &objects[i]
		if why := whyUnfit(object); why != "" {
			unfit = append(unfit, Omission{object.Name, why})
			continue
		}
		node := Node{Name: object.Name, Zone: cmp.Or(podcidr.PlanNode(object).Zone, "unknown")}
		_, controlPlane := object.Labels["node-role.kubernetes.io/control-plane"]
		node.class = fmt.Sprint(node.Zone, controlPlane)
		if p != nil && p.Node(node.Name) != nil && p.Node(node.Name).Interface.Subnet != "" {
			eni := p.Node(node.Name).Interface
			node.class = fmt.Sprint(eni.Subnet, slices.Sorted(slices.Values(eni.SecurityGroups)))
		}
		for _, address := range object.Status.Addresses {
			if ip, err := netip.ParseAddr(address.Address); err == nil && address.Type == v1.NodeInternalIP {
				node.addresses = append(node.addresses, ip)
			}
		}
		nodes = append(nodes, node)
	}
	return nodes, unfit
}

func whyUnfit(node *v1.Node) string {
	switch system := cmp.Or(node.Labels[v1.LabelOSStable], "linux"); {
	case system != "linux":
		return fmt.Sprintf("it runs %s, and the probe runs only on Linux", system)
	case node.Labels["eks.amazonaws.com/compute-type"] == "fargate":
		return "it is Fargate's, and runs only the pod that it was made for"
	case nodepatch.Condition(node, v1.NodeReady).Status != v1.ConditionTrue:
		return "it is down, or its kubelet is not ready"
	}
	return ""
}

// Sample returns two Nodes of each class, and at most limit. If that is too few, every zone
// gets a Node before any class gets its second. It also counts the classes that got none.
func Sample(nodes []Node, limit int) (sample []Node, missed int) {
	type place struct{ inClass, classInZone int }
	places, classesInZone := map[string]place{}, map[string]int{}
	classes := byClass(nodes)
	for _, class := range classes {
		for i, node := range class[:min(2, len(class))] {
			sample, places[node.Name] = append(sample, node), place{i, classesInZone[node.Zone]}
		}
		classesInZone[class[0].Zone]++
	}
	slices.SortStableFunc(sample, func(a, b Node) int {
		pa, pb := places[a.Name], places[b.Name]
		return cmp.Or(cmp.Compare(pa.inClass, pb.inClass), cmp.Compare(pa.classInZone, pb.classInZone))
	})
	return sample[:min(limit, len(sample))], max(0, len(classes)-limit)
}

func byClass(nodes []Node) (classes [][]Node) {
	index := map[string]int{}
	for _, node := range nodes {
		if _, known := index[node.class]; !known {
			index[node.class], classes = len(classes), append(classes, nil)
		}
		classes[index[node.class]] = append(classes[index[node.class]], node)
	}
	return classes
}

// peersOf returns the Nodes that each Node sends to: all others, if they are few. Otherwise it has
// one of each class, so that the answers use its route in each subnet's table, and they take turns.
func peersOf(nodes []Node) map[string][]Node {
	peers, classes := map[string][]Node{}, byClass(nodes)
	wanted := len(nodes) - 1
	if len(nodes) > DefaultSample {
		wanted = min(max(minPeers, len(classes)), DefaultSample-1)
	}
	for own, class := range classes {
		for place, node := range class {
			for turn := 0; len(peers[node.Name]) < wanted; turn++ {
				other := classes[(own+turn)%len(classes)]
				peer := other[(place+1+turn/len(classes))%len(other)]
				if peer.Name != node.Name && !slices.ContainsFunc(peers[node.Name], func(n Node) bool { return n.Name == peer.Name }) {
					peers[node.Name] = append(peers[node.Name], peer)
				}
			}
		}
	}
	return peers
}
