package podroutes

import (
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	k8stesting "k8s.io/client-go/testing"
	"sigs.k8s.io/yaml"

	"github.com/multiroute-ccm/multiroute/tests/cni"
)

var calicoKinds = map[string]string{
	"ippools": "IPPool", "felixconfigurations": "FelixConfiguration", "ipamconfigs": "IPAMConfig", "ipamconfigurations": "IPAMConfiguration",
}

// calicoSettings is a dynamic client on which an API group is installed once an object has been put there.
type calicoSettings struct {
	*dynamicfake.FakeDynamicClient
	installed map[cni.API]bool
	forbidden bool
}

func newCalicoSettings() *calicoSettings {
	listKinds := map[schema.GroupVersionResource]string{}
	for resource, kind := range calicoKinds {
		listKinds[schema.GroupVersion(cni.CalicoV1).WithResource(resource)] = kind + "List"
		listKinds[schema.GroupVersion(cni.CalicoV3).WithResource(resource)] = kind + "List"
	}
	c := &calicoSettings{FakeDynamicClient: dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), listKinds), installed: map[cni.API]bool{}}
	c.PrependReactor("list", "*", func(action k8stesting.Action) (bool, runtime.Object, error) {
		if c.forbidden {
			return true, nil, cni.ErrForbidden
		}
		return !c.installed[cni.API(action.GetResource().GroupVersion())], nil, cni.ErrNotInstalled
	})
	return c
}

// cniClient serves both the CNI's ranges and its settings.
type cniClient struct{ *rig }

func (c cniClient) Resource(resource schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	if calicoKinds[resource.Resource] != "" {
		return c.calico.Resource(resource)
	}
	return c.cni.Resource(resource)
}

func (r *rig) putCalico(api cni.API, resource, name, spec string) {
	var fields map[string]any
	require.NoError(r, yaml.Unmarshal([]byte(spec), &fields))
	group := schema.GroupVersion(api)
	object := &unstructured.Unstructured{Object: map[string]any{"spec": fields}}
	object.SetGroupVersionKind(group.WithKind(calicoKinds[resource]))
	object.SetName(name)
	require.NoError(r, r.calico.Tracker().Create(group.WithResource(resource), object, ""))
	r.calico.installed[api] = true
}

// serve makes the API server's discovery list a resource.
func (r *rig) serve(groupVersion, resource string) {
	r.kube.Resources = append(r.kube.Resources, &metav1.APIResourceList{GroupVersion: groupVersion, APIResources: []metav1.APIResource{{Name: resource}}})
}

func ciliumConfig(namespace, nativeCIDR string) *v1.ConfigMap {
	return &v1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "cilium-config"},
		Data:       map[string]string{"routing-mode": "native", "ipv4-native-routing-cidr": nativeCIDR},
	}
}

// The judgements are tested in package diagnose.
func TestDoctorFindsTheCNIsSettings(t *testing.T) {
	const goodPool = "{cidr: 100.96.0.0/11, natOutgoing: true}"
	block := func(r *rig, api cni.API, installed ...cni.API) {
		r.cni = cni.NewFake(append(installed, api)...)
		require.NoError(r, cni.Put(r.Context(), r.cni, api.Claim("node-0", "100.96.0.0/26")...))
	}
	for name, test := range map[string]struct {
		change func(*rig)
		want   []string
		code   int
		phrase string
	}{
		"every field of a pool, in the newer group alone": {func(r *rig) {
			r.cni = cni.NewFake(cni.CalicoV3)
			r.putCalico(cni.CalicoV3, "ippools", "ipip", "{cidr: 100.96.0.0/12, ipipMode: Always}")
			r.putCalico(cni.CalicoV3, "ippools", "vxlan", "{cidr: 192.168.0.0/16, vxlanMode: CrossSubnet, natOutgoing: true}")
			r.putCalico(cni.CalicoV3, "ippools", "old", "{cidr: 172.16.0.0/16, disabled: true}")
			r.putCalico(cni.CalicoV3, "ippools", "balancers", "{cidr: 172.17.0.0/16, allowedUses: [LoadBalancer]}")
		}, []string{"warning NATOutgoingOff", "warning PoolOutsideClusterCIDR", "info OverlayOn"}, 0, "0 errors, 2 warnings, 0 checks skipped"},
		"blocks, and no IPAM configuration": {func(r *rig) {
			block(r, cni.CalicoV1)
			r.putCalico(cni.CalicoV1, "ippools", "default", goodPool)
		}, []string{"warning StrictAffinityOff"}, 0, "strictAffinity is off"},
		"a block under another name than its Node's": {func(r *rig) {
			r.cni = cni.NewFake(cni.CalicoV1)
			require.NoError(r, cni.Put(r.Context(), r.cni, cni.CalicoV1.Claim("node-0.corp.example", "100.97.0.0/26")...))
			r.putCalico(cni.CalicoV1, "ipamconfigs", "default", "strictAffinity: true")
			r.add(pod("default", "web", "node-0", "100.97.0.1"))
		}, []string{"error PodAddressNotRouted"}, 1, `"node-0.corp.example", which is no Node, but its pods run on Node "node-0"`},
		"the frozen objects of a migration": {func(r *rig) {
			block(r, cni.CalicoV3, cni.CalicoV1)
			r.putCalico(cni.CalicoV1, "ippools", "default", "{cidr: 192.168.0.0/16}")
			r.putCalico(cni.CalicoV3, "ippools", "default", goodPool)
			r.putCalico(cni.CalicoV3, "ipamconfigurations", "default", "strictAffinity: true")
		}, nil, 0, "0 checks skipped"},
		"a newer group that fails": {func(r *rig) {
			block(r, cni.CalicoV1)
			r.cni.Fail(cni.CalicoV3, cni.ErrForbidden)
			r.serve("projectcalico.org/v3", "ipamblocks")
			r.putCalico(cni.CalicoV1, "ipamconfigs", "default", "strictAffinity: true")
		}, nil, 0, "0 checks skipped"},
		"Cilium in kube-system": {func(r *rig) { r.add(ciliumConfig("kube-system", "10.0.0.0/16")) },
			[]string{"error PodTrafficMasqueraded"}, 1, "ipv4-native-routing-cidr: 10.0.0.0/16"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newInstalledRig(t, 3, "")
			test.change(r)
			require.Equal(t, test.want, r.run("doctor", "-o", "json").findings())
			r.run("doctor").expect(test.code, test.phrase)
		})
	}
}

func TestOnlyWhatIsServedCanBeSkipped(t *testing.T) {
	r := newInstalledRig(t, 3, "")
	r.calico.forbidden = true
	r.forbid("list", "configmaps", "servicecidrs")
	r.run("doctor", "--strict").expect(0)

	r.serve("crd.projectcalico.org/v1", "ippools")
	r.serve("cilium.io/v2", "ciliumnodes")
	r.serve("networking.k8s.io/v1", "servicecidrs")
	r.run("doctor", "--strict").expect(1, "SKIPPED Calico's settings", "SKIPPED Cilium's settings", "SKIPPED the Services' ranges", "3 checks skipped")
}
