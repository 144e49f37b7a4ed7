package diagnose

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

const strictAffinityOn = "`calicoctl ipam configure --strictaffinity=true`"

func (r *report) checkCalico(s *snapshot.Snapshot) {
	// A disabled pool is also the usual way to name destinations that are not to be masqueraded.
	pools := slices.DeleteFunc(slices.Clone(s.Calico.Pools), func(pool snapshot.IPPool) bool {
		return pool.Disabled || len(pool.AllowedUses) > 0 && !slices.Contains(pool.AllowedUses, "Workload")
	})
	for _, pool := range pools {
		r.checkPool(s, pool)
	}

	overlay := len(pools) > 0 && !slices.ContainsFunc(pools, func(pool snapshot.IPPool) bool { return encapsulation(pool) == "" })
	for name, value := range s.Calico.ClusterRoutes {
		if (strings.EqualFold(value, "Enabled") || strings.EqualFold(value, "EnabledNoEncapOnly")) && inSeveralSubnets(s) {
			r.addUnlessOverlay(overlay, plan.Finding{
				Reason: DirectNodeRoutes, Severity: plan.Error, Subject: "FelixConfiguration " + name,
				Message: fmt.Sprintf("Calico's FelixConfiguration %s has programClusterRoutes: %s, and the Nodes are in several subnets. "+
					"Felix then sends pod traffic straight to the other Node's address, which cannot be done across subnets.", name, value),
				Fix: "Remove that setting. With Calico's operator, remove clusterRoutingMode: Felix from the Installation, " +
					"and set bgp: Enabled there, with nodeToNodeMeshEnabled: false in the BGPConfiguration.",
			})
		}
	}

	if len(s.Calico.Blocks) > 0 && s.Calico.MayBorrow {
		r.add(plan.Finding{
			Reason: StrictAffinityOff, Severity: plan.Warning, Subject: "Calico's IPAM configuration",
			Message: "Calico hands out blocks, and strictAffinity is off. When no block is free, a Node borrows addresses from another's, and those get no route.",
			Fix:     "Turn it on: " + strictAffinityOn,
		})
	}
}

func (r *report) checkPool(s *snapshot.Snapshot, pool snapshot.IPPool) {
	subject, tunnel := "Calico's IPPool "+pool.Name, encapsulation(pool)
	// Calico's operator writes its pools back from the Installation, and so undoes a patch.
	turnOn := func(field, inInstallation string) string {
		return fmt.Sprintf("If Calico's operator owns the pool, set %s on it in the Installation. If not: `kubectl patch ippools.%s %s --type=merge --patch='{\"spec\":{%q:true}}'`",
			inInstallation, s.Calico.Group, phrase.ShellWord(pool.Name), field)
	}
	if tunnel != "" {
		r.add(overlayOn(subject, subject+" has "+tunnel))
	}
	if !s.Cluster.Contains(pool.CIDR) {
		finding := poolOutsideClusterCIDR(s, subject, pool.CIDR, "Or disable the pool. "+turnOn("disabled", "disableNewAllocations: true"))
		// With host-local IPAM, no pod gets its address from a pool.
		if len(s.Calico.Blocks) == 0 && s.Ranges.Source != podcidr.Calico {
			finding.Severity = plan.Warning
		}
		r.addUnlessOverlay(tunnel != "", finding)
	}
	if !pool.NATOutgoing {
		r.add(plan.Finding{
			Reason: NATOutgoingOff, Severity: plan.Warning, Subject: subject, Destination: pool.CIDR,
			Message: fmt.Sprintf("%s (%s) does not have natOutgoing. Its pods keep their own addresses when they leave the cluster, "+
				"so they get answers only from subnets whose table has the pod routes, and none through an internet gateway.", subject, pool.CIDR),
			Fix: "Unless something else masquerades that traffic, turn it on. " + turnOn("natOutgoing", "natOutgoing: Enabled"),
		})
	}
}

// blockOfUnknownNode returns the block that has an address and Calico's name for its owner, if no Node has that name.
func blockOfUnknownNode(s *snapshot.Snapshot, address netip.Addr) (netip.Prefix, string) {
	if s.Calico != nil {
		for block, owner := range s.Calico.Blocks {
			if block.Contains(address) && !slices.ContainsFunc(s.Nodes, func(node plan.Node) bool { return node.Name == owner }) {
				return block, owner
			}
		}
	}
	return netip.Prefix{}, ""
}

// encapsulation returns the setting that makes a pool an overlay, or "".
func encapsulation(pool snapshot.IPPool) string {
	switch {
	case cmp.Or(pool.IPIPMode, "Never") != "Never":
		return "ipipMode: " + pool.IPIPMode
	case cmp.Or(pool.VXLANMode, "Never") != "Never":
		return "vxlanMode: " + pool.VXLANMode
	}
	return ""
}
