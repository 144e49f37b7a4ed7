package config

import (
	"fmt"
	"iter"
	"regexp"
	"strings"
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
		key := nearestKey(typed)
		known := strings.EqualFold(key.name, typed)
		switch {
		case strings.EqualFold(section, "routes") && !known:
			return fmt.Errorf("line %d: unknown key %q in [Routes]; did you mean %s?", number, typed, key.name)
		case strings.EqualFold(section, "routes"):
			if err := c.set(key, rest); err != nil {
				return fmt.Errorf("line %d: [Routes] %s: %w", number, typed, err)
			}
		case !known:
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

func nearestKey(typed string) key {
	best, least := keys[0], distance(typed, keys[0].name)
	for _, candidate := range keys[1:] {
		if d := distance(typed, candidate.name); d < least {
			best, least = candidate, d
		}
	}
	return best
}

// distance counts the letters to add, drop, change or swap to turn one word into
// the other, whatever their case.
func distance(from, to string) int {
	const longest = 64
	a, b := []rune(strings.ToLower(from)), []rune(strings.ToLower(to))
	a = a[:min(len(a), longest)]
	var d [longest + 1][longest + 1]uint8
	for i := range len(a) + 1 {
		for j := range len(b) + 1 {
			switch {
			case i == 0 || j == 0:
				d[i][j] = uint8(i + j)
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-2][j-2])
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
			}
		}
	}
	return int(d[len(a)][len(b)])
}
