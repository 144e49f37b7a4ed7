package snapshot

import "net/netip"

// Calico has those of Calico's settings that decide whether routed pod traffic works.
type Calico struct {
	// Group is the API group that they were read from.
	Group string
	Pools []IPPool
	// ClusterRoutes is the value of programClusterRoutes, by the name of the FelixConfiguration.
	ClusterRoutes map[string]string
	// Blocks has Calico's name for the Node of each block. It is empty unless Calico's own IPAM is in use.
	Blocks map[netip.Prefix]string
	// MayBorrow is set if strictAffinity is known to be off.
	MayBorrow bool
}

// IPPool is one of Calico's pools, with the field names of its spec. An absent field keeps its zero value.
type IPPool struct {
	Name        string       `json:"name"`
	CIDR        netip.Prefix `json:"cidr"`
	IPIPMode    string       `json:"ipipMode"`
	VXLANMode   string       `json:"vxlanMode"`
	NATOutgoing bool         `json:"natOutgoing"`
	Disabled    bool         `json:"disabled"`
	AllowedUses []string     `json:"allowedUses"`
}

// Cilium is the ConfigMap that Cilium's agents are configured by.
type Cilium struct {
	// Name has the form namespace/name.
	Name string
	// Keys has only the keys that are checked, since a dump must not carry the others.
	Keys map[string]string
}
