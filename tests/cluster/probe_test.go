//go:build linux

package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/tests/cluster/network"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// TestProbe runs the probe on a healthy cluster, with each failure, and where its pods cannot run.
// A cluster is slow to start, so they all share one.
func TestProbe(t *testing.T) {
	build(t, "build", "cluster-images")
	Sandboxed(t, func(t *testing.T) {
		c := Start(t, Options{ClusterCIDRs: []string{ec2sim.ClusterCIDR, ec2sim.ClusterIPv6CIDR}, Images: []Image{Multiroute}})
		nodes := c.JoinZones(NodeOptions{ControlPlane: true, HasImages: true})
		c.Install(Multiroute)
		for _, node := range nodes {
			node.Await(podRoutesReady)
			node.Await(kubeletReady)
		}
		c.StartKubeProxy()
		require.NoError(t, c.Network.Internet.Serve("tcp4", Port))
		p := prober{c, nodes, netip.AddrPortFrom(c.Network.Internet.IPv4, Port).String()}

		t.Run("healthy", func(t *testing.T) {
			// Six pairs have four checks in each family, and one from the Node, which has only an IPv4 InternalIP. Each zone has its way out.
			p.expect(t, 0, []string{"--to", p.internet}, "57 of 57 checks passed on 3 Nodes: TCP, UDP, source address, MTU, Node to pod, way out (IPv4 and IPv6)",
				"DNS is not checked")
		})
		t.Run("failures", p.checkFailures)
		t.Run("obstacles", p.checkObstacles)
		t.Run("DNS", p.checkDNS)
		t.Run("signals", p.checkSignals)
	})
}

type prober struct {
	*Cluster
	nodes []*Node
	// internet is an address and port beyond the NAT gateways.
	internet string
}

// run runs a probe, which has to leave no pod behind, and returns its standard output and error.
func (p prober) run(t *testing.T, code int, args ...string) (string, string) {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := p.Command(t.Context(), harness.Plugin, append([]string{"probe"}, args...)...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	began := time.Now()
	err := cmd.Run()
	require.Equal(t, code, cmd.ProcessState.ExitCode(), "%v\n%s%s", err, &stdout, &stderr)
	t.Logf("probe %s took %s", args, time.Since(began).Round(100*time.Millisecond))
	require.Empty(t, p.probePods(t))
	return stdout.String(), stderr.String()
}

func (p prober) expect(t *testing.T, code int, args []string, phrases ...string) {
	t.Helper()
	stdout, stderr := p.run(t, code, args...)
	t.Log("\n" + stdout)
	for _, phrase := range phrases {
		require.Contains(t, strings.Join(strings.Fields(stdout+stderr), " "), phrase)
	}
}

func (p prober) probePods(t *testing.T) []v1.Pod {
	pods, err := p.Kube.CoreV1().Pods(v1.NamespaceAll).List(t.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=podroutes-probe"})
	require.NoError(t, err)
	return pods.Items
}

func (p prober) checkFailures(t *testing.T) {
	// The controller would repair some of the damage.
	p.Sim.Configure(func(s *ec2sim.Settings) { s.Deny = ec2sim.Call.Write })
	healthy, victim := p.Sim.World(), p.nodes[1]
	inVPC := func(change func(*ec2sim.World)) func(*testing.T) {
		return func(t *testing.T) {
			p.Update(change)
			t.Cleanup(func() { p.Update(func(w *ec2sim.World) { *w = *ec2sim.New(healthy).World() }) })
		}
	}
	onVictim := func(script, undo string) func(*testing.T) {
		return func(t *testing.T) {
			require.NoError(t, victim.Host.Run("sh", "-c", script))
			t.Cleanup(func() { require.NoError(t, victim.Host.Run("sh", "-c", undo)) })
		}
	}
	withRule := func(hook, rule string) func(*testing.T) {
		return onVictim(fmt.Sprintf("nft 'table inet damage { chain damage { type %s; %s; }; }'", hook, rule), "nft delete table inet damage")
	}

	for _, test := range []struct {
		name   string
		apply  func(*testing.T)
		args   []string
		reason string
		says   []string
	}{
		{"a missing route", inVPC(func(w *ec2sim.World) { w.Table(ec2sim.TableA).Remove(victim.Machine().CIDRs[0]) }), nil,
			"DeniedByVPC", []string{"The longest match in " + ec2sim.TableA, "of Node " + victim.Name}},
		{"a missing IPv6 route", inVPC(func(w *ec2sim.World) { w.Table(ec2sim.TableC).Remove(victim.Machine().CIDRs[1]) }), nil,
			"DeniedByVPC", []string{ec2sim.TableC}},
		{"a closed security group", inVPC(func(w *ec2sim.World) { w.Group(ec2sim.NodeGroup).Ingress = ec2sim.AllTraffic("10.0.0.0/16") }), nil,
			"DeniedByVPC", []string{"Security group " + ec2sim.NodeGroup + ", inbound: no rule allows"}},
		{"a source/destination check that is on", inVPC(func(w *ec2sim.World) { w.Instance(victim.Name).Primary().SourceDestCheck = true }), nil,
			"DeniedByVPC", []string{"The source/destination check of " + victim.Interface}},
		{"large packets are dropped", withRule("filter hook forward priority filter", "meta length > 1200 drop"), nil,
			"MTUTooSmall", []string{"Large packets are lost to and from Node " + victim.Name + ".", "MTU is 1500 bytes", "arrives has 1200"}},
		{"masquerading", withRule("nat hook postrouting priority srcnat - 1", "oifname eth0 ip saddr "+ec2sim.ClusterCIDR+" masquerade"), nil,
			"Masqueraded", []string{"masqueraded from Node " + victim.Name + ".", "saw the address " + victim.Host.IPv4.String()}},
		{"Docker's FORWARD policy", onVictim("iptables --policy FORWARD DROP", "iptables --policy FORWARD ACCEPT"), nil,
			"Dropped", []string{"fail to and from Node " + victim.Name + " ", "The VPC allows it."}},
		{"a NAT gateway is gone", inVPC(func(w *ec2sim.World) { w.NATGateway(ec2sim.NATB).State = "deleted" }), []string{"--to", p.internet},
			"NoWayOut", []string{"from zone " + ec2sim.Region + "b,", ec2sim.NATB + ", a blackhole"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			test.apply(t)
			stdout, _ := p.run(t, 1, append(test.args, "--output=json")...)
			var report struct {
				Causes []struct{ Reason, Message string }
			}
			require.NoError(t, json.Unmarshal([]byte(stdout), &report))
			require.Len(t, report.Causes, 1)
			t.Log(report.Causes[0].Message)
			require.Equal(t, test.reason, report.Causes[0].Reason)
			for _, phrase := range test.says {
				require.Contains(t, report.Causes[0].Message, phrase)
			}
		})
	}
}

// checkDNS probes two Nodes, with a DNS pod on the first and another on a third Node. So only some lookups need the third Node's route.
func (p prober) checkDNS(t *testing.T) {
	labels, sample := map[string]string{"k8s-app": "kube-dns"}, []string{p.nodes[0].Name, p.nodes[1].Name}
	_, err := p.Kube.CoreV1().Services(metav1.NamespaceSystem).Create(t.Context(), &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "kube-dns", Labels: labels},
		Spec:       v1.ServiceSpec{Selector: labels, Ports: []v1.ServicePort{{Protocol: v1.ProtocolUDP, Port: 53}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	for _, node := range []*Node{p.nodes[0], p.nodes[2]} {
		name := "dns-" + node.Name
		p.Kubectl("--namespace=kube-system", "run", name, "--image="+Busybox.name(), "--labels=k8s-app=kube-dns",
			fmt.Sprintf(`--overrides={"spec": {"nodeName": %q, "automountServiceAccountToken": false}}`, node.Name))
		p.Kubectl("--namespace=kube-system", "wait", "--for=condition=Ready", "pod/"+name, "--timeout="+timeout.String())
		address := p.Kubectl("--namespace=kube-system", "get", "pod", name, "--output=jsonpath={.status.podIP}")
		require.NoError(t, network.NewEndpoint(name, fmt.Sprintf("/proc/%d/ns/net", p.processWith("HOSTNAME="+name)), address).ServeDNS())
	}
	p.expect(t, 0, sample, "20 of 20 checks passed on 2 Nodes: TCP, UDP, source address, MTU, Node to pod, DNS")

	p.Sim.Configure(func(s *ec2sim.Settings) { s.Deny = ec2sim.Call.Write }) // The controller would put the route back.
	p.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).Remove(p.nodes[2].Machine().CIDRs[0]) })
	p.expect(t, 1, sample, "The VPC stops DNS queries, such as those from "+p.nodes[1].Name, "The longest match in "+ec2sim.TableB, "19 of 20 checks passed")
}

func (p prober) checkObstacles(t *testing.T) {
	t.Run("a restricted namespace, a LimitRange, a NetworkPolicy, and no access to EC2", func(t *testing.T) {
		p.Kubectl("create", "namespace", "strict")
		p.Kubectl("label", "namespace", "strict", "pod-security.kubernetes.io/enforce=restricted")
		p.Kubectl("--namespace=strict", "wait", "--for=create", "serviceaccount/default", "--timeout="+timeout.String())
		// Nothing in this cluster enforces it.
		policy := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Name: "deny-all"}}
		_, err := p.Kube.NetworkingV1().NetworkPolicies("strict").Create(t.Context(), policy, metav1.CreateOptions{})
		require.NoError(t, err)
		least := v1.LimitRangeItem{Type: v1.LimitTypeContainer, Min: v1.ResourceList{v1.ResourceMemory: resource.MustParse("200Mi")}}
		limits := &v1.LimitRange{ObjectMeta: metav1.ObjectMeta{Name: "least"}, Spec: v1.LimitRangeSpec{Limits: []v1.LimitRangeItem{least}}}
		_, err = p.Kube.CoreV1().LimitRanges("strict").Create(t.Context(), limits, metav1.CreateOptions{})
		require.NoError(t, err)
		p.Sim.Configure(func(s *ec2sim.Settings) { s.Deny = func(ec2sim.Call) bool { return true } })
		defer p.Sim.Configure(func(s *ec2sim.Settings) { s.Deny = nil })
		p.expect(t, 0, []string{"--namespace=strict"}, "48 of 48 checks passed", "Node to pod is not checked", "violates PodSecurity",
			"NetworkPolicy strict/deny-all selects the probe's pods", "The VPC cannot be read")
	})
	t.Run("an image without the plugin", func(t *testing.T) {
		p.expect(t, 2, []string{"--image", Busybox.name()}, "set --image to Multiroute's image", "could not run on 3 Nodes")
	})
	t.Run("an image that cannot be pulled", func(t *testing.T) {
		p.expect(t, 2, []string{"--image", "localhost/missing:test"}, "the image localhost/missing:test cannot be pulled")
	})
	t.Run("a user who may only read Nodes", func(t *testing.T) {
		p.Kubectl("create", "clusterrole", "nodes", "--verb=list", "--resource=nodes")
		p.Kubectl("create", "clusterrolebinding", "nodes", "--clusterrole=nodes", "--user=visitor")
		p.expect(t, 2, []string{"--as=visitor"}, "permissions on pods in namespace kube-system: create, list, delete")
	})
}

func (p prober) checkSignals(t *testing.T) {
	// interrupt sends a signal to a probe as soon as it has created its servers.
	interrupt := func(t *testing.T, signal os.Signal, args ...string) *exec.Cmd {
		cmd := p.Command(t.Context(), harness.Plugin, append([]string{"probe"}, args...)...)
		require.NoError(t, cmd.Start())
		require.NoError(t, harness.Poll(t.Context(), 20*time.Millisecond, timeout, func() error {
			if count := len(p.probePods(t)); count < len(p.nodes) {
				return fmt.Errorf("the probe has %d pods", count)
			}
			return nil
		}))
		require.NoError(t, cmd.Process.Signal(signal))
		require.Error(t, cmd.Wait())
		return cmd
	}
	t.Run("Ctrl-C leaves nothing", func(t *testing.T) {
		require.Equal(t, 2, interrupt(t, os.Interrupt).ProcessState.ExitCode())
		require.Empty(t, p.probePods(t))
	})
	t.Run("the pods of a killed probe end by themselves", func(t *testing.T) {
		interrupt(t, os.Kill, "--timeout=5s")
		require.NotEmpty(t, p.probePods(t))
		p.Eventually(func() error {
			if slices.ContainsFunc(p.probePods(t), func(pod v1.Pod) bool { return pod.Status.Phase != v1.PodSucceeded && pod.Status.Phase != v1.PodFailed }) {
				return errors.New("a pod has not ended")
			}
			return nil
		})
	})
}
