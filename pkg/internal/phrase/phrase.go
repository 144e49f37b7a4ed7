// Package phrase words the lists and counts in findings and in the plugin's output.
package phrase

import (
	"fmt"
	"strings"
)

// Some lists the first few names, and counts the rest.
func Some(names []string) string {
	const shown = 3
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

// Count returns "1 table" or "2 tables".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// Named returns "Node a" or "Nodes a, b".
func Named(noun string, names []string) string {
	if len(names) != 1 {
		noun += "s"
	}
	return noun + " " + Some(names)
}

// Strings returns the text of each value.
func Strings[T fmt.Stringer](values []T) []string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = value.String()
	}
	return texts
}
