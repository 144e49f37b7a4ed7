package plan

import (
	"fmt"
	"maps"
)

// nearlyFullPercent is the share of the quota at which a warning is raised.
const nearlyFullPercent = 90

// AtQuota reports whether the table has exactly as many routes of some family as a quota allows.
// AWS does not say whether the local routes count, so it is enough that one way of counting them fits.
func (t *ManagedTable) AtQuota(quota int) bool {
	withoutLocal := maps.Clone(t.Used)
	for _, route := range t.Routes {
		if route.Origin == Local {
			withoutLocal[FamilyOf(route.Destination)]--
		}
	}
	return t.Used[IPv4] >= quota && withoutLocal[IPv4] <= quota || t.Used[IPv6] >= quota && withoutLocal[IPv6] <= quota
}

func (p *planner) checkQuota(table *ManagedTable) {
	raise := "Remove routes, or raise the quota and set [Routes] RouteQuota to match: " +
		"`aws service-quotas request-service-quota-increase --service-code vpc --quota-code L-93826ACB --desired-value 1000`"
	for _, family := range []Family{IPv4, IPv6} {
		finding := Finding{Subject: table.ID + " " + string(family), Tables: []string{table.ID}, Fix: raise}
		used, quota := table.Used[family], p.Policy.RouteQuota
		switch {
		case p.Memory.Full[Quota{table.ID, family}]:
			finding.Reason, finding.Severity = RouteTableFull, Error
			finding.Message = fmt.Sprintf("Route table %s is full, with %d %s routes, so new Nodes get no route in it.", table.ID, used, family)
		case quota > 0 && used*100 >= quota*nearlyFullPercent:
			finding.Reason, finding.Severity = RouteTableNearlyFull, Warning
			finding.Message = fmt.Sprintf("Route table %s has %d %s routes, of a quota of %d.", table.ID, used, family, quota)
		default:
			continue
		}
		p.report(finding)
	}
}
