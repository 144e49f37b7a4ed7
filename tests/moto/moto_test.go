// Package moto checks the binary against moto, an EC2 emulator that shares nothing with tests/ec2sim.
package moto

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

func TestMain(m *testing.M) { scenario.Main(m, "build") }

// moto is a cluster whose VPC the Terraform example has made in moto.
type moto struct {
	*scenario.Live
	ec2     *ec2.Client
	dir     string
	outputs struct {
		VPC               struct{ Value string }   `json:"vpc_id"`
		Group             struct{ Value string }   `json:"node_security_group_id"`
		ControlPlaneGroup struct{ Value string }   `json:"control_plane_security_group_id"`
		Subnets           struct{ Value []string } `json:"node_subnet_ids"`
		Tables            struct{ Value []string } `json:"node_route_table_ids"`
	}
}

func start(t *testing.T) *moto {
	m := &moto{Live: scenario.NewLive(t), dir: t.TempDir()}
	port, err := harness.FreePort(t.Context())
	require.NoError(t, err)
	m.Logged(m.Spawn(m.Tool("moto_server"), []string{"-H", "127.0.0.1", "-p", port}), "Running on")
	m.Cluster.Endpoint = "http://127.0.0.1:" + port
	m.ec2 = ec2sim.ClientAt(m.Cluster.Endpoint)

	require.NoError(t, os.CopyFS(m.dir, os.DirFS(filepath.Join(harness.Root(), "manifests"))))
	args := []string{"init"}
	// conda-forge files the provider under Terraform's registry, and OpenTofu looks under its own.
	installed := filepath.Join(filepath.Dir(m.Tool("tofu")), "..", "plugins", "registry.terraform.io", "hashicorp", "aws", "*", "*")
	if found, _ := filepath.Glob(installed); len(found) > 0 {
		version := filepath.Join(m.dir, "plugins", "registry.opentofu.org", "hashicorp", "aws", filepath.Base(filepath.Dir(found[0])))
		require.NoError(t, os.MkdirAll(version, 0o700))
		require.NoError(t, os.Symlink(found[0], filepath.Join(version, filepath.Base(found[0]))))
		args = append(args, "-plugin-dir="+filepath.Join(m.dir, "plugins"))
	}
	m.tofu(args...)
	m.tofu("fmt", "-check")
	m.tofu("apply", "-auto-approve")
	require.NoError(t, json.Unmarshal([]byte(m.tofu("output", "-json")), &m.outputs))
	return m
}

func (m *moto) tofu(args ...string) string {
	return m.MustWith([]string{"TF_VAR_cluster_id=" + ec2sim.ClusterID, "TF_VAR_region=" + ec2sim.Region},
		m.Tool("tofu"), append([]string{"-chdir=" + filepath.Join(m.dir, "terraform")}, args...)...)
}

func (m *moto) join(name string, zone int, cidr string) harness.Machine {
	return m.joinIn(m.outputs.Group.Value, name, zone, cidr)
}

func (m *moto) joinIn(group, name string, zone int, cidr string) harness.Machine {
	out, err := m.ec2.RunInstances(m.Context(), &ec2.RunInstancesInput{
		ImageId: new("ami-12c6146b"), MinCount: aws.Int32(1), MaxCount: aws.Int32(1), SubnetId: &m.outputs.Subnets.Value[zone],
		SecurityGroupIds: []string{group},
		TagSpecifications: []types.TagSpecification{{
			ResourceType: types.ResourceTypeInstance, Tags: []types.Tag{{Key: new("kubernetes.io/cluster/demo"), Value: new("owned")}},
		}},
	})
	require.NoError(m, err)
	instance := out.Instances[0]
	machine := harness.Machine{
		Name: name, Instance: *instance.InstanceId, Interface: *instance.NetworkInterfaces[0].NetworkInterfaceId, CIDRs: []string{cidr},
		ProviderID: "aws:///" + *instance.Placement.AvailabilityZone + "/" + *instance.InstanceId,
	}
	m.Register(machine)
	return machine
}

// awaitRoutes waits until each zone's table has its local route, its NAT route and exactly the machines' routes.
func (m *moto) awaitRoutes(machines ...harness.Machine) {
	m.Helper()
	want := map[string]string{"10.0.0.0/16": "local", "0.0.0.0/0": "nat"}
	for _, machine := range machines {
		want[machine.CIDRs[0]] = machine.Interface
	}
	m.Within(time.Minute, func() error {
		out, err := m.ec2.DescribeRouteTables(m.Context(), &ec2.DescribeRouteTablesInput{RouteTableIds: m.outputs.Tables.Value})
		require.NoError(m, err)
		require.Len(m, out.RouteTables, 3)
		for _, table := range out.RouteTables {
			got := map[string]string{}
			for _, route := range table.Routes {
				nat, _, _ := strings.Cut(aws.ToString(route.NatGatewayId), "-")
				got[aws.ToString(route.DestinationCidrBlock)] = cmp.Or(aws.ToString(route.NetworkInterfaceId), aws.ToString(route.GatewayId), nat)
			}
			if fmt.Sprint(got) != fmt.Sprint(want) {
				err = errors.Join(err, fmt.Errorf("%s has %v, not %v", *table.RouteTableId, got, want))
			}
		}
		return err
	})
	m.Reported(harness.Routed, machines...)
}

// rules returns the rules of the Nodes' security group, in the simulator's form.
func (m *moto) rules() (ingress, egress []ec2sim.Rule) {
	out, err := m.ec2.DescribeSecurityGroups(m.Context(), &ec2.DescribeSecurityGroupsInput{GroupIds: []string{m.outputs.Group.Value}})
	require.NoError(m, err)
	convert := func(permissions []types.IpPermission) (rules []ec2sim.Rule) {
		for _, permission := range permissions {
			require.Empty(m, permission.Ipv6Ranges)
			require.Empty(m, permission.PrefixListIds)
			for _, cidr := range permission.IpRanges {
				rules = append(rules, ec2sim.Rule{Protocol: *permission.IpProtocol, Peer: *cidr.CidrIp})
			}
			for _, group := range permission.UserIdGroupPairs {
				rules = append(rules, ec2sim.Rule{Protocol: *permission.IpProtocol, Peer: *group.GroupId})
			}
		}
		return rules
	}
	return convert(out.SecurityGroups[0].IpPermissions), convert(out.SecurityGroups[0].IpPermissionsEgress)
}

func TestMainScenarioOnTheTerraformExample(t *testing.T) {
	m := start(t)
	ingress, egress := m.rules()
	wantIngress, wantEgress := ec2sim.ExampleRules(m.outputs.Group.Value, ec2sim.ClusterCIDR)
	wantIngress = append(wantIngress, ec2sim.AllTraffic(m.outputs.ControlPlaneGroup.Value)...)
	require.ElementsMatch(t, wantIngress, ingress, "tests/cluster sends its packets through these rules")
	require.ElementsMatch(t, wantEgress, egress)
	tagged, err := m.ec2.DescribeSecurityGroups(t.Context(), &ec2.DescribeSecurityGroupsInput{
		Filters: []types.Filter{{Name: new("tag-key"), Values: []string{"kubernetes.io/cluster/demo"}}},
	})
	require.NoError(t, err)
	require.Len(t, tagged.SecurityGroups, 2, "a deleted load balancer's rules are removed from tagged groups only")

	nodes := []harness.Machine{m.join("a", 0, "100.96.0.0/24"), m.join("b", 1, "100.96.1.0/24"), m.join("c", 2, "100.96.2.0/24")}
	config := m.CloudConfig(fmt.Sprintf("[Global]\nZone=eu-west-1a\nKubernetesClusterID=demo\nVPC=%s\nSubnetID=%s\n", m.outputs.VPC.Value, m.outputs.Subnets.Value[0]))
	ccm := m.Spawn(harness.CCM, m.Args(config), "AWS_EC2_METADATA_DISABLED=true")
	m.awaitRoutes(nodes...)
	check, err := m.ec2.DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{InstanceIds: []string{nodes[0].Instance}})
	require.NoError(t, err)
	require.False(t, *check.Reservations[0].Instances[0].SourceDestCheck)

	// Terraform sees the pod routes, and leaves them alone.
	require.Contains(t, m.tofu("plan", "-no-color", "-detailed-exitcode"), "No changes")
	require.Contains(t, m.Must(harness.Plugin, "doctor", "--cluster-cidr", ec2sim.ClusterCIDR), "Checked 3 Nodes in 3 tables: 0 errors")

	// One Node leaves, one's CIDR is reused, and one route is lost.
	_, err = m.ec2.TerminateInstances(t.Context(), &ec2.TerminateInstancesInput{InstanceIds: []string{nodes[0].Instance}})
	require.NoError(t, err)
	m.Delete(nodes[0], nodes[1])
	heir := m.join("heir", 0, nodes[1].CIDRs[0])
	_, err = m.ec2.DeleteRoute(t.Context(), &ec2.DeleteRouteInput{RouteTableId: &m.outputs.Tables.Value[1], DestinationCidrBlock: &nodes[2].CIDRs[0]})
	require.NoError(t, err)
	m.awaitRoutes(heir, nodes[2])

	// Long enough for every instance to be read again.
	time.Sleep(30 * m.Period)
	require.Equal(t, 4, strings.Count(ccm.Log(), "Turned source/destination check off"))
	require.Equal(t, 3*3+3+1, strings.Count(ccm.Log(), "Routed pod CIDR"))
	require.NotContains(t, ccm.Log(), "Write failed")
}
