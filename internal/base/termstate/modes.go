package termstate

import (
	"fmt"
	"slices"
)

// maxKeyboards is as deep as terminals keep their stack of keyboard modes.
const maxKeyboards = 16

var (
	// Cursor keys, reverse video, the mouse, focus, pasting, held-back drawing, and reports of theme and size.
	usuallyOff = []int{1, 5, 9, 66, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 2004, 2026, 2027, 2031, 2048}
	// Wrapping, and the cursor.
	usuallyOn        = []int{7, 25}
	alternateScreens = []int{47, 1047, 1049}
)

// Modes are what a program has changed about how its terminal behaves. The zero value is no change.
type Modes struct {
	// changed holds the private modes that are not as usual, in the order of their change.
	changed []int
	// alternate is the mode that chose the alternate screen, or 0.
	alternate int
	// keyboards holds the kitty protocol's flags, for the main screen and the alternate one.
	keyboards              [2][]int
	cursorShape, otherKeys int
	keypad, insert         bool
}

// Follow takes in the next token of the output.
func (m *Modes) Follow(t Token) {
	if t.kind == escape {
		switch t.Bytes[1] {
		case '=', '>':
			m.keypad = t.Bytes[1] == '='
		case 'c':
			*m = Modes{}
		}
		return
	}
	keyboards := &m.keyboards[min(m.alternate, 1)]
	switch name := t.command(); name {
	case "?h", "?l":
		for _, mode := range t.numbers() {
			m.setPrivate(mode, name == "?h")
		}
	case "h", "l":
		if slices.Contains(t.numbers(), 4) {
			m.insert = name == "h"
		}
	case " q":
		m.cursorShape = t.numbers()[0]
	case ">m":
		if n := t.numbers(); n[0] == 4 || n[0] == 0 {
			m.otherKeys = n[1]
		}
	case ">u":
		*keyboards = append((*keyboards)[max(len(*keyboards)-maxKeyboards+1, 0):], t.numbers()[0])
	case "<u":
		*keyboards = (*keyboards)[:max(len(*keyboards)-max(t.numbers()[0], 1), 0)]
	case "=u":
		if len(*keyboards) == 0 {
			*keyboards = []int{0}
		}
		switch n, flags := t.numbers(), &(*keyboards)[len(*keyboards)-1]; n[1] {
		case 2:
			*flags |= n[0]
		case 3:
			*flags &^= n[0]
		default:
			*flags = n[0]
		}
	}
}

func (m *Modes) setPrivate(mode int, on bool) {
	switch {
	case slices.Contains(alternateScreens, mode) && on:
		m.alternate = mode
	case slices.Contains(alternateScreens, mode):
		m.alternate, m.keyboards[1] = 0, nil
	default:
		m.changed = slices.DeleteFunc(m.changed, func(other int) bool { return other == mode })
		if on && slices.Contains(usuallyOff, mode) || !on && slices.Contains(usuallyOn, mode) {
			m.changed = append(m.changed, mode)
		}
	}
}

// FullScreen says that the alternate screen is shown.
func (m *Modes) FullScreen() bool { return m.alternate != 0 }

// Undo gives what puts a terminal that has been sent the output back as it was.
func (m *Modes) Undo() []byte {
	out := []byte("\x1b\\") // The output may have broken off inside a string.
	if m.FullScreen() {
		out = fmt.Appendf(popKeyboards(out, m.keyboards[1]), "\x1b[?%dl", m.alternate)
	}
	// The margins, whose setting moves the cursor, and then the colours and the character set.
	out = append(out, "\x1b7\x1b[r\x1b8\x1b[m\x1b(B\x0f"...)
	return m.appendSwitches(popKeyboards(out, m.keyboards[0]), false)
}

// appendSwitches makes or undoes the changes that hold for both screens.
func (m *Modes) appendSwitches(out []byte, changed bool) []byte {
	add := func(differs bool, change, undo string) {
		if differs && changed {
			out = append(out, change...)
		} else if differs {
			out = append(out, undo...)
		}
	}
	for _, mode := range m.changed {
		on, off := fmt.Sprintf("\x1b[?%dh", mode), fmt.Sprintf("\x1b[?%dl", mode)
		add(slices.Contains(usuallyOff, mode), on, off)
		add(slices.Contains(usuallyOn, mode), off, on)
	}
	add(m.keypad, "\x1b=", "\x1b>")
	add(m.insert, "\x1b[4h", "\x1b[4l")
	add(m.cursorShape != 0, fmt.Sprintf("\x1b[%d q", m.cursorShape), "\x1b[0 q")
	add(m.otherKeys != 0, fmt.Sprintf("\x1b[>4;%dm", m.otherKeys), "\x1b[>4m")
	return out
}

func pushKeyboards(out []byte, stack []int) []byte {
	for _, flags := range stack {
		out = fmt.Appendf(out, "\x1b[>%du", flags)
	}
	return out
}

func popKeyboards(out []byte, stack []int) []byte {
	if len(stack) == 0 {
		return out
	}
	return fmt.Appendf(out, "\x1b[<%du", len(stack))
}
