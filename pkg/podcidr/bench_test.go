package podcidr

import (
	"fmt"
	"slices"
	"testing"

	"github.com/multiroute-ccm/multiroute/tests/cni"
)

// BenchmarkBlockRewrite is what the start of a pod costs, once its block has been received.
func BenchmarkBlockRewrite(b *testing.B) {
	full := cni.CalicoV1.Block("a", "100.96.0.0/26", slices.Repeat([]string{"a"}, 55)...)
	m, before := &mirror{}, &parsedObject{value: parseBlock(full)}
	for b.Loop() {
		m.updated(before, &parsedObject{value: parseBlock(full)})
	}
}

// BenchmarkNewBlock is what a change of ranges costs among 500 Nodes with two blocks each.
func BenchmarkNewBlock(b *testing.B) {
	var objects []any
	for i := range 1000 {
		node, cidr := fmt.Sprint("node-", i/2), fmt.Sprintf("100.%d.%d.0/26", 96+i/256, i%256)
		objects = append(objects, parseBlock(cni.CalicoV1.Block(node, cidr)), parseAffinity(cni.CalicoV1.Affinity(node, cidr)))
	}
	for b.Loop() {
		newSnapshot(Calico, objects)
	}
}
