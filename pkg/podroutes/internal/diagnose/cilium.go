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
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// ciliumKeys reads cilium-config as Cilium's agent does. It has only the keys that package discover keeps.
type ciliumKeys map[string]string

func (k ciliumKeys) text(key string) string { return strings.TrimSpace(k[key]) }

func (k ciliumKeys) flag(key string, whenAbsent bool) bool {
	value, err := strconv.ParseBool(k.text(key))
	if err != nil {
		return whenAbsent
	}
	return value
}

func (r *report) checkCilium(s *snapshot.Snapshot) {
	keys, subject := ciliumKeys(s.Cilium.Keys), "ConfigMap "+s.Cilium.Name
	if keys.text("ipam") == "eni" {
		return // The pods have addresses of the VPC, and need no routes.
	}
	// The modes native and hybrid both use the routes. Before Cilium 1.14, "tunnel: disabled" meant native.
	overlay := cmp.Or(keys.text("routing-mode"), "tunnel") == "tunnel" && keys.text("tunnel") != "disabled"
	if overlay {
		r.add(overlayOn(subject, "Cilium's "+subject+" has routing-mode: tunnel"))
	}
	for _, family := range []plan.Family{plan.IPv4, plan.IPv6} {
		if keys.flag("enable-"+string(family), true) {
			for _, finding := range slices.Concat(ciliumMasquerading(s, family), ciliumPools(s, family)) {
				r.addUnlessOverlay(overlay, finding)
			}
		}
	}
	byIptables := keys.flag("enable-ipv4-masquerade", true) && !keys.flag("enable-bpf-masquerade", false)
	if keys.text("ipam") == "multi-pool" && byIptables && keys.text("egress-masquerade-interfaces") == "" {
		r.addUnlessOverlay(overlay, plan.Finding{
			Reason: PodTrafficMasqueraded, Severity: plan.Error, Subject: subject + " egress-masquerade-interfaces",
			Message: "Cilium's " + subject + " has ipam: multi-pool and masquerades with iptables, but has no egress-masquerade-interfaces. The agents then crash at start.",
			Fix:     "In Cilium's chart, set egressMasqueradeInterfaces to the Nodes' own interfaces, such as ens+ or eth+, and restart the agents.",
		})
	}
	if keys.flag("auto-direct-node-routes", false) && !keys.flag("direct-routing-skip-unreachable", false) && inSeveralSubnets(s) {
		r.add(plan.Finding{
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
	// The masquerade agent has a list of its own, which by default exempts all private ranges.
	if !keys.flag("enable-"+string(family)+"-masquerade", true) || keys.flag("enable-ip-masq-agent", false) {
		return nil
	}
	native, _ := netip.ParsePrefix(keys.text(key)) // One that is absent or malformed covers nothing.
	uncovered := slices.DeleteFunc(clusterCIDRsOf(s, family), plan.Cluster{CIDRs: []netip.Prefix{native}}.Contains)
	if len(uncovered) == 0 {
		return nil
	}
	problem := fmt.Sprintf("has %s: %s, which does not cover the cluster CIDR %s. Pods outside it see the address of the sender's Node, and not that of the sending pod.",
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
	// Behind another plugin, Cilium still has a pool, but that plugin gives the addresses. With portmap, Cilium comes first.
	chained := !slices.Contains([]string{"", "none", "portmap"}, keys.text("cni-chaining-mode")) || keys.text("cni-chaining-target") != ""
	if chained || cmp.Or(keys.text("ipam"), "cluster-pool") != "cluster-pool" {
		return nil
	}
	var findings []plan.Finding
	for text := range strings.FieldsSeq(strings.ReplaceAll(keys.text(key), ",", " ")) {
		pool, err := netip.ParsePrefix(text)
		if err != nil || s.Cluster.Contains(pool) {
			continue
		}
		finding := poolOutsideClusterCIDR(s, "Cilium's "+key, pool, "A part of it is enough, if that has every Node's range. Do not edit the pool, which Cilium forbids.")
		// Cilium hands out a pool in order, so a cluster CIDR that is a part of it works until that part is used up.
		if slices.ContainsFunc(s.Cluster.CIDRs, pool.Overlaps) && !ciliumUsesOutside(s, pool) {
			finding.Severity = plan.Info
			finding.Fix = "Nothing needs doing, as every Node's range is inside the cluster CIDR. Widen --cluster-cidr before the Nodes use it up."
		}
		findings = append(findings, finding)
	}
	return findings
}

// ciliumUsesOutside reports whether Cilium has given a Node a range of a pool that is outside the cluster CIDR.
func ciliumUsesOutside(s *snapshot.Snapshot, pool netip.Prefix) bool {
	return slices.ContainsFunc(s.Nodes, func(node plan.Node) bool {
		ranges := s.Ranges.Elsewhere[podcidr.Cilium][node.Name]
		if s.Ranges.Source == podcidr.Cilium {
			ranges = node.PodCIDRs
		}
		return slices.ContainsFunc(ranges, func(cidr netip.Prefix) bool { return pool.Overlaps(cidr) && !s.Cluster.Contains(cidr) })
	})
}

// ciliumOperatorMayBePending reports whether the startup taint keeps Cilium's operator off every Node.
func ciliumOperatorMayBePending(s *snapshot.Snapshot) bool {
	return s.Cilium != nil && ciliumKeys(s.Cilium.Keys).text("ipam") != "kubernetes" &&
		!slices.ContainsFunc(s.Nodes, func(node plan.Node) bool { return !s.Details[node.Name].Tainted })
}

// hasNoAgent reports whether a Node gets no routes on purpose, because Cilium has no agent for Windows.
func hasNoAgent(s *snapshot.Snapshot, node plan.Node) bool {
	return node.Windows && s.Ranges.Source == podcidr.Cilium
}

func restartCiliumAgent(s *snapshot.Snapshot, node string) string {
	namespace := "kube-system"
	if s.Cilium != nil {
		namespace, _, _ = strings.Cut(s.Cilium.Name, "/")
	}
	return fmt.Sprintf("`kubectl -n %s delete pod -l k8s-app=cilium --field-selector spec.nodeName=%s`", namespace, node)
}
