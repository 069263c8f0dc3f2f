package termstate

import (
	"bytes"
	"fmt"
	"unicode/utf8"
)

const (
	// MaxScrollback is how much of the main screen's output is kept.
	MaxScrollback = 1 << 20
	// maxFullScreen need not be all that a program drew, as it is asked to draw again.
	maxFullScreen = 128 << 10
)

// A Scrollback keeps what a terminal would show and have scrolled by. It leaves out what would
// ring, ask or copy to the clipboard a second time, and the screens of programs that have ended.
type Scrollback struct {
	Modes
	main, full []byte
}

// Follow takes in the next token of the output.
func (s *Scrollback) Follow(t Token) {
	if s.Modes.Follow(t); !s.FullScreen() {
		s.full = nil
	}
	kept, limit := &s.main, MaxScrollback
	if s.FullScreen() {
		kept, limit = &s.full, maxFullScreen
	}
	switch {
	case t.kind == text:
		for rest := t.Bytes; len(rest) > 0; {
			var run []byte
			run, rest, _ = bytes.Cut(rest, []byte{bel})
			*kept = append(*kept, run...)
		}
	case t.command() == "J" && t.numbers()[0] == 3, t.is("\x1bc"):
		s.main = s.main[:0] // as `clear` and `reset` ask
	case t.draws():
		*kept = append(*kept, t.Bytes...)
	}
	if len(*kept) > limit+limit/4 {
		*kept = append((*kept)[:0], last(*kept, limit)...)
	}
}

// last gives at most n bytes, which start with a line if one is near, and never inside a sequence or a character.
func last(kept []byte, n int) []byte {
	if len(kept) <= n {
		return kept
	}
	kept = kept[len(kept)-n:]
	near := kept[:min(n, 2*maxSequence)]
	if at := bytes.IndexByte(near, '\n'); at >= 0 {
		return kept[at+1:]
	}
	if at := bytes.Index(near, []byte("\x1b[")); at >= 0 {
		return kept[at:]
	}
	for kept = kept[len(near):]; len(kept) > 0 && !utf8.RuneStart(kept[0]); {
		kept = kept[1:]
	}
	return kept
}

// Replay gives what brings a fresh terminal to this state, with up to limit bytes of each screen.
func (s *Scrollback) Replay(limit int) []byte {
	out := pushKeyboards(bytes.Clone(last(s.main, limit)), s.keyboards[0])
	if s.FullScreen() {
		out = fmt.Appendf(out, "\x1b[?%dh\x1b[H", s.alternate)
		out = pushKeyboards(append(out, last(s.full, limit)...), s.keyboards[1])
	}
	return s.appendSwitches(out, true)
}
