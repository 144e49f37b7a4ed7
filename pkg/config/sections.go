package config

import (
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"

	"github.com/hbollon/go-edlib"
)

var (
	header = regexp.MustCompile(`^\[\s*([^\]";#]*?)\s*("[^"]*")?\s*\]`)
	// assignment splits a line at the end of its key, however the key is spelt.
	assignment = regexp.MustCompile(`(?s)^([^=:;#]*?)\s*([=:;#].*)?$`)
	// continued matches a line that ends in a backslash outside quotes and comments.
	continued = regexp.MustCompile(`^([^";#\\]|\\"|"([^"\\]|\\.)*")*\\$`)
)

// readRoutes goes through the file line by line, because gcfg cannot say which
// key it did not know, or where. Values are still gcfg's to unquote.
func (c *Config) readRoutes() error {
	section := ""
	for number, line := range statements(c.Text) {
		if match := header.FindStringSubmatch(line); match != nil {
			section = match[1]
			if d := distance(section, "routes"); d == 1 || d == 0 && match[2] != "" {
				return fmt.Errorf("line %d: unknown section %s; did you mean [Routes]?", number, match[0])
			}
			continue
		}
		if strings.HasPrefix(line, "[") {
			return fmt.Errorf("line %d: %q is not a section header such as [Routes]", number, line)
		}

		match := assignment.FindStringSubmatch(line)
		typed, rest := match[1], match[2]
		index := slices.IndexFunc(keys, func(k key) bool { return strings.EqualFold(k.name, typed) })
		known := index >= 0
		switch {
		case strings.EqualFold(section, "routes") && !known:
			nearest := slices.MinFunc(keys, func(a, b key) int { return distance(typed, a.name) - distance(typed, b.name) })
			return fmt.Errorf("line %d: unknown key %q in [Routes]; did you mean %s?", number, typed, nearest.name)
		case strings.EqualFold(section, "routes"):
			if err := c.set(keys[index], rest); err != nil {
				return fmt.Errorf("line %d: [Routes] %s: %w", number, typed, err)
			}
		case !known:
			// Upstream keeps such a space in the value, so we must too, but nobody means it.
			if value, _, _ := strings.Cut(strings.ReplaceAll(rest, "#", ";"), ";"); strings.ContainsRune(value, '\u00a0') {
				c.Warnings = append(c.Warnings, fmt.Sprintf("line %d: the value of %s has a no-break space in it, as text copied from a web page may; type the line again", number, typed))
			}
		case strings.Contains(strings.ToLower(section), "rout") || distance(section, "routes") <= 2:
			return fmt.Errorf("line %d: %s is in the unknown section [%s]; did you mean [Routes]?", number, typed, section)
		default:
			c.Warnings = append(c.Warnings, fmt.Sprintf("line %d: %s has no effect in [%s]; it belongs in [Routes]", number, typed, section))
		}
	}
	return nil
}

// statements yields the lines that are not blank or comments, each joined with
// its continuations, and their numbers.
func statements(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		lines := strings.Split(text, "\n")
		for i := 0; i < len(lines); i++ {
			start := i
			for i+1 < len(lines) && continued.MatchString(lines[i]) {
				i++
			}
			line := strings.TrimSpace(strings.Join(lines[start:i+1], "\n"))
			if line != "" && line[0] != ';' && line[0] != '#' && !yield(start+1, line) {
				return
			}
		}
	}
}

// distance counts the letters to add, drop, change or swap to turn one word into
// the other, whatever their case.
func distance(from, to string) int {
	return edlib.OSADamerauLevenshteinDistance(strings.ToLower(from), strings.ToLower(to))
}
