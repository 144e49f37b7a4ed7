package plan

import (
	"cmp"
	"net/netip"
	"slices"
)

// standing ranks overlapping pod CIDRs; higher wins, and then the older Node.
type standing uint8

const (
	unroutable standing = iota
	stopped
	stoppedWithRoute
	// starting has no pods yet, and EC2 may refuse it as a target.
	starting
	running
	runningWithRoute
)

func standingOf(state State) standing {
	switch state {
	case Running:
		return running
	case Pending:
		return starting
	default:
		return stopped
	}
}

// arbitrate settles overlapping pod CIDRs, and reports whether any has lost.
func (p *planner) arbitrate() (lost bool) {
	var ranked []*CIDRStatus
	for _, node := range p.out.Nodes {
		for _, podCIDR := range node.CIDRs {
			if !slices.Contains(p.candidates[podCIDR.CIDR], podCIDR) {
				continue
			}
			ranked = append(ranked, podCIDR)
			if podCIDR.Verdict == Granted {
				podCIDR.standing = standingOf(p.Instances[node.Instance].State)
			}
		}
	}
	for _, table := range p.out.Tables {
		p.eachCandidateRoute(table.Table, func(podCIDR *CIDRStatus, route *Route) {
			if podCIDR.standing == runningWithRoute {
				return
			}
			instance := p.Instances[podCIDR.node.Instance]
			switch {
			case route.Instance != "" && route.Instance != podCIDR.node.Instance:
				// The interface has outlived the instance, and serves another now.
			case p.carriesTraffic(route) && (!instance.inTransition() || instance.Outdated):
				// Not while it starts or stops: its route may be active then, but it runs no pods.
				podCIDR.standing = runningWithRoute
			case podCIDR.standing == stopped:
				podCIDR.standing = stoppedWithRoute
			}
		})
	}
	slices.SortStableFunc(ranked, func(a, b *CIDRStatus) int { return cmp.Compare(b.standing, a.standing) })

	p.winners = newPrefixIndex(ranked)
	for _, podCIDR := range ranked {
		// Two Nodes of one instance, as after a rename, are no rivals.
		rival := p.winners.overlapping(podCIDR.CIDR, func(other *CIDRStatus) bool { return other.node.Instance != podCIDR.node.Instance })
		if rival == nil {
			p.winners.add(podCIDR)
			continue
		}
		p.notRouted[Assignment{podCIDR.CIDR, podCIDR.node.Instance}] = true
		podCIDR.decide(Refused, overlapsNode, "it overlaps %s of Node %s", rival.CIDR, rival.node.Name)
		podCIDR.node.Admitted = podCIDR.node.Admitted && !podCIDR.node.allRefused()
		lost = true
	}
	return lost
}

// eachCandidateRoute visits the table's routes that take a candidate's CIDR to its
// Node's instance, by whichever interface.
func (p *planner) eachCandidateRoute(table *Table, visit func(*CIDRStatus, *Route)) {
	for i := range table.Routes {
		route := &table.Routes[i]
		for _, podCIDR := range p.candidates[route.Destination] {
			if route.Instance == podCIDR.node.Instance || p.leadsTo(route, podCIDR.node) {
				visit(podCIDR, route)
			}
		}
	}
}

// prefixIndex finds overlaps with one map lookup for each prefix length in use,
// of which a cluster normally has one per family.
type prefixIndex struct {
	lengths []int
	exact   map[netip.Prefix][]*CIDRStatus
	// inside maps a prefix to the pod CIDRs that are strictly narrower.
	inside map[netip.Prefix][]*CIDRStatus
}

// newPrefixIndex returns an empty index that any of the pod CIDRs may be added to.
func newPrefixIndex(podCIDRs []*CIDRStatus) prefixIndex {
	index := prefixIndex{exact: make(map[netip.Prefix][]*CIDRStatus, len(podCIDRs)), inside: map[netip.Prefix][]*CIDRStatus{}}
	for _, podCIDR := range podCIDRs {
		if !slices.Contains(index.lengths, podCIDR.CIDR.Bits()) {
			index.lengths = append(index.lengths, podCIDR.CIDR.Bits())
		}
	}
	return index
}

func (x prefixIndex) add(podCIDR *CIDRStatus) {
	x.exact[podCIDR.CIDR] = append(x.exact[podCIDR.CIDR], podCIDR)
	for _, bits := range x.lengths {
		if bits < podCIDR.CIDR.Bits() {
			wider := widen(podCIDR.CIDR, bits)
			x.inside[wider] = append(x.inside[wider], podCIDR)
		}
	}
}

// around returns a matching pod CIDR that equals or contains p.
func (x prefixIndex) around(p netip.Prefix, match func(*CIDRStatus) bool) *CIDRStatus {
	for _, bits := range x.lengths {
		if bits <= p.Bits() {
			if podCIDR := first(x.exact[widen(p, bits)], match); podCIDR != nil {
				return podCIDR
			}
		}
	}
	return nil
}

func (x prefixIndex) overlapping(p netip.Prefix, match func(*CIDRStatus) bool) *CIDRStatus {
	return cmp.Or(x.around(p, match), first(x.inside[p], match))
}

func widen(p netip.Prefix, bits int) netip.Prefix {
	return netip.PrefixFrom(p.Addr(), bits).Masked()
}

func first(podCIDRs []*CIDRStatus, match func(*CIDRStatus) bool) *CIDRStatus {
	if i := slices.IndexFunc(podCIDRs, match); i >= 0 {
		return podCIDRs[i]
	}
	return nil
}

func granted(c *CIDRStatus) bool { return c.Verdict == Granted }
