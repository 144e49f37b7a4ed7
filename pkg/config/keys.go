package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"gopkg.in/gcfg.v1/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
)

// key is a key of [Routes].
type key struct {
	name string
	set  func(c *Config, value string) error
	// bare is the value of the key when it stands alone, if it may.
	bare string
}

var keys = []key{
	{name: "ClusterCIDR", set: appendClusterCIDRs},
	{name: "TableID", set: func(c *Config, v string) error { return appendIDs(&c.Policy.TableIDs, v) }},
	{name: "TableTag", set: appendTag},
	{name: "FollowNodeSubnets", bare: "true", set: func(c *Config, v string) error { return setBool(&c.Policy.FollowNodeSubnets, v) }},
	{name: "ExcludeTableID", set: func(c *Config, v string) error { return appendIDs(&c.Policy.ExcludeTableIDs, v) }},
	{name: "RemovalDelay", set: setRemovalDelay},
	{name: "RouteQuota", set: setRouteQuota},
	{name: "DryRun", bare: "true", set: func(c *Config, v string) error { return setBool(&c.DryRun, v) }},
	{name: "PodCIDRSource", set: setPodCIDRSource},
	{name: "HoldNodes", bare: "true", set: func(c *Config, v string) error { return setBool(&c.HoldNodes, v) }},
	{name: "StartupTaint", set: setStartupTaint},
	{name: "ClusterAlias", set: appendAliases},
}

var (
	tableID = regexp.MustCompile(`^rtb-[0-9a-f]{1,17}$`)
	// semicolonList is a list of tables or CIDRs whose tail would be dropped as a comment.
	semicolonList = regexp.MustCompile(`(rtb-[0-9a-f]+|/\d+)(;\s*(rtb-[0-9a-f]+|[[:xdigit:].:]+/\d+))+;?$`)
	// semicolonWords is the same for IDs that have no fixed form. A comment has a space before it, or several words.
	semicolonWords = regexp.MustCompile(`^=[^;#]*[^\s;#](;\s*[\w.-]+)+;?$`)
)

// set reads the value of a key from the rest of its line.
func (c *Config) set(k key, rest string) error {
	if !strings.HasPrefix(rest, "=") {
		if k.bare == "" || strings.HasPrefix(rest, ":") {
			return fmt.Errorf("write it as %s = value", k.name)
		}
		return k.set(c, k.bare)
	}
	var line struct{ Section struct{ Value string } }
	if err := parse(&line, "[section]\nvalue"+rest); err != nil {
		return fmt.Errorf("the quotes or backslashes in %q do not pair up", strings.TrimSpace(rest[1:]))
	}
	value := line.Section.Value
	tail := semicolonList.FindString(rest)
	cutShort := tail != "" && !strings.Contains(value, ";") && strings.Index(rest, tail) < strings.IndexAny(rest, ";#")
	if cutShort || k.name == "ClusterAlias" && semicolonWords.MatchString(rest) {
		return errors.New("a semicolon starts a comment; separate the items by commas")
	}
	return k.set(c, unquote(value))
}

// unquote removes the single quotes that gcfg leaves.
func unquote(value string) string {
	value = strings.TrimSpace(value)
	if inner, ok := strings.CutPrefix(value, "'"); ok && strings.Index(inner, "'") == len(inner)-1 && inner != "" {
		return inner[:len(inner)-1]
	}
	return value
}

// splitList returns the items of a list that commas or spaces separate.
func splitList(value string) []string {
	items := strings.FieldsFunc(value, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	for i, item := range items {
		items[i] = unquote(item)
	}
	return items
}

func appendIDs(ids *[]string, value string) error {
	for _, id := range splitList(value) {
		if !tableID.MatchString(id) {
			return fmt.Errorf("%q is not a route table ID such as rtb-0a1b2c3d4e5f67890", id)
		}
		*ids = append(*ids, id)
	}
	return nil
}

func appendTag(c *Config, value string) error {
	if value == "" {
		return nil
	}
	name, want, hasValue := strings.Cut(value, "=")
	tag := plan.Tag{Key: unquote(name), Value: unquote(want), AnyValue: !hasValue}
	if tag.Key == "" {
		return fmt.Errorf("%q has no tag key; write key=value or key", value)
	}
	c.Policy.TableTags = append(c.Policy.TableTags, tag)
	return nil
}

func setBool(into *bool, value string) error {
	parsed, err := types.ParseBool(value)
	if err != nil {
		return fmt.Errorf("%q is not true or false", value)
	}
	*into = parsed
	return nil
}

func setRemovalDelay(c *Config, value string) error {
	delay, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(value, " ", "")))
	if err != nil || delay < 0 {
		return fmt.Errorf("%q is not a duration such as 90s, 5m or 1h", value)
	}
	c.Policy.RemovalDelay = delay
	return nil
}

func setRouteQuota(c *Config, value string) error {
	quota, err := strconv.ParseInt(value, 10, 24)
	if err != nil || quota < 1 {
		return fmt.Errorf("%q is not a number of routes such as 500", value)
	}
	c.Policy.RouteQuota = int(quota)
	return nil
}

func setPodCIDRSource(c *Config, value string) (err error) {
	c.PodCIDRSource, err = podcidr.ParseSource(value)
	return err
}

// reservedTaints are the prefixes of the taints that Kubernetes itself manages.
// Removing one would undo a cordon, or open the control plane to every pod.
var reservedTaints = []string{"node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "node-role.kubernetes.io/"}

// setStartupTaint also accepts a whole taint, key=value:effect, as it is written for the kubelet.
func setStartupTaint(c *Config, value string) error {
	key, effect, _ := strings.Cut(value, ":")
	key, _, _ = strings.Cut(key, "=")
	key = strings.TrimSpace(key)
	switch {
	case value == "":
	case len(validation.IsQualifiedName(key)) > 0 || strings.Contains(effect, ":"):
		return fmt.Errorf("%q is not the key of one taint, such as example.com/pod-routes", value)
	case slices.ContainsFunc(reservedTaints, func(prefix string) bool { return strings.HasPrefix(key, prefix) }):
		return fmt.Errorf("the taint %s is managed by Kubernetes; choose a key of your own", key)
	}
	c.StartupTaint = key
	return nil
}

// appendAliases also accepts a cluster tag as the console shows it, in either of its forms.
func appendAliases(c *Config, value string) error {
	for _, item := range splitList(value) {
		name, tagValue, _ := strings.Cut(item, "=")
		id := item
		if tagged := plan.ClusterIDs(map[string]string{name: tagValue}); len(tagged) == 1 {
			id = tagged[0]
		}
		if id == "" || strings.ContainsAny(id, "=*;[]") || strings.HasSuffix(id, "/") {
			return fmt.Errorf("%q is not a cluster ID, which is the part of a tag's key after kubernetes.io/cluster/", item)
		}
		if !slices.Contains(c.Policy.ClusterAliases, id) {
			c.Policy.ClusterAliases = append(c.Policy.ClusterAliases, id)
		}
	}
	return nil
}
