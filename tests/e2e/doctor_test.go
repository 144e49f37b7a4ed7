package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/cni"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// settingsCRD takes any content. It is filled in with the plural, the kind and the group.
const settingsCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[1]s.%[3]s}
spec:
  group: %[3]s
  scope: Cluster
  names: {plural: %[1]s, kind: %[2]s}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`

func (p *plugin) create(manifest string) {
	p.Helper()
	p.expect(p.Exec(manifest, nil, p.Tool("kubectl"), "create", "-f", "-"), 0)
}

// A real API server forbids a resource before it looks whether it serves it, and selects by name.
func TestDoctorReadsTheCNIsSettings(t *testing.T) {
	p := newPlugin(t, 3)
	kubectl := p.Tool("kubectl")
	p.Must(kubectl, "create", "clusterrole", "viewer", "--verb=list", "--resource=nodes,pods,events,leases,deployments,daemonsets,servicecidrs")
	p.Must(kubectl, "create", "clusterrolebinding", "viewer", "--clusterrole=viewer", "--user=viewer")
	p.expect(p.run("doctor", "--as=viewer"), 0, "0 checks skipped")

	for plural, kind := range map[string]string{"ippools": "IPPool", "felixconfigurations": "FelixConfiguration"} {
		p.create(fmt.Sprintf(settingsCRD, plural, kind, cni.CalicoV1.Group))
	}
	p.Must(kubectl, "wait", "--for=condition=Established", "crd", "--all")
	p.create(`---
{apiVersion: crd.projectcalico.org/v1, kind: IPPool, metadata: {name: pods}, spec: {cidr: 100.96.0.0/11, blockSize: 26}}
---
{apiVersion: crd.projectcalico.org/v1, kind: FelixConfiguration, metadata: {name: default}, spec: {programClusterRoutes: Enabled}}
---
{apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: extra}, spec: {cidrs: [100.100.0.0/24]}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: cilium-config, namespace: kube-public}, data: {routing-mode: tunnel}}
`)
	p.expect(p.run("doctor", "--as=viewer"), 0, "SKIPPED Calico's settings", "1 check skipped")
	out := p.run("doctor")
	p.expect(out, 1, "programClusterRoutes: Enabled", "IPPool pods (100.96.0.0/11) does not have natOutgoing",
		"100.100.0.0/24 of ServiceCIDR extra", "ConfigMap kube-public/cilium-config has routing-mode: tunnel")

	// The fix works as it is printed.
	_, fix, _ := strings.Cut(out.Stdout, "kubectl patch ")
	fix, _, _ = strings.Cut(fix, "\n\n")
	p.Must("/bin/sh", "-c", kubectl+" patch "+fix)
	require.NotContains(t, p.run("doctor").Stdout, "natOutgoing")
}

func TestDoctorShowsOnlyWhatIsWrongNow(t *testing.T) {
	p := newPlugin(t, 3)
	start := func() *harness.Process {
		return p.Spawn(harness.CCM, p.Args("--controllers=route", "--leader-elect", "--leader-elect-resource-name=multiroute",
			"--leader-elect-lease-duration=4s", "--leader-elect-renew-deadline=3s", "--leader-elect-retry-period=200ms"))
	}
	// await waits until doctor's first finding, or its summary, starts with some words.
	await := func(words string) {
		p.Within(30*time.Second, func() error {
			if out := p.run("doctor", "--strict").Stdout; !strings.HasPrefix(strings.Join(strings.Fields(out), " "), words) {
				return fmt.Errorf("doctor does not start with %q:\n%s", words, out)
			}
			return nil
		})
	}
	denyAndJoin := func(n int) {
		p.Deny(func(c ec2sim.Call) bool { return c.Write() && c.Table() == ec2sim.TableB })
		p.Register(harness.LaunchNth(p.Sim, n))
		await("ERROR RouteWriteDenied")
	}
	leader := start()
	denyAndJoin(3)
	p.Deny(nil)
	await("Checked 4 Nodes")

	// This leader never says that its finding has ended.
	denyAndJoin(4)
	leader.Kill()
	p.Deny(nil)
	start()
	await("Checked 5 Nodes")
}
