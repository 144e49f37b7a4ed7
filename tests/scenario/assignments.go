package scenario

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// reuse gives a new Node a departed one's CIDR, which is a blackhole in one
// table, absent from one and still on the old instance in one.
func reuse(e *Env, old harness.Machine) harness.Machine {
	e.Delete(old)
	e.Sim.Update(func(w *ec2sim.World) {
		w.Table(ec2sim.TableA).Put(old.CIDRs[0], "eni-dead")
		w.Table(ec2sim.TableB).Remove(old.CIDRs[0])
	})
	heir := e.Join("heir-of-"+old.Name, ec2sim.SubnetB, old.CIDRs...)
	e.Routed(heir)
	return heir
}

var assignments = []Scenario{
	{"a departed Node's CIDR goes to the new Node", func(e *Env) {
		nodes := e.Running()
		e.Settle()
		heir := reuse(e, nodes[0])
		e.Quiet()
		e.InTables(0, heir)
		require.Empty(e, e.Writes(ec2sim.Action("DeleteRoute")))
	}},
	{"upstream's IAM policy is enough for Nodes with one interface", func(e *Env) {
		e.Deny(ec2sim.UpstreamPolicy)
		nodes := e.Running()
		e.Settle()
		reuse(e, nodes[0])
		denied := len(e.Writes(ec2sim.Action("ReplaceRoute")))
		require.Positive(e, denied)
		time.Sleep(3 * time.Second) // The last read, which shows the route in every table, is then too old to go by.
		reuse(e, nodes[1])
		require.Len(e, e.Writes(ec2sim.Action("ReplaceRoute")), denied, "the denial is remembered")
		e.NoEvent(plan.RouteWriteDenied)

		several := harness.LaunchNth(e.Sim, 9)
		e.Sim.Update(func(w *ec2sim.World) { w.Attach(w.Instance(several.Instance)) })
		e.Register(several)
		e.Event(plan.RouteWriteDenied, "ec2:ModifyNetworkInterfaceAttribute", several.Name)
		e.Reported(harness.Unavailable, several)
		e.Routed(e.Join("single", ec2sim.SubnetA, "100.96.10.0/24"))
	}},
	{"a Node is not trusted", func(e *Env) {
		nodes := e.Running()
		start := time.Now()
		liars := []harness.Machine{
			harness.Launch(e.Sim, "dns", ec2sim.SubnetA, "8.8.8.0/24"),
			harness.Launch(e.Sim, "half", ec2sim.SubnetA, "0.0.0.0/1"),
			harness.Launch(e.Sim, "subnet", ec2sim.SubnetA, "10.0.64.0/19"),
			harness.Launch(e.Sim, "same", ec2sim.SubnetA, nodes[1].CIDRs...),
			harness.Launch(e.Sim, "wider", ec2sim.SubnetA, "100.96.0.0/16"),
			harness.Launch(e.Sim, "narrower", ec2sim.SubnetA, "100.96.2.128/25"),
			harness.Launch(e.Sim, "neighbour", ec2sim.SubnetA, "100.97.0.0/24"),
			{Name: "phantom", ProviderID: "aws:///eu-west-1a/i-0123456789abcdef0", CIDRs: []string{"100.98.0.0/24"}},
		}
		e.Sim.Update(func(w *ec2sim.World) {
			w.Instance(liars[6].Instance).Tags = ec2sim.ClusterTags("other")
			w.VPCs = append(w.VPCs, ec2sim.VPC{ID: "vpc-00000002", CIDRs: []string{"10.1.0.0/16"}})
			w.Subnets = append(w.Subnets, ec2sim.Subnet{ID: "subnet-000000e1", VPC: "vpc-00000002", Zone: "eu-west-1a", CIDR: "10.1.0.0/16"})
		})
		liars = append(liars, harness.Launch(e.Sim, "abroad", "subnet-000000e1", "100.99.0.0/24"))
		e.Register(liars...)
		for _, liar := range liars {
			e.Event(plan.NodeNotRoutable, liar.Name, "not routed")
		}
		e.Reported(harness.Unavailable, liars...)
		e.Settle()
		e.NeverReady(liars...)
		require.Empty(e, e.Writes(ec2sim.Since(start)))
		e.Routed(e.Join("honest", ec2sim.SubnetA, "100.96.9.0/24"))
		e.NeverUnavailable(nodes...)
	}},
	{"a cluster CIDR that overlaps the VPC captures no subnet", func(e *Env) {
		e.ClusterCIDR = "10.0.0.0/8"
		e.Put("10.0.96.0/19", "eni-dead-firewall", ec2sim.TableA)
		inside := e.Join("inside", ec2sim.SubnetA, "10.0.64.0/19")
		beside := e.Join("beside", ec2sim.SubnetA, "10.1.0.0/24")
		e.Start()
		e.Routed(beside)
		e.Event(plan.NodeNotRoutable, inside.Name, "overlaps the VPC")
		e.Settle()
		require.Len(e, e.Writes(), 4)
	}},
	{"a stopped Node loses its CIDR to a running one, for good", func(e *Env) {
		nodes := e.Running()
		rival := e.Join("rival", ec2sim.SubnetB, nodes[0].CIDRs...)
		e.Reported(harness.Unavailable, rival)
		e.SetState(nodes[0], "stopped")
		e.Routed(rival)
		e.SetState(nodes[0], "running")
		e.Quiet()
		e.Event(plan.NodeNotRoutable, "Node "+nodes[0].Name+" is not routed")
		e.NeverUnavailable(nodes...)
	}},
	{"a renamed Node shares its routes with its old self", func(e *Env) {
		nodes := e.Running("RemovalDelay = 0")
		start := time.Now()
		renamed := nodes[0]
		renamed.Name = "renamed"
		e.Register(renamed)
		e.Routed(renamed)
		e.Delete(nodes[0])
		e.Settle()
		require.Empty(e, e.Writes(ec2sim.Since(start)))
	}},
	{"bare-metal and Fargate Nodes are left alone", func(e *Env) {
		others := []harness.Machine{
			{Name: "metal", ProviderID: "metal3://rack/i-7", CIDRs: []string{"100.100.0.0/24"}},
			{Name: "fargate", ProviderID: "aws:///eu-west-1a/0a1b2c/fargate-ip-10-0-0-1.eu-west-1.compute.internal", CIDRs: []string{"100.100.1.0/24"}},
		}
		_, gateway := e.outsider("running", ec2sim.ClusterTags(ec2sim.ClusterID))
		e.Put(others[0].CIDRs[0], gateway, Zones...)
		e.Register(others...)
		e.Running("RemovalDelay = 0")
		e.NoEvent(plan.NodeNotRoutable)
		e.Remained("", others...)
		require.Len(e, e.Writes(), 3*4)
	}},
}
