package history

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/gate"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// A check that cannot fail passes every history. So each fault here must bring about the violation that names it.
func TestTheOracleCatchesFaultyControllers(t *testing.T) {
	for violation, faulty := range map[string]staging{
		"the delay is not over":     {misconfigure: func(c *loop.Config) { c.Policy.RemovalDelay /= 2 }},
		"is still in":               {misconfigure: func(c *loop.Config) { c.Policy.RemovalDelay = forEver }},
		"whatever the cache says":   {misconfigure: func(c *loop.Config) { c.CanListNodes = false }},
		"without the lease":         {misconfigure: func(c *loop.Config) { c.NeedsLease = false }},
		"though holds are off":      {misconfigure: func(c *loop.Config) { c.HoldNodes = true }},
		"is joining and not held":   {misconfigure: func(c *loop.Config) { c.HoldNodes = false }},
		"is no Node of the cluster": {misconfigure: func(c *loop.Config) { c.Policy.ClusterAliases = []string{"other"} }},
		"does not lead":             {misconfigure: func(c *loop.Config) { c.Policy.ExcludeTableIDs = []string{ec2sim.TableB} }},
		"which is no claimant's":    {misconfigure: func(c *loop.Config) { c.Policy.ExcludeTableIDs = []string{ec2sim.PublicTable} }},

		"writes raced":                {tamper: func(out *loop.Output) { out.Writes = append(out.Writes, out.Writes...) }},
		"with its check on":           {tamper: findAllReady},
		"stopped arriving":            {tamper: eachWrite(vpc.DeleteRoute, deleteInstead("100.96.1.0/24"))},
		"a foreign route was changed": {tamper: eachWrite(vpc.DeleteRoute, deleteInstead("0.0.0.0/0"))},
		"though there is room for it": {tamper: func(out *loop.Output) {
			// The newcomers of a crowd get no route.
			out.Writes = slices.DeleteFunc(out.Writes, func(w gate.Write) bool { return unusedRanges.Overlaps(w.Change.Destination) })
		}},

		"without being found ready": {tamper: eachPatch(func(p *nodes.Patch) { p.RemoveTaint = true })},
		"held while in service": {tamper: eachPatch(func(p *nodes.Patch) {
			if p.Routes == nodes.InService {
				p.SetNetwork, p.Network = true, nodes.Held
			}
		})},
	} {
		t.Run(violation, func(t *testing.T) {
			for seed := range uint64(500) {
				if strings.Contains(play(seed, faulty).violation, violation) {
					t.Log("seed", seed)
					return
				}
			}
			t.Error("no history shows the fault")
		})
	}
}

func eachWrite(action vpc.Action, change func(*plan.Change)) func(*loop.Output) {
	return func(out *loop.Output) {
		for i := range out.Writes {
			if out.Writes[i].Action == action {
				change(&out.Writes[i].Change)
			}
		}
	}
}

func eachPatch(change func(*nodes.Patch)) func(*loop.Output) {
	return func(out *loop.Output) {
		for i := range out.Patches {
			change(&out.Patches[i].Patch)
		}
	}
}

func deleteInstead(cidr string) func(*plan.Change) {
	return func(c *plan.Change) { c.Destination = netip.MustParsePrefix(cidr) }
}

func findAllReady(out *loop.Output) {
	if out.Status == nil {
		return
	}
	for name, node := range out.Status.Nodes {
		node.Ready = true
		out.Status.Nodes[name] = node
	}
}
