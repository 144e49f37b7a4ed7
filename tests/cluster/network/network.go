//go:build linux

// Package network is a VPC made of network namespaces, which forwards real packets
// by the state of a simulated EC2. It shares no code with pkg/, so that it can
// judge what the controller and the plugin say.
//
// The process's own namespace is the VPC's router. Each instance and NAT gateway
// is a namespace at the end of a link, and one more stands for the internet.
// Only an instance's primary interface has a link. Transit gateways and peerings
// lead nowhere.
package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

const (
	// RouterAddress is the router's own address. Every host reaches it, whatever
	// the tables and filters say, so it is the place for the control plane.
	RouterAddress = "198.18.0.1"

	internetAddress = "198.51.100.1"
	internetLink    = "igw"
)

// Network is the VPC.
type Network struct {
	// Internet is a host behind the internet gateway.
	Internet *Endpoint

	sim    *ec2sim.Sim
	router *Endpoint

	mu sync.Mutex
	// hosts has the instances and NAT gateways, by their IDs.
	hosts map[string]*Endpoint
	// tables has the number of each subnet's routing table in the router.
	tables map[string]int
	// routes and filter are what the router has now.
	routes map[slot]string
	filter string
	serial int
}

// New turns the process's network namespace into the router. It refuses a
// namespace that has any interface but loopback, as that may lead to a real network.
func New(sim *ec2sim.Sim) (*Network, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagLoopback == 0 }) {
		return nil, errors.New("the VPC needs an empty network namespace of its own")
	}
	n := &Network{sim: sim, hosts: map[string]*Endpoint{}, tables: map[string]int{}}
	n.router = &Endpoint{Name: "router"}
	if err := errors.Join(n.router.becomeRouter(), n.router.ip("address add "+RouterAddress+"/32 dev lo")); err != nil {
		return nil, err
	}
	n.Internet, err = n.attach(n.router, "internet", internetLink, internetAddress)
	if err != nil {
		return nil, err
	}
	return n, n.Sync()
}

// Host returns the instance with the ID, or nil if no Sync has seen it yet.
func (n *Network) Host(id string) *Endpoint {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.hosts[id]
}

// AddPod puts a pod with the given addresses on a host, as a CNI would, with no kubelet.
func (n *Network) AddPod(host *Endpoint, name string, addresses ...string) (*Endpoint, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.attach(host, name, n.newLinkName(), addresses...)
}

// Sync makes the VPC forward as the simulator's state says now. Packets whose
// path has not changed are not disturbed.
func (n *Network) Sync() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	w := n.sim.World()
	var quirks ec2sim.Quirks
	n.sim.Configure(func(s *ec2sim.Settings) { quirks = s.Quirks })

	ports := portsOf(w)
	for i := range ports {
		if err := n.plugIn(&ports[i]); err != nil {
			return err
		}
	}
	if filter := renderFilter(w, quirks, ports); filter != n.filter {
		if err := n.router.run(filter, "nft", "--file=-"); err != nil {
			return err
		}
		n.filter = filter
	}
	return n.syncRoutes(w, ports)
}

// port is where a host is plugged into the VPC.
type port struct {
	// host is the ID of the instance or NAT gateway, and target the ID by which a route names it.
	host, target string
	subnet       *ec2sim.Subnet
	addresses    []string
	prefixes     []string
	up, checked  bool
	groups       []string
	// nat is nil for an instance.
	nat *ec2sim.NATGateway
	// link is the name of the router's end of the link.
	link string
}

// owned returns the CIDRs that the VPC delivers to the port without a route.
func (p port) owned() []netip.Prefix {
	var owned []netip.Prefix
	for _, address := range p.addresses {
		owned = append(owned, single(netip.MustParseAddr(address)))
	}
	for _, prefix := range p.prefixes {
		owned = append(owned, netip.MustParsePrefix(prefix))
	}
	return owned
}

func single(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }

func portsOf(w *ec2sim.World) []port {
	var ports []port
	for _, instance := range w.Instances {
		eni := instance.Primary()
		ports = append(ports, port{
			host: instance.ID, target: eni.ID, subnet: w.Subnet(instance.Subnet),
			addresses: strings.Fields(eni.Address + " " + eni.IPv6Address), prefixes: eni.Prefixes,
			up: instance.State == "running", checked: eni.SourceDestCheck, groups: eni.Groups,
		})
	}
	for _, nat := range w.NATGateways {
		ports = append(ports, port{
			host: nat.ID, target: nat.ID, subnet: w.Subnet(nat.Subnet), addresses: []string{nat.Address}, up: nat.Available(), nat: &nat,
		})
	}
	return ports
}

// plugIn creates the port's host if it is new, and fills in the port's link.
func (n *Network) plugIn(p *port) error {
	if host := n.hosts[p.host]; host != nil {
		p.link = host.link
		return nil
	}
	p.link = n.newLinkName()
	host, err := n.attach(n.router, p.host, p.link, p.addresses...)
	if err != nil {
		return err
	}
	n.hosts[p.host] = host
	if p.nat != nil {
		if err := host.Masquerade("0.0.0.0/0"); err != nil {
			return err
		}
	}
	if n.tables[p.subnet.ID] == 0 {
		n.tables[p.subnet.ID] = 1000 + len(n.tables)
	}
	rule := fmt.Sprintf("rule add iif %s lookup %d", p.link, n.tables[p.subnet.ID])
	return errors.Join(n.router.run(rule, "ip", "-4", "-batch", "-"), n.router.run(rule, "ip", "-6", "-batch", "-"))
}

func (n *Network) newLinkName() string {
	n.serial++
	return fmt.Sprintf("link%d", n.serial)
}

// attach creates a namespace whose only way out is a link to its parent.
//
// Both ends of a link have the same hardware address, and neither resolves its
// neighbours. A packet is then delivered at once, the first one too, and a
// route needs to name only the link.
func (n *Network) attach(parent *Endpoint, name, link string, addresses ...string) (*Endpoint, error) {
	const hardware = "address 02:00:00:00:00:01"
	e := &Endpoint{Name: name, Namespace: "/run/netns/" + link, link: link}
	outside := []string{
		fmt.Sprintf("link add %s %s type veth peer name eth0 %s netns %s", link, hardware, hardware, link),
		"link set " + link + " arp off up",
	}
	inside := []string{"link set eth0 arp off up", "route add 0.0.0.0/0 dev eth0", "route add ::/0 dev eth0"}
	for _, address := range addresses {
		prefix := single(e.addAddress(address))
		outside = append(outside, fmt.Sprintf("route add %s dev %s", prefix, link))
		inside = append(inside, fmt.Sprintf("address add %s dev eth0", prefix))
	}
	if err := n.router.ip("netns add " + link); err != nil {
		return nil, err
	}
	return e, errors.Join(e.becomeRouter(), parent.ip(outside...), e.ip(inside...))
}
