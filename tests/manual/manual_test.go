package manual

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/multiroute-ccm/multiroute/tests/harness"
)

var (
	codeBlock = regexp.MustCompile("(?s)```.*?```")
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
	link      = regexp.MustCompile(`\]\(([^)]+)\)`)
	// punctuation is what GitHub drops from a heading when it makes the anchor.
	punctuation = regexp.MustCompile(`[^\w -]`)
)

// reference matches a page of the manual, with any anchor, in a path or a URL.
const reference = `docs/[a-z0-9/-]+\.md(#[a-z0-9-]+)?`

// The pull request for upstream names pages of upstream's own manual.
const notUpstream = ":!manifests/upstream"

func read(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(harness.Root(), file))
	require.NoError(t, err)
	return string(text)
}

// git returns the words that a git command prints. There must be some, so that no test passes by checking nothing.
func git(t *testing.T, args ...string) []string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "git", append([]string{"-C", harness.Root()}, args...)...).CombinedOutput()
	require.NoError(t, err, "git %s: %s", args, out)
	require.NotEmpty(t, out)
	return strings.Fields(string(out))
}

// prose returns a page without its code blocks, whose comments would look like headings.
func prose(t *testing.T, page string) string {
	t.Helper()
	return codeBlock.ReplaceAllString(read(t, page), "")
}

// sections returns the text under each of a page's headings, by its anchor.
func sections(t *testing.T, page string) map[string]string {
	t.Helper()
	text, found := prose(t, page), map[string]string{}
	bodies := heading.Split(text, -1)[1:]
	for i, match := range heading.FindAllStringSubmatch(text, -1) {
		anchor := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		require.NotContains(t, found, anchor, "%s has the same heading twice", page)
		found[anchor] = bodies[i]
	}
	return found
}

// checkTarget checks that a path from the repository's root exists, and has its anchor if it names one.
func checkTarget(t *testing.T, from, target string) {
	t.Helper()
	file, anchor, hasAnchor := strings.Cut(target, "#")
	_, exists := os.Stat(filepath.Join(harness.Root(), file))
	if assert.NoError(t, exists, "%s links to %s", from, target) && hasAnchor {
		_, found := sections(t, file)[anchor]
		assert.True(t, found, "%s links to %s, but there is no such heading", from, target)
	}
}

func TestLinksBetweenPages(t *testing.T) {
	pages, linked := git(t, "ls-files", "--cached", "--others", "--exclude-standard", "*.md"), map[string]bool{}
	for _, page := range pages {
		for _, match := range link.FindAllStringSubmatch(prose(t, page), -1) {
			switch target := match[1]; {
			case strings.HasPrefix(target, "https://"):
			case strings.HasPrefix(target, "#"):
				checkTarget(t, page, page+target)
			default:
				target = path.Join(path.Dir(page), target)
				checkTarget(t, page, target)
				file, _, _ := strings.Cut(target, "#")
				linked[file] = true
			}
		}
	}
	for _, page := range pages {
		assert.True(t, linked[page] || !strings.HasPrefix(page, "docs/"), "no page links to %s", page)
	}
}

// Alerts, messages, the chart, scripts and comments all name pages.
func TestReferencesFromOtherFiles(t *testing.T) {
	for _, match := range git(t, "grep", "--no-line-number", "--untracked", "-IoE", "-e", reference, "--", ":!*.md", notUpstream) {
		colon := strings.LastIndex(match, ":")
		checkTarget(t, match[:colon], match[colon+1:])
	}
}

func TestEveryAlertLinksToItsRunbookEntry(t *testing.T) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert       string
				Annotations map[string]string
			}
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(read(t, "manifests/chart/files/alerts.yaml")), &file))
	require.NotEmpty(t, file.Groups)
	entries := sections(t, "docs/troubleshooting.md")
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			_, anchor, _ := strings.Cut(rule.Annotations["runbook_url"], "/docs/troubleshooting.md#")
			assert.Contains(t, entries[anchor], "`"+rule.Alert+"`", "the entry that %s links to", rule.Alert)
			assert.Regexp(t, `\*\*.+\*\*`, entries[anchor], "the entry for %s must say in bold what is broken", rule.Alert)
		}
	}
}
