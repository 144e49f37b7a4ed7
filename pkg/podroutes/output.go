package podroutes

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/yaml"
)

const width = 80

type colour string

const (
	plain  colour = ""
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
)

// page builds text for a terminal. Whatever goes into it is made printable first.
type page struct {
	strings.Builder
	coloured bool
}

func newPage(out io.Writer) *page {
	return &page{coloured: printers.AllowsColorOutput(out) && os.Getenv("NO_COLOR") == ""}
}

// printable spells out control and invisible characters, which a tag may contain.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return b.String()
}

func (p *page) write(c colour, text string) {
	if text = printable(text); p.coloured && c != plain {
		text = "\x1b[" + string(c) + "m" + text + "\x1b[0m"
	}
	p.WriteString(text)
}

func (p *page) end() { p.WriteByte('\n') }

func (p *page) line(c colour, format string, args ...any) {
	p.write(c, fmt.Sprintf(format, args...))
	p.end()
}

// item writes a label and beside it a wrapped text. A command in backquotes gets
// lines of its own that can be pasted into a shell.
func (p *page) item(c colour, label, text string) {
	p.write(c, label)
	indent := strings.Repeat(" ", utf8.RuneCountInString(label))
	var lines []string
	for i, part := range strings.Split(printable(text), "`") {
		if i%2 == 0 {
			lines = append(lines, wrap(strings.Fields(part), width-len(indent))...)
			continue
		}
		const continuation = " \\"
		command := wrap(strings.Split(strings.ReplaceAll(part, " --", "\n--"), "\n"), width-len(indent)-len("    "+continuation))
		lines = append(lines, "  "+strings.Join(command, continuation+"\n"+indent+"    "))
	}
	p.WriteString(strings.Join(lines, "\n"+indent))
	p.end()
}

func wrap(words []string, limit int) []string {
	var lines []string
	for _, word := range words {
		if last := len(lines) - 1; last >= 0 && utf8.RuneCountInString(lines[last]+" "+word) <= limit {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}

func (p *page) flush(out io.Writer) error {
	_, err := io.WriteString(out, p.String())
	p.Reset()
	return err
}

// print writes a report as --output asks, or else lets text write it.
func (o *options) print(report any, text func(*page)) error {
	var data []byte
	var err error
	switch o.output {
	case "json":
		data, err = json.MarshalIndent(report, "", "  ")
		data = append(data, '\n')
	case "yaml":
		data, err = yaml.Marshal(report)
	default:
		p := newPage(o.Out)
		text(p)
		return p.flush(o.Out)
	}
	if err == nil {
		_, err = o.Out.Write(data)
	}
	return err
}

// some lists the first few names, and counts the rest.
func some(names []string) string {
	const shown = 3
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// orEmpty keeps a list from being null in JSON.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
