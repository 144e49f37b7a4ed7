package phrase

import (
	"regexp"
	"strings"
)

// A tag, a flag's value or a CNI's setting may hold any character. In a finding, backquotes mark a command.

// AsText spells out the backquotes in text that comes from a user.
func AsText(text string) string { return strings.ReplaceAll(text, "`", `\x60`) }

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// shellEscapes keeps a quoted value in one piece. A backquote would end the
// command in the text of a fix, and a line may be broken at a space before two dashes.
var shellEscapes = strings.NewReplacer("'", `'\''`, "`", `'$'\x60''`, " --", " ''--")

// ShellWord quotes text for a suggested command, so that a shell reads it as one word.
func ShellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + shellEscapes.Replace(text) + "'"
}
