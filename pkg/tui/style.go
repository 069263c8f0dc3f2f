package tui

import (
	"strings"

	"github.com/charmbracelet/x/ansi"

	"sbx/internal/base/termtext"
)

// An ink is the parameters of an SGR sequence. The colours are the terminal's
// own sixteen, so they suit its background without asking what that is.
type ink string

const (
	plain   ink = ""
	bold    ink = "1"
	faint   ink = "2"
	inverse ink = "7"
	red     ink = "31"
	green   ink = "32"
	yellow  ink = "33"
	blue    ink = "34"
	cyan    ink = "36"
)

type style struct{ color bool }

// paint is the one way for text to reach the screen, and disarms its control characters.
func (s style) paint(i ink, text string) string {
	text = termtext.Line(text)
	if i == plain || text == "" || !s.color && i != bold && i != faint && i != inverse {
		return text
	}
	return "\x1b[" + string(i) + "m" + text + "\x1b[m"
}

func widthOf(text string) int { return ansi.StringWidth(termtext.Line(text)) }

// fit gives text that takes exactly width cells once it is painted.
func fit(text string, width int, right bool) string {
	text = ansi.Truncate(termtext.Line(text), width, "…")
	padding := strings.Repeat(" ", max(width-ansi.StringWidth(text), 0))
	if right {
		return padding + text
	}
	return text + padding
}

// wrap paints text on at most limit lines.
func (s style) wrap(i ink, text string, width, limit int) (lines []string) {
	safe := strings.ReplaceAll(termtext.Lines(text), "\t", " ")
	all := strings.Split(ansi.Wrap(safe, max(width-2, 1), ""), "\n")
	if limit = max(limit, 1); len(all) > limit {
		all = append(all[:limit-1], all[limit-1]+"…")
	}
	for _, line := range all {
		lines = append(lines, " "+s.paint(i, line))
	}
	return lines
}
