// Package snapshot is a cluster and its VPC at one moment, as plain data.
// Package discover fills it in, and packages diagnose and render only read it.
// A part that could not be read has an error beside it that says why.
package snapshot

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/internal/network"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
)

// Snapshot is everything that a command has read.
type Snapshot struct {
	// Input has a name in JSON, as Pods below would otherwise hide Input.Pods.
	plan.Input `json:"Input"`
	// Plan is the controller's plan for Input.
	Plan     *plan.Result `json:"-"`
	Now      time.Time
	Settings Settings
	// SettingsProblems are reasons to think that the settings are not this cluster's, each
	// with the flag that settles it. With any of them, cleanup deletes nothing.
	SettingsProblems []string
	// SettingsWarnings are about how the cloud config or the cluster CIDR is written.
	SettingsWarnings []string
	// Namespace is the one that kubectl would use.
	Namespace string

	// Details is keyed by the name of the Node.
	Details map[string]NodeDetails
	// InstancesErr says why some instances are missing from Input.Instances.
	InstancesErr error
	// NodePodsErr says why some of the Nodes that the plan asks about are missing from Input.Pods.
	NodePodsErr error
	Ranges      Ranges
	Network     network.VPC

	// The rest is read only by the commands that need it.
	Pods        []Pod
	PodsErr     error
	Controllers Controllers
	Events      []Event
	EventsErr   error
	Permissions *Permissions
	// Calico and Cilium are nil if they are not installed, or cannot be read.
	Calico               *Calico
	Cilium               *Cilium
	CalicoErr, CiliumErr error
	// ServiceCIDRs has the name of the object that each of the Services' ranges is in.
	ServiceCIDRs    map[netip.Prefix]string
	ServiceCIDRsErr error
	// Heartbeats has how long ago each Node's lease was renewed. They are read only if some Node's instance is terminated.
	Heartbeats    map[string]time.Duration
	HeartbeatsErr error
}

// Setting is a value and where it came from.
type Setting struct {
	Value string `json:"value"`
	From  string `json:"from"`
	// Guessed is set if neither the user, the controller nor the Nodes have given the value.
	Guessed bool `json:"guessed,omitempty"`
}

// Offer sets the value, unless the setting already has one.
func (s *Setting) Offer(value, from string) {
	if s.Value == "" && value != "" {
		*s = Setting{Value: value, From: from}
	}
}

// Guess is like Offer, for a value that may not be the controller's.
func (s *Setting) Guess(value, from string) {
	if s.Value == "" && value != "" {
		*s = Setting{Value: value, From: from, Guessed: true}
	}
}

// Settings are what a command works with.
type Settings struct {
	CloudConfig Setting `json:"cloudConfig"`
	ClusterCIDR Setting `json:"clusterCIDR"`
	Region      Setting `json:"region"`
	VPC         Setting `json:"vpc"`
	ClusterID   Setting `json:"clusterID"`
	// PodCIDRSource is the source in use. If auto has chosen it, From starts with "auto", and says why.
	PodCIDRSource Setting `json:"podCIDRSource"`
}

// NodeDetails is what the plugin needs to know of a Node, and the planner does not.
type NodeDetails struct {
	ProviderID   string
	InternalIPs  []netip.Addr
	Labels       map[string]string
	ControlPlane bool
	// Uninitialized is set while the Node has the taint that a cloud-controller-manager removes once it has found the instance.
	Uninitialized bool
	// KubeletReady is the condition Ready. MaxPods is the most pods that the kubelet admits, or 0 if it has not said.
	KubeletReady bool
	MaxPods      int64
	// Unavailable is set while the controller marks the Node NetworkUnavailable.
	Unavailable bool
	// Tainted is set while the Node has the startup taint.
	Tainted bool
	// Joining is set while the condition PodRoutesReady says that no pod runs on the Node yet.
	Joining bool
	// NotReady is the controller's message while the condition PodRoutesReady is false.
	NotReady string
}

// Ranges says where the Nodes' pod CIDRs came from.
type Ranges struct {
	// Source is the source in use. Auto is set if it was chosen by PodCIDRSource = auto.
	Source   podcidr.Source
	Auto     bool
	Findings []plan.Finding
	// Elsewhere holds the ranges that the other sources give, by source and Node.
	// A source that the cluster does not have, or that cannot be read, is absent.
	Elsewhere map[podcidr.Source]map[string][]netip.Prefix
}

// Pod is a running pod that is not on its Node's network.
type Pod struct {
	// Name has the form namespace/name.
	Name, Node string
	Addresses  []netip.Addr
}

// Workload is a cloud-controller-manager.
type Workload struct {
	// Name includes the kind, as in "DaemonSet kube-system/ccm".
	Name, Image    string
	Created        time.Time
	Routes, DryRun bool
	ReadyPods      int
	// Lease has the form namespace/name, and is empty if leader election is off.
	Lease string
}

// Permissions is the result of trying the controller's writes with EC2's DryRun.
type Permissions struct {
	// Identity is the ARN that they were tried as. IdentityFailure says why that is not known.
	Identity, IdentityFailure string
	Trials                    []Trial
}

// Trial is one action tried on one table or instance.
type Trial struct {
	Action, Table, Instance string
	// Optional is set for an action that the controller can do without.
	Optional bool
	// Denial is EC2's refusal, if it has refused. Failure is any other error.
	Denial, Failure string
}

// SubnetsOf returns the subnets that use a table. If the subnets could not be
// read, only those that are associated with the table or have a Node are known.
func (s *Snapshot) SubnetsOf(table *plan.Table) []network.Subnet {
	known := map[string]network.Subnet{}
	for _, id := range table.Subnets {
		known[id] = network.Subnet{ID: id}
	}
	for _, node := range s.Plan.Nodes {
		if node.Table == table.ID {
			known[node.Interface.Subnet] = network.Subnet{ID: node.Interface.Subnet, Zone: s.Instances[node.Instance].Zone}
		}
	}
	for _, subnet := range s.Network.Subnets {
		if used := plan.TableOf(s.Tables, subnet.ID); used != nil && used.ID == table.ID {
			known[subnet.ID] = subnet
		}
	}
	return slices.SortedFunc(maps.Values(known), func(a, b network.Subnet) int { return cmp.Compare(a.ID, b.ID) })
}
