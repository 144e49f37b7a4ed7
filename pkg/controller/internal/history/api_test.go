package history

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// machine is the truth about an instance and its Node.
type machine struct {
	name, instance string
	// eni is the interface with the Node's InternalIP, which is address. subnet is that interface's.
	eni, subnet string
	address     netip.Addr
	// liar is set if the instance or the ranges are not the cluster's.
	liar bool

	state string
	// The check is that of eni, which we turn off and others turn on.
	stateChanged, checkTurnedOn, checkTurnedOff time.Time
	// cidrs are the ranges that its pods really have, whatever the API server says, and even without a Node.
	cidrs []netip.Prefix
	// unusedSpec is spec.podCIDRs where the CNI hands out ranges of its own.
	unusedSpec []netip.Prefix
	// objectLost is set while the CNI's object for its Node is missing.
	objectLost bool
	// node is nil while the machine is not registered.
	node *nodes.Object
	// claimedSince is when its Node last registered, or its ranges last changed.
	claimedSince time.Time
}

// claims returns the ranges that a source has for a machine's Node.
func (m *machine) claims(from source) []netip.Prefix {
	switch {
	case m.node == nil, from != fromSpec && m.objectLost:
		return nil
	case from == fromSpec:
		return m.node.PodCIDRs
	}
	return m.cidrs
}

// source is where the ranges come from.
type source uint8

const (
	fromSpec source = iota
	// fromCilium gives a Node any number of ranges, and fromCalico also makes it ready without one.
	fromCilium
	fromCalico
)

// api plays the API server, and the CNI that writes to it.
type api struct {
	h *history
	// source is the one that the pods get their addresses from.
	source source
	// allocatesSpec gives each Node spec.podCIDRs, even if the CNI does not use them.
	allocatesSpec bool
	// rewritesCondition is a CNI that sets NetworkUnavailable=False on every update of a Node.
	rewritesCondition bool
	uids              int

	down, flaky, noCRDs, rangesForbidden bool
}

var errAPI = errors.New("the API server does not answer")

func newAPI(h *history) *api {
	a := &api{h: h}
	if !h.config.fork {
		a.source, a.rewritesCondition = oneOf(h, fromSpec, fromSpec, fromCilium, fromCalico), h.chance(4)
		a.allocatesSpec = a.source != fromSpec && !h.chance(3)
	}
	h.say("source %d, a CNI rewrites the condition %t", a.source, a.rewritesCondition)
	return a
}

func (a *api) register(m *machine) {
	a.uids++
	node := &nodes.Object{
		Node: plan.Node{Name: m.name, Instance: m.instance, Address: m.address, PodCIDRs: m.unusedSpec, Created: a.h.now},
		UID:  types.UID(fmt.Sprint("uid-", a.uids)), Marks: nodes.Marks{Tainted: !a.h.config.fork && a.h.chance(2)},
	}
	if a.source == fromSpec {
		node.PodCIDRs = m.cidrs
	}
	if a.h.chance(4) {
		// The address is the cloud node controller's to set.
		node.Address = netip.Addr{}
		a.h.after(a.h.upTo(3*time.Second), func() {
			if node.Address = m.address; m.node == node {
				a.h.say("%s gets its address", m.name)
				a.updated(m)
			}
		})
	}
	m.node, m.objectLost, m.claimedSince = node, false, a.h.now
	a.h.say("%s registers as %s on %s by %s in %s, with %v, spec %v, tainted %t",
		m.name, node.UID, m.instance, m.eni, m.subnet, m.cidrs, node.PodCIDRs, node.Marks.Tainted)
	a.updated(m)
	a.rangesChanged()
}

func (a *api) deregister(m *machine) {
	a.h.say("%s is deleted", m.name)
	m.node = nil
	a.announce(loop.NodeGone{Name: m.name})
	a.rangesChanged()
}

func (a *api) updated(m *machine) {
	a.announce(loop.NodeSeen{Object: *m.node})
	if !a.rewritesCondition || m.node.Marks.Network == nodes.OthersFalse {
		return
	}
	a.h.after(a.h.upTo(300*time.Millisecond), func() {
		if m.node != nil && m.node.Marks.Network != nodes.OthersFalse {
			m.node.Marks.Network = nodes.OthersFalse
			a.updated(m)
		}
	})
}

func (a *api) announce(input loop.Input) {
	for _, c := range a.h.watchers() {
		c.deliver(&c.nodesArrive, input)
	}
}

func (a *api) rangesChanged() {
	for _, c := range a.h.watchers() {
		if c.source != fromSpec {
			c.deliver(&c.rangesArrive, a.ranges())
		}
	}
}

func unknownRanges() loop.Ranges {
	return loop.Ranges{Unknown: true, Apply: func(node *plan.Node, _ types.UID) { node.PodCIDRs = nil }}
}

// ranges returns the CNI's objects as they are now.
func (a *api) ranges() loop.Ranges {
	if notInstalled := a.noCRDs || a.source == fromSpec; notInstalled || a.rangesForbidden {
		ranges := unknownRanges()
		ranges.NotInstalled = notInstalled
		return ranges
	}
	given := map[types.UID][]netip.Prefix{}
	for _, m := range a.h.machines {
		if m.node != nil {
			given[m.node.UID] = m.claims(a.source)
		}
	}
	return loop.Ranges{Apply: func(node *plan.Node, uid types.UID) {
		node.PodCIDRs, node.OnDemand = given[uid], a.source == fromCalico
	}}
}

func (a *api) fails() bool { return a.down || a.flaky && a.h.chance(3) }

func (a *api) list(from source) loop.NodesListed {
	if a.fails() || from != fromSpec && a.ranges().Unknown {
		return loop.NodesListed{Err: errAPI}
	}
	var listed loop.NodesListed
	for _, m := range a.h.machines {
		if m.node != nil {
			node := m.node.Node
			node.PodCIDRs, node.OnDemand = m.claims(from), from == fromCalico
			listed.Nodes = append(listed.Nodes, node)
		}
	}
	return listed
}

func (a *api) patch(r nodes.Request) error {
	i := slices.IndexFunc(a.h.machines, func(m *machine) bool { return m.node != nil && m.node.UID == r.UID })
	if i < 0 || a.fails() {
		return errAPI
	}
	m := a.h.machines[i]
	m.node.Marks = r.Apply(m.node.Marks)
	a.updated(m)
	if a.fails() {
		return errAPI // The answer is lost.
	}
	return nil
}

// playStockController marks the Nodes that a fork's CreateRoute would answer with success.
func (a *api) playStockController(status *loop.Status) {
	for _, m := range a.h.machines {
		if node := status.Nodes[m.name]; registered(m) && node.UID == m.node.UID && node.Ready && !markedReady(m.node.Marks) {
			m.node.Marks.Network = nodes.RouteCreated
			a.updated(m)
		}
	}
}

func markedReady(marks nodes.Marks) bool {
	return marks.Routes == nodes.Ready || marks.Network == nodes.RouteCreated
}
