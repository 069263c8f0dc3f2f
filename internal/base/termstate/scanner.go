// Package termstate follows what a program writes to a terminal, so that
// another terminal can take its place and either can be put back as it was.
//
// It emulates no screen. The user's terminal does the drawing, so that long
// lines wrap to its width and its own scrolling and search work.
package termstate

import "bytes"

const (
	bel = 0x07
	can = 0x18
	sub = 0x1a
	esc = 0x1b

	// maxSequence is the most that is held back for the end of a sequence. Pictures are longer.
	maxSequence = 4 << 10
)

type kind int

const (
	text     kind = iota // with no ESC in it
	escape               // ESC, intermediates and a final byte
	csi                  // ESC [, parameters and a final byte
	str                  // OSC, DCS, APC, PM or SOS, with its terminator
	fragment             // part of a sequence that is too long, or that was broken off
)

// A Token is a run of text or one escape sequence.
type Token struct {
	kind kind
	// Bytes is good until the function that is given the token returns.
	Bytes []byte
}

// A Scanner cuts output into tokens, which together are that output. Unlike a
// VT parser it takes no byte above 0x7f for a control, as those are UTF-8.
type Scanner struct {
	in       kind
	held     []byte
	overlong bool
}

// Scan holds a sequence back until it is whole.
func (s *Scanner) Scan(p []byte, emit func(Token)) {
	for len(p) > 0 {
		switch plain := bytes.IndexByte(p, esc); {
		case s.in != text:
			if s.advance(p[0], emit) {
				p = p[1:]
			}
		case plain < 0:
			emit(Token{text, p})
			return
		default:
			if plain > 0 {
				emit(Token{text, p[:plain]})
			}
			s.in, s.held, p = escape, append(s.held, esc), p[plain+1:]
		}
	}
}

// advance reports whether b was part of the sequence.
func (s *Scanner) advance(b byte, emit func(Token)) bool {
	if s.in == str && len(s.held) > 0 && s.held[len(s.held)-1] == esc && b != '\\' {
		// That ESC did not end the string. It began the next sequence.
		s.held = s.held[:len(s.held)-1]
		s.finish(fragment, emit)
		s.in, s.held = escape, append(s.held, esc)
	}
	if b == can || b == sub || s.in != str && (b < ' ' || b > '~') {
		s.finish(fragment, emit)
		return false
	}
	first, afterEscape := s.in == escape && len(s.held) == 1 && !s.overlong, len(s.held) > 0 && s.held[len(s.held)-1] == esc
	s.held = append(s.held, b)
	switch {
	case first && b == '[':
		s.in = csi
	case first && bytes.IndexByte([]byte("]P_^X"), b) >= 0:
		s.in = str
	case s.in == escape && b >= '0', s.in == csi && b >= '@', s.in == str && (b == bel || afterEscape):
		s.finish(s.in, emit)
	case len(s.held) >= maxSequence && b != esc:
		emit(Token{fragment, s.held})
		s.held, s.overlong = s.held[:0], true
	}
	return true
}

func (s *Scanner) finish(as kind, emit func(Token)) {
	if s.overlong {
		as = fragment
	}
	if len(s.held) > 0 {
		emit(Token{as, s.held})
	}
	s.in, s.held, s.overlong = text, s.held[:0], false
}
