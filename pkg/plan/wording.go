package plan

import (
	"regexp"
	"strings"
)

// A tag, and so a cluster ID, may hold any character. In a finding, backquotes mark a command.

// asText spells out the backquotes in text that comes from a tag.
func asText(text string) string { return strings.ReplaceAll(text, "`", `\x60`) }

var (
	plainWord    = regexp.MustCompile(`^[\w=,./:@+-]+$`)
	shellEscapes = strings.NewReplacer("'", `'\''`, "`", `'$'\x60''`)
)

// shellWord quotes text that comes from a tag for a suggested command.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + shellEscapes.Replace(text) + "'"
}

// remedy chooses between a remedy that offers a key of [Routes], and one that does not.
func (p *planner) remedy(withKeys, without string) string {
	if p.Policy.NoConfigKeys {
		return without
	}
	return withKeys
}
