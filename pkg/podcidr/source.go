package podcidr

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// Source is where the ranges come from. The empty Source means Node.
type Source string

const (
	// Auto means Node until a CNI turns out to give pods their addresses.
	Auto Source = "auto"
	// Node is the source that reads a Node's own spec. Each of the others has a reader.
	Node Source = "node"
)

// readers has an entry for each CNI. All that is particular to one is in its own file.
var readers = []*reader{&cilium, &calico}

// reader says how the ranges of one CNI are read.
type reader struct {
	source Source
	// findGroup returns the API group that the CNI keeps its objects in. current is the
	// group that has been read so far, if any.
	findGroup func(ctx context.Context, client dynamic.Interface, current schema.GroupVersion) (schema.GroupVersion, error)
	resources []resource
	// allocations works out each Node's ranges from the parsed objects, which are in no order.
	allocations func(objects []any) (map[string]allocation, []plan.Finding)
	// onDemand is set if a Node gets a range with its first pod, and not before.
	onDemand bool
	// noWindows is set if the CNI has no agent for Windows.
	noWindows bool
}

// resource is one kind of object that ranges are read from.
type resource struct {
	name string
	// parse returns the little that is needed of an object, or nil if it does not count.
	parse func(*unstructured.Unstructured) any
}

// Sources returns Node, and then the CNIs.
func Sources() []Source {
	sources := []Source{Node}
	for _, r := range readers {
		sources = append(sources, r.source)
	}
	return sources
}

// ParseSource reads the name of a source, in any letter case.
func ParseSource(name string) (Source, error) {
	if name == "" {
		return Auto, nil
	}
	var names []string
	for _, source := range append([]Source{Auto}, Sources()...) {
		if strings.EqualFold(name, string(source)) {
			return source, nil
		}
		names = append(names, string(source))
	}
	last := len(names) - 1
	return "", fmt.Errorf("%q is not %s or %s", name, strings.Join(names[:last], ", "), names[last])
}

func (s Source) isCNI() bool { return s.reader() != nil }

// reader returns nil unless the source is a CNI.
func (s Source) reader() *reader {
	for _, r := range readers {
		if r.source == s {
			return r
		}
	}
	return nil
}
