package history

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/backoff"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// This file has every case that the oracle excuses, or that the generator avoids. Each is a limit that the manual states.

// moment is the time between a controller's last look and its write: ten seconds, and more if reads are slow.
func (h *history) moment() time.Duration { return 10*time.Second + 4*h.slowestRead() }

// unknownLag is how long a controller, which cannot tell how far EC2's reads lag, may take a change for lag.
const unknownLag = 11 * time.Second

// mayCutOff reports whether a write is excused for stopping the packets that a route took to a pod.
func (h *history) mayCutOff(w sentWrite, m *machine, p pod, was ec2sim.Route) bool {
	// A pod that starts, or whose Node registers again, in the moment between our lists and our write is not seen.
	appeared := backoff.Later(p.started, m.registeredAt)
	podsListed, listed := w.podsListed[m.name]
	if h.now.Sub(appeared) < h.moment() && (listed && !appeared.Before(podsListed) || !m.registeredAt.Before(w.nodesListed)) {
		return true
	}
	// A new route may be created inside a wider one that is so new that EC2's reads do not show it yet.
	if w.action == vpc.CreateRoute && w.tablesRead.Sub(h.ec2.writes[slot{w.table, destinationOf(was)}].at) < unknownLag {
		return true
	}
	// A route may move to another interface of its instance just after somebody has turned that one's source/destination check on.
	if w.action != vpc.DeleteRoute && w.target == m.eni && h.now.Sub(m.checkTurnedOn) < unknownLag+h.moment() {
		return true
	}
	// If our role may not list pods, a route goes once another Node has its range, or its table is full.
	tableIsFull := w.action == vpc.DeleteRoute && h.now.Sub(w.by.tableFull[w.table]) < 2*time.Minute
	return h.api.podsForbidden && (anotherHas(w.watched, m, w.destination) || tableIsFull && !w.isForAPodCIDR())
}

// mayChangeForeign reports whether a write is excused for deleting or replacing somebody else's route.
func (h *history) mayChangeForeign(w sentWrite, route ec2sim.Route) bool {
	// EC2's deletes are unconditional, so a route that somebody puts in the place of ours, or of a blackhole on a pod CIDR, just before one is lost.
	at := slot{w.table, w.destination}
	swapped := (h.ec2.writes[at].by != nil || h.ec2.foreignTimes[at] > 1 && w.isForAPodCIDR()) && h.now.Sub(h.ec2.foreignSince[at]) < h.ec2.lag+h.moment()
	// A blackhole exactly on a Node's pod CIDR is replaced whoever made it, unless its instance is tagged for another cluster.
	return swapped || route.State == "blackhole" && w.isForAPodCIDR()
}

// A blackhole in the pods' own range counts as ours if EC2 names no instance for it.
func (h *history) hidesItsOwner(route ec2sim.Route) bool {
	instance := instanceWith(h.ec2.Truth(), route.Target)
	return strings.HasPrefix(route.Target, "eni-") && !h.ec2.quirks.ShownOnRoutes(instance) && strings.HasPrefix(route.Destination, "100.96.")
}

// An instance starts no pod sooner than EC2's reads show that it runs.
const bootTime = 30 * time.Second

// A Node may be told that it is ready by the last read of the tables, which may not show what others have just changed.
func (h *history) tableJustChanged(c *controller, table string) bool {
	for at, write := range h.ec2.writes {
		if at.table == table && write.by != c && c.tablesRead.Sub(write.at) <= unknownLag {
			return true
		}
	}
	return false
}

// A Node may be told that it is ready by a reading of its instance that is one sync old.
func (h *history) instanceJustChanged(c *controller, m *machine) bool {
	return h.now.Sub(backoff.Later(m.stateChanged, m.checkTurnedOn)) <= c.period+unknownLag+h.slowestRead()
}

// Until a Node with several interfaces has its address, nothing says which of them its pods use.
func (h *history) interfaceIsUnknown(n watchedNode) bool {
	return !n.Node.Address.IsValid() && len(h.ec2.Truth().Instance(n.instance).Interfaces) > 1
}

// A new Node does not wait for a ready Node that is not running, that EC2 does not describe, or whose range another Node has too.
func (h *history) isNotWaitedFor(c *controller, n watchedNode, watched []watchedNode) bool {
	sharesARange := slices.ContainsFunc(n.Node.PodCIDRs, func(cidr netip.Prefix) bool { return anotherHas(watched, n.machine, cidr) })
	return !running(n.machine) || h.instanceJustChanged(c, n.machine) || !c.described[n.instance] || h.interfaceIsUnknown(n) || sharesARange
}

// A new Node does not wait for a ready Node's route if another route, which may have to stay, is in its way.
func (h *history) routeIsInTheWay(table *ec2sim.Table, cidr netip.Prefix, to *machine) bool {
	return slices.ContainsFunc(table.Routes, func(route ec2sim.Route) bool {
		destination := destinationOf(route)
		// A Node with no providerID yet could be on any instance, and so could its pods.
		mayHavePods := !h.foreign(route.Target) || strings.HasPrefix(route.Target, "eni-") && destination.Bits() > 0
		return h.behind(route.Target) != to && destination.Overlaps(cidr) && (contains(cidr, destination) || mayHavePods)
	})
}

// A route that an earlier leader left stays if nothing shows that it is ours: its instance has neither our tag nor a Node with a pod CIDR, or the cluster CIDR contains the VPC.
func (h *history) ownerIsUnknown(route slot, to *machine) bool {
	untagged := !to.tagged && to.state != "terminated"
	return h.ec2.writes[route].by != h.leader && (untagged || h.leader.wide && route.destination.Addr().Is4())
}
