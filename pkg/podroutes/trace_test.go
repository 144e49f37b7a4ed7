package podroutes

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// What becomes of a connection is tested in package reach. These cases are about naming its ends.
func TestTraceFindsItsEnds(t *testing.T) {
	r := newInstalledRig(t, 3, "")
	bastion := harness.Launch(r.sim, "", ec2sim.SubnetB)
	named := harness.Launch(r.sim, "", ec2sim.SubnetC, "100.96.9.0/24")
	named.Name = named.Instance
	r.sim.Update(func(w *ec2sim.World) {
		attachGateway(w)
		route(w, named.CIDRs[0], named.Interface)
		w.Instance(named.Instance).Primary().SourceDestCheck = false
	})
	address := func(m harness.Machine) string { return r.sim.World().Instance(m.Instance).Primary().Address }
	r.add(named.Node(), pod("default", "web", "node-1", "100.96.1.200"), pod("default", "stray", "node-1", "100.97.56.1"),
		pod("default", "agent", "node-1", address(r.nodes[1])), pod("default", "new", "", ""),
		pod("node", "old", "node-2", "100.96.2.6"))

	for _, test := range []struct {
		args   string
		code   int
		phrase string
	}{
		{"node/node-0 pod/web", 0, "node/node-0 (100.96.0.0/24) -> pod/web (100.96.1.200)"},
		{"100.96.1.9 default/web", 0, "Both ends are on Node node-1"},
		{"pod/old node-0 -n node", 0, "pod/old (100.96.2.6) -> node-0"},
		{"node/ node-0", 2, "names no Node"},
		{"node-0 pod/stray", 1, "0.0.0.0/0 -> nat-0000000a, not to " + r.nodes[1].Interface},
		{"node-0 pod/agent", 0, "10.0.0.0/16 -> local"},
		{r.nodes[0].Instance + " node-1", 0, "(" + address(r.nodes[0]) + ") -> node-1"},
		{bastion.Instance + " node-0 --protocol ICMP", 0, "Leaves instance " + bastion.Instance},
		{named.Name + " node-0", 0, "(100.96.9.0/24) -> node-0"},
		{"instance/" + named.Name + " node-0", 0, "(" + address(named) + ") -> node-0"},
		{"node-0 " + address(r.nodes[1]) + " --protocol udp --port 53", 0, "Verdict: allowed (UDP 53)"},
		{"node-0 10.0.64.200", 0, "The security groups of 10.0.64.200 are not known"},
		{"node-0 10.0.0.9", 1, "fails The longest match in rtb-0000000f is 0.0.0.0/0 -> igw-00000001"},
		{"node-0 198.51.100.1", 0, "not followed The longest match in rtb-0000000a is 0.0.0.0/0 -> nat-0000000a"},
		{"192.168.0.5 node-0", 1, "Comes from transit gateway tgw-00000001"},
		{"node-0 100.100.0.1", 1, "no Node has that pod address"},
		{"node-0 node-9", 2, `no Node "node-9"`},
		{"node-0 node/node-9", 2, `no Node "node-9"`},
		{"node-0 pod/none", 2, "cannot read pod default/none"},
		{"node-0 pod/new", 2, "has no IP address yet"},
		{"node-0 i-0000dead", 2, "instance i-0000dead is not found"},
		{"node-0 fd00::1", 2, "no address family in common"},
		{"node-0", 2, "accepts 2 arg"},
		{"node-0 node-1 --port 0", 2, "from 1 to 65535"},
		{"node-0 node-1 --port 65536", 2, "from 1 to 65535"},
		{"node-0 node-1 --protocol sctp", 2, "tcp, udp or icmp"},
		{"node-0 node-1 --protocol icmp --port 1", 2, "a ping has no port"},
	} {
		t.Run(test.args, func(t *testing.T) {
			out := r.run(strings.Fields("trace " + test.args)...)
			out.TB = t
			out.expect(test.code, test.phrase)
		})
	}
	require.Empty(t, r.writes())
}

func TestTraceExplainsItsVerdict(t *testing.T) {
	r := newInstalledRig(t, 2, "")
	r.sim.Update(func(w *ec2sim.World) {
		w.Group(ec2sim.NodeGroup).Ingress = []ec2sim.Rule{
			{Protocol: ec2sim.TCP, From: 1, To: 2378, Peer: ec2sim.NodeGroup}, {Protocol: ec2sim.TCP, From: 2382, To: 65535, Peer: ec2sim.NodeGroup},
			{Protocol: ec2sim.ICMP, From: 8, To: -1, Peer: ec2sim.ClusterCIDR},
		}
	})
	r.run("trace", "node-0", "node-1").expect(0, "Verdict: probably allowed (TCP)", "AWS does not promise it", "Some ports are closed (2379-2381)")
	r.run("trace", "node-0", "node-1", "--port", "2379").expect(1, "no rule allows TCP 2379 for 100.96.0.0/24", "Verdict: denied (TCP 2379).")
	r.run("trace", "node-0", "node-1", "--protocol", "icmp").expect(0, "Verdict: allowed (ping).")
	r.sim.Update(func(w *ec2sim.World) { w.Group(ec2sim.NodeGroup).Ingress = nil })
	require.NotContains(t, r.run("trace", "node-0", "node-1", "--protocol", "icmp").expect(1, "Verdict: denied (ping).").flat(), "--port")
}
