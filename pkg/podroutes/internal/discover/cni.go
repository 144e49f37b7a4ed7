package discover

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/multiroute-ccm/multiroute/pkg/internal/paging"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

const ciliumConfig = "cilium-config"

var ciliumNodes = schema.GroupVersionResource{Group: "cilium.io", Version: "v2", Resource: "ciliumnodes"}

// ciliumKeys are the keys of cilium-config that package diagnose checks.
var ciliumKeys = []string{
	"ipam", "routing-mode", "tunnel", "cni-chaining-mode", "cni-chaining-target", "auto-direct-node-routes", "direct-routing-skip-unreachable",
	"enable-ipv4", "enable-ipv4-masquerade", "ipv4-native-routing-cidr", "cluster-pool-ipv4-cidr",
	"enable-ipv6", "enable-ipv6-masquerade", "ipv6-native-routing-cidr", "cluster-pool-ipv6-cidr",
	"enable-bpf-masquerade", "enable-ip-masq-agent", "egress-masquerade-interfaces",
}

// readServiceCIDRs reads the ranges that Services get their addresses from.
func (s *Session) readServiceCIDRs(ctx context.Context) {
	s.ServiceCIDRs = map[netip.Prefix]string{}
	err := paging.Each(ctx, s.Kube.NetworkingV1().ServiceCIDRs().List, "", func(object *networkingv1.ServiceCIDR) {
		for _, text := range object.Spec.CIDRs {
			if cidr, err := netip.ParsePrefix(text); err == nil {
				s.ServiceCIDRs[cidr] = object.Name
			}
		}
	})
	if !s.Kube.notServed(err, networkingv1.SchemeGroupVersion.WithResource("servicecidrs")) {
		s.ServiceCIDRsErr = err
	}
}

// notServed reports whether a list has failed because the cluster does not have the resource.
// The API server checks permissions first, so it forbids even what it does not serve.
func (k *Kube) notServed(err error, resource schema.GroupVersionResource) bool {
	if !apierrors.IsForbidden(err) {
		return apierrors.IsNotFound(err)
	}
	served, err := discovery.IsResourceEnabled(k.Discovery(), resource)
	return err == nil && !served
}

// readCilium returns nil if Cilium is not installed.
func (k *Kube) readCilium(ctx context.Context) (*snapshot.Cilium, error) {
	found, err := k.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, ciliumConfig, metav1.GetOptions{})
	if err != nil {
		found = nil
		err = paging.Each(ctx, k.CoreV1().ConfigMaps(metav1.NamespaceAll).List, "metadata.name="+ciliumConfig, func(configMap *v1.ConfigMap) {
			if configMap.Name == ciliumConfig {
				found = cmp.Or(found, configMap)
			}
		})
	}
	if found != nil {
		keys := maps.Clone(found.Data)
		maps.DeleteFunc(keys, func(key, _ string) bool { return !slices.Contains(ciliumKeys, key) })
		return &snapshot.Cilium{Name: found.Namespace + "/" + found.Name, Keys: keys}, nil
	}
	if k.notServed(err, ciliumNodes) {
		return nil, nil
	}
	return nil, err
}

// readCalico returns nil if Calico is not installed. It reads the API group that the controller reads.
func (k *Kube) readCalico(ctx context.Context) (*snapshot.Calico, error) {
	group, err := podcidr.CalicoGroup(ctx, k.CNI)
	if err != nil {
		return nil, err
	}
	ipamResource := map[string]string{"crd.projectcalico.org": "ipamconfigs", "projectcalico.org": "ipamconfigurations"}[group.Group]
	pools, poolsErr := readSpecs[snapshot.IPPool](ctx, k, group.WithResource("ippools"))
	felix, felixErr := readSpecs[struct{ ProgramClusterRoutes string }](ctx, k, group.WithResource("felixconfigurations"))
	ipam, ipamErr := readSpecs[struct{ StrictAffinity bool }](ctx, k, group.WithResource(ipamResource))
	if err := cmp.Or(poolsErr, felixErr, ipamErr); err != nil || pools == nil && felix == nil && ipam == nil {
		return nil, err
	}
	affinities, err := readSpecs[struct{ CIDR, Node, Type string }](ctx, k, group.WithResource("blockaffinities"))
	if err != nil {
		return nil, err
	}

	calico := &snapshot.Calico{
		Group: group.Group, ClusterRoutes: map[string]string{},
		Blocks: map[netip.Prefix]string{}, MayBorrow: ipam != nil && !ipam["default"].StrictAffinity,
	}
	for _, affinity := range affinities {
		// The type "virtual" is for the addresses of load balancers.
		if block, err := netip.ParsePrefix(affinity.CIDR); err == nil && affinity.Type != "virtual" {
			calico.Blocks[block] = affinity.Node
		}
	}
	for name, pool := range pools {
		pool.Name = name
		calico.Pools = append(calico.Pools, pool)
	}
	slices.SortFunc(calico.Pools, func(a, b snapshot.IPPool) int { return cmp.Compare(a.Name, b.Name) })
	for name, spec := range felix {
		calico.ClusterRoutes[name] = spec.ProgramClusterRoutes
	}
	return calico, nil
}

// readSpecs returns the specs of a resource's objects by name, or nil if the resource is not served.
func readSpecs[Spec any](ctx context.Context, k *Kube, resource schema.GroupVersionResource) (map[string]Spec, error) {
	specs := map[string]Spec{}
	var decodeErr error
	err := paging.Each(ctx, k.Dynamic.Resource(resource).List, "", func(object *unstructured.Unstructured) {
		var decoded struct{ Spec Spec }
		text, err := object.MarshalJSON()
		if err := cmp.Or(err, json.Unmarshal(text, &decoded)); err != nil {
			decodeErr = fmt.Errorf("%s %s: %w", resource.GroupResource(), object.GetName(), err)
		}
		specs[object.GetName()] = decoded.Spec
	})
	if k.notServed(err, resource) {
		return nil, nil
	}
	return specs, cmp.Or(err, decodeErr)
}
