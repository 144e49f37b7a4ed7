package ec2sim

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// World is the state of one region of one account. Its methods change it
// directly, with none of the API's checks, as somebody else's past actions.
type World struct {
	VPCs      []VPC
	Subnets   []Subnet
	Tables    []*Table
	Instances []*Instance
	Groups    []Group
	ACLs      []ACL
	// PrefixLists holds the CIDRs of each managed prefix list, by its ID.
	PrefixLists        map[string][]string
	NATGateways        []NATGateway
	TransitAttachments []TransitAttachment
	// Self is the instance that the metadata service describes.
	Self   string
	serial int
}

// Tags are a resource's tags.
type Tags = map[string]string

// VPC is a VPC.
type VPC struct {
	ID    string
	CIDRs []string
}

// Subnet is a subnet.
type Subnet struct {
	ID, VPC, Zone, CIDR string
	// IPv6CIDR is empty unless the subnet is dual-stack.
	IPv6CIDR string
	// Table and ACL are its explicit associations. Without them it uses its VPC's main table and default ACL.
	Table, ACL string
	Tags       Tags
	// BlockPublicAccess is the mode of VPC Block Public Access. It is "off" if empty.
	BlockPublicAccess string
}

// Table is a route table. Its local routes are implied by its VPC.
type Table struct {
	ID, VPC string
	Tags    Tags
	Main    bool
	// Owner is the account that shares the table with us, if it is not our own.
	Owner string
	// Gateway is its edge association.
	Gateway string
	// NoLocalRoute leaves the local routes out when the table is described. Packets still follow them.
	NoLocalRoute bool
	Routes       []Route
}

// Route is a route. Target's prefix says what kind of thing it is.
type Route struct {
	// Destination is a CIDR or a prefix list's ID.
	Destination, Target string
	// Origin is CreateRoute if empty. State follows from the target if empty.
	Origin, State string
}

// Static reports whether the route takes up its destination, and quota.
func (r Route) Static() bool { return r.Origin == "" || r.Origin == "CreateRoute" }

// Instance is an instance.
type Instance struct {
	ID, Subnet, State string
	Tags              Tags
	// Account is its owner, if that is another account. It is then invisible.
	Account string
	// Omitted leaves it out of DescribeInstances with no error, as EC2 does with an
	// instance that ended hours ago, and may do with another account's.
	Omitted bool
	// Interfaces are listed in this order, whatever their Device.
	Interfaces []Interface
}

// Interface is an attached network interface. Copies of the world share its
// slices, so replace them and never change their elements.
type Interface struct {
	ID, Address string
	// IPv6Address is empty unless its subnet is dual-stack.
	IPv6Address string
	// Subnet is the instance's if empty. SubnetOf resolves it.
	Subnet          string
	Device, Card    int
	SourceDestCheck bool
	Prefixes        []string
	Groups          []string
}

// Primary returns the instance's primary interface.
func (i *Instance) Primary() *Interface {
	return &i.Interfaces[slices.IndexFunc(i.Interfaces, func(n Interface) bool { return n.Device == 0 && n.Card == 0 })]
}

func find[T any](list []*T, match func(*T) bool) *T {
	if i := slices.IndexFunc(list, match); i >= 0 {
		return list[i]
	}
	return nil
}

// element is find for a list of values. The result points into the list.
func element[T any](list []T, match func(T) bool) *T {
	if i := slices.IndexFunc(list, match); i >= 0 {
		return &list[i]
	}
	return nil
}

// Table returns the table with the ID, or nil.
func (w *World) Table(id string) *Table {
	return find(w.Tables, func(t *Table) bool { return t.ID == id })
}

// Instance returns the instance with the ID, or nil.
func (w *World) Instance(id string) *Instance {
	return find(w.Instances, func(i *Instance) bool { return i.ID == id })
}

// Subnet returns the subnet with the ID, or nil.
func (w *World) Subnet(id string) *Subnet {
	return element(w.Subnets, func(s Subnet) bool { return s.ID == id })
}

// SubnetOf returns the ID of the subnet that one of the instance's interfaces is in.
func (i *Instance) SubnetOf(eni Interface) string { return cmp.Or(eni.Subnet, i.Subnet) }

// TableOf returns the table that a subnet uses, or nil if its VPC has no main table.
func (w *World) TableOf(subnet *Subnet) *Table {
	if subnet.Table != "" {
		return w.Table(subnet.Table)
	}
	return find(w.Tables, func(t *Table) bool { return t.Main && t.VPC == subnet.VPC })
}

// Attached returns an interface and its instance, or nils if it is gone.
func (w *World) Attached(eni string) (*Instance, *Interface) {
	for _, instance := range w.Instances {
		for i := range instance.Interfaces {
			if instance.Interfaces[i].ID == eni && instance.State != "terminated" {
				return instance, &instance.Interfaces[i]
			}
		}
	}
	return nil, nil
}

func (w *World) cidrs(vpc string) []string {
	return w.VPCs[slices.IndexFunc(w.VPCs, func(v VPC) bool { return v.ID == vpc })].CIDRs
}

// Launch adds a running instance with one interface, whose source/destination check is on.
func (w *World) Launch(subnet string, tags Tags) *Instance {
	w.serial++
	instance := &Instance{ID: fmt.Sprintf("i-%017x", w.serial), Subnet: subnet, State: "running", Tags: maps.Clone(tags)}
	w.Instances = append(w.Instances, instance)
	w.Attach(instance)
	return instance
}

// Attach gives an instance one more interface, listed first, and returns its ID.
func (w *World) Attach(instance *Instance) string { return w.AttachIn(instance, instance.Subnet) }

// AttachIn is Attach for an interface in the given subnet.
func (w *World) AttachIn(instance *Instance, subnet string) string {
	w.serial++
	eni := Interface{ID: fmt.Sprintf("eni-%017x", w.serial), Device: len(instance.Interfaces), SourceDestCheck: true}
	eni.Address, eni.IPv6Address = w.addressIn(w.Subnet(subnet).CIDR), w.addressIn(w.Subnet(subnet).IPv6CIDR)
	if subnet != instance.Subnet {
		eni.Subnet = subnet
	}
	if len(w.Groups) > 0 {
		eni.Groups = []string{w.Groups[0].ID}
	}
	instance.Interfaces = slices.Insert(instance.Interfaces, 0, eni)
	return eni.ID
}

// AttachCard is Attach for device 0 of another network card.
func (w *World) AttachCard(instance *Instance, card int) string {
	id := w.Attach(instance)
	instance.Interfaces[0].Card, instance.Interfaces[0].Device = card, 0
	return id
}

// addressIn returns the newest resource's address in a CIDR, or "" if there is no CIDR.
// AWS reserves a subnet's first four addresses.
func (w *World) addressIn(cidr string) string {
	if cidr == "" {
		return ""
	}
	address := netip.MustParsePrefix(cidr).Addr()
	for range 4 + w.serial%4000 {
		address = address.Next()
	}
	return address.String()
}

// Target returns the target of the static route to a destination, or "".
func (t *Table) Target(destination string) string {
	if i := t.index(destination); i >= 0 {
		return t.Routes[i].Target
	}
	return ""
}

// Put creates or replaces the static route to a destination.
func (t *Table) Put(destination, target string) {
	t.Remove(destination)
	t.Routes = append(t.Routes, Route{Destination: destination, Target: target})
}

// Remove deletes the static route to a destination, if there is one.
func (t *Table) Remove(destination string) {
	if i := t.index(destination); i >= 0 {
		t.Routes = slices.Delete(t.Routes, i, i+1)
	}
}

// Wipe removes the routes to interfaces, as applying inline Terraform routes does.
func (t *Table) Wipe() {
	t.Routes = slices.DeleteFunc(t.Routes, func(r Route) bool { return strings.HasPrefix(r.Target, "eni-") })
}

func (t *Table) index(destination string) int {
	return slices.IndexFunc(t.Routes, func(r Route) bool { return r.Destination == destination && r.Static() })
}

func (w *World) clone() *World {
	c := *w
	c.VPCs, c.Subnets, c.Groups = slices.Clone(w.VPCs), slices.Clone(w.Subnets), slices.Clone(w.Groups)
	c.ACLs, c.NATGateways, c.TransitAttachments = slices.Clone(w.ACLs), slices.Clone(w.NATGateways), slices.Clone(w.TransitAttachments)
	for i, group := range c.Groups {
		c.Groups[i].Ingress, c.Groups[i].Egress = slices.Clone(group.Ingress), slices.Clone(group.Egress)
	}
	for i, acl := range c.ACLs {
		c.ACLs[i].Ingress, c.ACLs[i].Egress = slices.Clone(acl.Ingress), slices.Clone(acl.Egress)
	}
	for i, subnet := range c.Subnets {
		c.Subnets[i].Tags = maps.Clone(subnet.Tags)
	}
	c.PrefixLists = maps.Clone(w.PrefixLists)
	c.Tables, c.Instances = nil, nil
	for _, table := range w.Tables {
		t := *table
		t.Tags, t.Routes = maps.Clone(t.Tags), slices.Clone(t.Routes)
		c.Tables = append(c.Tables, &t)
	}
	for _, instance := range w.Instances {
		i := *instance
		i.Tags, i.Interfaces = maps.Clone(i.Tags), slices.Clone(i.Interfaces)
		c.Instances = append(c.Instances, &i)
	}
	return &c
}
