package routes

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
)

// EC2Nodes returns an informer whose lister lists only the Nodes that are EC2
// instances. Give it to the stock route controller, which sets the
// NetworkUnavailable condition of every Node with a pod CIDR that it can see.
func EC2Nodes(all coreinformers.NodeInformer) coreinformers.NodeInformer {
	return ec2Informer{all}
}

type ec2Informer struct{ coreinformers.NodeInformer }

func (i ec2Informer) Lister() corelisters.NodeLister { return ec2Lister{i.NodeInformer.Lister()} }

type ec2Lister struct{ corelisters.NodeLister }

func (l ec2Lister) List(selector labels.Selector) ([]*v1.Node, error) {
	nodes, err := l.NodeLister.List(selector)
	return slices.DeleteFunc(nodes, func(node *v1.Node) bool {
		id, _ := parseProviderID(node.Spec.ProviderID)
		return id == ""
	}), err
}
