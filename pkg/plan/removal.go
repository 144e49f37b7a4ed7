package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// fewestSuspicious is the least number of unclaimed running instances that can
// pause removals. One or two are ordinary, even in the smallest cluster.
const fewestSuspicious = 3

// remove plans the removal of the unclaimed routes, which are listed by managed table.
func (p *planner) remove(unclaimed [][]*Route) {
	p.pauseIfSuspicious()
	for i, routes := range unclaimed {
		if len(routes) > 0 {
			p.removeFrom(i, routes)
		}
	}
}

// pauseIfSuspicious pauses removals if the Nodes look like the wrong ones, as they do when
// the API server is empty, has been restored, or is another cluster's. A Node with no pod
// CIDR does not vouch for its instance, because with the wrong PodCIDRSource no Node has one.
func (p *planner) pauseIfSuspicious() {
	anyAdmitted, withCIDR := false, map[string]bool{}
	for _, node := range p.out.Nodes {
		anyAdmitted = anyAdmitted || node.Admitted
		if node.Admitted && len(node.Claims) > 0 {
			withCIDR[node.Instance] = true
		}
	}
	running := 0
	for id := range p.runningUnclaimed {
		if !withCIDR[id] {
			running++
		}
	}
	p.out.Paused = running > 0 && !anyAdmitted || running >= fewestSuspicious && running > len(withCIDR)
	if !p.out.Paused {
		return
	}
	p.report(Finding{
		Reason: RemovalPaused, Severity: Warning, Subject: p.Cluster.VPC,
		Message: fmt.Sprintf("No route to a running instance is removed, because it looks like a mistake: "+
			"%d of the running instances with pod routes have no Node with a pod CIDR, while %d instances have one.", running, len(withCIDR)),
		Remedy: p.remedy("Check that the controller has the right API server and PodCIDRSource.", "Check that the controller has the right API server.") +
			" If those Nodes are gone for good, terminate their instances, or run: " +
			"`kubectl podroutes cleanup --stale`",
	})
}

// removeFrom plans the removals from the i-th managed table. A route that may
// still carry traffic is held for the delay, unless the table needs the room.
func (p *planner) removeFrom(i int, unclaimed []*Route) {
	age := func(r *Route) time.Duration {
		if t, ok := p.Memory.UnclaimedSince[p.orphan(r)]; ok {
			return p.Memory.Now.Sub(t)
		}
		return 0
	}
	slices.SortFunc(unclaimed, func(a, b *Route) int {
		return cmp.Or(
			trueFirst(!p.carriesTraffic(a), !p.carriesTraffic(b)),
			cmp.Compare(age(b), age(a)),
			a.Destination.Compare(b.Destination),
		)
	})
	delay := p.Policy.RemovalDelay
	delayName := p.remedy("RemovalDelay", "delay")
	// Nodes come back one by one after a mistake, so the end of a pause must not take the last ones' routes.
	justPaused := !p.Memory.LastPaused.IsZero() && p.Memory.Now.Sub(p.Memory.LastPaused) < delay

	needed := p.missingByFamily(i)
	for _, route := range unclaimed {
		change := p.removal(p.out.Tables[i].ID, route, "no Node claims it")
		quota := change.Quota()
		if p.Memory.Full[quota] && needed[quota.Family] > 0 {
			needed[quota.Family]--
			change.Priority = MakeRoom
		}
		due := true
		switch {
		case !change.Live:
			change.Reason += ", and no instance runs behind it"
		case age(route) >= delay && !p.out.Paused && !justPaused:
			change.Reason += fmt.Sprintf(", and the %s of %s is over", delayName, delay)
		case change.Priority == MakeRoom:
			change.Reason += ", and the table needs the room"
		case p.out.Paused:
			change.Reason += ", but its instance runs, and removals are paused"
			due = false
		default:
			change.Reason += fmt.Sprintf(", but its instance runs, so it stays for %s", delay)
			due = false
		}
		if due {
			p.out.Changes = append(p.out.Changes, change)
		} else {
			p.out.Held = append(p.out.Held, change)
		}
	}
}

// missingByFamily counts the routes that the i-th managed table needs room for.
func (p *planner) missingByFamily(i int) map[Family]int {
	missing := map[Family]int{}
	for cidr, claims := range p.winners.exact {
		if claim := first(claims, granted); claim != nil && claim.Cells[i].State == Missing {
			missing[FamilyOf(cidr)]++
		}
	}
	return missing
}

func (p *planner) removal(table string, route *Route, reason string) Change {
	return Change{
		Op: Delete, Table: table, Destination: route.Destination, From: p.formerTarget(route), Reason: reason,
		Priority: Cleanup, Live: p.carriesTraffic(route),
	}
}

func (p *planner) orphan(r *Route) Orphan { return Orphan{r.Destination, p.instanceBehind(r)} }
