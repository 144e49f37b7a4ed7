// Package config reads the cloud config: upstream's [Global] and
// [ServiceOverride] sections as upstream does, and [Routes] strictly.
package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"gopkg.in/gcfg.v1"
	upstream "k8s.io/cloud-provider-aws/pkg/providers/v1/config"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/routes"
)

const maxSize = 1 << 20

// Config is a cloud config.
type Config struct {
	Upstream upstream.CloudConfig
	// Policy is [Routes], with [Global] RouteTableID among its TableIDs.
	Policy plan.Policy
	DryRun bool
	// Text is the file in a form that upstream can read.
	Text string
	// Warnings name lines that are accepted but have no effect.
	Warnings []string
}

// Load reads the file at path. An empty path gives the defaults.
func Load(path string) (*Config, error) {
	if path == "" {
		return Read(nil)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cloud config: %w", err)
	}
	defer file.Close()
	config, err := Read(file)
	if err != nil {
		return nil, fmt.Errorf("cloud config %s: %w", path, err)
	}
	return config, nil
}

// Read reads a cloud config. A nil reader gives the defaults.
func Read(r io.Reader) (*Config, error) {
	c := &Config{Policy: plan.DefaultPolicy()}
	if r == nil {
		return c, nil
	}
	data, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	if err != nil {
		return nil, err
	}
	if c.Text, err = decode(data); err != nil {
		return nil, err
	}
	if err := c.readRoutes(); err != nil {
		return nil, err
	}
	if err := parse(&c.Upstream, c.Text); err != nil {
		return nil, fmt.Errorf("not a valid INI file: %w", err)
	}
	if err := c.Upstream.ValidateOverrides(); err != nil {
		return nil, fmt.Errorf("[ServiceOverride]: %w", err)
	}
	if id := c.Upstream.Global.RouteTableID; id != "" {
		c.Policy.TableIDs = append(c.Policy.TableIDs, id)
	}
	return c, nil
}

// decode returns the text without a byte-order mark, and with LF line ends.
func decode(data []byte) (string, error) {
	switch {
	case len(data) > maxSize:
		return "", errors.New("the file is larger than 1 MiB; is it the right one?")
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), bytes.HasPrefix(data, []byte{0xfe, 0xff}), bytes.IndexByte(data, 0) >= 0:
		return "", errors.New("the file's encoding is UTF-16, or it is not text; save it as UTF-8")
	}
	text := strings.ReplaceAll(strings.TrimPrefix(string(data), "\ufeff"), "\r\n", "\n")
	if !strings.Contains(strings.TrimSuffix(text, "\n"), "\n") {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	for i, line := range strings.Split(text, "\n") {
		if !utf8.ValidString(line) {
			return "", fmt.Errorf("line %d: the encoding is not UTF-8; save the file as UTF-8", i+1)
		}
	}
	return text, nil
}

// parse is upstream's way of reading, which ignores unknown sections and keys.
func parse(into any, text string) (err error) {
	defer func() {
		// gcfg panics on some escapes that its own scanner lets through.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return gcfg.FatalOnly(gcfg.ReadStringInto(into, text))
}

var regionPrefix = regexp.MustCompile(`^[A-Za-z]+(-[A-Za-z]+)*-[0-9]+`)

// RegionOf returns the region of an Availability, Local or Wavelength Zone.
func RegionOf(zone string) string { return regionPrefix.FindString(zone) }

// Region returns the configured region, if there is one. Zone outranks Region.
func (c *Config) Region() string {
	return cmp.Or(RegionOf(c.Upstream.Global.Zone), c.Upstream.Global.Region)
}

// Cluster returns the cluster ID and VPC, where the config decides them. As
// upstream has it, VPC counts only beside a cluster ID and a SubnetID or RoleARN.
func (c *Config) Cluster() plan.Cluster {
	global := c.Upstream.Global
	cluster := plan.Cluster{ID: cmp.Or(global.KubernetesClusterID, global.KubernetesClusterTag)}
	if cluster.ID != "" && (global.SubnetID != "" || global.RoleARN != "") {
		cluster.VPC = global.VPC
	}
	return cluster
}

// ParseClusterCIDR reads the value of --cluster-cidr: one CIDR, or one of each family.
func ParseClusterCIDR(value string) ([]netip.Prefix, error) {
	if strings.TrimSpace(value) == "" {
		return nil, errors.New("it is not set")
	}
	var cidrs []netip.Prefix
	for text := range strings.SplitSeq(value, ",") {
		cidr, ok := routes.ParseCIDR(strings.TrimSpace(text))
		if !ok {
			return nil, fmt.Errorf("%q is not a CIDR", text)
		}
		if cidr.Bits() == 0 {
			// Every route to one of the cluster's instances would be ours, the default route too.
			return nil, fmt.Errorf("%s is every address, not a pod range", cidr)
		}
		cidrs = append(cidrs, cidr)
	}
	if len(cidrs) > 2 || len(cidrs) == 2 && plan.FamilyOf(cidrs[0]) == plan.FamilyOf(cidrs[1]) {
		return nil, fmt.Errorf("%q has more than one CIDR of a family", value)
	}
	return cidrs, nil
}
