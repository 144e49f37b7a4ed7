package history

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// source is where pod CIDRs come from.
type source string

const (
	fromSpec source = "node"
	// Both CNIs give a Node any number of ranges. Calico gives the first only with the first pod.
	fromCilium source = "cilium"
	fromCalico source = "calico"
)

// api plays the API server, and what writes to it beside the controller.
type api struct {
	h *history
	// source is the one that the pods get their addresses from.
	source source
	// allocatesSpec gives each Node spec.podCIDRs, even if the CNI does not use them.
	allocatesSpec bool
	// podsForbidden is a role that may not list pods.
	podsForbidden bool
	slowLists     time.Duration
	uids          int

	apiFailures
}

type apiFailures struct{ down, flaky, podListsFail, noCRDs, rangesForbidden bool }

var errAPI = errors.New("the API server does not answer")

func newAPI(h *history) *api {
	return &api{
		h: h, source: oneOf(h, fromSpec, fromSpec, fromCilium, fromCalico), allocatesSpec: !h.chance(3),
		podsForbidden: h.chance(4), slowLists: oneOf(h, 0, 0, 0, 0, 3*time.Second, 7*time.Second),
	}
}

func (a *api) register(m *machine) {
	h := a.h
	a.uids++
	node := &loop.NodeSeen{
		Node:  plan.Node{Name: m.name, UID: fmt.Sprint("uid-", a.uids), Created: h.now, Instance: m.instance, Address: m.address},
		Marks: nodepatch.Marks{Tainted: h.chance(2)},
	}
	if a.source == fromSpec {
		node.Node.PodCIDRs = m.assigned
	} else if a.allocatesSpec {
		node.Node.PodCIDRs = podCIDRs[a.uids%6]
	}
	if h.chance(3) {
		// The cloud node controller sets the providerID, unless the kubelet has, and then the address.
		node.Node.Instance, node.Node.Address = oneOf(h, "", m.instance), netip.Addr{}
		delay := h.upTo(oneOf(h, 3*time.Second, 40*time.Second))
		a.updateAfter(delay, m, node, func() { node.Node.Instance = m.instance })
		a.updateAfter(delay+h.upTo(time.Second), m, node, func() { node.Node.Address = m.address })
	}
	m.node, m.objectLost, m.registeredAt = node, false, h.now
	h.say("%s registers on %s by %s in %s, with %v: %+v", m.name, m.instance, m.eni, m.subnet, m.assigned, *node)
	a.announce(*m.node)
	a.rangesChanged()
}

// updateAfter changes a machine's Node later, unless that Node has been deleted by then.
func (a *api) updateAfter(delay time.Duration, m *machine, node *loop.NodeSeen, change func()) {
	a.h.after(delay, func() {
		if m.node == node {
			change()
			a.h.say("%s is on %q at %s, marked %+v", m.name, node.Node.Instance, node.Node.Address, node.Marks)
			a.announce(*m.node)
		}
	})
}

// deregister deletes a Node. Its pods run on.
func (a *api) deregister(m *machine) {
	a.h.say("%s is deleted", m.name)
	m.node = nil
	a.announce(loop.NodeGone{Name: m.name})
	a.rangesChanged()
}

func (a *api) announce(input loop.Input) {
	if c := a.h.leader; c != nil {
		c.deliver(&c.nodesArrive, input)
	}
}

func (a *api) rangesChanged() {
	if c := a.h.leader; c != nil && c.source != fromSpec {
		c.deliver(&c.rangesArrive, a.ranges(c.source))
	}
}

func unknownRanges(notInstalled bool) loop.Ranges {
	return loop.Ranges{Unknown: true, NotInstalled: notInstalled, Apply: func(node *plan.Node) { node.PodCIDRs = nil }}
}

// ranges returns what a source says now.
func (a *api) ranges(from source) loop.Ranges {
	if from == fromSpec {
		return loop.Ranges{Apply: func(*plan.Node) {}}
	}
	if a.noCRDs || a.rangesForbidden {
		return unknownRanges(a.noCRDs)
	}
	byUID := map[string][]netip.Prefix{}
	for _, m := range a.h.machines {
		if registered(m) {
			byUID[m.node.Node.UID] = m.podCIDRs()
		}
	}
	return loop.Ranges{Apply: func(node *plan.Node) { node.PodCIDRs, node.OnDemand = byUID[node.UID], from == fromCalico }}
}

func (a *api) fails() bool { return a.down || a.flaky && a.h.chance(3) }

func (a *api) listNodes() (answer loop.NodesListed) {
	if a.fails() {
		return loop.NodesListed{Err: errAPI}
	}
	for _, m := range a.h.machines {
		if registered(m) {
			answer.Nodes = append(answer.Nodes, m.node.Node)
		}
	}
	return answer
}

// listPods shows the pods of a deleted Node as collected already, which is the harder case.
func (a *api) listPods(name string) loop.PodsListed {
	answer := loop.PodsListed{Node: name}
	switch m := a.h.nodeNamed(name); {
	case a.fails() || a.podListsFail:
		answer.Err = errAPI
	case a.podsForbidden:
		answer.Pods.Forbidden = true
	case m != nil:
		for i, pod := range m.pods {
			answer.Pods.Pods = append(answer.Pods.Pods, plan.Pod{Name: "default/pod-" + string(rune('a'+i)), Addresses: []netip.Addr{pod.address}})
		}
	}
	return answer
}

func (h *history) nodeNamed(name string) *machine {
	if i := slices.IndexFunc(h.machines, func(m *machine) bool { return registered(m) && m.name == name }); i >= 0 {
		return h.machines[i]
	}
	return nil
}

func (a *api) patch(r nodes.Request) error {
	m := a.h.nodeNamed(r.Name)
	if m == nil || m.node.Node.UID != r.UID || a.fails() {
		return errAPI
	}
	m.node.Marks = r.Apply(m.node.Marks)
	a.announce(*m.node)
	if a.fails() {
		return errAPI // The answer is lost.
	}
	return nil
}
