package probe

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// classOf returns the Nodes of one class. Its name starts with the letter of its zone.
func classOf(class string, size int) (nodes []Node) {
	for i := range size {
		nodes = append(nodes, Node{Name: fmt.Sprint(class, "-", i), Zone: class[:1], class: class})
	}
	return nodes
}

func namesOf(nodes []Node) (names []string) {
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	return names
}

func TestSample(t *testing.T) {
	nodes := append(append(append(classOf("a1", 5), classOf("a2", 1)...), classOf("a3", 2)...), classOf("b1", 3)...)
	for _, test := range []struct {
		limit, missed int
		want          []string
	}{
		{20, 0, []string{"a1-0", "a1-1", "a2-0", "a3-0", "a3-1", "b1-0", "b1-1"}},
		{4, 0, []string{"a1-0", "a2-0", "a3-0", "b1-0"}},
		{2, 2, []string{"a1-0", "b1-0"}},
	} {
		sample, missed := Sample(nodes, test.limit, func(Node) bool { return false })
		require.ElementsMatch(t, test.want, namesOf(sample))
		require.Equal(t, test.missed, missed)
	}
}

func TestPeers(t *testing.T) {
	for _, test := range []struct {
		sizes []int
		peers int
	}{
		{[]int{1}, 0}, {[]int{1, 1}, 1}, {[]int{17, 2, 1}, 19}, {[]int{21}, minPeers}, {[]int{500, 1, 300}, minPeers},
		{[]int{3, 3, 3, 3, 3, 3, 3, 3, 3}, 9},
		{[]int{1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 9}, DefaultSample - 1},
	} {
		var nodes []Node
		for i, size := range test.sizes {
			nodes = append(nodes, classOf(fmt.Sprint("a", i), size)...)
		}
		peers, receives := peersOf(nodes), map[string]bool{}
		for _, node := range nodes {
			require.Len(t, peers[node.Name], test.peers, test.sizes)
			require.NotContains(t, peers[node.Name], node)
			classes := map[string]bool{node.class: true}
			for _, peer := range peers[node.Name] {
				classes[peer.class], receives[peer.Name] = true, true
			}
			require.GreaterOrEqual(t, len(classes), min(len(test.sizes), DefaultSample-1), "%s has a peer of each class", node.Name)
		}
		if len(nodes) > 1 {
			require.Len(t, receives, len(nodes), "every Node is somebody's peer")
		}
	}
}
