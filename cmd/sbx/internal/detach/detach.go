// Package detach finds, in what a user types, the keys that leave a session.
package detach

import (
	"bytes"
	"regexp"
	"strconv"
	"strings"

	"sbx/internal/base/problem"
)

// Default is bound by no shell or editor, and still lets a SIGQUIT be typed.
const Default = `ctrl-\,d`

const maxKeys = 4

// Keys are the bytes that a plain terminal sends for them. With none, nothing detaches.
type Keys []byte

// Parse reads keys such as "ctrl-a,d", or "none".
func Parse(text string) (keys Keys, _ error) {
	if strings.EqualFold(text, "none") {
		return nil, nil
	}
	for name := range strings.SplitSeq(text, ",") {
		name = strings.TrimSpace(name)
		letter, control := strings.CutPrefix(strings.Replace(strings.ToUpper(name), "CTRL+", "CTRL-", 1), "CTRL-")
		switch {
		case len(keys) == maxKeys:
		case control && len(letter) == 1 && letter[0] >= '@' && letter[0] <= '_' && letter != "[": // which is ESC
			keys = append(keys, letter[0]&0x1f)
			continue
		case len(keys) > 0 && len(name) == 1 && name[0] > ' ' && name[0] <= '~':
			keys = append(keys, name[0])
			continue
		}
		return nil, problem.New(problem.Invalid, "%.40q cannot be the keys that detach", text).
			Next("give a control key and up to %d more keys, as in ctrl-q or ctrl-a,d; or none", maxKeys-1)
	}
	return keys, nil
}

func (k Keys) String() string {
	var names []string
	for _, key := range k {
		if key < ' ' {
			names = append(names, "Ctrl-"+string(rune(key+'@')))
		} else {
			names = append(names, string(rune(key)))
		}
	}
	return strings.Join(names, " ")
}

// A Filter takes the keys out of a terminal's input.
type Filter struct {
	Keys Keys

	matched int
	held    []byte // what was typed for those
	pasting bool
}

// Feed gives what is for the session. The first key is held back until the next shows
// what was meant, and pressed twice it is sent once.
func (f *Filter) Feed(typed []byte) (forward []byte, detach bool) {
	if len(f.Keys) == 0 {
		return typed, false
	}
	for len(typed) > 0 {
		key, size := f.decode(typed)
		raw := typed[:size]
		typed = typed[size:]
		if key == noKey {
			forward = append(forward, raw...)
			continue
		}
		if f.matched > 0 && key != int(f.Keys[f.matched]) {
			twice := f.matched == 1 && key == int(f.Keys[0])
			if forward, f.matched, f.held = append(forward, f.held...), 0, nil; twice {
				continue
			}
		}
		if key != int(f.Keys[f.matched]) {
			forward = append(forward, raw...)
		} else if f.matched, f.held = f.matched+1, append(f.held, raw...); f.matched == len(f.Keys) {
			return forward, true
		}
	}
	return forward, false
}

const (
	otherKey = -1
	// noKey is the release of a key, or the press of a modifier, which may come between two keys.
	noKey = -2
)

// Editors and shells ask the terminal for these spellings of a key.
var (
	kittyKey = regexp.MustCompile(`^\x1b\[(\d+)[\d:]*(?:;(\d*)(?::(\d))?[\d:;]*)?u`)
	xtermKey = regexp.MustCompile(`^\x1b\[27;(\d+);(\d+)~`)
)

// decode gives the first key as a plain terminal would have sent it.
func (f *Filter) decode(typed []byte) (key, size int) {
	if key, size = int(typed[0]), 1; key == 0x1b {
		front := typed[:min(len(typed), 64)]
		if m := kittyKey.FindSubmatch(front); m != nil {
			if key, size = plainKey(m[1], m[2]), len(m[0]); string(m[3]) == "3" {
				key = noKey
			}
		} else if m := xtermKey.FindSubmatch(front); m != nil {
			key, size = plainKey(m[2], m[1]), len(m[0])
		} else if bytes.HasPrefix(typed, []byte("\x1b[200~")) {
			f.pasting = true
		} else if bytes.HasPrefix(typed, []byte("\x1b[201~")) {
			f.pasting = false
		}
	}
	if f.pasting {
		// A paste is only text. Should its end be missed, a key that comes alone was typed.
		if f.pasting = len(typed) > size || key != int(f.Keys[0]); f.pasting {
			return otherKey, size
		}
	}
	return key, size
}

func plainKey(codeText, modifiersText []byte) int {
	const (
		shift, control, locks       = 1, 4, 64 | 128
		firstModifier, lastModifier = 57441, 57454
	)
	code, _ := strconv.Atoi(string(codeText))
	modifiers, _ := strconv.Atoi(string(modifiersText))
	switch modifiers = max(modifiers-1, 0) &^ locks; {
	case code >= firstModifier && code <= lastModifier:
		return noKey
	case modifiers == control && code >= '@' && code <= 'z':
		return code & 0x1f
	case modifiers == shift && code >= 'a' && code <= 'z':
		return code - 'a' + 'A'
	case modifiers&^shift == 0:
		return code
	}
	return otherKey
}
