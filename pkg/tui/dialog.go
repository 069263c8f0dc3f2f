package tui

import (
	"slices"
	"strings"
	"unicode"

	tea "charm.land/bubbletea/v2"
)

const maxInput = 2048

// An input is one line of text being typed. The usual widget is not used
// because its clipboard library searches the PATH at every start of sbx.
type input struct {
	text []rune
	at   int
}

func (in *input) String() string { return strings.TrimSpace(string(in.text)) }

func (in *input) insert(text string) {
	runes := slices.DeleteFunc([]rune(text), unicode.IsControl)
	runes = runes[:min(len(runes), maxInput-len(in.text))]
	in.text, in.at = slices.Insert(in.text, in.at, runes...), in.at+len(runes)
}

func (in *input) cut(from, to int) { in.text, in.at = slices.Delete(in.text, from, to), from }

func (in *input) press(key tea.KeyPressMsg) {
	switch key.String() {
	case "left", "ctrl+b":
		in.at = max(in.at-1, 0)
	case "right", "ctrl+f":
		in.at = min(in.at+1, len(in.text))
	case "home", "ctrl+a":
		in.at = 0
	case "end", "ctrl+e":
		in.at = len(in.text)
	case "backspace", "ctrl+h":
		in.cut(max(in.at-1, 0), in.at)
	case "delete", "ctrl+d":
		in.cut(in.at, min(in.at+1, len(in.text)))
	case "ctrl+u":
		in.cut(0, in.at)
	case "ctrl+k":
		in.cut(in.at, len(in.text))
	case "ctrl+w":
		kept := strings.TrimRightFunc(strings.TrimRight(string(in.text[:in.at]), " "), func(r rune) bool { return r != ' ' })
		in.cut(len([]rune(kept)), in.at)
	default:
		in.insert(key.Text)
	}
}

// window gives the part that shows in width cells, and the cursor's place in it.
func (in *input) window(width int) (text string, cursor int) {
	from := max(in.at-max(width, 0), 0)
	for from < in.at && widthOf(string(in.text[from:in.at])) >= width {
		from++
	}
	return string(in.text[from:]), widthOf(string(in.text[from:in.at]))
}

type field struct {
	label, hint string
	input
}

// A dialog is a form, or with no fields a question. It knows its subject by
// name, so rows that move meanwhile do not change what it acts on.
type dialog struct {
	title  string
	fields []*field
	focus  int
	// yes is the key that answers a question, and verb what that does.
	yes, verb string
	// accept is given the fields' values. An error keeps the dialog open.
	accept func(values []string) (tea.Cmd, error)
	err    error
}

// press reports whether the dialog is over.
func (d *dialog) press(key tea.KeyPressMsg) (cmd tea.Cmd, over bool) {
	switch name, n := key.String(), len(d.fields); {
	case name == "esc", name == "ctrl+c", n == 0 && (name == "n" || name == "q"):
		return nil, true
	case n == 0 && name == d.yes, n > 0 && name == "enter":
		values := make([]string, n)
		for i, f := range d.fields {
			values[i] = f.String()
		}
		cmd, d.err = d.accept(values)
		return cmd, d.err == nil
	case n == 0:
	case name == "tab", name == "down":
		d.focus = (d.focus + 1) % n
	case name == "shift+tab", name == "up":
		d.focus = (d.focus + n - 1) % n
	default:
		d.fields[d.focus].press(key)
	}
	return nil, false
}
