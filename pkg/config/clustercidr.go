package config

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	netutils "k8s.io/utils/net"

	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
)

// UseClusterCIDRFlag sets ClusterCIDRs from the value of --cluster-cidr, unless that is empty.
// If the cloud config names other ranges, nobody can tell which are meant, so that is an error.
func (c *Config) UseClusterCIDRFlag(value string) error {
	if value == "" {
		return nil
	}
	key := c.ClusterCIDRs
	if err := c.setClusterCIDRs(value); err != nil {
		return fmt.Errorf("--cluster-cidr: %w", err)
	}
	if key != nil && !sets.New(key...).Equal(sets.New(c.ClusterCIDRs...)) {
		return fmt.Errorf("--cluster-cidr is %v, but [Routes] ClusterCIDR is %v; remove one, or make them equal", c.ClusterCIDRs, key)
	}
	return nil
}

// appendClusterCIDRs reads one line of the key ClusterCIDR, which may be repeated.
func appendClusterCIDRs(c *Config, value string) error {
	if value == "" {
		return nil
	}
	// The earlier lines are read along with it, so that a range that repeats one of theirs is noticed.
	for _, cidr := range slices.Backward(c.ClusterCIDRs) {
		value = cidr.String() + "," + value
	}
	return c.setClusterCIDRs(value)
}

func (c *Config) setClusterCIDRs(value string) error {
	cidrs, warnings, err := ParseClusterCIDRs(value)
	c.ClusterCIDRs, c.Warnings = cidrs, append(c.Warnings, warnings...)
	return err
}

// ParseClusterCIDRs reads a list of any number of ranges, of either family. Host bits are
// cleared, as Kubernetes clears them, and a range that lies inside another is left out.
// There is a warning for each range that is not used as it was typed.
func ParseClusterCIDRs(value string) (cidrs []netip.Prefix, warnings []string, err error) {
	var listed []netip.Prefix
	for _, text := range splitList(value) {
		cidr := podcidr.Parse(text)
		if !cidr.IsValid() {
			return nil, nil, fmt.Errorf("%q is not a CIDR", text)
		}
		if cidr.Bits() == 0 {
			// Every route to one of the cluster's instances would be ours, the default route too.
			return nil, nil, fmt.Errorf("%s is every address, not a pod range", cidr)
		}
		// Host bits usually mean a mistyped length, as in /1 for /11.
		address, _, _ := strings.Cut(text, "/")
		if !netutils.ParseIPSloppy(address).Equal(cidr.Addr().AsSlice()) {
			warnings = append(warnings, fmt.Sprintf("%s has host bits set, so the range really used is %s; check the prefix length", text, cidr))
		}
		if slices.Contains(listed, cidr) {
			warnings = append(warnings, fmt.Sprintf("%s is listed more than once", cidr))
			continue
		}
		listed = append(listed, cidr)
	}
	if len(listed) == 0 {
		return nil, nil, errors.New("it is not set")
	}

	for _, cidr := range listed {
		wider := slices.IndexFunc(listed, func(other netip.Prefix) bool { return other.Bits() < cidr.Bits() && other.Overlaps(cidr) })
		if wider >= 0 {
			warnings = append(warnings, fmt.Sprintf("%s lies inside %s, so only the wider range is used", cidr, listed[wider]))
			continue
		}
		cidrs = append(cidrs, cidr)
	}
	return cidrs, warnings, nil
}
