package plan

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// Input is everything that a plan depends on. Compute does not modify it.
type Input struct {
	Cluster Cluster
	Policy  Policy
	// Tables are route tables of the cluster's VPC: at least those that the policy selects, and those that Nodes use.
	Tables []Table
	// Instances are keyed by ID. An instance that is absent has not been read,
	// and no route to it is changed.
	Instances map[string]Instance
	Nodes     []Node
	// RangesUnknown is set while the source of the Nodes' pod CIDRs cannot be read.
	// Any route may then be some Node's, so none is deleted or replaced.
	RangesUnknown bool
	// Pods holds the pods of the Nodes in Result.PodsNeeded, by the Node's name. A Node
	// that is absent has not been asked about, and the routes to it stay until it has.
	Pods map[string]NodePods
	// AskAboutAll has the plan look for pods even behind a route that nothing needs gone,
	// for a caller that will delete it anyway.
	AskAboutAll bool
	// Memory may be left empty by a caller that has no past.
	Memory Memory `json:"-"`
}

// NamesThisCluster reports whether one of the IDs is the cluster's, or an alias of it.
func (in *Input) NamesThisCluster(ids []string) bool {
	return slices.ContainsFunc(ids, func(id string) bool { return id == in.Cluster.ID || slices.Contains(in.Policy.ClusterAliases, id) })
}

// Zones returns the zone of each of some instances, or "" if neither an earlier read nor a Node shows it.
func (in *Input) Zones(ids []string) map[string]string {
	zones := map[string]string{}
	for _, id := range ids {
		zones[id] = in.Instances[id].Zone
	}
	for _, node := range in.Nodes {
		if zone, wanted := zones[node.Instance]; wanted && zone == "" {
			zones[node.Instance] = node.Zone
		}
	}
	return zones
}

// Cluster says which cluster is being routed.
type Cluster struct {
	ID    string         `json:"id"`
	VPC   string         `json:"vpc"`
	CIDRs []netip.Prefix `json:"cidrs"`
}

// Contains reports whether p lies wholly inside one of the cluster's CIDRs.
func (c Cluster) Contains(p netip.Prefix) bool {
	return slices.ContainsFunc(c.CIDRs, func(cidr netip.Prefix) bool { return contains(cidr, p) })
}

// Policy holds the operator's choices.
type Policy struct {
	// TableIDs and TableTags name the tables to manage. A table must match all
	// of the tags. With neither, the tables with the cluster's tag are managed.
	TableIDs  []string
	TableTags []Tag
	// FollowNodeSubnets adds the tables that the Nodes' subnets use, and those
	// that already route a Node's pod CIDR to it.
	FollowNodeSubnets bool
	ExcludeTableIDs   []string
	// OthersLeftOut says that the tables which are not managed are left out on purpose, as
	// [Global] RouteTableID leaves them out. No Node then waits for its own table to be managed.
	OthersLeftOut bool
	// RemovalDelay is how long a working route stays once its Node has other pod CIDRs.
	// After that, it still stays for as long as a pod uses it.
	RemovalDelay time.Duration
	// RouteQuota is the number of routes of each family that a table is said to take.
	// It never keeps a route from being tried.
	RouteQuota int
	// ClusterAliases are further cluster IDs that the Nodes' instances may be tagged
	// with. They select no table.
	ClusterAliases []string
}

// DefaultPolicy returns the policy of an operator who has chosen nothing.
func DefaultPolicy() Policy {
	return Policy{RemovalDelay: 5 * time.Minute, RouteQuota: 500}
}

// Tag matches a tag by exact text.
type Tag struct {
	Key, Value string
	AnyValue   bool
}

func (t Tag) String() string {
	if t.AnyValue {
		return t.Key
	}
	return t.Key + "=" + t.Value
}

// Quota identifies one table's allowance of routes for one address family.
type Quota struct {
	Table  string
	Family Family
}

// Family is an IP address family.
type Family string

// The address families.
const (
	IPv4 Family = "ipv4"
	IPv6 Family = "ipv6"
)

// FamilyOf returns the family of p. The zero prefix counts as IPv4.
func FamilyOf(p netip.Prefix) Family {
	if p.Addr().Is6() {
		return IPv6
	}
	return IPv4
}

// Table is a VPC route table.
type Table struct {
	ID string
	// Owner is the account that the table belongs to.
	Owner string
	Tags  map[string]string
	Main  bool
	// Subnets are the explicitly associated subnets.
	Subnets []string
	// Gateway is the gateway of an edge association, if there is one.
	Gateway string
	Routes  []Route
}

// QuotaUsed counts the routes that take up the table's quota, for each family.
func (t *Table) QuotaUsed() map[Family]int {
	v4, v6 := 0, 0
	for i := range t.Routes {
		switch route := &t.Routes[i]; {
		case route.Origin == Propagated:
		case FamilyOf(route.Destination) == IPv6:
			v6++
		default:
			v4++
		}
	}
	return map[Family]int{IPv4: v4, IPv6: v6}
}

// Origin says how a route came to be in its table.
type Origin uint8

// The origins. One that this package does not know counts as Propagated, which
// is never changed and does not keep a static route out.
const (
	Propagated Origin = iota
	Static
	Local
)

// Route is one entry of a table.
type Route struct {
	// Destination is the zero prefix for a route to a prefix list.
	Destination netip.Prefix
	PrefixList  string
	Origin      Origin
	Instance    string
	Interface   string
	// Gateway is any target that is not an instance or an interface.
	Gateway   string
	Blackhole bool
	// OtherAccount is set when Instance and the table have different owners.
	// EC2 then answers that the instance does not exist, whatever its state.
	OtherAccount bool
}

// Target returns the most telling ID of what the route points at.
func (r Route) Target() string {
	return cmp.Or(r.Gateway, r.Instance, r.Interface, "an unknown target")
}

// State is an instance's state, as EC2 spells it.
type State string

// The states that planning tells apart. NotFound is not EC2's own: it stands
// for the answer that the instance does not exist, which new ones get too.
const (
	Pending      State = "pending"
	Running      State = "running"
	Stopping     State = "stopping"
	ShuttingDown State = "shutting-down"
	Terminated   State = "terminated"
	NotFound     State = "not found"
)

// Instance is an EC2 instance.
type Instance struct {
	ID, VPC, Zone string
	// Owner is the account that the instance belongs to.
	Owner string
	State State
	// Clusters are the IDs in the instance's cluster tags.
	Clusters   []string
	Interfaces []Interface
	// Prefixes are delegated to its interfaces, and need no route.
	Prefixes []netip.Prefix
	// Outdated is set when State is no evidence for a removal: the latest read
	// failed, or has not found the instance for less time than reads can lag.
	Outdated bool
	// Omitted is set, with the State NotFound, when EC2 has left the instance out of an
	// answer without saying that it does not exist. It does that for an instance that
	// ended hours ago, but also for another account's, so it proves no termination.
	Omitted bool
}

// Interface is a network interface of an instance.
type Interface struct {
	ID, Subnet      string
	Addresses       []netip.Addr
	SourceDestCheck bool
	SecurityGroups  []string
	// Card and Device are the network card's index, and the interface's index on that card.
	Card, Device int
}

// Primary returns the interface at device 0 of network card 0. Its ID is empty if EC2
// shows no such interface, as for an instance that is terminated or has just been launched.
func (i Instance) Primary() Interface {
	for _, eni := range i.Interfaces {
		if eni.Card == 0 && eni.Device == 0 {
			return eni
		}
	}
	return Interface{}
}

func (i Instance) up() bool           { return i.State == Running || i.State == Pending }
func (i Instance) inTransition() bool { return i.State == Pending || i.State == Stopping }
func (i Instance) ended() bool        { return i.State == ShuttingDown || i.State == Terminated }

// Node is a Kubernetes Node.
type Node struct {
	Name string
	// UID tells the Node from an earlier one with the same name.
	UID string
	// Instance is empty for a Node that is not, or not yet, an EC2 instance.
	Instance string
	// Ignored is set, with no Instance, for a Node that will never be routed: its providerID is no
	// EC2 instance, or the CNI has no agent for it. It is not set while a Node has no providerID.
	Ignored bool
	Windows bool
	// Zone is from the providerID or the Node's labels, and may be empty.
	Zone     string
	PodCIDRs []netip.Prefix
	// PossibleCIDRs are ranges that a CNI's objects give the Node, while it cannot be told
	// whether that CNI is in use. They get no routes, but keep those that they have.
	PossibleCIDRs []netip.Prefix
	// OnDemand is set for a Node that gets pod CIDRs only once it has pods. Its
	// source/destination check is turned off before it has any.
	OnDemand bool
	// Address is the Node's first InternalIP. It chooses the interface that routes lead to.
	Address netip.Addr
	Created time.Time
	// InService is set once pods may be running on the Node. Until then, the Node is joining.
	InService bool
}

// NodePods is the API server's answer about the pods of one Node.
type NodePods struct {
	// Pods are those that have not finished, and have addresses of their own. They are sorted by name.
	Pods []Pod
	// Forbidden is set if the caller's role may not list pods.
	Forbidden bool
}

// Pod is a pod.
type Pod struct {
	// Name has the form namespace/name.
	Name      string
	Addresses []netip.Addr
}

// The two forms of the cluster tag. One has the cluster ID at the end of its key, and the other as its value.
const (
	ClusterTagPrefix = "kubernetes.io/cluster/"
	LegacyClusterTag = "KubernetesCluster"
)

// ClusterIDs returns the sorted IDs that tags name, in either form of cluster tag.
func ClusterIDs(tags map[string]string) []string {
	var ids []string
	for key, value := range tags {
		if id, ok := strings.CutPrefix(key, ClusterTagPrefix); ok && id != "" {
			ids = append(ids, id)
		} else if key == LegacyClusterTag && value != "" {
			ids = append(ids, value)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func contains(outer, inner netip.Prefix) bool {
	return inner.Bits() >= outer.Bits() && outer.Contains(inner.Addr())
}
