// Package config reads the cloud config: upstream's [Global] and
// [ServiceOverride] sections as upstream does, and [Routes] strictly.
// It also builds the AWS clients, with the role and endpoints that the config names.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"gopkg.in/gcfg.v1"
	upstream "k8s.io/cloud-provider-aws/pkg/providers/v1/config"

	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
)

const maxSize = 1 << 20

// Config is a cloud config.
type Config struct {
	Upstream upstream.CloudConfig
	// ClusterCIDRs is [Routes] ClusterCIDR, or the flag once UseClusterCIDRFlag has been called. It may be empty.
	ClusterCIDRs []netip.Prefix
	// Policy is [Routes], with [Global] RouteTableID among its TableIDs.
	Policy plan.Policy
	DryRun bool
	// PodCIDRSource says where a Node's pod CIDRs come from.
	PodCIDRSource podcidr.Source
	// HoldNodes says whether a joining Node is marked NetworkUnavailable until it is ready.
	HoldNodes bool
	// StartupTaint is the key of the taint to remove from a ready Node. If it is
	// empty, none is removed.
	StartupTaint string
	// Text is the file in a form that upstream can read.
	Text string
	// Warnings name lines that are accepted but have no effect, or not the one that was meant.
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
	c := &Config{Policy: plan.DefaultPolicy(), PodCIDRSource: podcidr.Auto, HoldNodes: true, StartupTaint: nodepatch.DefaultTaint}
	if r == nil {
		return c, nil
	}
	data, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxSize {
		return nil, errors.New("the file is larger than 1 MiB; is it the right one?")
	}
	text, err := decode(data)
	if err != nil {
		return nil, err
	}
	c.Text = withLineFeeds(text)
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
		c.Policy.TableIDs, c.Policy.OthersLeftOut = append(c.Policy.TableIDs, id), true
	}
	return c, nil
}

// decode returns the text of a file, which is UTF-8 unless a byte-order mark says UTF-16.
func decode(data []byte) (string, error) {
	text, _, err := transform.String(unicode.BOMOverride(encoding.UTF8Validator), string(data))
	if err != nil {
		return "", fmt.Errorf("line %d: the encoding is not UTF-8; save the file as UTF-8", strings.Count(text, "\n")+1)
	}
	return text, nil
}

// withLineFeeds ends every line with LF, the only line end that gcfg knows. A
// lone CR ends a line only in a file that has no other line ends. Elsewhere
// upstream skips it, and the rest of a comment must not turn into a setting.
func withLineFeeds(text string) string {
	text = strings.ReplaceAll(text, "\r\n", "\n")
	if strings.Contains(strings.TrimSuffix(text, "\n"), "\n") {
		return text
	}
	return strings.ReplaceAll(text, "\r", "\n")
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

// Cluster returns as much of the cluster's ID, VPC and CIDRs as the config decides. As in
// upstream, the key VPC counts only together with a cluster ID and a SubnetID or RoleARN.
func (c *Config) Cluster() plan.Cluster {
	global := c.Upstream.Global
	cluster := plan.Cluster{ID: cmp.Or(global.KubernetesClusterID, global.KubernetesClusterTag), CIDRs: c.ClusterCIDRs}
	if cluster.ID != "" && (global.SubnetID != "" || global.RoleARN != "") {
		cluster.VPC = global.VPC
	}
	return cluster
}
