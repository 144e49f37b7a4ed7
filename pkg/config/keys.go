package config

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"gopkg.in/gcfg.v1/types"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// key is a key of [Routes].
type key struct {
	name string
	set  func(c *Config, value string) error
	// bare is the value of the key when it stands alone, if it may.
	bare string
}

var keys = []key{
	{name: "TableID", set: func(c *Config, v string) error { return appendIDs(&c.Policy.TableIDs, v) }},
	{name: "TableTag", set: appendTag},
	{name: "FollowNodeSubnets", bare: "true", set: func(c *Config, v string) error { return setBool(&c.Policy.FollowNodeSubnets, v) }},
	{name: "ExcludeTableID", set: func(c *Config, v string) error { return appendIDs(&c.Policy.ExcludeTableIDs, v) }},
	{name: "RemovalDelay", set: setRemovalDelay},
	{name: "RouteQuota", set: setRouteQuota},
	{name: "DryRun", bare: "true", set: func(c *Config, v string) error { return setBool(&c.DryRun, v) }},
}

var (
	tableID = regexp.MustCompile(`^rtb-[0-9a-f]{1,17}$`)
	// semicolonList is a list whose tail would be dropped as a comment.
	semicolonList = regexp.MustCompile(`rtb-[0-9a-f]+(;\s*rtb-[0-9a-f]+)+;?$`)
)

// set is given what follows the key on its line.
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
	if tail := semicolonList.FindString(rest); tail != "" && !strings.Contains(value, ";") && strings.Index(rest, tail) < strings.IndexAny(rest, ";#") {
		return errors.New("a semicolon starts a comment; separate IDs by commas")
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

func appendIDs(ids *[]string, value string) error {
	for _, id := range strings.FieldsFunc(value, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		if id = unquote(id); !tableID.MatchString(id) {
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
