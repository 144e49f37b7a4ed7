package discover

import (
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
)

// commandLine returns the words of a container's command and arguments, with its
// environment's variables filled in. A shell script among them is split into its
// words. That is no shell, but it is enough to find flags, whose values have no spaces.
func commandLine(c *v1.Container) []string {
	env := map[string]string{}
	for _, variable := range c.Env {
		env[variable.Name] = variable.Value
	}
	var words []string
	for _, arg := range slices.Concat(c.Command, c.Args) {
		for _, variable := range c.Env {
			arg = strings.ReplaceAll(arg, "$("+variable.Name+")", variable.Value)
		}
		if strings.HasPrefix(arg, "--") || !strings.ContainsAny(arg, " \n") {
			words = append(words, arg)
		} else {
			words = append(words, scriptWords(arg, env)...)
		}
	}
	return words
}

var shellPunctuation = strings.NewReplacer(`"`, "", "'", "", `\`, "", ";", " ")

// scriptWords leaves out comments, and follows assignments of the form NAME=value.
func scriptWords(script string, env map[string]string) []string {
	var words []string
	for line := range strings.Lines(script) {
		for _, word := range strings.Fields(shellPunctuation.Replace(line)) {
			if strings.HasPrefix(word, "#") {
				break
			}
			word = os.Expand(word, func(name string) string {
				if value, known := env[name]; known {
					return value
				}
				return "${" + name + "}"
			})
			if name, value, assigns := strings.Cut(word, "="); assigns && !strings.HasPrefix(name, "-") {
				env[name] = value
			}
			words = append(words, word)
		}
	}
	return words
}

// runs reports whether a container's name, image or program contains one of the names.
func runs(c *v1.Container, words []string, names ...string) bool {
	identity := c.Name + " " + path.Base(c.Image)
	for i, word := range words {
		startsCommand := i == 0 && len(c.Command) > 0 || i > 0 && slices.Contains([]string{"exec", "-c"}, words[i-1])
		if startsCommand {
			identity += " " + word
		}
	}
	return slices.ContainsFunc(names, func(name string) bool { return strings.Contains(identity, name) })
}

// parseFlags sets the flags that define has defined, and ignores the other words.
func parseFlags(words []string, define func(*pflag.FlagSet)) error {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)
	// pflag would take a script's "test -h" for a request for help.
	flags.BoolP("help", "h", false, "")
	define(flags)
	// A wrapper such as go-runner or tini puts "--" before the program's own flags.
	return flags.Parse(slices.DeleteFunc(slices.Clone(words), func(word string) bool { return word == "--" }))
}
