package diagnose

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// ciliumKeys reads cilium-config as Cilium's agent does.
type ciliumKeys map[string]string

func (k ciliumKeys) text(key string) string { return strings.TrimSpace(k[key]) }

func (k ciliumKeys) flag(key string, whenAbsent bool) bool {
	value, err := strconv.ParseBool(k.text(key))
	if err != nil {
		return whenAbsent
	}
	return value
}

func (d *Diagnosis) checkCilium(s *snapshot.Snapshot) {
	keys, subject := ciliumKeys(s.Cilium.Keys), "ConfigMap "+s.Cilium.Name
	if keys.text("ipam") == "eni" {
		return // The pods have addresses of the VPC, and need no routes.
	}
	// Before Cilium 1.14, "tunnel: disabled" was the way to ask for native routing.
	overlay := keys.text("routing-mode") != "native" && keys.text("tunnel") != "disabled"
	if overlay {
		d.add(overlayOn(subject, "Cilium's "+subject+" has routing-mode: tunnel"))
	}
	for _, family := range []plan.Family{plan.IPv4, plan.IPv6} {
		if keys.flag("enable-"+string(family), true) {
			for _, finding := range slices.Concat(ciliumMasquerading(s, family), ciliumPools(s, family)) {
				d.addUnlessOverlay(overlay, finding)
			}
		}
	}
	if keys.flag("auto-direct-node-routes", false) && !keys.flag("direct-routing-skip-unreachable", false) && inSeveralSubnets(s) {
		d.add(plan.Finding{
			Reason: DirectNodeRoutes, Severity: plan.Warning, Subject: subject,
			Message: fmt.Sprintf("Cilium's %s has auto-direct-node-routes: true without direct-routing-skip-unreachable: true, and the Nodes are in several subnets. "+
				"Each agent then fails to add a route for every Node of another subnet.", subject),
			Fix: "In Cilium's chart, set directRoutingSkipUnreachable=true or autoDirectNodeRoutes=false, and restart the agents.",
		})
	}
}

// ciliumMasquerading reports a native-routing CIDR that leaves out some of a family's pods.
func ciliumMasquerading(s *snapshot.Snapshot, family plan.Family) []plan.Finding {
	keys, key := ciliumKeys(s.Cilium.Keys), string(family)+"-native-routing-cidr"
	// The masquerade agent has a list of its own, which by default spares all private ranges.
	if !keys.flag("enable-"+string(family)+"-masquerade", true) || keys.flag("enable-ip-masq-agent", false) {
		return nil
	}
	native, _ := netip.ParsePrefix(keys.text(key)) // One that is absent or malformed covers nothing.
	uncovered := slices.DeleteFunc(clusterCIDRsOf(s, family), plan.Cluster{CIDRs: []netip.Prefix{native}}.Contains)
	if len(uncovered) == 0 {
		return nil
	}
	problem := fmt.Sprintf("has %s: %s, which does not cover the cluster CIDR %s. Pods outside it are reached from the sender's Node's address, and not from the sender's own.",
		key, phrase.AsText(keys.text(key)), phrase.Some(phrase.Strings(uncovered)))
	if keys.text(key) == "" {
		problem = fmt.Sprintf("has no %s, and masquerades. With native routing, the agent then refuses to start.", key)
	}
	return []plan.Finding{{
		Reason: PodTrafficMasqueraded, Severity: plan.Error, Subject: "ConfigMap " + s.Cilium.Name + " " + key, Destination: uncovered[0],
		Message: "Cilium's ConfigMap " + s.Cilium.Name + " " + problem,
		Fix: fmt.Sprintf("In Cilium's chart, set %sNativeRoutingCIDR to one range that contains %s, and restart the agents.",
			family, strings.Join(phrase.Strings(clusterCIDRsOf(s, family)), " and ")),
	}}
}

// ciliumPools reports the ranges of the mode cluster-pool that are not routed.
func ciliumPools(s *snapshot.Snapshot, family plan.Family) []plan.Finding {
	keys, key := ciliumKeys(s.Cilium.Keys), "cluster-pool-"+string(family)+"-cidr"
	if cmp.Or(keys.text("ipam"), "cluster-pool") != "cluster-pool" {
		return nil
	}
	var findings []plan.Finding
	for text := range strings.FieldsSeq(strings.ReplaceAll(keys.text(key), ",", " ")) {
		if cidr, err := netip.ParsePrefix(text); err == nil && !s.Cluster.Contains(cidr) {
			findings = append(findings, poolOutsideClusterCIDR(s, "Cilium's "+key, cidr, "correct the pool, and replace the Nodes that have a range from it."))
		}
	}
	return findings
}
