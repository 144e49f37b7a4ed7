// Package render turns findings, plans and traces into text, JSON, YAML and DOT.
package render

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Width is the number of columns that text is wrapped to.
const Width = 80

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

// item writes a label and beside it a wrapped text.
func (p *page) item(c colour, label, text string) {
	p.block(c, label, Wrap(printable(text), Width-utf8.RuneCountInString(label)))
}

// advice is item for a text of ours that has commands in backquotes. Each gets
// lines of its own, which can be pasted into a shell.
func (p *page) advice(c colour, label, text string) {
	const continuation, indent = " \\", "    "
	width := Width - utf8.RuneCountInString(label)
	var lines []string
	for i, part := range strings.Split(printable(text), "`") {
		if i%2 == 0 {
			lines = append(lines, Wrap(strings.TrimPrefix(part, ","), width)...)
			continue
		}
		command := fill(strings.Split(strings.ReplaceAll(part, " --", "\n--"), "\n"), width-len(indent+continuation))
		lines = append(lines, strings.Split("  "+strings.Join(command, continuation+"\n"+indent), "\n")...)
	}
	p.block(c, label, lines)
}

func (p *page) block(c colour, label string, lines []string) {
	p.write(c, label)
	p.WriteString(strings.Join(lines, "\n"+strings.Repeat(" ", utf8.RuneCountInString(label))))
	p.end()
}

// Wrap breaks a text into lines at its spaces.
func Wrap(text string, limit int) []string { return fill(strings.Fields(text), limit) }

func fill(words []string, limit int) []string {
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

const (
	// foldAbove is the number of alike rows beyond which they are counted, not shown.
	foldAbove = 10
	// shownOfFolded is how many of such rows are still shown, unless they are healthy.
	shownOfFolded = 3
)

// fold returns those of some alike rows that the text shows, and the number of the others.
func fold[T any](rows []T, all bool) (shown []T, folded int) {
	if all || len(rows) <= foldAbove {
		return rows, 0
	}
	return rows[:shownOfFolded], len(rows) - shownOfFolded
}

func andMore(folded int) string { return fmt.Sprintf("and %d more (--all shows them)", folded) }
