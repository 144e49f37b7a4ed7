package render

import (
	"slices"
	"strings"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// Flags are the flags that a suggested command needs in order to act on what
// the user's own command looked at. Each is written by Flag.
type Flags struct {
	Plugin, Kubectl, AWS []string
}

// Flag writes a flag and its value so that a shell reads the value as text.
func Flag(name, value string) string { return "--" + name + "=" + phrase.ShellWord(value) }

// AddTo appends the flags to each command that a text has in backquotes.
func (f Flags) AddTo(text string) string {
	parts := strings.Split(text, "`")
	for i := 1; i < len(parts); i += 2 {
		var flags []string
		switch {
		case strings.HasPrefix(parts[i], "kubectl podroutes "):
			flags = f.Plugin
		case strings.HasPrefix(parts[i], "kubectl "):
			flags = f.Kubectl
		case strings.HasPrefix(parts[i], "aws "):
			flags = f.AWS
		}
		parts[i] = strings.Join(append([]string{parts[i]}, flags...), " ")
	}
	return strings.Join(parts, "`")
}

func (f Flags) addToFixes(findings []plan.Finding) []plan.Finding {
	findings = slices.Clone(findings)
	for i := range findings {
		findings[i].Fix = f.AddTo(findings[i].Fix)
	}
	return orEmpty(findings)
}
