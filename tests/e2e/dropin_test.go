package e2e

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

func ours(c ec2sim.Call) bool { return strings.Contains(c.UserAgent, "multiroute") }

func TestMovingFromUpstreamAndBack(t *testing.T) {
	l := scenario.NewLive(t)
	pinned := "[Global]\nRouteTableID = " + ec2sim.TableA + "\n"
	l.Deny(ec2sim.UpstreamPolicy)
	nodes := l.Populate(3)
	l.Tables = scenario.Zones[:1]
	process := l.Spawn(harness.Upstream, l.Args(l.CloudConfig(pinned)))
	l.Routed(nodes...)
	process.Kill()

	// The image alone changes nothing.
	process = l.Spawn(harness.CCM, l.Args(l.CloudConfig(pinned)))
	l.Logged(process, "Managed route tables changed")
	l.Says(time.Minute, nodes[2], scenario.Ready)
	require.Empty(t, l.Writes(ours))
	process.Kill()

	routes := "[Routes]\nRemovalDelay = 1m\n"
	process = l.Spawn(harness.CCM, l.Args(l.CloudConfig(routes)))
	l.Tables = nil
	l.Routed(nodes...)
	require.Len(t, l.Writes(ours), 2*3)
	process.Kill()

	// Upstream needs RouteTableID again, ignores [Routes], and adopts our routes.
	back := time.Now()
	process = l.Spawn(harness.Upstream, l.Args(l.CloudConfig(pinned+routes)))
	l.Logged(process, `"keep"`)
	l.Tables = scenario.Zones[:1]
	l.Routed(l.Join("late", ec2sim.SubnetA, "100.96.9.0/24"))
	require.Len(t, l.Writes(ec2sim.Since(back)), 2, "the late Node's route and source/destination check")
	l.NeverUnavailable(nodes...)
}

func TestUpstreamsControllersRun(t *testing.T) {
	l := scenario.NewLive(t)
	m, dead := harness.LaunchNth(l.Sim, 0), harness.LaunchNth(l.Sim, 1)
	l.SetState(dead, "terminated")
	fresh, notReady := m.Node(), dead.Node()
	fresh.Spec.Taints = []v1.Taint{{Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: v1.TaintEffectNoSchedule}}
	fresh.Status.Images = []v1.ContainerImage{{Names: []string{"busybox"}}}
	notReady.Status.Conditions[0].Status = v1.ConditionUnknown
	for _, node := range []*v1.Node{fresh, notReady} {
		_, err := l.Kube.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	_, err := l.Kube.CoreV1().Services("default").Create(t.Context(), &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Port: 80}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)

	// No --cloud-provider, no config, and no cluster CIDR.
	process := l.Spawn(harness.CCM, l.Args("--controllers=*,tagging", "--tags=team=net", "--resources=instance", "--configure-cloud-routes=false", "--cluster-cidr=")[1:])
	l.Logged(process, "Routes are off")
	l.Event("SyncLoadBalancerFailed") // The simulator has no load balancers.
	l.Within(time.Minute, func() error {
		nodes, err := l.Kube.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
		switch {
		case err != nil:
			return err
		case len(nodes.Items) != 1:
			return errors.New("the Node of the terminated instance is still there")
		case nodes.Items[0].Labels[v1.LabelTopologyZone] != ec2sim.Region+"a":
			return errors.New("the Node is not initialised")
		case l.Sim.World().Instance(m.Instance).Tags["team"] != "net":
			return errors.New("the instance is not tagged")
		}
		return nil
	})
	require.Empty(t, l.Sim.Calls(ours))
	require.Empty(t, l.Network(m))

	// The node controller has written back a Node from our cache, which lacks these fields.
	require.Equal(t, fresh.Status.Images, l.Node(m).Status.Images)
	require.True(t, slices.ContainsFunc(l.Node(m).ManagedFields, func(f metav1.ManagedFieldsEntry) bool { return strings.Contains(f.FieldsV1.String(), "f:podCIDRs") }))
}

func TestArrivesAtUpstreamsSettings(t *testing.T) {
	l := scenario.NewLive(t)
	// Upstream's factory and our client must both correct the clock.
	setFault(l, ec2sim.Always(ec2sim.ClockSlow, ec2sim.Action("DescribeInstances", "DescribeRouteTables", "CreateRoute")))
	const outside = "AWS_EC2_METADATA_DISABLED=true"
	tests := map[string]struct {
		config      string
		env         []string
		key, region string
	}{
		"kops":                      {config: "[global]\n"},
		"VPC alone is not believed": {config: "[Global]\nVPC = vpc-00000002\nKubernetesClusterID = demo\n"},
		"Gardener": {env: []string{outside, "AWS_REGION=us-east-1"}, config: `[Global]
VPC="vpc-00000001"
# Only there to avoid instance metadata.
SubnetID="subnet-0000000f"
DisableSecurityGroupIngress=true
KubernetesClusterTag="demo"
KubernetesClusterID="demo"
Zone="eu-west-1a"
NodeIPFamilies="ipv4"
`},
		"assumed role": {env: []string{outside}, key: ec2sim.AssumedKey, config: "\ufeff[Global]\r\nRegion = eu-west-1\r\nVPC = vpc-00000001\r\n" +
			"KubernetesClusterTag = demo\r\nRoleARN = arn:aws:iam::111122223333:role/routes\r\n"},
		"overrides": {env: harness.AWSEnv(harness.Nowhere), region: "eu-signing-1", config: `[ServiceOverride "1"]
Service = EC2
Region = eu-west-1
URL = ENDPOINT
SigningRegion = eu-signing-1
SigningName = ec2
[ServiceOverride "2"]
Service = ec2imds
Region = eu-west-1
URL = ENDPOINT
SigningRegion = eu-west-1
`},
	}
	joined := 0
	for name, test := range tests {
		t.Log(name)
		start, m := time.Now(), harness.LaunchNth(l.Sim, joined)
		joined++
		l.Register(m)
		process := l.Spawn(harness.CCM, l.Args(l.CloudConfig(strings.ReplaceAll(test.config, "ENDPOINT", l.Cluster.Endpoint))), test.env...)
		l.Routed(m)
		process.Kill()
		for _, call := range l.Sim.Calls(ec2sim.Since(start), ec2sim.Action("DescribeInstances", "CreateRoute")) {
			require.Equal(t, cmp.Or(test.key, "dummy")+" "+cmp.Or(test.region, ec2sim.Region), call.AccessKey+" "+call.Region, name)
		}
	}
}

func TestCommandLine(t *testing.T) {
	l := scenario.NewLive(t)
	help := l.Must(harness.CCM, "--help")
	require.Contains(t, help, "--tags")
	require.Equal(t, l.Must(harness.Upstream, "--help"), help)
	require.Regexp(t, `^Multiroute \S+ \(cloud-provider-aws v1\.37\.1\)\n$`, l.Must(harness.CCM, "--version"))

	refuses := func(program, flag, want string, env ...string) {
		out := l.Exec("", env, program, l.Args("--cloud-provider=aws-multiroute", flag)...)
		require.Equal(t, 1, out.Code, flag)
		require.NotContains(t, out.Stderr, "goroutine")
		require.Regexp(t, want, out.Stderr)
	}
	refuses(harness.CCM, "--cluster-cidr=", `neither --cluster-cidr nor \[Routes\] ClusterCIDR.*--configure-cloud-routes=false`)
	refuses(harness.CCM, "--cluster-cidr=100.96.0.0", `"100.96.0.0" is not a CIDR`)
	refuses(harness.CCM, l.CloudConfig("[Routes]\nClusterCIDR = 10.244.0.0/16"), "make them equal")
	refuses(harness.CCM, "--cloud-provider=gce", "--cloud-provider=aws")
	refuses(harness.CCM, "--cloud-config=/none.conf", "/none.conf")
	refuses(harness.CCM, l.CloudConfig("[Routes]\nExcludeTabelID = rtb-0c"), "cloud.conf: line 2.*did you mean ExcludeTableID")
	refuses(harness.CCM, l.CloudConfig("[Global]\nKubernetesClusterID=a\nKubernetesClusterTag=b"), "did not match")
	refuses(harness.CCM, "--v=0", "set Region, KubernetesClusterID, VPC and SubnetID", "AWS_EC2_METADATA_DISABLED=true")
	refuses(harness.StandardMain, "--v=0", `no \[Routes\] ClusterCIDR`)
	refuses(harness.StandardMain, l.CloudConfig("[Routes]\nDryRun"), "DryRun.*do not work")
	refuses(harness.StandardMain, l.CloudConfig("[Routes]\nPodCIDRSource = cilium"), "PodCIDRSource.*do not work")
	l.Deny(ec2sim.Action("DescribeInstances"))
	refuses(harness.CCM, "--v=0", "ec2:DescribeInstances: UnauthorizedOperation")
	require.Empty(t, l.Writes())
}

func holder(l *scenario.Live, lease string) (identity string) {
	l.Within(time.Minute, func() error {
		got, err := l.Kube.CoordinationV1().Leases("kube-system").Get(l.Context(), lease, metav1.GetOptions{})
		if err == nil {
			identity = *got.Spec.HolderIdentity
		}
		return err
	})
	return identity
}

func TestRoutesOnlyAndDryRunBesideUpstream(t *testing.T) {
	l := scenario.NewLive(t)
	nodes := l.Populate(3)
	upstream := l.Spawn(harness.Upstream, l.Args("--leader-elect", "--configure-cloud-routes=false"))
	before := holder(l, "cloud-controller-manager")
	l.Put("100.97.0.0/24", "eni-dead", ec2sim.TableA)

	routesOnly := []string{"--controllers=route", "--leader-elect", "--leader-elect-resource-name=multiroute"}
	dry, metrics := withMetrics(l, append(routesOnly, l.CloudConfig("[Routes]\nDryRun = true\n"))...)
	metrics.reach(`multiroute_routes_missing{table="` + ec2sim.TableB + `"} 3`)
	l.Quiet()
	require.Empty(t, l.Writes())
	l.Remained("", nodes...)
	changes := regexp.MustCompile(`Dry run: would make a change.*`).FindAllString(dry.Log(), -1)
	require.Len(t, changes, 3*3+3+1, "routes, source/destination checks and the blackhole")
	slices.Sort(changes)
	require.Len(t, slices.Compact(changes), 3*3+3+1)
	require.Zero(t, stop(l, dry))

	l.Spawn(harness.CCM, l.Args(append(routesOnly, "--cluster-cidr=", l.CloudConfig("[Routes]\nClusterCIDR = "+ec2sim.ClusterCIDR))...))
	l.Routed(nodes...)
	require.NotEqual(t, before, holder(l, "multiroute"))
	require.Equal(t, before, holder(l, "cloud-controller-manager"))
	require.False(t, upstream.Exited())
}
