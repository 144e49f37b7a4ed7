package history

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// machine is the truth about an instance, its Node and its pods.
type machine struct {
	name, instance string
	// eni is the interface with the Node's InternalIP, which is address. subnet is that interface's.
	eni, subnet string
	address     netip.Addr
	// tagged is set if the instance has the cluster's tag.
	tagged bool
	state  string
	// stateChanged and checkTurnedOn are zero until somebody does that to the instance.
	stateChanged, checkTurnedOn time.Time

	// node is nil while the machine has no Node.
	node         *loop.NodeSeen
	registeredAt time.Time
	// assigned are the ranges that its Node has been given, and objectLost is set while the CNI's object that says so is missing.
	assigned   []netip.Prefix
	objectLost bool
	// cniRanges are those that new pods get addresses from. A range stays until the CNI's agent restarts.
	cniRanges []netip.Prefix
	pods      []pod
}

type pod struct {
	address netip.Addr
	started time.Time
}

func registered(m *machine) bool { return m.node != nil }
func running(m *machine) bool    { return m.state == "running" }
func live(m *machine) bool       { return registered(m) && running(m) }

// podCIDRs returns the ranges that the API server shows for the machine's Node.
func (m *machine) podCIDRs() []netip.Prefix {
	if !registered(m) || m.objectLost {
		return nil
	}
	return m.assigned
}

func (m *machine) hasPodIn(cidr netip.Prefix) bool {
	return slices.ContainsFunc(m.pods, func(p pod) bool { return cidr.Contains(p.address) })
}

func (h *history) newName() string { return fmt.Sprint("node-", len(h.machines)) }

// launch starts an instance, often with pods, and registers its Node.
func (h *history) launch(name string, cidrs []netip.Prefix) {
	m := &machine{name: name, subnet: oneOf(h, subnets...), tagged: !h.chance(8), state: "running", assigned: cidrs, cniRanges: cidrs}
	h.ec2.Update(func(w *ec2sim.World) {
		instance := w.Launch(m.subnet, nil)
		if m.tagged {
			instance.Tags = ec2sim.ClusterTags(ec2sim.ClusterID)
		}
		m.instance, m.eni = instance.ID, instance.Primary().ID
		if !h.ec2.upstreamIAM && h.chance(5) {
			m.subnet = oneOf(h, subnets...)
			m.eni = w.AttachIn(instance, m.subnet)
		}
		_, eni := w.Attached(m.eni)
		m.address = netip.MustParseAddr(eni.Address)
	})
	h.machines = append(h.machines, m)
	for range oneOf(h, 0, 0, 1, 2, 3) {
		h.startPodOn(m)
	}
	h.api.register(m)
}

func (h *history) startPodOn(m *machine) {
	if len(m.cniRanges) > 0 && h.now.Sub(m.stateChanged) > bootTime {
		address := oneOf(h, addressesIn(oneOf(h, m.cniRanges...))...)
		h.say("a pod starts on %s at %s", m.name, address)
		m.pods = append(m.pods, pod{address, h.now})
	}
}

// addressesIn returns one address in each /26 of a range, as no route is narrower. In IPv6 no ranges nest, so one will do.
func addressesIn(cidr netip.Prefix) []netip.Addr {
	addresses := []netip.Addr{cidr.Addr().Next()}
	for i := 1; cidr.Addr().Is4() && i < 1<<(26-cidr.Bits()); i++ {
		bytes := addresses[0].As4()
		bytes[2], bytes[3] = bytes[2]+byte(i/4), bytes[3]+byte(i%4*64)
		addresses = append(addresses, netip.AddrFrom4(bytes))
	}
	return addresses
}

// setState changes an instance's state, which ends its pods and its CNI's agent.
func (h *history) setState(m *machine, state string) {
	h.say("%s of %s is %s", m.instance, m.name, state)
	m.state, m.stateChanged, m.pods, m.cniRanges = state, h.now, nil, m.assigned
	h.ec2.Update(func(w *ec2sim.World) { w.Instance(m.instance).State = state })
}

// behind returns the machine that has, or had, an interface. It is nil for any other target of a route.
func (h *history) behind(target string) *machine {
	instance := instanceWith(h.ec2.Truth(), target)
	if i := slices.IndexFunc(h.machines, func(m *machine) bool { return instance != nil && m.instance == instance.ID }); i >= 0 {
		return h.machines[i]
	}
	return nil
}
