package termstate

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// The same cases at every run, unless the command line gives another seed.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func shown(writes ...string) *Scrollback {
	var scanner Scanner
	s := new(Scrollback)
	for _, p := range writes {
		scanner.Scan([]byte(p), s.Follow)
	}
	return s
}

func TestReplay(t *testing.T) {
	for name, c := range map[string]struct{ output, want string }{
		"colours and links":    {"\x1b[1;31mré\x1b[m \x1b]8;;x\x1b\\Ü\r\n", "\x1b[1;31mré\x1b[m \x1b]8;;x\x1b\\Ü\r\n"},
		"queries":              {"a\x1b[6n\x1b[c\x1b]11;?\a\x1bP+q544e\x1b\\\x1b[?2026$p\x1b[18tb", "ab"},
		"bell and clipboard":   {"a\a\x1b]52;c;eA==\ab", "ab"},
		"a picture":            {"a\x1bPq" + strings.Repeat("~", 3*maxSequence) + "\x1b\\b", "ab"},
		"an editor that ended": {"$ vi\r\n\x1b[?1049h\x1b[?1h\x1b=text\x1b[?1l\x1b>\x1b[?1049l$ ", "$ vi\r\n$ "},
		"an editor that runs":  {"$ vi\r\n\x1b[?1049h\x1b[>1u\x1b[?1000;1006htext\x1b[?25l", "$ vi\r\n\x1b[?1049h\x1b[Htext\x1b[>1u\x1b[?1000h\x1b[?1006h\x1b[?25l"},
		"clear":                {"secret\x1b[H\x1b[2J\x1b[3J$ ", "$ "},
		"reset":                {"\x1b[?1049h\x1b[?2004hx\x1bc$ ", "$ "},
		"a string broken off":  {"\x1b]0;x\x1b[1mb", "\x1b[1mb"},
	} {
		if got := string(shown(c.output).Replay(MaxScrollback)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestTheOldestOutputGoes(t *testing.T) {
	for _, line := range []string{"\x1b[32m%07d é\x1b[m\r\n", "\x1b[32m%07d é\x1b[m\r", "%07d日本語"} {
		var writes []string
		for i := range 200_000 {
			writes = append(writes, fmt.Sprintf(line, i))
		}
		s := shown(writes...)
		got := s.Replay(MaxScrollback)
		if len(s.main) > 2*MaxScrollback || len(got) > MaxScrollback || len(got) < MaxScrollback-3*maxSequence || !utf8.Valid(got) ||
			!strings.HasSuffix(strings.Join(writes, ""), string(got)) || line[0] == esc && got[0] != esc {
			t.Errorf("%q: %d bytes that start %.30q", line, len(got), got)
		}
	}
}

func output() *rapid.Generator[string] {
	pieces := []string{
		"a", "é", "\r\n", "\a", "\x18", "\x1b", "[", "]", "P", "\\", "?", ";", "1", "h", "\x9b", "\x1b[31m", "\x1b[6n", "\x1b]11;?\a", "\x1bc", "\x1b=", "\x1b[4h",
		"\x1b[?1049h", "\x1b[?47h", "\x1b[?1049l", "\x1b[?25l", "\x1b[?1000;2004h", "\x1b[?2004l", "\x1b[>1u", "\x1b[<u", "\x1b[=5;2u", "\x1b[>4;2m", "\x1b[5 q", "\x1b[2;9r",
		strings.Repeat("1", maxSequence-2),
	}
	return rapid.Map(rapid.SliceOf(rapid.SampledFrom(pieces)), func(parts []string) string { return strings.Join(parts, "") })
}

func TestProperties(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all := output().Draw(t, "output")
		cut := rapid.IntRange(0, len(all)).Draw(t, "cut")
		checkOutput(t, all, cut)
	})
}

func FuzzScan(f *testing.F) {
	f.Add("a\x1b[?1049h\x1b]0;x\x1b\\\x1b[>1u\x1b[6n\x1b[", uint(4))
	f.Fuzz(func(t *testing.T, all string, cut uint) { checkOutput(t, all, int(cut%uint(len(all)+1))) })
}

func checkOutput(t interface{ Fatalf(string, ...any) }, all string, cut int) {
	var scanner Scanner
	var joined []byte
	for _, p := range []string{all[:cut], all[cut:]} {
		scanner.Scan([]byte(p), func(token Token) { joined = append(joined, token.Bytes...) })
	}
	if got := string(joined) + string(scanner.held); got != all {
		t.Fatalf("the tokens add up to %q", got)
	}
	s := shown(all)
	replay := s.Replay(MaxScrollback)
	if split := shown(all[:cut], all[cut:]).Replay(MaxScrollback); !bytes.Equal(split, replay) {
		t.Fatalf("in one write %q, and in two %q", replay, split)
	}
	if again := shown(string(replay)).Replay(MaxScrollback); !s.FullScreen() && !bytes.Equal(again, replay) {
		t.Fatalf("the replay %q leads to %q", replay, again)
	}
	new(Scanner).Scan(replay, func(token Token) {
		if token.IsQuery() {
			t.Fatalf("the replay asks %q", token.Bytes)
		}
	})
	for _, before := range []string{all, string(replay)} {
		if left := shown(before, string(s.Undo())).Undo(); !bytes.Equal(left, new(Modes).Undo()) {
			t.Fatalf("after %q and its undoing, %q is left to undo", before, left)
		}
	}
}
